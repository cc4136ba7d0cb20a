"""Diagonal scalings, for variables of very different sizes or curvatures."""

import math

import numpy as np

from ..._libraries import Array
from .iterate import Walk

# How many times better a diagonal must fit the history to be taken up, and to replace another.
# Fitted to a few pairs it is noisy, and on a well-scaled problem it would do harm.
_GAIN_TO_ADOPT = 4.0
_GAIN_TO_REPLACE = 2.0


@np.errstate(all="ignore")
def refit_diagonal(walk: Walk) -> None:
    """Rescale by the history's steps over its gradient changes, if that explains them better.

    With a and b the sizes of a variable's steps and changes, D = a / b minimises
    sum(a² / D) * sum(b² * D), which is the smaller the nearer D y is to s, up to one factor.
    """
    history, xp = walk.history, walk.vectors.xp
    walk.release()
    steps, changes = history.spreads(walk.vectors)
    if walk.free is not None:
        steps *= walk.free
        changes *= walk.free
    best = walk.vectors.dot(steps, changes)
    old = history.diagonal
    if old is None:
        step_size, change_size = walk.norm(steps, 2), walk.norm(changes, 2)
    else:
        root = xp.sqrt(old)
        step_size, change_size = walk.norm(steps / root, 2), walk.norm(changes * root, 2)
        del root
    gain = _GAIN_TO_ADOPT if old is None else _GAIN_TO_REPLACE
    if not 0 < gain * best < step_size * change_size < math.inf:
        return
    # The diagonal has no units: gamma carries them.
    gamma = step_size / change_size
    steps /= changes
    del changes
    steps /= gamma
    usable = (steps > 0) & (steps < math.inf)
    history.diagonal = xp.where(usable, steps, xp.ones_like(steps[:1]) if old is None else old)
    history.gamma = gamma


@np.errstate(all="ignore")
def relative_diagonal(walk: Walk) -> Array | None:
    """The scaling under which each variable moves in proportion to its size."""
    extent = walk.norm(walk.x, math.inf)
    if not 0 < extent < math.inf:
        return None
    return (walk.x / extent) ** 2 + walk.precision**2
