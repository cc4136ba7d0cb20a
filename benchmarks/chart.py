"""Draws docs/performance.png from the output of run.py: `python benchmarks/chart.py FILE`."""

import sys
from pathlib import Path

from matplotlib.figure import Figure

NUMPY, ADAPTER = "gradarray, NumPy", "gradarray.torch"
SPARSE = "Sparse step, 1,000,000 x 128 float32, 16,384 uniform_ids"
LARGE, SMALL = "AdamW, 50 tensors x 500,000", "AdamW, 200 tensors x 1,000"
TAPE = "1,000 operations on 16 float64 values, forward and backward"
FEW, MANY = "small: 100 variables, history 10", "large: 1,000,000 variables, history 10"

# Each label, with a report's title and how our line and the peer's begin.
BARS = {
    "Sparse Adagrad / FBGEMM": (SPARSE, NUMPY, "FBGEMM"),
    "Sparse Adagrad / eager torch": (SPARSE, NUMPY, "eager"),
    "AdamW, 25M values / torch fused": (LARGE, NUMPY, "torch fused"),
    "The same, unscaled and clipped": (f"{LARGE}, unscaled and clipped", NUMPY, "torch"),
    "AdamW, 200 small arrays / torch fused": (SMALL, NUMPY, "torch fused"),
    "The same, as a torch.optim class": ("AdamW, 200 tensors of 1,000 values", ADAPTER, "torch"),
    "L-BFGS, 100 variables / SciPy": (FEW, "ga.minimize", "SciPy"),
    "L-BFGS, 1M variables / SciPy": (MANY, "ga.minimize", "SciPy"),
    "L-BFGS, 1M variables / torch": (MANY, "ga.minimize", "torch"),
    "Tape, small operations / torch": (TAPE, NUMPY, "torch"),
    "Tape, a network / NumPy by hand": (
        "A 784-256-10 network at batch 128, float32",
        NUMPY,
        "written",
    ),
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
    axes.bar_label(axes.barh(list(BARS), ratios, color=colours), fmt="%.1f×", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.set_xlabel("The peer's time over gradarray's (above 1, gradarray is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(Path(__file__).parents[1] / "docs" / "performance.png", dpi=100)


if __name__ == "__main__":
    main(sys.argv[1])
