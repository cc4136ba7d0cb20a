"""Running a batch of problems a chunk at a time. One that ends gives its place to the next."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._arrays import Array
from .._containers.tree import Tree, map_leaves, named_leaves
from . import result as stops
from .lbfgs.descent import Limits
from .problems import Problems
from .result import Stop
from .states import Status, in_c_order

# The elements in a chunk's largest array. On the host it should fit the cache.
_HOST_CHUNK, _DEVICE_CHUNK = 2**17, 2**24
# Each size of chunk is a new recording, which costs about as much as this many iterations. So a
# compiled chunk shrinks only after so many with empty places, and only by a large factor.
_ROUNDS_FOR_A_RECORDING, _COMPILED_SHRINKAGE = 100, 8
_FULL_ENOUGH = 0.85


def chunk_size(problems: Problems, elements: int, compiled: bool) -> int:
    """For problems that each have so many elements. A power of two, so that few are recorded."""
    assert problems.size is not None
    budget = _HOST_CHUNK if problems.library.on_host(problems.starts) else _DEVICE_CHUNK
    size = min(max(budget // max(elements, 1), 1), problems.size)
    return 1 << (size - 1).bit_length() if compiled else size


def chunks(rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def run_batch(
    problems: Problems,
    first_states: Callable[[Array], Array],
    step: Callable[[Array, tuple[Any, ...]], Array],
    size: int,
    compiled: bool,
    limits: Limits,
) -> Array:
    """The last state of each problem.

    Args:
        problems: The batch.
        first_states: Makes states of starts.
        step: Takes the states of a chunk and its data, and makes one evaluation.
        size: Of a chunk.
        compiled: Whether `step` is.
        limits: For each problem.
    """
    assert problems.size is not None
    library, xp, total = problems.library, problems.library.xp, problems.size
    ended_rows: list[np.ndarray] = []
    ended: list[Array] = []
    rows, live = np.zeros(0, int), np.zeros(0, bool)
    states, begun, sparse_rounds = first_states(problems.starts[:, :0]), 0, 0
    while (count := int(np.count_nonzero(live))) or begun < total:
        # Moving the states costs time too, so places are filled several at once.
        new = min(size - count, total - begun) if count <= _FULL_ENOUGH * size else 0
        if begun == total and count * (_COMPILED_SHRINKAGE if compiled else 1.25) <= size:
            sparse_rounds += 1
            if not compiled or sparse_rounds > _ROUNDS_FOR_A_RECORDING:
                size, sparse_rounds = 1 << (count - 1).bit_length() if compiled else count, 0
        if new or size != len(rows):
            # Places left over are filled with repeats, whose results are ignored.
            places = np.concatenate([np.flatnonzero(live), np.arange(new) + len(rows)])
            places = places if len(places) == size else np.resize(places, size)
            joining = first_states(problems.starts[:, (begun if new else 0) :][:, :new])
            states = in_c_order(problems.columns_at(xp.concat([states, joining], axis=1), places))
            rows = np.concatenate([rows, np.arange(begun, begun + new)])[places]
            live, data, begun = np.arange(size) < count + new, problems.data_at(rows), begun + new
        states = step(states, data)
        status, iterations, evaluations = library.to_host(states[:3, :])
        is_out = (iterations >= limits.max_iter) | (evaluations >= limits.max_eval)
        if len(places := np.flatnonzero(live & ((status != Status.RUNNING) | is_out))):
            ended_rows.append(rows[places])
            ended.append(problems.columns_at(states, places))
            live[places] = False
    order = np.argsort(np.concatenate(ended_rows))
    return problems.columns_at(xp.concat(ended, axis=1), order)


def out_of_budget(iterations: float, limits: Limits) -> Stop:
    """Why a problem has ended whose status is still `RUNNING`."""
    return stops.OUT_OF_ITERATIONS if iterations >= limits.max_iter else stops.OUT_OF_EVALUATIONS


def joined(join: Callable[[list[Array]], Array], trees: list[Tree]) -> Tree:
    """One tree of several that are alike, with `join` applied to each list of their leaves."""
    leaves = list(map(named_leaves, trees))
    return map_leaves(lambda name, _: join([found[name] for found in leaves]), trees[0])
