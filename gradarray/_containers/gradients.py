"""The container of named gradients."""

import math
import operator
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any, Self

from .._arrays import Array, dtype_name, library_of, scalars
from .._arrays.memory import Footprint
from .._errors import InvalidArgumentError, InvalidScalarError
from .._ext.interrupts import uninterrupted
from . import rescaling
from .entries import (
    Entry,
    RowSum,
    add_into,
    arrays_of,
    as_entry,
    check_entry,
    check_fits,
    copy_entry,
    label_for,
    narrowed,
    sum_dtype,
    summed,
    unrounded,
    values_of,
)
from .norms import entries_norm
from .parameters import Parameters, as_parameters
from .shards import ShardedTable
from .sparse import SparseRows, check_float
from .tree import Tree, named_leaves


class Gradients(MutableMapping[str, Entry]):
    """A mutable mapping from parameter name to an array or a `SparseRows`.

    Arrays that it is given are only lent: they are neither copied nor ever written. An entry
    that is absent stays absent, and is never turned into zeros.

    Args:
        tree: Gradients in any structure that `Parameters` takes. `None` leaves are absent.

    Example:
        >>> total = ga.Gradients({"w": np.array([1.0, 2.0]), "unused": None})
        >>> total += {"w": np.array([2.0, 2.0])}
        >>> list(total), total.norm()
        (['w'], 5.0)
    """

    def __init__(self, tree: Tree = None) -> None:
        self._entries = {name: as_entry(name, leaf) for name, leaf in leaves_of(tree).items()}
        # The entries that may be written; for a sparse one, the buffer behind it.
        self._owned: dict[str, RowSum | None] = {}

    @classmethod
    def _owning(cls, entries: dict[str, Entry]) -> Self:
        """A container over new entries that nothing else refers to."""
        gradients = cls()
        gradients._own(entries)
        return gradients

    def _own(self, entries: dict[str, Entry]) -> None:
        self._entries, self._owned = entries, dict.fromkeys(entries)

    @classmethod
    def zeros_like(cls, params: Parameters | Tree) -> Self:
        """A dense zero buffer for each trainable parameter; no rows for a `ShardedTable`."""
        trainable = as_parameters(params)._trainable
        return cls._owning(
            {
                name: a._no_rows() if isinstance(a, ShardedTable) else library_of(a).zeros_like(a)
                for name, a in trainable.items()
            }
        )

    @classmethod
    def from_torch(cls, module: Any) -> Self:
        """A torch module's `.grad` tensors, not copied. Sparse ones become `SparseRows`."""
        if not hasattr(module, "named_parameters"):
            raise InvalidArgumentError(f"expected a torch module, got {type(module).__name__}")
        if "torch.distributed.fsdp" in sys.modules:
            from .flat_shards import sharded_by_fsdp1

            if sharded_by_fsdp1([parameter for _, parameter in module.named_parameters()]):
                warnings.warn(
                    "FSDP has sharded this module, so these gradients and their norm are only this "
                    "rank's share; use fully_shard, or gradarray.torch with norm_group=",
                    stacklevel=2,
                )
        return cls({name: parameter.grad for name, parameter in module.named_parameters()})

    def __getitem__(self, name: str) -> Entry:
        return self._entries[name]

    def __setitem__(self, name: str, gradient: Entry) -> None:
        if not isinstance(name, str):
            raise InvalidArgumentError(f"a gradient's name must be a string, got {name!r}")
        if gradient is None:
            self.pop(name, None)
        elif gradient is not self._entries.get(name):
            self._entries[name] = as_entry(name, gradient)
            self._owned.pop(name, None)

    def __delitem__(self, name: str) -> None:
        del self._entries[name]
        self._owned.pop(name, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __copy__(self) -> Self:
        return type(self)(self._entries)

    def __repr__(self) -> str:
        shown = (
            f"{name!r}: {entry if isinstance(entry, SparseRows) else tuple(entry.shape)}"
            for name, entry in self._entries.items()
        )
        return f"Gradients({{{', '.join(shown)}}})"

    def get_or_alloc(self, name: str, like: Array) -> Array:
        """A dense buffer that the container owns and the caller may write.

        It holds the entry's values, or zeros like `like` if the entry was absent.
        """
        entry = self._entries.get(name)
        if entry is None:
            library = library_of(like)
            check_float(label_for(name), like)
            buffer = library.zeros_like(like)
        else:
            check_fits(name, entry, like)
            if isinstance(entry, SparseRows):
                buffer = entry.to_dense()
            else:
                buffer = entry if name in self._owned else copy_entry(entry)
        self[name] = buffer
        self._owned[name] = None
        return buffer

    def accumulate(self, other: "Gradients | Tree") -> None:
        """Add `other`, entry by entry, keeping no reference to it.

        Sums are held in float32, or in float64 if either side is; a narrower buffer is replaced.
        An entry stays sparse until a dense gradient is added to it.
        """
        incoming = {name: unrounded(entry) for name, entry in Gradients(other).items()}
        self._disown_read_only(incoming)
        for name, entry in incoming.items():
            if name in self._entries:
                check_fits(name, entry, self._entries[name])
                if self._owned.get(name) is None:
                    check_entry(name, self._entries[name])
            check_entry(name, entry)
        written = self._protect_lent(incoming)
        for name, entry in incoming.items():
            if any(map(written.may_contain, arrays_of(entry))):
                incoming[name] = copy_entry(entry)
        uninterrupted(self._add_all, incoming)

    def _add_all(self, incoming: Mapping[str, Entry]) -> None:
        for name, entry in incoming.items():
            self._add(name, entry)

    def __iadd__(self, other: "Gradients | Tree") -> Self:
        self.accumulate(other)
        return self

    def _disown_read_only(self, names: Iterable[str]) -> None:
        """A buffer made under `torch.inference_mode` cannot be written outside it."""
        for name in filter(self._owned.__contains__, names):
            values = values_of(self._entries[name])
            if library_of(values).is_read_only(values):
                del self._owned[name]

    def _protect_lent(self, written_names: Iterable[str]) -> Footprint:
        """Copy lent entries that lie in buffers about to be written, as after `g[b] = g[a]`."""
        written = Footprint(values_of(self[name]) for name in written_names if name in self._owned)
        if len(self._owned) == len(self._entries):
            return written
        for name in self._entries.keys() - self._owned.keys():
            if written.may_contain(values_of(self[name])):
                self._entries[name] = copy_entry(self[name])
        return written

    def _add(self, name: str, entry: Entry) -> None:
        current, row_sum = self._entries.get(name), None
        if current is None:
            total = summed([entry])
        elif isinstance(current, SparseRows) and isinstance(entry, SparseRows):
            row_sum = self._owned.get(name) or RowSum(current, sum_dtype(current, entry))
            row_sum.add(entry)
            total = row_sum.total()
        elif self._owns_dense(name) and dtype_name(current) == sum_dtype(current, entry):
            total = add_into(current, entry)
        else:
            total = summed([current, entry])
        self._entries[name], self._owned[name] = total, row_sum

    def _owns_dense(self, name: str) -> bool:
        return name in self._owned and not isinstance(self._entries[name], SparseRows)

    def zero(self) -> None:
        """Make every entry zeros that the container owns; sparse ones become empty.

        Zeros are present, so weight decay and momentum still apply. `clear()` makes entries absent.
        """
        self._disown_read_only(self._entries)
        for name, entry in self._entries.items():
            library = library_of(values_of(entry))
            if isinstance(entry, SparseRows):
                empty = SparseRows(entry.indices[:0], entry.values[:0, ...], tuple(entry.shape))
                self._entries[name] = copy_entry(empty)
            elif name in self._owned:
                self._entries[name] = library.assign(entry, 0)
            else:
                self._entries[name] = library.zeros_like(entry)
        self._own(self._entries)

    def retain(self, names: str | Iterable[str]) -> None:
        """Drop every entry that is not named."""
        for name in self._entries.keys() - set(scalars.strings("names", names)):
            del self[name]

    def validate_for(self, params: Parameters | Tree) -> None:
        """Check dtypes, shapes, libraries, devices and names, without reading any value.

        Raises:
            QuantizedGradientError: A gradient is quantized or of an integer dtype.
            ParameterMismatchError: Its shape, library or device is not its parameter's.
            UnknownParametersError: The container has a name that the parameters lack.
        """
        params = as_parameters(params)
        for name, parameter in params.items():
            if name in self._entries:
                like = parameter._no_rows() if isinstance(parameter, ShardedTable) else parameter
                check_fits(name, self._entries[name], like)
        params._check_known(self._entries)

    def cast_for(self, params: Parameters | Tree, dtype: Any) -> "Gradients":
        """A new container in `dtype` (float32 or float64), with one entry for each tied group."""
        return Gradients._owning(self._cast(params, rescaling.work_dtype_name(dtype)))

    def scaled_for(self, params: Parameters | Tree, multiplier: float, dtype: Any) -> "Gradients":
        """Like `cast_for`, then multiplied. Zero and negative multipliers are allowed."""
        work = rescaling.work_dtype_name(dtype)
        factor = rescaling.rounded_scalar("multiplier", multiplier, work)
        return Gradients._owning(
            rescaling.apply_in_place(operator.imul, self._cast(params, work), factor)
        )

    def unscaled_for(self, params: Parameters | Tree, divisor: float, dtype: Any) -> "Gradients":
        """Like `cast_for`, then truly divided. Non-finite values pass through."""
        work = rescaling.work_dtype_name(dtype)
        rounded = rescaling.rounded_scalar("divisor", divisor, work)
        if rounded <= 0:
            raise InvalidScalarError(f"divisor must be above 0 in {work}, got {divisor!r}")
        entries = self._cast(params, work)
        return Gradients._owning(rescaling.apply_in_place(operator.itruediv, entries, rounded))

    def _cast(self, params: Parameters | Tree, dtype: str) -> dict[str, Entry]:
        params = as_parameters(params)
        self.validate_for(params)
        return rescaling.cast(self._entries, params, dtype)

    def norm(self, ord: float = 2) -> float:
        """The norm of all entries as one vector, of order 1, 2 or inf.

        It does not overflow or underflow where the true norm fits a Python float.
        """
        if ord not in (1, 2, math.inf):
            raise InvalidArgumentError(f"ord must be 1, 2 or inf, got {ord!r}")
        return float(entries_norm(self._entries, ord))

    def all_finite(self) -> bool:
        """Whether no entry holds an infinity or a NaN."""
        return math.isfinite(self.norm(math.inf))

    def clipped_by_norm(self, max_norm: float) -> "Gradients":
        """A new container, multiplied by `min(1, max_norm / norm)`."""
        max_norm = scalars.in_range("max_norm", max_norm, include_high=True)
        return self._clipped(rescaling.clipped_by_norm, max_norm)

    def clipped_by_value(self, limit: float) -> "Gradients":
        """A new container with every value in `[-limit, limit]`. Repeated rows are summed first."""
        limit = scalars.in_range("limit", limit, include_high=True)
        return self._clipped(rescaling.clipped_by_value, limit)

    def _clipped(self, clip: Callable[..., dict[str, Entry]], limit: float) -> "Gradients":
        clipped = clip({name: unrounded(entry) for name, entry in self._entries.items()}, limit)
        for name, entry in self._entries.items():
            if isinstance(entry, SparseRows):
                clipped[name] = narrowed(clipped[name], entry._dtype_name())
        return Gradients._owning(clipped)


def leaves_of(grads: Gradients | Tree) -> Mapping[str, Any]:
    """The named leaves of a container or a plain tree, unchecked."""
    return grads._entries if type(grads) is Gradients else named_leaves(grads)
