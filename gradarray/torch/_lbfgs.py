"""L-BFGS with torch's closure and the layout of torch's state."""

import inspect
import math
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from .. import _solvers as core
from .._arrays import scalars
from .._arrays.memory import identity
from .._arrays.torch import TORCH
from .._containers.tree import Tree
from .._errors import CheckpointError, InvalidArgumentError
from ._base import Adapter, arguments, rate_of
from ._tensors import Group, Record, check_parameters, names_by_id
from ._wrappers import enclosing_zero

# The arguments of `gradarray.LBFGS` after `params` and `lr`, which torch's class has too.
_OPTIONS = tuple(inspect.signature(core.LBFGS).parameters)[2:]


class LBFGS(Adapter):
    """A replacement for `torch.optim.LBFGS`, over `gradarray.LBFGS`.

    It takes one parameter group. Unlike torch's, it never keeps a step to a non-finite loss, and
    it ends a call by evaluating its last move, within `max_eval` evaluations (at least two).
    Freezing a `Parameter` clears the history, which would go on moving it.
    `foreach` and `fused` are ignored. It refuses sharded parameters, and so any `norm_group`.

    Example:
        >>> import torch
        >>> from gradarray.torch import LBFGS
        >>> x = torch.zeros(2, requires_grad=True)
        >>> opt = LBFGS([x], line_search_fn="strong_wolfe")
        >>> def closure():
        ...     opt.zero_grad()
        ...     loss = ((x - 3) ** 2).sum()
        ...     loss.backward()
        ...     return loss
        >>> opt.step(closure).item(), x.detach().round(decimals=4)
        (18.0, tensor([3., 3.]))
    """

    _own_option = "history_size"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        *,
        foreach: bool | None = None,
        fused: bool | None = None,
        norm_group: Any = None,
    ) -> None:
        if max_eval is None:
            max_eval = _as_count("max_iter", max_iter) * 5 // 4
        if norm_group is not None or getattr(enclosing_zero(), "world_size", 1) > 1:
            raise InvalidArgumentError(
                "LBFGS needs all of the parameters, so they cannot be sharded over a norm_group "
                "or by ZeroRedundancyOptimizer"
            )
        del foreach, fused, norm_group  # torch's LBFGS has no such options in its groups
        super().__init__(**arguments(locals()))

    def _forget(self) -> None:
        self._solver: core.LBFGS | None = None
        # What the solver was made for, and the state as it was left, to notice changes by.
        self._made_for: list[Any] = []
        self._left: Record = {}

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        if len(self.param_groups) != 1 or not group["params"]:
            raise InvalidArgumentError("LBFGS takes exactly one parameter group, not empty")
        _new_solver(group, {})

    @torch.compiler.disable(recursive=False)  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Any]) -> Any:
        """Make up to `max_iter` iterations.

        Args:
            closure: Clears the gradients, computes the loss, calls `backward` and returns the
                loss. If it raises, the parameters hold the last accepted point.

        Returns:
            What the closure returned first, which is the loss before this call's iterations.
        """
        if not callable(closure):
            raise InvalidArgumentError(f"closure must be a function, got {closure!r}")
        group = self.param_groups[0]
        params, solver = _distinct(group), self._current_solver(group)
        evaluations, first_loss = 0, None

        def evaluate(_: Tree) -> tuple[Any, Tree]:
            nonlocal evaluations, first_loss
            with torch.enable_grad():
                loss = closure()
            first_loss = first_loss if evaluations else loss
            evaluations += 1
            return loss, _as_tree({name: param.grad for name, param in params.items()})

        record = self.state.setdefault(group["params"][0], {})
        try:
            with torch.no_grad():
                solver.step(evaluate, rate_of(group))
        finally:
            evaluations += record.get("func_evals", 0)
            record.clear()
            record.update(_as_record(solver, evaluations))
            self._left = dict(record)
        return first_loss

    def _current_solver(self, group: Group) -> core.LBFGS:
        """The last step's solver, unless its options, memory or state have been replaced."""
        record = self.state.get(group["params"][0], {})
        made_for = [len(self.param_groups), *map(group.get, _OPTIONS)]
        made_for += [(identity(param), param.requires_grad) for param in group["params"]]
        untouched = record.keys() == self._left.keys() and all(
            record[key] is value for key, value in self._left.items()
        )
        if self._solver is None or made_for != self._made_for or not untouched:
            self._check_group(group)
            self._solver = _restored_solver(group, record)
            self._made_for = made_for
            if _would_move_frozen(self._solver, list(_distinct(group).values())):
                self._solver.reset()
        return self._solver

    def state_dict(self) -> dict[str, Any]:
        """A copy of the state, which `torch.optim.LBFGS` can load too."""

        def complete(_: torch.optim.Optimizer, saved: dict[str, Any]) -> None:
            if saved["state"].get(0, {}).get("n_iter"):
                history_size = self.param_groups[0]["history_size"]
                saved["state"][0] = _exported(saved["state"][0], history_size)

        with self.register_state_dict_post_hook(complete, prepend=True):
            return super().state_dict()

    def _loaded_record(self, name: str, param: Tensor, group: Group, record: Record) -> Record:
        evaluations = record.get("func_evals", 0)
        if type(evaluations) is not int:
            raise CheckpointError(f"func_evals must be an integer, got {evaluations!r}")
        return _as_record(_restored_solver(group, record), evaluations)


def _distinct(group: Group) -> dict[str, Tensor]:
    names = names_by_id([group])
    return {names[id(param)]: param for param in group["params"]}


def _as_tree(tensors: dict[str, Any]) -> Tree:
    """A lone tensor goes bare, which saves the solver a copy of each gradient."""
    return next(iter(tensors.values())) if len(tensors) == 1 else tensors


def _as_count(name: str, limit: Any) -> int:
    """torch only compares a counter with its limits, so they may be any numbers."""
    number = scalars.in_range(name, limit, -math.inf, include_high=True)
    return math.ceil(min(max(number, 0), sys.maxsize))


def _new_solver(group: Group, params: Tree) -> core.LBFGS:
    options = {option: group[option] for option in _OPTIONS}
    options["max_iter"] = _as_count("max_iter", options["max_iter"])
    # torch makes one move whatever `max_eval` says, and here each move is evaluated.
    options["max_eval"] = max(_as_count("max_eval", options["max_eval"]), 2)
    return core.LBFGS(params, **options)


def _restored_solver(group: Group, record: Record) -> core.LBFGS:
    """A solver with a copy of a state in torch's layout."""
    params = _distinct(group)
    check_parameters(params)
    # Detached, frozen parameters keep their place in the vector, as they do in torch.
    solver = _new_solver(group, _as_tree({name: p.detach() for name, p in params.items()}))
    dtype = TORCH.dtype(solver._packing.dtype)
    try:
        state = {"backoff": record.get("backoff", 1.0)}
        if record.get("n_iter"):
            pairs = zip(record["old_stps"], record["old_dirs"], strict=True)
            state |= {
                "iterations": record["n_iter"],
                "loss": record["prev_loss"],
                "gamma": record["H_diag"],
                "last_step": record["d"].to(dtype) * scalars.real("t", record["t"]),
                "last_gradient": record["prev_flat_grad"].to(dtype),
                "history": {
                    str(age): {"s": s.to(dtype), "y": y.to(dtype)}
                    for age, (s, y) in enumerate(pairs)
                },
            }
    except KeyError as error:
        raise CheckpointError(f"the state of LBFGS lacks {error}") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise CheckpointError(f"the state of LBFGS is damaged: {error}") from None
    solver.load_state_dict(solver._live_state() | state)
    return solver


def _would_move_frozen(solver: core.LBFGS, params: list[Tensor]) -> bool:
    record, sizes = _as_record(solver, 0), [param.numel() for param in params]
    return any(
        TORCH.is_marked_frozen(param) and part.any()
        for step in ([record["d"], *record["old_stps"]] if record["n_iter"] else ())
        for param, part in zip(params, step.split(sizes), strict=True)
    )


def _as_record(solver: core.LBFGS, evaluations: int) -> Record:
    """The solver's live state under torch's names, without what `_exported` works out."""
    progress, packing = solver._progress, solver._packing
    record: Record = {"func_evals": evaluations, "n_iter": progress.iterations}
    if progress.backoff != 1:
        record["backoff"] = progress.backoff
    if not progress.iterations:
        return record
    step, gradient = progress.last_step, progress.last_gradient
    if step is None:
        # No pair is waiting to be completed, and a step of zero makes none.
        step = gradient = packing.zeros(1).expand(packing.size)
    return record | {
        "d": step,
        "t": 1.0,
        "old_dirs": list(progress.history.changes),
        "old_stps": list(progress.history.steps),
        "H_diag": progress.history.gamma,
        "prev_flat_grad": gradient,
        "prev_loss": progress.loss,
    }


def _exported(record: Record, history_size: int) -> Record:
    """A record with all that torch needs, and in new memory since the solver reuses its own."""
    pairs = zip(record["old_dirs"], record["old_stps"], strict=True)
    return {
        **record,
        **{key: record[key].clone() for key in ("d", "prev_flat_grad")},
        **{key: [v.clone() for v in record[key]] for key in ("old_dirs", "old_stps")},
        "ro": [1 / y.dot(s) for y, s in pairs],
        "al": [None] * int(history_size),
    }
