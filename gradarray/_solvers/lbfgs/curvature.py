"""What the history shows of the curvature of a few variables: a short way to confirm a minimum.

When L-BFGS predicts no more decrease, it may be wrong about a direction that it has not tried. If
its pairs from near x span every direction, and none is flat, there is no such direction. The
restarts and searches that look for one are then not needed.
"""

import math

import numpy as np

from ..._arrays import Array
from ..._backends.portable.lbfgs import weighted
from ..._ext.spans import MOST_VARIABLES, missing_directions
from .iterate import Iterate

# Beyond this many evaluations, the restarts and searches are about as cheap.
_MOST_PROBES = 16
# A pair with |s| |y| above this share of the loss may have crossed to a plateau, so neither it nor
# any before it speaks for the curvature at x.
_LOCAL_SHARE = 0.03
# Beyond this condition number, slow progress says nothing of how much is left to gain.
_LOPSIDED = 1e5


@np.errstate(all="ignore")
def curvatures_of(it: Iterate, step: Array, change: Array) -> list[float]:
    """Two values that lie between the least and the greatest eigenvalue of the Hessian."""
    change, length = weighted(change, it.free), it.norm(step, 2)
    if not length:
        return []
    return [it.vectors.dot(step / length, change) / length, it.norm(change, 2) / length]


@np.errstate(all="ignore")
def is_lopsided(it: Iterate) -> bool:
    """Whether the history of a few variables shows curvatures of very different sizes."""
    history = it.history
    if it.packing.size > MOST_VARIABLES or not history.steps:
        return False
    pairs = zip(history.steps, history.changes, strict=True)
    along_steps = np.abs([value for pair in pairs for value in curvatures_of(it, *pair)])
    # No step may yet have followed a flat variable, but its slope changes as its curvature's root.
    changes = weighted(history.pair_sizes(it.vectors)[1], it.free)
    along_axes = it.on_host(changes) ** 2
    return any(
        values.max(initial=0) > _LOPSIDED * values[values > 0].min(initial=math.inf)
        for values in (along_steps, along_axes)
    )


@np.errstate(all="ignore")
def is_curved_everywhere(it: Iterate, loss_scale: float, rounding_error: float) -> bool | None:
    """Whether the loss bends up in every free direction, beyond rounding, or None if untried.

    Each direction that the history lacks costs one evaluation, which uses up `it.direction`.
    """
    history, packing, library = it.history, it.packing, it.packing.library
    if packing.size > MOST_VARIABLES:
        return None

    free = np.arange(packing.size) if it.free is None else np.flatnonzero(it.on_host(it.free))
    if not free.size:
        return None
    # In these units the history's first estimate of the Hessian is the identity.
    diagonal = (
        np.ones(free.size) if history.diagonal is None else it.on_host(history.diagonal)[free]
    )
    units = np.sqrt(history.gamma * diagonal)
    factors = np.array([1 / units, units])[:, None]
    steps, changes = list(history.steps), list(history.changes)

    def missing(probes: int) -> dict[int, list[float]]:
        pairs = it.on_host(*steps, *changes).reshape(2, -1, packing.size).take(free, 2) * factors
        far, tolerance = _LOCAL_SHARE * loss_scale, math.sqrt(it.eps)
        table = pairs.reshape(-1, free.size)
        return missing_directions(table, rounding_error, far, probes, tolerance)

    def probe(axis: int, direction: list[float]) -> bool:
        """Add the pair of a step that is long enough to show in both the loss and x."""
        step, size = np.zeros(packing.size, packing.dtype), abs(float(it.x[int(free[axis])]))
        length = math.sqrt(rounding_error / math.sqrt(it.eps))
        step[free] = max(length, it.eps ** (1 / 3) * size / units[axis]) * units * direction
        it.direction = library.from_host(step, packing.dtype, packing.device)
        if not math.isfinite(sum(it.evaluate_trial(1.0))):
            return False
        steps.append(it.vectors.move(it.x, it.direction, 1.0, it.box) - it.x)
        changes.append(it.trial_gradient - it.gradient)
        return True

    probed: list[int] = []
    while directions := missing(len(probed)):
        probed += directions
        # An axis that is still missing after its own probe lies along a flat direction.
        if len(probed) > len(set(probed)):
            return False
        if len(probed) > _MOST_PROBES:
            return None
        if not all(map(probe, directions, directions.values())):
            return False
        # At a saddle each probe may bend up, though a combination of them does not.
        if (count := len(directions)) > 1:
            s, y = it.on_host(*steps[-count:], *changes[-count:]).reshape(2, count, -1)
            if not np.linalg.eigvalsh(s @ y.T + y @ s.T)[0] > 0:
                return False
    return True
