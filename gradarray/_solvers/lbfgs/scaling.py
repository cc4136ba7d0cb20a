"""Diagonal scalings, for variables of very different sizes or curvatures."""

import math

import numpy as np

from ..._arrays import Array
from .iterate import Iterate

# How many times better a diagonal must fit the history to be taken up, and to replace another.
# Fitted to a few pairs it is noisy, and on a well-scaled problem it would do harm.
_GAIN_TO_ADOPT = 4.0
_GAIN_TO_REPLACE = 2.0


@np.errstate(all="ignore")
def refit_diagonal(it: Iterate) -> None:
    """Rescale by the history's steps over its gradient changes, if that explains them better.

    With a and b the sizes of a variable's steps and changes, D = a / b minimises
    sum(a² / D) * sum(b² * D), which is the smaller the nearer D y is to s, up to one factor.
    The root of that product is the misfit, and its least value is sum(a * b).
    """
    history, xp = it.history, it.vectors.xp
    it.release_scratch()
    steps, changes = history.pair_sizes(it.vectors)
    if it.free is not None:
        steps *= it.free
        changes *= it.free
    best_misfit = it.vectors.dot(steps, changes)
    old = history.diagonal
    if old is None:
        step_size, change_size = it.norm(steps, 2), it.norm(changes, 2)
    else:
        root = xp.sqrt(old)
        step_size, change_size = it.norm(steps / root, 2), it.norm(changes * root, 2)
        del root
    gain = _GAIN_TO_ADOPT if old is None else _GAIN_TO_REPLACE
    if not 0 < gain * best_misfit < step_size * change_size < math.inf:
        return
    # The diagonal has no units: gamma carries them.
    gamma = step_size / change_size
    steps /= changes
    del changes
    steps /= gamma
    usable = (steps > 0) & (steps < math.inf)
    # A variable that has not moved keeps its old scale.
    history.diagonal = xp.where(usable, steps, xp.ones_like(steps[:1]) if old is None else old)
    history.gamma = gamma


@np.errstate(all="ignore")
def relative_diagonal(it: Iterate) -> Array | None:
    """The scaling under which each variable moves in proportion to its size."""
    x_norm = it.norm(it.x)
    if not 0 < x_norm < math.inf:
        return None
    return (it.x / x_norm) ** 2 + it.eps**2


def curvature_diagonal(it: Iterate) -> Array | None:
    """A scaling that evens out the curvatures, from one evaluation.

    Where variables interact, each one's gradient changes about as the root of its curvature.
    """
    downhill = it.steepest_descent()
    if not (gradient_norm := it.norm(downhill)) > 0:
        return None
    with np.errstate(all="ignore"):
        it.direction = downhill / gradient_norm
    it.evaluate_trial(math.sqrt(it.eps) * it.norm(it.x))
    with np.errstate(all="ignore"):
        change = it.trial_gradient - it.gradient
        if not 0 < (change_norm := it.norm(change)) < math.inf:
            return None
        return 1 / ((change / change_norm) ** 2 + it.eps**2)
