"""Draws the manual's pictures by running its own examples: `python docs/make_pictures.py`."""

import contextlib
import re
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

DOCS = Path(__file__).resolve().parent


def run(page, until):
    """The variables that a page's examples leave, up to the text `until`."""
    text = (DOCS / page).read_text("utf-8")
    blocks = re.findall(r"^```python\n(.*?)^```", text[: text.index(until)], re.M | re.S)
    names = {"__name__": "manual"}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec("\n".join(blocks), names)
    return names


def embeddings(example, left, right):
    tables = example["new_run"]()[0]["items"], example["params"]["items"]
    titles = "item vectors before training", "after five epochs"
    for panel, table, title in zip((left, right), tables, titles, strict=True):
        centred = table - table.mean(axis=0)
        points = centred @ np.linalg.svd(centred, full_matrices=False).Vh[:2].T
        for genre, marker in enumerate("os^D"):
            panel.scatter(*points[genre::4].T, s=8, marker=marker, label=f"genre {genre}")
        panel.set(title=title, xlabel="first principal component", ylabel="second")
    right.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)


def optimizers(example, left, right):
    left.semilogy(example["losses"], linewidth=0.8)
    left.axhline(0.1**2, color="gray", linestyle="--", label="variance of the noise")
    left.set(xlabel="step", ylabel="loss")
    left.legend(frameon=False)
    grid = np.linspace(-3, 3, 200)
    right.scatter(example["x"], example["y"], s=8, color="gray", label="the last batch")
    right.plot(grid, example["predict"](example["params"], grid), label="the network")
    right.set(xlabel="x", ylabel="y", ylim=(-1.4, 1.9))
    right.legend(loc="upper center", ncols=2, frameon=False)


def jacobian(example, left, right):
    times = example["times"]
    left.plot(times, example["decay"](example["p"], times), color="black")
    left.set(title="decay(p, times)", xlabel="time")
    for (name, slope), style in zip(example["slopes"].items(), ("-", "--"), strict=True):
        right.plot(times, slope, style, label=f'slopes["{name}"]')
    right.set(title="its Jacobian", xlabel="time")
    right.legend(frameon=False)


def fitting(example, left, right):
    t, grid, band = example["t"], example["grid"], example["band"]
    left.scatter(t, example["y"], s=8, color="gray", label="data")
    left.plot(grid, example["curve"], label="fit")
    left.set(xlabel="t", ylabel="y")
    left.legend(frameon=False)
    right.scatter(t, -example["fit"].fun, s=8, color="gray")
    right.fill_between(grid, -band, band, alpha=0.4, label="one standard error of the curve")
    right.set(xlabel="t", ylabel="data minus fit", ylim=(-0.15, 0.15))
    right.legend(loc="upper center", frameon=False)


def main():
    pictures = {embeddings: "embeddings.md", optimizers: "optimizers.md", jacobian: "transforms.md"}
    pictures[fitting] = "fitting.md"
    for draw, page in pictures.items():
        name = f"{draw.__name__}.png"
        figure, panels = plt.subplots(1, 2, figsize=(8, 2.8), layout="constrained")
        draw(run(page, until=name), *panels)
        figure.savefig(DOCS / name, dpi=90)


if __name__ == "__main__":
    main()
