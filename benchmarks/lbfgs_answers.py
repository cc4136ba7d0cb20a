"""What `minimize` solves, and in how many evaluations, beside SciPy's L-BFGS-B. Nothing is timed.

The NIST problems are read from the `nist` folder in `GRADARRAY_DATA`.
"""

import os
import sys
from pathlib import Path

import numpy as np

import gradarray as ga

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "solvers"))
import problems


def ours(problem, fun):
    return ga.minimize(fun, problem.x0, jac=True, lower=problem.lower, upper=problem.upper)


def nist_tally(folder: Path) -> None:
    solvers = {
        "ga.minimize": ours,
        "SciPy, defaults": lambda problem, fun: problems.scipy_run(problem, fun, exhaustive=False),
        "SciPy, zero tolerances": problems.scipy_run,
    }
    runs = list(problems.nist(folder))
    print(f"\nNIST: runs of {len(runs)} with every certified parameter to 4 digits")
    for name, solve in solvers.items():
        results = [(problem, solve(problem, problem.fun)) for problem in runs]
        misses = {p.name: r for p, r in results if not problems.has_four_digits(r.x, p.answer)}
        print(
            f"  {name:<24}{len(runs) - len(misses):>3} solved,"
            f"{sum(bool(r.success) for r in misses.values()):>3} misses called a success,"
            f"{sum(r.nfev for _, r in results):>7} evaluations"
        )
        if solve is ours:
            print(f"    missed: {', '.join(misses) or 'none'}")


def evaluation_counts(title: str, chosen: list[problems.Problem]) -> None:
    shares = (1e-3, 1e-6, 1e-9)
    print(f"\n{title}: evaluations, ours/SciPy's, until this share of the fall is left")
    print(f"  {'':<46}{''.join(f'{share:>12g}' for share in shares)}{'to stop':>12}  final loss")
    for problem in chosen:
        mine, theirs = (problems.losses_of(solve, problem) for solve in (ours, problems.scipy_run))
        least = min(*mine, *theirs)
        counts = [
            "/".join(str(problems.first_within(run, least, share) or "-") for run in (mine, theirs))
            for share in shares
        ]
        cells = "".join(f"{cell:>12}" for cell in (*counts, f"{len(mine)}/{len(theirs)}"))
        print(f"  {problem.name:<46}{cells}  {np.min(mine):.9g}/{np.min(theirs):.9g}")


def main() -> None:
    if data := os.environ.get("GRADARRAY_DATA"):
        nist_tally(Path(data) / "nist")
    else:
        print("Set GRADARRAY_DATA to the folder of public data sets for the NIST tally.")
    evaluation_counts("Unbounded", problems.unbounded())
    evaluation_counts("Bounded", problems.bounded())


if __name__ == "__main__":
    main()
