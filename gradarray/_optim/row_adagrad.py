"""Adagrad with one accumulator for each row."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._arrays import Array, dtype_name, library_of, scalars
from .._arrays.memory import check_writable
from .._containers.gradients import Gradients
from .._containers.parameters import Parameters
from .._containers.sparse import SparseRows
from .._containers.state import State
from .._containers.tree import Tree
from .._errors import InvalidArgumentError
from .base import Rate, SingleOptimizer, new_counter
from .row_table import (
    RowSettings,
    RowTable,
    check_biases,
    check_per_row,
    check_shards,
    new_accumulator,
)
from .step import StepInfo, Update, trainable_gradients, unaliased


class RowOptions(NamedTuple):
    """What a step may say about rows."""

    row_mask: Mapping[str, Array] | None = None
    row_sq: Mapping[str, Array] | None = None
    decay: float | None = None
    is_scaled: bool = False  # by grad_scale or max_norm


NO_OPTIONS = RowOptions()


class RowAdagrad(SingleOptimizer):
    """Row-wise Adagrad, for large embedding tables. Its state is one number for each row.

    With `D` values a row, for row `r` and its summed gradient `g` (zero if masked):

        sq = Σ g²
        acc[r] += sq / D                             without a bias gradient
        acc[r] += (sq + gb²) / (D * mask[r] + 1)     with a bias gradient gb
        rate = lr / (sqrt(acc[r]) + eps)
        row = row * (decay if sq > 0 else 1) - rate * g
        bias = bias - rate * gb

    A 1-D parameter, or a bias whose table has no gradient, takes `acc += gb²` and never decays.
    Rows with a zero gradient are not written.

    Args:
        params: A `Parameters` or a plain tree of arrays, updated in place.
        decay: The factor, in (0, 1], by which a row shrinks when it is updated.
        biases: Maps a table's name to that of its bias, of shape `[n]` or `[n, 1]`. The pair
            shares one accumulator.
        accumulators: Maps a table's name to the caller's own float32 or float64 `[n]` array,
            used without a copy: for sharing between processes, or growing a vocabulary.
        stochastic_rounding: Round 16-bit parameters at random, so that small updates count.
        seed: The seed of that rounding.

    Example:
        >>> table = np.zeros((3, 2), "f4")
        >>> opt = ga.RowAdagrad({"emb": table}, lr=0.5)
        >>> info = opt.step({"emb": ga.SparseRows([1], np.full((1, 2), 3, "f4"), table.shape)})
        >>> table[1], opt.accumulator("emb")
        (array([-0.5, -0.5], dtype=float32), array([0., 9., 0.], dtype=float32))
    """

    _kind, _takes_shards = "RowAdagrad", True

    def __init__(
        self,
        params: Parameters | Tree,
        lr: Rate = 0.01,
        eps: float = 1e-10,
        decay: float = 1.0,
        biases: Mapping[str, str] | None = None,
        accumulators: Mapping[str, Array] | None = None,
        *,
        stochastic_rounding: bool = False,
        seed: int = 0,
    ) -> None:
        self._eps, self._decay = scalars.positive("eps", eps), checked_decay(decay)
        super().__init__(params, lr, stochastic_rounding, seed)
        self._biases = self._paired(biases)
        self._allocate(self._by_first_name("accumulators", accumulators))
        check_writable({**self._trained(), **self._owned_by_caller()}, self._params._distinct())

    @property
    def eps(self) -> float:
        """It may be set between steps."""
        return self._eps

    @eps.setter
    def eps(self, value: float) -> None:
        self._eps = scalars.positive("eps", value)

    @property
    def decay(self) -> float:
        """It may be set between steps."""
        return self._decay

    @decay.setter
    def decay(self, value: float) -> None:
        self._decay = checked_decay(value)

    def accumulator(self, name: str) -> Array:
        """The live accumulator of a table, which is also that of its bias."""
        self._params._check_known([name], "an accumulator was asked")
        table = self._owners.get(self._params._first_name[name])
        if table is None:
            raise InvalidArgumentError(f"{name!r} is frozen, so it has no accumulator")
        return table.accumulator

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
        """Update the parameters in place, as `Optimizer.step` does, with options for rows.

        Args:
            row_mask: For a table, `[n]` or `[n, 1]` values. Rows with a zero are neither written
                nor counted in the norm; their biases still train.
            row_sq: For a table, each row's `Σ g²`, where the caller has it. It is for a dense
                step without a mask, bias, decay, `grad_scale` or `max_norm`.
            decay: The decay for this step alone.
        """
        is_scaled = grad_scale is not None or max_norm is not None
        options = RowOptions(row_mask, row_sq, decay, is_scaled)
        return self._step(grads, grad_scale, max_norm, lr, options)

    def _by_first_name(self, option: str, given: Mapping[str, Any] | None) -> dict[str, Any]:
        by_first_name: dict[str, Any] = {}
        self._params._check_known(names_in(option, given), option)
        for name, value in (given or {}).items():
            first = self._params._first_name[name]
            if value is not None and by_first_name.setdefault(first, value) is not value:
                raise InvalidArgumentError(f"{option} has two entries for the tied table {first!r}")
        return by_first_name

    def _paired(self, biases: Mapping[str, str] | None) -> dict[str, str]:
        pairs = self._by_first_name("biases", biases)
        if not all(isinstance(name, str) for name in pairs.values()):
            raise InvalidArgumentError("biases must map a table's name to its bias's name")
        self._params._check_known(pairs.values(), "biases")
        pairs = {table: self._params._first_name[bias] for table, bias in pairs.items()}
        check_shards(pairs, self._params)
        check_biases(pairs, self._params)
        return pairs

    def _allocate(self, accumulators: Mapping[str, Array] | None = None) -> None:
        trainable, given = self._params._trainable, dict(accumulators or {})
        table_of = {bias: table for table, bias in self._biases.items()}
        self._tables: dict[str, RowTable] = {}
        self._lent: list[str] = []
        for name, param in trainable.items():
            if table_of.get(name) in trainable:
                continue
            accumulator = given.pop(table_of.get(name, name), None)
            if accumulator is None:
                accumulator = new_accumulator(param)
            else:
                _check_accumulator(name, accumulator, param)
                self._lent.append(name)
            table = self._tables[name] = RowTable(name, param, accumulator, new_counter(param))
            table.decays = param.ndim > 1 and name not in table_of
            if (bias := self._biases.get(name)) in trainable:
                table.bias_name, table.bias = bias, self._params[str(bias)]
        self._refuse_biases("accumulators", given)
        self._owners = {t.bias_name: t for t in self._tables.values() if t.bias_name} | self._tables
        self._reseed()

    def _reseed(self) -> None:
        for name, table in self._tables.items():
            if self._stochastic:
                table.streams = self._stream(name), self._stream(table.bias_name or name, name)

    def _refuse_biases(self, option: str, names: Mapping[str, Any]) -> None:
        for table, bias in self._biases.items():
            if bias in names:
                raise InvalidArgumentError(
                    f"{option} names the bias {bias!r}; it goes by its table, {table!r}"
                )

    def _trained(self) -> dict[str, Array]:
        return {n: t.table if n == t.name else t.bias for n, t in self._owners.items()}

    def _owned_by_caller(self) -> dict[str, Array]:
        return {f"accumulators[{name}]": self._tables[name].accumulator for name in self._lent}

    def _plan(
        self, leaves: Mapping[str, Any], lr: float | None, options: RowOptions = NO_OPTIONS
    ) -> list[Update]:
        lr = self._rate(lr)
        decay = self._decay if options.decay is None else checked_decay(options.decay)
        masks = self._per_row_option("row_mask", options.row_mask)
        squares = self._per_row_option("row_sq", options.row_sq)
        entries = unaliased(trainable_gradients(self._params, leaves), self._trained().values())
        for name, row_sq in squares.items():
            conflicts = {
                "a sparse gradient": isinstance(entries.get(name), SparseRows),
                "row_mask": name in masks,
                "a bias": name in self._biases,
                "decay": decay != 1,
                "grad_scale or max_norm": options.is_scaled,
            }
            _check_row_sq(name, row_sq, conflicts)
        updates = []
        for name, table in self._tables.items():
            grad = entries.get(name)
            bias_grad = None if table.bias_name is None else entries.get(table.bias_name)
            if grad is not None or bias_grad is not None:
                settings = RowSettings(lr, self._eps, decay, masks.get(name), squares.get(name))
                update = table.plan(grad, bias_grad, settings)
                if not (_is_empty(grad) and _is_empty(bias_grad)):
                    updates.append(update)
        return updates

    def _per_row_option(self, option: str, given: Mapping[str, Array] | None) -> dict[str, Array]:
        if given is None:
            return {}
        arrays = self._by_first_name(option, given)
        self._refuse_biases(option, arrays)
        for name, values in arrays.items():
            check_per_row(f"{option}[{name!r}]", values, self._params[name])
        return arrays

    def _records(self) -> dict[str, State]:
        return {
            name: self._record(name, table.step, accumulator=table.accumulator)
            for name, table in self._tables.items()
        }

    def _install(self, records: Mapping[str, Mapping[str, Any]]) -> None:
        for name, table in self._tables.items():
            table.step = self._restored(name, records[name], "step", table.step)
            table.accumulator = self._restored(
                name, records[name], "accumulator", table.accumulator
            )
        self._reseed()


def checked_decay(decay: float) -> float:
    # 0 is refused: someone who means "no weight decay" would wipe every row they touch.
    return scalars.in_range("decay", decay, 0, 1, include_low=False, include_high=True)


def names_in(option: str, given: Any) -> list[str]:
    if not (given is None or isinstance(given, Mapping)):
        raise InvalidArgumentError(
            f"{option} must be a mapping keyed by table name, got {type(given).__name__}"
        )
    return list(given or ())


def _is_empty(entry: Any) -> bool:
    return entry is None or (isinstance(entry, SparseRows) and entry._is_empty())


def _check_accumulator(name: str, accumulator: Array, table: Array) -> None:
    label = f"accumulators[{name!r}]"
    check_per_row(label, accumulator, table, column=False)
    if dtype_name(accumulator) not in ("float32", "float64"):
        raise InvalidArgumentError(
            f"{label} must be float32 or float64, got {dtype_name(accumulator)}"
        )


def _check_row_sq(name: str, row_sq: Array, conflicts: Mapping[str, bool]) -> None:
    for conflict, found in conflicts.items():
        if found:
            raise InvalidArgumentError(
                f"row_sq for {name!r} is for a plain dense step, and cannot go with {conflict}"
            )
    library = library_of(row_sq)
    # This waits for a device, since nothing may be written before a refusal.
    with library.selecting(row_sq):
        if bool(library.xp.any(library.widen(row_sq) < 0)):
            raise InvalidArgumentError(f"row_sq for {name!r} has a negative value")
