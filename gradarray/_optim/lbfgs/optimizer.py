"""L-BFGS as an optimizer that is stepped, with the iterates of torch.optim.LBFGS."""

import copy
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeAlias

from ... import _scalars
from ..._errors import InvalidArgumentError
from ..._libraries import Array
from ..._parameters import Parameters
from ..._state import State, Stateful
from ..._tree import Tree
from ..owner import ParameterOwner
from . import result as stops
from .history import History
from .iterate import Walk
from .line_search import Outcome, Trial, search
from .packing import Packing, count, split_pair
from .progress import Progress, plan_progress
from .result import Result, Stop, StopReason

Closure: TypeAlias = Callable[[Tree], tuple[Any, Tree]]

_LEAST_CURVATURE = 1e-10
_NARROWEST_BRACKET = 1e-9
# A small change means convergence only if the slope promised at most so many tolerances, or so
# many rounding errors.
_PROMISE_MARGIN = 1e3
_ROUNDING_MARGIN = 16

_SMALL_GRADIENT = Stop(StopReason.CONVERGED, "the gradient is within tolerance_grad")
_SMALL_CHANGE = Stop(StopReason.CONVERGED, "the change is within tolerance_change")


class LBFGS(ParameterOwner, Stateful):
    """Limited-memory BFGS, a few iterations at a call. To run to convergence, see `minimize`.

    The arguments and iterates are those of `torch.optim.LBFGS`, except that `max_eval` is never
    exceeded, a step to a non-finite loss or gradient is never kept, and the reported loss is the
    one at the final point. All trainable parameters form one vector, so they must share a library
    and device. The history takes `2 * history_size` such vectors once it is full.

    Args:
        params: A `Parameters` or a tree of arrays, which are updated in place.
        lr: The first step length tried in each iteration. It may be set between steps.
        max_iter: The most iterations in one `step`.
        max_eval: The most evaluations in one `step`; by default a quarter more than `max_iter`,
            and at least one more.
        tolerance_grad: Stop when no element of the gradient is larger than this.
        tolerance_change: Stop when the slope, the step or the loss's change is smaller than this.
            A negative tolerance is never met.
        history_size: The most curvature pairs kept; 0 means steepest descent.
        line_search_fn: `"strong_wolfe"`, or `None` to take steps of length `lr`.

    Example:
        >>> x = np.zeros(2)
        >>> opt = ga.LBFGS(x, line_search_fn="strong_wolfe")
        >>> opt.step(lambda x: (np.sum((x - 3) ** 2), 2 * (x - 3))).success
        True
        >>> x.round(6)
        array([3., 3.])
    """

    def __init__(
        self,
        params: Parameters | Tree,
        lr: float = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        super().__init__(params, lr)
        self._max_iter = count("max_iter", max_iter)
        if max_eval is None:
            max_eval = max(self._max_iter * 5 // 4, self._max_iter + 1)
        self._max_eval = count("max_eval", max_eval)
        self._tolerance_grad = _tolerance("tolerance_grad", tolerance_grad)
        self._tolerance_change = _tolerance("tolerance_change", tolerance_change)
        self._history_size = count("history_size", history_size)
        if line_search_fn not in (None, "strong_wolfe"):
            raise InvalidArgumentError(
                f"line_search_fn must be None or 'strong_wolfe', got {line_search_fn!r}"
            )
        self._searches = line_search_fn is not None
        self._packing = Packing(self._params)
        self.reset()

    @property
    def params(self) -> Tree:
        """The current tree: the caller's own arrays, or new ones where arrays are immutable."""
        return self._params.tree

    def reset(self) -> None:
        """Forget the history, so that the next iteration is like the first."""
        self._progress = Progress(History(self._history_size))

    def step(self, closure: Closure, lr: float | None = None) -> Result:
        """Make up to `max_iter` iterations, and leave the final point in the parameters.

        Args:
            closure: Takes the parameters' tree and returns `(loss, grads)`. An absent gradient
                counts as zeros. If it raises, the parameters hold the last accepted point.
            lr: Replaces `self.lr` for this call.
        """
        if not callable(closure):
            raise InvalidArgumentError(
                f"closure must be a function that returns (loss, grads), got {closure!r}"
            )
        for name, array in self._params._trainable.items():
            if self._packing.library.is_read_only(array):
                raise InvalidArgumentError(f"{name!r} has become read-only")
        lr, calls = self._rate(lr), itertools.count()
        packing, progress = self._packing, self._progress

        def evaluate(point: Array) -> tuple[Any, Tree]:
            # The first point is the one that the parameters hold.
            if next(calls):
                self._write(point)
            return split_pair(closure(self._params.tree), "the closure")

        walk = Walk(packing, progress.history, evaluate, packing.pack(self._params._trainable))
        iterations_before = progress.iterations
        try:
            stop = self._iterate(walk, lr)
            # The gradient may be a view of the parameters, which are about to be written.
            jac = packing.gradient_tree(packing.library.copy(walk.latest))
        finally:
            if walk.direction is not None:
                self._write(walk.x)
        iterations = progress.iterations - iterations_before
        return Result(self._params.tree, walk.loss, jac, iterations, walk.evaluations, *stop)

    def _write(self, vector: Array) -> None:
        library, arrays = self._packing.library, self._params._trainable
        parts = self._packing.unpack(vector)
        if library.mutable:
            for name, part in parts.items():
                library.assign(arrays[name], part)
        else:
            self._params = self._params._replaced(parts)

    def _iterate(self, walk: Walk, lr: float) -> Stop:
        progress, steepest = self._progress, walk.start()
        if not math.isfinite(steepest):
            return stops.NON_FINITE_START
        if not self._packing.size:
            return stops.NOTHING_TO_DO
        if steepest <= self._tolerance_grad:
            return _SMALL_GRADIENT
        if self._max_iter and self._max_eval <= 1:
            return stops.OUT_OF_EVALUATIONS
        for iteration in range(self._max_iter):
            slope, reach = self._aim(walk)
            if not math.isfinite(slope):
                return stops.NON_FINITE_STEP
            if slope > -self._tolerance_change or slope >= 0:
                return _SMALL_CHANGE
            length, start = lr * progress.backoff, walk.loss
            if progress.iterations == 0:
                length *= min(1.0, 1 / walk.norm(walk.gradient, 1))
            outcome = self._find_step(walk, slope, reach, length)
            spent = walk.evaluations >= self._max_eval
            if outcome.best.length == 0:
                walk.latest = walk.gradient
                if spent and iteration == 0 and length > 0:
                    # Otherwise the next call would repeat this one exactly.
                    progress.backoff *= outcome.next_length / length
                if outcome.trials[-1].rise == math.inf:
                    return stops.NON_FINITE_STEP
                return (
                    stops.OUT_OF_EVALUATIONS
                    if spent
                    else self._judge_small_change(walk, slope, reach)
                )
            stride, _ = walk.accept(outcome)
            progress.last_step, progress.last_gradient = walk.direction, walk.gradient
            progress.iterations += 1
            progress.loss, progress.backoff = walk.loss, 1.0
            if walk.norm(walk.latest, math.inf) <= self._tolerance_grad:
                return _SMALL_GRADIENT
            if stride <= self._tolerance_change or abs(walk.loss - start) < self._tolerance_change:
                return self._judge_small_change(walk, slope, reach)
            if spent and iteration + 1 < self._max_iter:
                return stops.OUT_OF_EVALUATIONS
        return stops.OUT_OF_ITERATIONS

    def _aim(self, walk: Walk) -> tuple[float, float]:
        progress = self._progress
        if progress.last_step is None:
            walk.adopt_gradient()
        else:
            walk.direction, walk.gradient = progress.last_step, progress.last_gradient
            progress.last_step = progress.last_gradient = None
            walk.learn(_LEAST_CURVATURE if self._history_size else math.inf)
        walk.latest = walk.gradient
        return walk.aim()

    def _find_step(self, walk: Walk, slope: float, reach: float, length: float) -> Outcome:
        if self._searches:
            narrowest = min(self._tolerance_change, _NARROWEST_BRACKET) / reach
            budget = self._max_eval - walk.evaluations
            return search(walk, walk.loss, slope, length, budget, narrowest)
        loss, end_slope = walk.probe(length)
        if math.isfinite(loss) and math.isfinite(end_slope):
            trial = Trial(length, loss, loss - walk.loss, end_slope)
            return Outcome(trial, [trial], length)
        failed = Trial(length, loss, math.inf, end_slope)
        return Outcome(Trial(0.0, walk.loss, 0.0, slope), [failed], length)

    def _judge_small_change(self, walk: Walk, slope: float, reach: float) -> Stop:
        scale = walk.sensitivity()
        # Rounding in the loss is no excuse if the direction still points far away.
        if reach <= walk.precision**0.25 * walk.norm(walk.x, math.inf):
            scale += abs(walk.loss)
        tolerance = max(self._tolerance_change, 0.0)
        allowed = _PROMISE_MARGIN * tolerance + _ROUNDING_MARGIN * walk.precision * scale
        return _SMALL_CHANGE if -slope <= allowed else stops.STALLED

    def to_device(self, device: Any) -> Self:
        """A new optimizer with copies of the parameters and state on `device`."""
        new = copy.copy(self)
        new._params = self._params._copied_to(device)
        new._packing = Packing(new._params)
        new.load_state_dict(self._live_state())
        return new

    def _held_params(self) -> Mapping[str, Array]:
        return self._params

    def _adopt_params(self, arrays: Mapping[str, Array]) -> None:
        self._params = self._params._replaced(arrays)

    def _live_state(self) -> State:
        return self._progress.state(self._packing)

    def _plan_restore(self, state: Mapping[str, Any]) -> Callable[[], None]:
        load = plan_progress(state, self._packing, self._history_size)

        def restore() -> None:
            self.reset()  # frees the old history before the new one is filled
            self._progress = load()

        return restore


def _tolerance(name: str, value: float) -> float:
    return _scalars.in_range(name, value, -math.inf, include_high=True)
