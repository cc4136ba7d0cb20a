"""Draws docs/performance.png from the output of run.py: `python benchmarks/chart.py FILE`."""

import sys
from pathlib import Path

from matplotlib.figure import Figure

NUMPY = "gradarray, NumPy"
MODELS = "Geometric mean of the six models"
SPARSE = "Sparse step, 1,000,000 x 128 float32, 16,384 uniform_ids"
BAGS = "A step of 26 tables of 100,000 x 64, 512 bags of 20"
WORDS = "Skip-gram, 15 epochs of 60,812 words"
LARGE, FITTED = "AdamW, 50 tensors x 500,000", "least_squares, jitted"

# Each label, with a report's title and how our line and the peer's begin.
BARS = {
    "Six models' gradients / jax.jit": (MODELS, "ga.jit", "jax.jit"),
    "The same without jit / eager torch": (MODELS, "gradarray", "eager"),
    "WN18RR epoch / eager torch": ("WN18RR epoch, ComplEx rank 50", NUMPY, "eager"),
    "Word vectors / gensim": (WORDS, "gradarray", "gensim"),
    "26 tables of bags / FBGEMM": (BAGS, "gradarray", "FBGEMM"),
    "Sparse Adagrad / FBGEMM": (SPARSE, NUMPY, "FBGEMM"),
    "10,000 fits / curve_fit": ("10,000 such fits, with errors", FITTED, "a loop"),
    "One fit / curve_fit": ("One fit of a decay to 40 points, warm", FITTED, "curve_fit"),
    "AdamW, 25M values / torch fused": (LARGE, NUMPY, "torch fused"),
    "The same, unscaled and clipped": (f"{LARGE}, unscaled and clipped", NUMPY, "torch"),
}


def milliseconds(results, title, contender):
    lines = results.split(f"\n{title}\n")[1].splitlines()
    return float(next(line for line in lines if line.lstrip().startswith(contender)).split()[-3])


def main(path):
    results = Path(path).read_text("utf-8")
    ratios = [
        milliseconds(results, title, peer) / milliseconds(results, title, ours)
        for title, ours, peer in BARS.values()
    ]
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    colours = ["tab:blue" if ratio >= 1 else "tab:orange" for ratio in ratios]
    axes.bar_label(axes.barh(list(BARS), ratios, color=colours), fmt="%.3g×", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.set_xlabel("The peer's time over gradarray's (above 1, gradarray is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(Path(__file__).parents[1] / "docs" / "performance.png", dpi=100)


if __name__ == "__main__":
    main(sys.argv[1])
