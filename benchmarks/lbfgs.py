"""The time of an L-BFGS iteration outside the objective, beside SciPy's L-BFGS-B and torch's LBFGS.

Each contender runs from an empty history for the same number of iterations, in float64. Its whole
call is timed, less the time spent in the objective. Name cases to run only those.
"""

import argparse
import statistics
import time
from typing import NamedTuple

import numpy as np
import scipy.optimize
import torch
from timing import medians, report

import gradarray as ga


class Case(NamedTuple):
    size: int
    history: int
    iterations: int
    rounds: int
    coupled: bool = False
    bounded: bool = False


# minimize rescales a diagonal quadratic and has solved it after about 45 iterations, so longer
# runs use one whose variables are coupled.
CASES = {
    "small": Case(100, 10, 40, 15),
    "medium": Case(10_000, 10, 40, 7),
    "tenth-of-large": Case(100_000, 10, 30, 3),
    "large": Case(1_000_000, 10, 30, 3),
    "long-history": Case(10_000, 100, 250, 3, coupled=True),
    "bounded-small": Case(100, 10, 40, 15, coupled=True, bounded=True),
    "bounded-large": Case(1_000_000, 10, 25, 1, coupled=True, bounded=True),
}


class Quadratic:
    """An ill-conditioned quadratic that times itself."""

    def __init__(self, case: Case) -> None:
        self.coupled, self.seconds = case.coupled, 0.0
        self.curvatures = np.logspace(0, 6, case.size)
        self.centre = np.cumsum(np.random.default_rng(0).normal(size=case.size))
        self.centre = (self.centre - self.centre.mean()) / self.centre.std()

    def __call__(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        start = time.perf_counter()
        offset = x - self.centre
        if self.coupled:
            gradient = 1e-6 * offset - np.diff(offset, 2, prepend=0.0, append=0.0)
        else:
            gradient = self.curvatures * offset
        # Not a BLAS call, whose threads would spin on into the time that is measured.
        loss = float(np.einsum("i,i", offset, gradient)) / 2
        self.seconds += time.perf_counter() - start
        return loss, gradient


def contenders(case: Case, fun: Quadratic) -> dict:
    """Functions that make one run and return its number of iterations."""
    most, history = case.iterations, case.history
    stepwise = {
        "max_iter": most,
        "max_eval": 5 * most,
        "history_size": history,
        "tolerance_grad": 0,
        "tolerance_change": 0,
        "line_search_fn": "strong_wolfe",
    }
    box = {"lower": -1.0, "upper": 1.0} if case.bounded else {}

    def ours() -> int:
        x0 = np.zeros(case.size)
        return ga.minimize(fun, x0, jac=True, max_iter=most, history_size=history, **box).nit

    def scipys() -> int:
        return scipy.optimize.minimize(
            fun,
            np.zeros(case.size),
            jac=True,
            method="L-BFGS-B",
            bounds=scipy.optimize.Bounds(-1.0, 1.0) if case.bounded else None,
            options={"maxiter": most, "maxcor": history, "ftol": 0, "gtol": 0},
        ).nit

    def stepped() -> int:
        return ga.LBFGS(np.zeros(case.size), **stepwise).step(fun).nit

    def torchs() -> int:
        x = torch.zeros(case.size, dtype=torch.float64, requires_grad=True)
        optimizer, values = torch.optim.LBFGS([x], **stepwise), x.detach().numpy()

        def closure() -> float:
            loss, gradient = fun(values)
            x.grad = torch.from_numpy(gradient)
            return loss

        optimizer.step(closure)
        return optimizer.state[x]["n_iter"]

    runs = {"ga.minimize": ours, "SciPy L-BFGS-B": scipys}
    return runs if case.bounded else {**runs, "ga.LBFGS": stepped, "torch LBFGS": torchs}


def measure(case: Case) -> dict[str, float]:
    fun = Quadratic(case)
    runs = contenders(case, fun)
    samples: dict[str, list[float]] = {name: [] for name in runs}
    labels = {}
    for _ in range(case.rounds):
        for name, run in runs.items():
            time.sleep(0.05)
            # The pause leaves caches cold, which only a short run would notice.
            for _ in range(2 if case.size < 100_000 and case.history <= 10 else 1):
                fun.seconds, start = 0.0, time.perf_counter()
                iterations = run()
                elapsed = time.perf_counter() - start - fun.seconds
            samples[name].append(elapsed / iterations)
            labels[name] = f"{name} ({iterations} iterations)"
    seconds = {labels[name]: statistics.median(times) for name, times in samples.items()}
    if case.size >= 100_000:
        pairs, vector = np.ones((2 * case.history, case.size)), np.ones(case.size)
        bare = {"two bare passes over the history": lambda: (pairs @ vector) @ pairs}
        seconds |= medians(bare, rounds=3, calls=3)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="case", help=", ".join(CASES))
    for name in parser.parse_args().cases or CASES:
        case = CASES[name]
        report(f"{name}: {case.size:,} variables, history {case.history}", measure(case))


if __name__ == "__main__":
    main()
