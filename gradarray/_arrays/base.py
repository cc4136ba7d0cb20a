"""Array operations in Array API terms alone. Subclasses do better where a library can."""

import contextlib
import itertools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import array_api_compat
import numpy as np

from .normal import normal_cdf

Array: TypeAlias = Any

HALVES = frozenset({"float16", "bfloat16"})
FLOATS = HALVES | {"float32", "float64"}
COMPLEXES = frozenset({"complex64", "complex128"})
INEXACT = FLOATS | COMPLEXES
PRECISIONS = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
PRECISIONS |= {"complex128": PRECISIONS["float64"], "complex64": PRECISIONS["float32"]}
ITEMSIZES = {
    "bool": 1,
    "bfloat16": 2,
    **{f"float{bits}": bits // 8 for bits in (16, 32, 64)},
    **{f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
_NO_CONTEXT = contextlib.nullcontext()
# Early releases of NumPy 2 import everything as read-only.
_DLPACK_KEEPS_WRITABLE = np.from_dlpack(np.zeros(1)).flags.writeable


def is_integer(dtype: str) -> bool:
    return dtype.startswith(("int", "uint"))


def work_dtype(*dtypes: str) -> str:
    """The dtype in which to compute on floats of these dtypes."""
    if "complex128" in dtypes or "complex64" in dtypes:
        return "complex128" if "complex128" in dtypes or "float64" in dtypes else "complex64"
    return "float64" if "float64" in dtypes else "float32"


class Layout(NamedTuple):
    """Where an array's elements lie. Strides count bytes."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int

    def bounds(self, period: int = 0) -> tuple[int, int]:
        """The lowest address and the one past the end, without axes that step by periods."""
        low, high = self.address, self.address + self.itemsize
        for size, stride in zip(self.shape, self.strides, strict=True):
            if period and stride % period == 0:
                continue
            if stride < 0:
                low += (size - 1) * stride
            else:
                high += (size - 1) * stride
        return low, high

    def is_contiguous(self, first_axis: int = 0) -> bool:
        """Whether the axes from `first_axis` on lie in C order without gaps."""
        expected = self.itemsize
        for axis in reversed(range(first_axis, len(self.shape))):
            if self.shape[axis] > 1 and self.strides[axis] != expected:
                return False
            expected *= self.shape[axis]
        return True


class Library:
    """One array library. Dtypes are passed by name.

    Methods that write return the array written, which is a new one if the library is immutable.
    """

    mutable = True
    # Whose names the library's functions and array methods follow: "numpy" or "torch".
    dialect = "numpy"
    # Whether its operators give way to an operand of a type that they do not know.
    defers = False
    # Whether `strided` works.
    has_strides = False
    # torch's `is_grad_enabled`.
    grad_enabled: Callable[[], bool] | None = None
    # Whether its arrays stand in for those of the library `real`, while a function is recorded.
    records = False
    # Whether its arrays each hold a batch of those of `real`, under `vmap`.
    batches = False

    def __init__(self, xp: Any) -> None:
        self.xp, self.real = xp, self
        self.name: str = xp.__name__.removeprefix("array_api_compat.").partition(".")[0]
        self._dtype_names: dict[Any, str] = {}

    def __reduce__(self) -> Any:
        from . import library_of

        # Modules cannot be pickled, and libraries are compared by identity.
        return library_of, (self.xp.zeros(()),)

    def dtype_name(self, dtype: Any) -> str:
        name = self._dtype_names.get(dtype)
        if name is None:
            name = self._dtype_names[dtype] = self._spell(dtype)
        return name

    def _spell(self, dtype: Any) -> str:
        names = (name for name in ITEMSIZES if hasattr(self.xp, name))
        return next((n for n in names if getattr(self.xp, n) == dtype), str(dtype).split(".")[-1])

    def dtype(self, name: str) -> Any:
        return getattr(self.xp, name)

    def widest(self, kind: str, device: Any) -> str:
        """The widest "float" or "int" dtype that the device has."""
        available = self.xp.__array_namespace_info__().dtypes(device=device)
        return f"{kind}64" if f"{kind}64" in available else f"{kind}32"

    def has(self, dtype: str, device: Any) -> bool:
        """Whether arrays of a floating dtype can be made on the device."""
        if dtype == "float64":
            return self.widest("float", device) == dtype
        try:
            self.dtype(dtype)
        except (AttributeError, ValueError):
            return False
        return True

    def device(self, array: Array) -> Any:
        return array.device

    def selecting(self, array: Array) -> contextlib.AbstractContextManager[Any]:
        """Makes the array's device the current one, in a library that works only there."""
        return _NO_CONTEXT

    def on_host(self, array: Array) -> bool:
        """Whether reading a value costs no wait for a device."""
        return bool(array.device == self.xp.__array_namespace_info__().default_device())

    def layout(self, array: Array) -> Layout | None:
        """None if the library does not tell."""
        view = _dlpack_view(array)
        return None if view is None else host_layout(view)

    def address(self, array: Array) -> int | None:
        layout = self.layout(array)
        return None if layout is None else layout.address

    def itemsize(self, x: Array) -> int:
        return ITEMSIZES.get(self.dtype_name(x.dtype), 16)

    def strides(self, x: Array) -> tuple[int, ...] | None:
        """In any one unit. None if the library does not tell."""
        layout = self.layout(x)
        return None if layout is None else layout.strides

    def is_dense(self, x: Array) -> bool:
        """A quick test, which may miss some, that the elements lie without gaps."""
        return False

    def is_column_major(self, matrix: Array) -> bool:
        return False

    def strided(self, flat: Array, offset: int, shape: Any, strides: tuple[int, ...]) -> Array:
        """A view of a 1-D array. The offset and strides count its elements."""
        raise NotImplementedError

    def virtual_layout(self, x: Array) -> Layout | None:
        """The layout of an array that has views but no addresses."""
        return None

    def shares_memory(self, result: Array, x: Array) -> bool:
        """Whether an operation on `x` gave a view of it rather than a copy."""
        ours, theirs = self.layout(result), self.layout(x)
        if ours is None or theirs is None or 0 in ours.shape:
            return False
        low, high = theirs.bounds()
        return low <= ours.address < high

    def version(self, x: Array) -> int | None:
        """The library's count of writes to the array, if it keeps one."""
        return None

    def is_mapped(self, x: Array) -> bool:
        """Whether the array lies in memory that another process may write unnoticed."""
        return False

    def unchanging(self, array: Array) -> bool:
        """Whether its values will stay as they are, whatever its owner does."""
        return not self.mutable or self.is_scalar(array)

    def admit(self, array: Array) -> Array:
        """An array of `real`, as one of this library."""
        return array

    def recordable(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        """A function of plain arrays, in a form that takes this library's."""
        return forward

    def is_read_only(self, array: Array) -> bool:
        view = _dlpack_view(array) if self.mutable and self.on_host(array) else None
        if view is None or view.flags.writeable:
            return False
        return _DLPACK_KEEPS_WRITABLE or _refuses_unversioned_dlpack(array)

    def is_marked_frozen(self, array: Array) -> bool:
        """Whether the library's own convention says that this parameter is not trained."""
        return False

    def is_scalar(self, array: Array) -> bool:
        """Whether this is an immutable number that only acts as a 0-d array."""
        return False

    def is_sparse(self, array: Array) -> bool:
        return False

    def is_uninitialized(self, array: Array) -> bool:
        """Whether this only stands for an array whose shape is not known yet."""
        return False

    def is_sharded(self, array: Array) -> bool:
        return False

    def detach(self, array: Array) -> Array:
        """The same memory as a plain array, on which operations record nothing."""
        return array

    def asarray(self, values: Any, dtype: str, device: Any) -> Array:
        """A single number reaches a device without waiting for it."""
        return self.xp.asarray(values, dtype=self.dtype(dtype), device=device)

    def astype(self, array: Array, dtype: str, *, copy: bool = False) -> Array:
        """A detached array of this dtype."""
        return self.xp.astype(self.detach(array), self.dtype(dtype), copy=copy)

    def copy(self, array: Array) -> Array:
        return self.astype(array, self.dtype_name(array.dtype), copy=True)

    def widen(self, array: Array) -> Array:
        """A float array in its work dtype."""
        return self.astype(array, work_dtype(self.dtype_name(array.dtype)))

    def as_indices(self, array: Array) -> Array:
        """Unsigned values too large for the result become negative, so stay out of range."""
        return self.astype(array, self.widest("int", self.device(array)))

    def zeros(self, shape: tuple[int, ...], dtype: str, device: Any) -> Array:
        return self.xp.zeros(shape, dtype=self.dtype(dtype), device=device)

    def empty(self, shape: tuple[int, ...], dtype: str, device: Any) -> Array:
        return self.xp.empty(shape, dtype=self.dtype(dtype), device=device)

    def zeros_like(self, array: Array, dtype: str | None = None) -> Array:
        """Zeros in the array's own memory order, so that both can be walked together."""
        dtype = dtype or self.dtype_name(array.dtype)
        return self.xp.zeros_like(self.detach(array), dtype=self.dtype(dtype))

    def assign(self, target: Array, value: Any, index: Any = ...) -> Array:
        """`target[index] = value`, for a basic index and a scalar or an array of its dtype."""
        self.detach(target)[index] = value
        return target

    def add_into(self, target: Array, value: Array) -> Array:
        target += value
        return target

    def largest(self, array: Array) -> Array:
        """The maximum of an array that is not empty; NaN if it holds one."""
        return self.xp.max(array)

    def take_rows(self, table: Array, indices: Array) -> Array:
        """The rows at 1-D indices, which the caller has checked."""
        return self.xp.take(self.detach(table), indices, axis=0)

    def put_rows(self, table: Array, indices: Array, rows: Array) -> Array:
        """Write rows of the table's dtype at distinct 1-D indices."""
        # The standard has no assignment through an integer array.
        for position in range(indices.shape[0]):
            table[int(indices[position]), ...] = rows[position, ...]
        return table

    def add_rows(self, table: Array, indices: Array, rows: Array) -> Array:
        """Add rows of the table's dtype at 1-D indices; repeats add up."""
        for position in range(indices.shape[0]):
            table[int(indices[position]), ...] += rows[position, ...]
        return table

    def add_at(self, target: Array, coordinates: tuple[Array, ...], values: Array) -> Array:
        """Add at one integer array for each axis, all shaped like `values`. Repeats add up."""
        for place in itertools.product(*map(range, values.shape)):
            target[tuple(int(axis[place]) for axis in coordinates)] += values[place]
        return target

    def add_at_distinct(self, target: Array, index: Any, values: Array) -> Array:
        """Add at an index that names no element twice."""
        if isinstance(index, tuple):
            # The standard has no assignment through a new axis.
            index = tuple(item for item in index if item is not None)
        current = target[index]
        target[index] = current + self.xp.reshape(values, current.shape)
        return target

    def to_device(self, array: Array, device: Any) -> Array:
        return array_api_compat.to_device(self.detach(array), device)

    def to_host(self, array: Array) -> np.ndarray:
        """The values as a NumPy array, perhaps a view. bfloat16 comes as its bits, in uint16."""
        default = self.xp.__array_namespace_info__().default_device()
        return np.from_dlpack(self.to_device(array, default))

    def from_host(self, values: np.ndarray, dtype: str, device: Any) -> Array:
        """The inverse of `to_host`. The result may share memory with `values`."""
        return self.asarray(values, dtype, device)

    # What derivative rules compute with, in the fewest passes. No float has 16 bits.

    def function(self, name: str) -> Callable[..., Any]:
        """The standard's function of this dotted name, in a form that never waits for a GPU."""
        return operator.attrgetter(name)(self.xp)

    def digest(self, x: Array) -> Array:
        """A 0-d array on the device, which changes if any of the values does."""
        if self.dtype_name(x.dtype) in COMPLEXES:
            x = self.xp.stack([self.xp.real(x), self.xp.imag(x)])
        flat = self.xp.reshape(self.astype(x, self.widest("float", x.device)), (-1,))
        weights = self.xp.cos(self.xp.arange(flat.shape[0], dtype=flat.dtype, device=x.device))
        return self.xp.sum(self.xp.where(self.xp.isfinite(flat), flat, 0.5) * weights)

    def checksum(self, x: Array) -> float:
        """A number that is not finite if any element is not. It may overflow too."""
        return float(abs(self.xp.sum(x)))

    def conj(self, x: Array) -> Array:
        """The conjugates of complex values, in new memory."""
        return self.xp.conj(x)

    def sign(self, x: Array) -> Array:
        return self.xp.sign(x)

    def masked(self, x: Array, mask: Array) -> Array:
        """`x` where the mask is true and exactly 0 elsewhere, even for an infinity or a NaN."""
        return self.xp.where(mask, x, 0.0)

    def broadcast_to(self, x: Array, shape: tuple[int, ...]) -> Array:
        return self.xp.broadcast_to(x, shape)

    def cast(self, x: Array, dtype: Any) -> Array:
        """A copy, in one of the library's own dtypes."""
        return self.xp.astype(x, dtype, copy=True)

    def subtract(self, x: Array, y: Array) -> Array:
        return x - y

    def sum(self, x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
        return self.xp.sum(x, axis=axes, keepdims=keepdims)

    def shift(self, x: Array, axes: tuple[int, ...]) -> Array:
        """The maximum, with its axes kept, brought within the finite range."""
        xp, largest = self.xp, float(self.xp.finfo(x.dtype).max)
        return xp.minimum(xp.maximum(xp.max(x, axis=axes, keepdims=True), -largest), largest)

    def exp_of_temporary(self, x: Array) -> Array:
        """The exponential, written over `x` if that is possible."""
        return self.xp.exp(x)

    def relu(self, x: Array) -> Array:
        return self.xp.maximum(x, 0.0)

    def sigmoid(self, x: Array) -> Array:
        with np.errstate(over="ignore", under="ignore"):
            return 1 / (1 + self.exp_of_temporary(-x))

    def softplus(self, x: Array) -> Array:
        return self.xp.log1p(self.exp_of_temporary(-abs(x))) + self.relu(x)

    def normal_cdf(self, x: Array) -> Array:
        return normal_cdf(self.xp, x)


def _dlpack_view(array: Array) -> np.ndarray | None:
    try:
        return np.from_dlpack(array)
    except (AttributeError, BufferError, RuntimeError, TypeError):
        return None


def _refuses_unversioned_dlpack(array: Array) -> bool:
    """That form has no flag for read-only memory, so such memory is not exported in it."""
    try:
        array.__dlpack__()
    except BufferError:
        return True
    return False


def host_layout(array: np.ndarray) -> Layout:
    return Layout(array.ctypes.data, array.shape, array.strides, array.itemsize)
