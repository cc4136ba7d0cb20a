"""L-BFGS as an optimizer that is stepped, with the iterates of torch.optim.LBFGS."""

import copy
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeAlias

from ..._arrays import Array, scalars
from ..._containers.parameters import Parameters
from ..._containers.state import State, Stateful
from ..._containers.tree import Tree
from ..._errors import InvalidArgumentError
from ..._ext.line_search import SearchResult, Trial, evaluated_trial, search
from ..._optim.owner import ParameterOwner
from .. import result as stops
from ..packing import Packing, count, split_pair
from ..result import Result, Stop
from .history import History
from .iterate import Iterate
from .progress import Progress, plan_progress

Closure: TypeAlias = Callable[[Tree], tuple[Any, Tree]]

# torch's thresholds, on s.y and on the width of a line search's bracket.
_LEAST_CURVATURE = 1e-10
_LEAST_BRACKET_WIDTH = 1e-9
# A small change means convergence only if the slope predicted at most so many tolerances, or so
# many rounding errors.
_TOLERANCE_MARGIN = 1e3
_ROUNDING_MARGIN = 16


def _tolerance(name: str, value: float) -> float:
    return scalars.in_range(name, value, -math.inf, include_high=True)


class _Limit:
    """An argument as an attribute, whose new value is checked as the constructor checks it."""

    def __init__(self, check: Callable[[str, Any], Any]) -> None:
        self._check = check

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, optimizer: Any, owner: type | None = None) -> Any:
        return self if optimizer is None else getattr(optimizer, f"_{self._name}")

    def __set__(self, optimizer: Any, value: Any) -> None:
        value = self._check(self._name, value)
        if self._name == "history_size" and value != optimizer._history_size:
            raise InvalidArgumentError("another history_size needs other state; make a new LBFGS")
        setattr(optimizer, f"_{self._name}", value)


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

    max_iter, max_eval, history_size = _Limit(count), _Limit(count), _Limit(count)
    tolerance_grad, tolerance_change = _Limit(_tolerance), _Limit(_tolerance)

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
        self._warn_if_rebound()
        lr, calls = self._rate(lr), itertools.count()
        packing, progress = self._packing, self._progress

        def evaluate(point: Array) -> tuple[Any, Tree]:
            # The first point is the one that the parameters hold.
            if next(calls):
                self._write(point)
            return split_pair(closure(self._params.tree), "the closure")

        # Immutable parameters are replaced by each step, and by loading a checkpoint.
        packing.params = self._params
        it = Iterate(packing, progress.history, evaluate)
        iterations_before = progress.iterations
        try:
            stop = self._iterate(it, lr)
            # The gradient may be a view of the parameters, which are about to be written.
            jac = packing.gradient_tree(packing.library.copy(it.trial_gradient))
        finally:
            if it.direction is not None:
                self._write(it.x)
        iterations = progress.iterations - iterations_before
        return Result(self._params.tree, it.loss, jac, iterations, it.evaluations, *stop)

    def _write(self, vector: Array) -> None:
        library, arrays = self._packing.library, self._params._trainable
        parts = self._packing.unpack(vector)
        if library.mutable:
            for name, part in parts.items():
                library.assign(arrays[name], part)
        else:
            self._params = self._params._replaced(parts)

    def _iterate(self, it: Iterate, lr: float) -> Stop:
        progress, gradient_norm = self._progress, it.evaluate_start()
        if not math.isfinite(gradient_norm):
            return stops.NON_FINITE_START
        if not self._packing.size:
            return stops.NOTHING_TO_DO
        if gradient_norm <= self._tolerance_grad:
            return stops.SMALL_GRADIENT
        if self._max_iter and self._max_eval <= 1:
            return stops.OUT_OF_EVALUATIONS
        for iteration in range(self._max_iter):
            slope, direction_norm = self._find_direction(it)
            if not math.isfinite(slope):
                return stops.NON_FINITE_STEP
            if slope > -self._tolerance_change or slope >= 0:
                return stops.SMALL_CHANGE
            length, start = lr * progress.backoff, it.loss
            if progress.iterations == 0:
                # With no curvature known, torch keeps the first step's 1-norm within `lr`.
                length *= min(1.0, 1 / it.norm(it.gradient, 1))
            found = self._find_step(it, slope, direction_norm, length)
            spent = it.evaluations >= self._max_eval
            if found.best.length == 0:
                it.trial_gradient = it.gradient
                if spent and iteration == 0 and length > 0:
                    # Otherwise the next call would repeat this one exactly.
                    progress.backoff *= found.next_length / length
                if found.trials[-1].increase == math.inf:
                    return stops.NON_FINITE_STEP
                if spent:
                    return stops.OUT_OF_EVALUATIONS
                return self._diagnose(it, slope, direction_norm)
            step_norm, _ = it.accept(found)
            progress.last_step, progress.last_gradient = it.direction, it.gradient
            progress.iterations += 1
            progress.loss, progress.backoff = it.loss, 1.0
            if it.norm(it.trial_gradient) <= self._tolerance_grad:
                return stops.SMALL_GRADIENT
            if step_norm <= self._tolerance_change or abs(it.loss - start) < self._tolerance_change:
                return self._diagnose(it, slope, direction_norm)
            if spent and iteration + 1 < self._max_iter:
                return stops.OUT_OF_EVALUATIONS
        return stops.OUT_OF_ITERATIONS

    def _find_direction(self, it: Iterate) -> tuple[float, float]:
        """Complete the last step's pair first. As in torch, that step may be from the last call."""
        progress = self._progress
        if progress.last_step is None:
            it.copy_trial_gradient()
        else:
            it.direction, it.gradient = progress.last_step, progress.last_gradient
            progress.last_step = progress.last_gradient = None
            it.update_history(_LEAST_CURVATURE if self._history_size else math.inf)
        it.trial_gradient = it.gradient
        return it.find_direction()

    def _find_step(
        self, it: Iterate, slope: float, direction_norm: float, length: float
    ) -> SearchResult:
        if self._searches:
            least_width = min(self._tolerance_change, _LEAST_BRACKET_WIDTH) / direction_norm
            budget = self._max_eval - it.evaluations
            return search(it, it.loss, slope, length, budget, least_width)
        trial = evaluated_trial(it, length, it.loss, slope, None)
        is_finite = math.isfinite(trial.slope)
        return SearchResult(
            trial if is_finite else Trial(0.0, it.loss, 0.0, slope), [trial], length
        )

    def _diagnose(self, it: Iterate, slope: float, direction_norm: float) -> Stop:
        """Whether a small change is convergence, or a stall where the slope predicted far more."""
        scale = it.sensitivity()
        # Rounding in the loss is no excuse if the direction still points far away.
        if direction_norm <= it.eps**0.25 * it.norm(it.x):
            scale += abs(it.loss)
        tolerance = max(self._tolerance_change, 0.0)
        allowed = _TOLERANCE_MARGIN * tolerance + _ROUNDING_MARGIN * it.eps * scale
        return stops.SMALL_CHANGE if -slope <= allowed else stops.STALLED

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
