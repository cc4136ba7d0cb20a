"""Learning rates that follow the number of steps taken, to give to an optimizer as `lr`.

Any function of that number will do as a schedule. These are the common ones.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ._arrays import scalars

__all__ = ["cosine", "linear"]


def linear(start: float, end: float, steps: int) -> Callable[[int], float]:
    """A straight line from `start`, on the first step, to `end`, once `steps` have been taken.

    It then stays at `end`.

    Example:
        >>> [ga.schedules.linear(1.0, 0.5, steps=2)(taken) for taken in range(4)]
        [1.0, 0.75, 0.5, 0.5]
    """
    start, end = scalars.in_range("start", start), scalars.in_range("end", end)
    return _Linear(start, end, scalars.integer("steps", steps, 1))


def cosine(peak: float, steps: int, warmup: int = 0, end: float = 0) -> Callable[[int], float]:
    """A straight rise from 0 to `peak` over `warmup` steps, then half a cosine down to `end`.

    It gets there once `steps` have been taken, the warm-up included, and then stays.

    Example:
        >>> schedule = ga.schedules.cosine(1.0, steps=4, warmup=2)
        >>> [round(schedule(taken), 6) for taken in range(6)]
        [0.0, 0.5, 1.0, 0.5, 0.0, 0.0]
    """
    peak, end = scalars.in_range("peak", peak), scalars.in_range("end", end)
    steps = scalars.integer("steps", steps, 1)
    return _Cosine(peak, steps, scalars.integer("warmup", warmup, 0, steps), end)


# Classes rather than closures, so that an optimizer with a schedule can be pickled.
@dataclass(frozen=True)
class _Linear:
    start: float
    end: float
    steps: int

    def __call__(self, taken: int) -> float:
        share = min(taken / self.steps, 1.0)
        return self.start * (1 - share) + self.end * share


@dataclass(frozen=True)
class _Cosine:
    peak: float
    steps: int
    warmup: int
    end: float

    def __call__(self, taken: int) -> float:
        if taken < self.warmup:
            return self.peak * taken / self.warmup
        if taken >= self.steps:
            return self.end
        share = (1 + math.cos(math.pi * (taken - self.warmup) / (self.steps - self.warmup))) / 2
        return self.peak * share + self.end * (1 - share)
