"""A save with `base=` beside a full one, after 1% of a table's rows have changed.

python benchmarks/checkpoints.py [--gigabytes 1] [--folder DIR]

The times include waiting for the disk, so they depend on the folder. The base is in the page
cache, as it is after a recent save on a machine with memory to spare.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from timing import medians, report

import gradarray as ga


def compare(folder: Path, size: int, width: int, with_state: bool) -> None:
    rng, height = np.random.default_rng(0), size // (4 * width)
    params = {"table": rng.random((height, width), np.float32)}
    opt = ga.RowAdagrad(params)
    run = {"params": params, "optimizer": opt if with_state else None}
    base, full, changes = (folder / name for name in ("base", "full", "changes"))
    ga.save(base, **run)
    rows = rng.choice(height, height // 100, replace=False)
    values = rng.standard_normal((len(rows), width), np.float32)
    opt.step({"table": ga.SparseRows(rows, values, (height, width))})

    title = f"[{height:,}, {width}] float32" + " with RowAdagrad's state" * with_state
    saves = {
        "full": lambda: ga.save(full, **run),
        "base=": lambda: ga.save(changes, **run, base=base),
    }
    # Freeing the previous file's blocks is no part of a save.
    clear = {"full": partial(full.unlink, True), "base=": partial(changes.unlink, True)}
    report(f"save {title}", medians(saves, rounds=3, calls=1, before=clear))
    written = changes.stat().st_size
    print(f"  base= wrote {written:,} bytes, {written / size:.2%} of the table")
    loads = {"full": lambda: ga.load(full, **run), "base=": lambda: ga.load(changes, **run)}
    report(f"load {title}", medians(loads, rounds=1, calls=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1)
    parser.add_argument("--folder", help="where to write; by default, the temporary folder")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        for width, with_state in ((64, False), (64, True), (8, True)):
            compare(Path(folder), int(args.gigabytes * 1e9), width, with_state)


if __name__ == "__main__":
    main()
