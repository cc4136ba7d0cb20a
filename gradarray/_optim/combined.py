"""Several optimizers stepped as one."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from .._arrays import Array, library_of
from .._arrays.memory import check_writable, identity
from .._backends import Scaling
from .._containers.gradients import Gradients
from .._containers.parameters import check_known
from .._containers.shards import Shard
from .._containers.state import State
from .._containers.tree import Tree
from .._errors import InvalidArgumentError
from .base import Optimizer, SingleOptimizer
from .row_adagrad import NO_OPTIONS, RowAdagrad, RowOptions, names_in
from .step import StepInfo, Update, unaliased

_NO_LR = "a combined optimizer has no lr of its own; set it on the members"


class CombinedOptimizer(Optimizer):
    """What `combine` returns. It takes the same arguments."""

    _members: tuple[SingleOptimizer, ...]

    def __init__(self, *optimizers: Optimizer) -> None:
        members: list[SingleOptimizer] = []
        for optimizer in optimizers:
            if isinstance(optimizer, CombinedOptimizer):
                members += optimizer._members
            elif isinstance(optimizer, SingleOptimizer):
                members.append(optimizer)
            else:
                raise InvalidArgumentError(
                    "combine takes first-order optimizers, such as Adam and RowAdagrad, "
                    f"as separate arguments; got {type(optimizer).__name__}"
                )
        if not members:
            raise InvalidArgumentError("combine needs at least one optimizer")
        self._members = tuple(members)
        self._owner = _owners(members)
        written = {n: a for m in members for n, a in (m._trained() | m._owned_by_caller()).items()}
        trained = set(map(identity, written.values()))
        frozen = {n: m._params[n] for n, m in self._owner.items() if not m._params._trains(n)}
        check_writable(written, {n: a for n, a in frozen.items() if identity(a) not in trained})

    @property
    def optimizers(self) -> tuple[SingleOptimizer, ...]:
        """The members, in order. Learning rates are set on them."""
        return self._members

    @property
    def params(self) -> Mapping[str, Array]:
        """All the members' current parameters, as a flat mapping."""
        return {**self._held_params(), **{n: s.leaf for n, s in self._held_shards().items()}}

    def _why_not_settable(self, name: str) -> str:
        if name == "lr":
            return _NO_LR
        return f"{name} cannot be set on a combined optimizer; set hyperparameters on the members"

    def step(
        self,
        grads: Gradients | Tree,
        *,
        lr: float | None = None,
        grad_scale: float | None = None,
        max_norm: float | None = None,
        row_mask: Mapping[str, Array] | None = None,
        row_sq: Mapping[str, Array] | None = None,
        decay: float | None = None,
    ) -> StepInfo:
        """Step every member, with one norm and one decision to skip.

        `row_mask` and `row_sq` go to each table's owner, and `decay` to every `RowAdagrad`.
        `lr` is refused.
        """
        is_scaled = grad_scale is not None or max_norm is not None
        options = RowOptions(row_mask, row_sq, decay, is_scaled)
        return self._step(grads, grad_scale, max_norm, lr, options)

    def _plan(
        self, leaves: Mapping[str, Any], lr: float | None, options: RowOptions = NO_OPTIONS
    ) -> list[Update]:
        if lr is not None:
            raise InvalidArgumentError(_NO_LR)
        if options.decay is not None and not any(isinstance(m, RowAdagrad) for m in self._members):
            raise InvalidArgumentError("decay is for RowAdagrad, and no member is one")
        written = [array for member in self._members for array in member._trained().values()]
        shares = self._split("gradients", unaliased(leaves, written))
        masks = self._split_rows("row_mask", options.row_mask)
        squares = self._split_rows("row_sq", options.row_sq)
        updates = []
        for member, share in shares.items():
            if isinstance(member, RowAdagrad):
                own = RowOptions(masks[member], squares[member], options.decay, options.is_scaled)
                updates += member._plan(share, None, own)
            else:
                updates += member._plan(share, None)
        return updates

    def to_device(self, device: Any) -> Self:
        moved = object.__new__(type(self))
        copies = {member: member.to_device(device) for member in self._members}
        moved._members = tuple(copies.values())
        moved._owner = {name: copies[member] for name, member in self._owner.items()}
        return moved

    def __repr__(self) -> str:
        return f"combine({', '.join(map(repr, self._members))})"

    def _split(self, what: str, named: Mapping[str, Any]) -> dict[SingleOptimizer, dict[str, Any]]:
        check_known(named, self._owner, what)
        shares: dict[SingleOptimizer, dict[str, Any]] = {member: {} for member in self._members}
        for name, value in named.items():
            shares[self._owner[name]][name] = value
        return shares

    def _split_rows(self, option: str, given: Any) -> dict[SingleOptimizer, dict[str, Any]]:
        names = names_in(option, given)
        shares = self._split(option, given or {})
        for name in names:
            if not isinstance(self._owner[name], RowAdagrad):
                raise InvalidArgumentError(
                    f"{option} is for RowAdagrad, but {name!r} belongs to {self._owner[name]._kind}"
                )
        return shares

    def _held_params(self) -> Mapping[str, Array]:
        current = {member: member._current() for member in self._members}
        return {name: current[member][name] for name, member in self._owner.items()}

    def _held_shards(self) -> Mapping[str, Shard]:
        return {name: s for m in self._members for name, s in m._params._shards.items()}

    def _adopt_params(self, arrays: Mapping[str, Array]) -> None:
        for member in self._members:
            if not arrays.keys().isdisjoint(member._params):
                member._adopt_params(arrays)

    def _warn_if_rebound(self) -> None:
        for member in self._members:
            member._warn_if_rebound()

    def _count(self, scaling: Scaling) -> None:
        for member in self._members:
            member._count(scaling)

    def _resume_count(self, records: Mapping[str, Mapping[str, Any]]) -> None:
        for member in self._members:
            member._resume_count(records)

    def _records(self) -> dict[str, State]:
        return {name: r for member in self._members for name, r in member._records().items()}

    def _install(self, records: Mapping[str, Mapping[str, Any]]) -> None:
        for member in self._members:
            member._install(records)


def combine(*optimizers: Optimizer) -> CombinedOptimizer:
    """Step optimizers as one: one norm, one decision to skip, one state.

    This is also how groups of parameters get different settings. The members must train
    different names in different memory; one may hold as frozen an array that another trains.

    Example:
        >>> emb, w = np.zeros((9, 4)), np.zeros(4)
        >>> opt = ga.combine(ga.RowAdagrad({"emb": emb}, lr=0.1), ga.AdamW({"w": w}))
        >>> opt.step({"w": np.ones(4)}, max_norm=1.0)
        StepInfo(skipped=False, grad_norm=2.0)
    """
    return CombinedOptimizer(*optimizers)


def _owners(members: Sequence[SingleOptimizer]) -> dict[str, SingleOptimizer]:
    owners: dict[str, SingleOptimizer] = {}
    for member in members:
        for name, array in member._current().items():
            other = owners.get(name)
            if other is not None and (
                (other._params._trains(name) and member._params._trains(name))
                # An immutable array has been replaced if its owner has stepped.
                or (library_of(array).mutable and other._params[name] is not array)
            ):
                raise InvalidArgumentError(
                    f"{name!r} belongs to two of the combined optimizers; names must be disjoint"
                )
            if other is None or member._params._trains(name):
                owners[name] = member
    return owners
