"""Which of many strided arrays share memory, without testing every pair.

Two arrays are disjoint if their address ranges are, as with slices of rows. They are also disjoint
if their addresses fall in disjoint ranges modulo some period, as with columns and the row stride.
Splitting a group in both ways again and again leaves few pairs for the exact test.
"""

import bisect
import math
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from . import Layout

# The exact test is exponential at worst; past this effort an overlap is assumed.
_MAX_OVERLAP_WORK: Any = 1_000_000
# How many of a group's strides are tried as periods.
_COMMON_STRIDES = 4

Group = Mapping[str, Layout]


def entangled_groups(layouts: Group) -> Iterator[Group]:
    """Groups of two or more arrays, such that any two which share memory are in one group."""
    pending = _split(layouts, 0)
    while pending:
        group = pending.pop()
        splits = [_split(group, period) for period in _periods(group)]
        parts = min(splits, key=lambda parts: sum(len(part) ** 2 for part in parts))
        if parts and len(parts[0]) == len(group):
            yield group
        else:
            pending += parts


def overlapping_pairs(group: Group, written: Container[str]) -> Iterator[tuple[str, str]]:
    """The pairs that share memory, and of which at least one is written."""
    everyone = sorted((*layout.bounds(), name) for name, layout in group.items())
    writers = [span for span in everyone if span[2] in written]
    for span in everyone:
        _, high, name = span
        others = everyone if name in written else writers
        for position in range(bisect.bisect(others, span), bisect.bisect(others, (high,))):
            if _share(group[name], group[others[position][2]]):
                yield name, others[position][2]


def overlaps_itself(layout: Layout) -> bool:
    # Two elements that coincide first differ along some axis: shift one of them to index 0 there.
    address, shape, strides, itemsize = layout
    for axis, size in enumerate(shape):
        if size > 1:
            first = Layout(address, shape[axis + 1 :], strides[axis + 1 :], itemsize)
            rest = Layout(
                address + strides[axis], (size - 1, *first.shape), strides[axis:], itemsize
            )
            if _share(first, rest):
                return True
    return False


def _periods(group: Group) -> set[int]:
    """0 for none, the commonest strides, and what the arrays' longest strides have in common."""
    strides = [
        sorted(abs(s) for s, size in zip(layout.strides, layout.shape, strict=True) if size > 1)
        for layout in group.values()
    ]
    common = Counter(stride for own in strides for stride in own).most_common(_COMMON_STRIDES)
    divisors = (math.gcd(*(s for own in strides for s in own[-depth:])) for depth in (1, 2))
    return {0, *(stride for stride, _ in common), *divisors}


def _split(group: Group, period: int) -> list[Group]:
    """The runs of two or more arrays whose ranges meet, modulo `period` unless that is 0."""
    ranges = []
    for name, layout in group.items():
        low, high = layout.bounds(period)
        start = low % period if period else low
        ranges.append((start, start + high - low, name))
    ranges.sort()
    # A range that passes the end of the period covers its beginning, up to `wrapped`.
    wrapped = max(end for _, end, _ in ranges) - period if period else 0
    runs: list[list[str]] = [[]]
    reach = wrapped
    for start, end, name in ranges:
        if start >= reach:
            runs.append([])
        runs[-1].append(name)
        reach = max(reach, end)
    if len(runs) > 1:
        runs[-1] += runs[0]
        del runs[0]
    return [{name: group[name] for name in run} for run in runs if len(run) > 1]


def _share(first: Layout, second: Layout) -> bool:
    try:
        return bool(np.shares_memory(_phantom(first), _phantom(second), _MAX_OVERLAP_WORK))
    except np.exceptions.TooHardError:
        return True


def _phantom(layout: Layout) -> np.ndarray:
    """A NumPy array at these addresses. It must never be read."""
    interface = {
        "version": 3,
        "data": (layout.address, True),
        "shape": layout.shape,
        "strides": layout.strides,
        "typestr": f"|S{layout.itemsize}",  # not V, on which NumPy 2.1.0 crashes
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
