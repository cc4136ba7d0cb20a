"""Lock-free workers beside one process, training on UMLS from the GRADARRAY_DATA folder.

The times leave out starting the processes.
"""

import argparse
import os
import statistics
import sys
from pathlib import Path

from timing import report

sys.path.append(str(Path(__file__).parents[1] / "examples"))

from shared_tables import train

# The numbers of workers, and of threads in each.
SETUPS = {"1 process, 1 thread": (1, 1), "1 process, 2 threads": (1, 2), "2 workers": (2, 1)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    folder = Path(os.environ["GRADARRAY_DATA"], "umls")
    runs = {name: [] for name in SETUPS}
    for _ in range(args.rounds):
        for name, (workers, threads) in SETUPS.items():
            os.environ["OMP_NUM_THREADS"] = str(threads)
            runs[name].append(train(folder, workers, args.epochs))
    seconds = {}
    for name, results in runs.items():
        mrr, taken = map(statistics.median, zip(*results, strict=True))
        seconds[f"{name} (MRR {mrr:.3f})"] = taken
    report(f"ComplEx on UMLS, {args.epochs} epochs", seconds)


if __name__ == "__main__":
    main()
