"""Timing and reporting, shared by the benchmarks."""

import statistics
import time
from collections.abc import Callable, Mapping

# OpenBLAS's threads spin for longer than the default pause.
AFTER_BLAS = 0.2


def medians(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int = 9,
    calls: int = 5,
    before: Callable[[], object] | Mapping[str, Callable[[], object]] | None = None,
    pause: float = 0.05,
) -> dict[str, float]:
    """The median seconds for a call of each contender.

    They take turns, so that a slow spell of the machine falls on all of them. A turn is one
    untimed call and `calls` timed ones. It starts after a pause, in which the last contender's
    worker threads stop spinning. `before` runs, untimed, ahead of each call; it may be given
    for each contender.
    """
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            prepare = before[name] if isinstance(before, Mapping) else before
            time.sleep(pause)
            for call in range(calls + 1):
                if prepare is not None:
                    prepare()
                start = time.perf_counter()
                contender()
                if call:
                    samples[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in samples.items()}


def report(title: str, seconds: Mapping[str, float]) -> None:
    """Print each time, and its ratio to the first."""
    reference = next(iter(seconds.values()))
    print(f"\n{title}")
    for name, value in seconds.items():
        print(f"  {name:<44}{value * 1e3:>11.4g} ms{value / reference:>9.2f}x", flush=True)
