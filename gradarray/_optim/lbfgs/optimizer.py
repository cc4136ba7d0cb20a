"""L-BFGS as an optimizer that is stepped, with the iterates of torch.optim.LBFGS."""

import copy
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeAlias

from ... import _scalars
from ..._errors import CheckpointError, InvalidArgumentError, InvalidScalarError
from ..._libraries import Array
from ..._parameters import Parameters, as_parameters
from ..._state import State, Stateful, check_keys, check_kind, check_source, copy_into
from ..._tree import Tree
from . import result as stops
from .history import History
from .line_search import Outcome, Trial, search
from .packing import Packing, split_pair
from .result import Result, Stop, StopReason
from .walk import Walk

Closure: TypeAlias = Callable[[Tree], tuple[Any, Tree]]

_LEAST_CURVATURE = 1e-10
_NARROWEST_BRACKET = 1e-9
# A small change means convergence only if the slope promised at most so many tolerances, or so
# many rounding errors.
_PROMISE_MARGIN = 1e3
_ROUNDING_MARGIN = 16

_SMALL_GRADIENT = Stop(StopReason.CONVERGED, "the gradient is within tolerance_grad")
_SMALL_CHANGE = Stop(StopReason.CONVERGED, "the change is within tolerance_change")


class LBFGS(Stateful):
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
        self.lr = lr
        self._max_iter = _scalars.integer("max_iter", max_iter)
        if max_eval is None:
            max_eval = max(self._max_iter * 5 // 4, self._max_iter + 1)
        self._max_eval = _scalars.integer("max_eval", max_eval)
        self._tolerance_grad = _scalars.in_range("tolerance_grad", tolerance_grad)
        self._tolerance_change = _scalars.in_range("tolerance_change", tolerance_change)
        self._history_size = _scalars.integer("history_size", history_size)
        if line_search_fn not in (None, "strong_wolfe"):
            raise InvalidArgumentError(
                f"line_search_fn must be None or 'strong_wolfe', got {line_search_fn!r}"
            )
        self._searches = line_search_fn is not None
        self._params = as_parameters(params)
        self._params._check_updatable()
        self._packing = Packing(self._params)
        self.reset()

    @property
    def lr(self) -> float:
        """The first step length tried in each iteration."""
        return self._lr

    @lr.setter
    def lr(self, value: float) -> None:
        self._lr = _scalars.in_range("lr", value)

    @property
    def params(self) -> Tree:
        """The current tree: the caller's own arrays, or new ones where arrays are immutable."""
        return self._params.tree

    def reset(self) -> None:
        """Forget the history, so that the next iteration is like the first."""
        self._history = History(self._history_size)
        self._iterations = 0
        self._loss: float | None = None
        # The last step and the gradient before it, until the gradient after it makes them a pair.
        self._last_step: Array | None = None
        self._last_gradient: Array | None = None
        # What a search that used a whole call's evaluations in vain learnt about the step length.
        self._backoff = 1.0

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
        lr = self._lr if lr is None else _scalars.in_range("lr", lr)
        packing = self._packing

        calls = itertools.count()

        def evaluate(point: Array) -> tuple[Any, Tree]:
            # The first point is the one that the parameters hold.
            if next(calls):
                self._write(point)
            return split_pair(closure(self._params.tree), "the closure")

        walk = Walk(packing, self._history, evaluate, packing.pack(self._params._trainable))
        iterations_before = self._iterations
        try:
            stop = self._iterate(walk, lr)
            # The gradient may be a view of the parameters, which are about to be written.
            jac = packing.gradient_tree(packing.library.copy(walk.latest))
        finally:
            if walk.direction is not None:
                self._write(walk.x)
        iterations = self._iterations - iterations_before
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
        steepest = walk.start()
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
            if slope > -self._tolerance_change or slope == 0:
                return _SMALL_CHANGE
            length, start = lr * self._backoff, walk.loss
            if self._iterations == 0:
                length *= min(1.0, 1 / walk.norm(walk.gradient, 1))
            outcome = self._find_step(walk, slope, reach, length)
            spent = walk.evaluations >= self._max_eval
            if outcome.best.length == 0:
                walk.latest = walk.gradient
                if spent and iteration == 0 and length > 0:
                    # Otherwise the next call would repeat this one exactly.
                    self._backoff *= outcome.next_length / length
                if outcome.trials[-1].rise == math.inf:
                    return stops.NON_FINITE_STEP
                return (
                    stops.OUT_OF_EVALUATIONS
                    if spent
                    else self._judge_small_change(walk, slope, reach)
                )
            stride, _ = walk.accept(outcome)
            self._last_step, self._last_gradient = walk.direction, walk.gradient
            self._iterations, self._loss, self._backoff = self._iterations + 1, walk.loss, 1.0
            if walk.norm(walk.latest, math.inf) <= self._tolerance_grad:
                return _SMALL_GRADIENT
            if stride <= self._tolerance_change or abs(walk.loss - start) < self._tolerance_change:
                return self._judge_small_change(walk, slope, reach)
            if spent and iteration + 1 < self._max_iter:
                return stops.OUT_OF_EVALUATIONS
        return stops.OUT_OF_ITERATIONS

    def _aim(self, walk: Walk) -> tuple[float, float]:
        if self._last_step is None:
            walk.adopt_gradient()
        else:
            walk.direction, walk.gradient = self._last_step, self._last_gradient
            self._last_step = self._last_gradient = None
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
        allowed = (
            _PROMISE_MARGIN * self._tolerance_change + _ROUNDING_MARGIN * walk.precision * scale
        )
        return _SMALL_CHANGE if -slope <= allowed else stops.STALLED

    def to_device(self, device: Any) -> Self:
        """A new optimizer with copies of the parameters and state on `device`."""
        new = copy.copy(self)
        new._params = self._params._copied_to(device)
        new._packing = Packing(new._params)
        new.load_state_dict(self._live_state())
        return new

    def __repr__(self) -> str:
        return f"LBFGS({len(self._params._trainable)} parameters, lr={self.lr:g})"

    def _held_params(self) -> Mapping[str, Array]:
        return self._params

    def _adopt_params(self, arrays: Mapping[str, Array]) -> None:
        self._params = self._params._replaced(arrays)

    def _live_state(self) -> State:
        history = self._history
        pairs = zip(history.steps, history.changes, strict=True)
        return {
            "kind": "LBFGS",
            "layout": self._layout(),
            "iterations": self._iterations,
            "loss": self._loss,
            "gamma": history.gamma,
            "backoff": self._backoff,
            "last_step": self._last_step,
            "last_gradient": self._last_gradient,
            "history": {str(age): {"s": s, "y": y} for age, (s, y) in enumerate(pairs)},
        }

    def _layout(self) -> State:
        """Where each parameter lies in the vectors, so that they cannot be loaded scrambled."""
        shapes = self._packing.shapes.items()
        return {name: f"{place}:{list(shape)}" for place, (name, shape) in enumerate(shapes)}

    def _plan_restore(self, state: Mapping[str, Any]) -> Callable[[], None]:
        packing = self._packing
        check_kind(state, "LBFGS")
        check_keys("the state of LBFGS", state, self._live_state())
        check_keys("the state's parameters", state["layout"], self._layout())
        for name, expected in self._layout().items():
            if (found := state["layout"][name]) != expected:
                raise CheckpointError(
                    f"the position and shape of {name!r} must be {expected}, got {found}"
                )
        try:
            iterations = _scalars.integer("iterations", state["iterations"])
            gamma = _scalars.positive("gamma", state["gamma"])
            backoff = _scalars.in_range("backoff", state["backoff"])
            loss = None if state["loss"] is None else _scalars.real("loss", state["loss"])
        except InvalidScalarError as error:
            raise CheckpointError(f"in the state of LBFGS, {error}") from None
        stored = state["history"]
        ages = tuple(map(str, range(len(stored)))) if isinstance(stored, Mapping) else ()
        check_keys("the history", stored, ages)
        for age in ages:
            check_keys(f"pair {age} of the history", stored[age], ("s", "y"))
            for key in "sy":
                check_source(
                    f"{key} of pair {age}", stored[age][key], (packing.size,), packing.dtype
                )
        pending = {key: state[key] for key in ("last_step", "last_gradient")}
        if all(source is None for source in pending.values()):
            pending = {}
        for key, source in pending.items():
            check_source(key, source, (packing.size,), packing.dtype)

        def restore() -> None:
            self.reset()
            for age in ages[max(0, len(ages) - self._history_size) :]:
                self._history.push(*(copy_into(packing.zeros(), stored[age][key]) for key in "sy"))
            if self._history_size:
                self._history.gamma = gamma
            self._iterations, self._loss, self._backoff = iterations, loss, backoff
            if pending:
                self._last_step, self._last_gradient = (
                    copy_into(packing.zeros(), source) for source in pending.values()
                )

        return restore
