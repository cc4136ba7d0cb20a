"""A last look for a way down, along the floor of a valley.

In a narrow valley or on a kink, every step along the gradient climbs the opposite wall, so none is
taken and no curvature is learnt. Conjugate gradients learn it without moving, from the gradient at
points nearby, and so turn along the floor.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._libraries import Array
from .iterate import Walk

_MOST_DIRECTIONS = 4
# The first probe of a direction moves x by at most this share of its size.
_FIRST_REACH = 0.01
_GROWTH = 100.0
# A probe goes as far as should gain this many times the least fall that counts.
_OVERSHOOT = 4.0
_ROUNDING_MARGIN = 16.0
# A valley is narrow if the curvature across it is this many times that along it.
_NARROW = 1e6
_FURTHER = 0.1


class Valley(NamedTuple):
    has_lower_point: bool
    least: float  # the smallest fall that cannot be rounding
    further_on: Array | None  # a point some way down the valley, if it is narrow


def curvature_diagonal(walk: Walk) -> Array | None:
    """A scaling that evens out the curvatures, from one evaluation.

    Where variables interact, each one's gradient changes about as the root of its curvature.
    """
    length = math.sqrt(walk.precision) * walk.norm(walk.x, math.inf)
    with np.errstate(all="ignore"):
        downhill = -walk.gradient if walk.free is None else -walk.gradient * walk.free
        if not (steepest := walk.norm(downhill, math.inf)) > 0:
            return None
        walk.direction = downhill / steepest
    walk.probe(length)
    with np.errstate(all="ignore"):
        change = walk.latest - walk.gradient
        if not 0 < (largest := walk.norm(change, math.inf)) < math.inf:
            return None
        return 1 / ((change / largest) ** 2 + walk.precision**2)


def survey_valley(walk: Walk, weights: Array, least: float, max_eval: int) -> Valley:
    """Look for a fall of over `least` that the loss and the slopes both show, without moving."""
    dot, precision = walk.vectors.dot, walk.precision
    metric = weights if walk.free is None else weights * walk.free
    residual, further_on, steepest = walk.gradient, None, 0.0
    with np.errstate(all="ignore"):
        extent = walk.norm(walk.x / walk.vectors.xp.sqrt(weights), math.inf)
        direction = -metric * residual
    for _ in range(min(walk.packing.size, _MOST_DIRECTIONS)):
        reach = walk.norm(direction, math.inf)
        if not (0 < reach < math.inf and extent > 0):
            return Valley(False, least, further_on)
        with np.errstate(all="ignore"):
            direction = direction / reach
            # Of unit length under the scaling, so that small variables make small moves.
            walk.direction = direction = direction / math.sqrt(dot(direction, direction / weights))
        slope = dot(walk.gradient, direction)
        if not -math.inf < slope < 0:
            return Valley(False, least, further_on)
        # Over a shorter step the gradient's change would be rounding.
        enough = max(_OVERSHOOT * least / -slope, precision ** (2 / 3) * extent)
        length = min(enough, _FIRST_REACH * extent)
        while True:
            if walk.evaluations >= max_eval:
                return Valley(False, least, further_on)
            loss, end_slope = walk.probe(length)
            if not (math.isfinite(loss) and math.isfinite(end_slope)):
                return Valley(False, least, further_on)
            if min(walk.loss - loss, -length * (slope + end_slope) / 2) > least:
                return Valley(True, least, None)
            if length >= enough or (end_slope - slope) * enough > -slope * length:
                break
            length = min(enough, length * _GROWTH)
        with np.errstate(all="ignore"):
            change = walk.latest - walk.gradient
            curvature = dot(direction, change)
            if not 0 < curvature < math.inf:
                return Valley(False, least, further_on)
            steepest = max(steepest, curvature / length)
            if curvature / length * _NARROW < steepest:
                further_on = walk.x + _FURTHER * extent * direction
            # Rounding x alone can move the loss by about this much.
            wobble = curvature / length * (precision * extent) * (precision * extent)
            least = max(least, _ROUNDING_MARGIN * wobble)
            residual = residual - dot(residual, direction) / curvature * change
            downhill = -metric * residual
            direction = downhill - dot(downhill, change) / curvature * direction
    return Valley(False, least, further_on)
