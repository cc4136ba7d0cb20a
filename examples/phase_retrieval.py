"""Recover a complex image from the intensities of its diffraction patterns, which have no phase.

python examples/phase_retrieval.py --plot phase_retrieval.png
"""

import argparse

import numpy as np

import gradarray as ga


def make_data(rng, size=48, patterns=6):
    """A specimen that absorbs in a ring and delays in two spots, seen through random masks."""
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    amplitude = 1 - 0.6 * np.exp(-(((np.hypot(x, y) - 0.7) / 0.1) ** 2))
    phase = 2 * np.exp(-20 * (y**2 + (x - 0.3) ** 2)) - 2 * np.exp(-20 * (y**2 + (x + 0.3) ** 2))
    specimen = amplitude * np.exp(1j * phase)
    masks = np.exp(2j * np.pi * rng.random((patterns, size, size)))
    photons = rng.poisson(1e4 * abs(diffracted(specimen, masks)) ** 2)
    return specimen, masks, photons / 1e4


def diffracted(image, masks):
    return np.fft.fft2(image * masks, norm="ortho")


def misfit(image, masks, intensities):
    return np.sum((abs(diffracted(image, masks)) - np.sqrt(intensities)) ** 2)


def plot(path, specimen, found, intensities):
    from matplotlib.figure import Figure

    panels = {
        "one of the patterns": intensities[0],
        "true amplitude": abs(specimen),
        "recovered amplitude": abs(found),
        "true phase": np.angle(specimen),
        "recovered phase": np.angle(found),
    }
    figure = Figure(figsize=(11, 2.5), layout="constrained")
    for axes, (title, values) in zip(figure.subplots(1, 5), panels.items(), strict=True):
        axes.imshow(values, cmap="RdBu" if "phase" in title else "gray")
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path, dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plot", help="a file for the picture; needs matplotlib")
    path = parser.parse_args().plot
    specimen, masks, intensities = make_data(np.random.default_rng(0))
    result = ga.minimize(misfit, np.ones_like(specimen), args=(masks, intensities), tol=1e-6)
    # No intensity shows a phase that is common to the whole image.
    found = result.x * np.sign(np.vdot(result.x, specimen))
    print(f"{result.nit} iterations: {result.message}")
    print(f"relative error: {np.linalg.norm(found - specimen) / np.linalg.norm(specimen):.2%}")
    if path:
        plot(path, specimen, found, intensities)


if __name__ == "__main__":
    main()
