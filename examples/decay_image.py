"""Fit a decay to every pixel of an image, and map the rates and their errors.

python examples/decay_image.py --plot decay_image.png
"""

import argparse

import numpy as np

import gradarray as ga

NOISE = 0.03


def make_data(rng, size=96):
    """A film of a sample that glows and fades. It is dimmer at its rim, and has two spots."""
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    height = 0.4 + 1.6 * np.exp(-1.5 * (x**2 + y**2))
    fast, slow = np.hypot(x - 0.4, y + 0.3) < 0.25, np.hypot(x + 0.35, y - 0.3) < 0.35
    rate = 1.2 + 0.2 * x + 0.8 * fast - 0.5 * slow
    times = np.linspace(0, 4, 40)
    film = height[..., None] * np.exp(-rate[..., None] * times) + 0.1
    film += NOISE * rng.normal(size=film.shape)
    film[rng.random((size, size)) < 0.002] = np.nan  # dead pixels
    return times, film, rate


@ga.jit
def residuals(p, times, values):
    return p["height"] * np.exp(-p["rate"] * times) + p["floor"] - values


def plot(path, truth, rates, errors):
    from matplotlib.figure import Figure

    limits = {"vmin": truth.min(), "vmax": truth.max()}
    panels = {
        "true rate": (truth, limits),
        "fitted rate": (rates, limits),
        "standard error": (errors, {"cmap": "magma"}),
        "miss, in standard errors": (
            (rates - truth) / errors,
            {"vmin": -3, "vmax": 3, "cmap": "RdBu"},
        ),
    }
    figure = Figure(figsize=(11, 2.5), layout="constrained")
    for axes, (title, (values, style)) in zip(figure.subplots(1, 4), panels.items(), strict=True):
        figure.colorbar(axes.imshow(values, **style))
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path, dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plot", help="a file for the picture; needs matplotlib")
    path = parser.parse_args().plot
    times, film, truth = make_data(np.random.default_rng(0))
    start, pixels = {"height": 1.0, "rate": 1.0, "floor": 0.0}, film.reshape(-1, len(times))
    fits = ga.least_squares(residuals, start, args=(times, pixels), in_axes=(None, None, 0))
    print(fits)

    rates = np.where(fits.success, fits.x["rate"], np.nan).reshape(truth.shape)
    errors = fits.stderr["rate"].reshape(truth.shape)
    covered = np.sum(abs(rates - truth) < errors) / fits.success.sum()
    print(f"within one standard error of the true rate: {covered:.1%}")
    if path:
        plot(path, truth, rates, errors)


if __name__ == "__main__":
    main()
