"""torch. This module is imported only once a tensor has been seen."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .._errors import InvalidArgumentError
from .._ext import threads, views
from .base import Array, Layout, Library

# Earlier releases cannot raise the version counters of many tensors in one call.
OLDEST_RELEASE = 2, 5
if tuple(map(int, torch.__version__.split(".")[:2])) < OLDEST_RELEASE:
    raise InvalidArgumentError(
        "gradarray needs torch {}.{} or newer, got {}".format(*OLDEST_RELEASE, torch.__version__)
    )

_NUMBERS = int, float, complex, np.number
# For these, array-api-compat would upload a number, and wait for that.
_TENSORS_ONLY = {"atan2", "copysign", "hypot", "logaddexp", "maximum", "minimum", "nextafter"}


def is_plain(kind: type) -> bool:
    """Whether this is a tensor type whose values are simply what its memory holds."""
    return getattr(kind, "__torch_dispatch__", None) is torch.Tensor.__torch_dispatch__


class TorchLibrary(Library):
    dialect, defers, has_strides = "torch", True, True

    def __init__(self) -> None:
        import array_api_compat.torch

        super().__init__(array_api_compat.torch)
        self.grad_enabled = torch.is_grad_enabled

    def register(self, tensor_type: Any) -> None:
        """Let the kernels see this type's memory, unless the type only wraps other tensors."""
        if is_plain(tensor_type):
            views.register_tensor_type(
                tensor_type, torch.Tensor, torch.autograd.graph.increment_version
            )

    def _spell(self, dtype: Any) -> str:
        return str(dtype).removeprefix("torch.")

    def dtype(self, name: str) -> Any:
        return getattr(torch, name)

    def widest(self, kind: str, device: Any) -> str:
        return "float32" if kind == "float" and device.type == "mps" else f"{kind}64"

    def on_host(self, array: Array) -> bool:
        return bool(array.is_cpu)

    def layout(self, array: Array) -> Layout | None:
        address = self.address(array)
        if address is None:
            return None
        itemsize = array.element_size()
        strides = tuple(stride * itemsize for stride in array.stride())
        return Layout(address, tuple(array.shape), strides, itemsize)

    def address(self, array: Array) -> int | None:
        try:
            address: int = array.data_ptr()
        except RuntimeError:
            return None
        # Meta tensors and wrappers have no memory, and report their offset from null.
        return address if address > array.storage_offset() * array.element_size() else None

    def is_read_only(self, array: Array) -> bool:
        return bool(array.is_inference()) and not torch.is_inference_mode_enabled()

    def is_marked_frozen(self, array: Array) -> bool:
        return isinstance(array, torch.nn.Parameter) and not array.requires_grad

    def is_sparse(self, array: Array) -> bool:
        return array.layout is not torch.strided

    def is_uninitialized(self, array: Array) -> bool:
        return torch.nn.parameter.is_lazy(array)

    def detach(self, array: Array) -> Array:
        return array.detach() if array.requires_grad else array

    def asarray(self, values: Any, dtype: str, device: Any) -> Array:
        if not isinstance(values, _NUMBERS) or device is None or torch.device(device).type == "cpu":
            return super().asarray(values, dtype, device)
        # An upload waits for the device, and a fill does not. A fill refuses a number that
        # overflows the dtype, so it is rounded here first.
        rounded = super().asarray(values, dtype, "cpu")
        return torch.full((), rounded.item(), dtype=rounded.dtype, device=device)

    def assign(self, target: Array, value: Any, index: Any = ...) -> Array:
        if isinstance(value, _NUMBERS) and not target.is_cpu:
            # torch would upload a number that goes into a single element.
            value = self.asarray(value, self.dtype_name(target.dtype), target.device)
        return super().assign(target, value, index)

    def astype(self, array: Array, dtype: str, *, copy: bool = False) -> Array:
        return self.detach(array).to(self.dtype(dtype), copy=copy)

    def copy(self, array: Array) -> Array:
        return self.detach(array).clone()

    def take_rows(self, table: Array, indices: Array) -> Array:
        table = self.detach(table)
        # index_select is the faster, but may first copy a table that is not contiguous.
        return table.index_select(0, indices) if table.is_contiguous() else table[indices]

    def put_rows(self, table: Array, indices: Array, rows: Array) -> Array:
        return self.assign(table, rows, indices)

    def add_rows(self, table: Array, indices: Array, rows: Array) -> Array:
        # Unlike index_add_, this sums repeats in a fixed order on a GPU.
        self.detach(table).index_put_((indices,), rows, accumulate=True)
        return table

    def to_device(self, array: Array, device: Any) -> Array:
        return self.detach(array).to(device)

    def to_host(self, array: Array) -> np.ndarray:
        values = array.detach().cpu().resolve_conj().resolve_neg()
        if values.dtype is torch.bfloat16:
            return np.asarray(values.view(torch.int16).numpy()).view(np.uint16)
        return np.asarray(values.numpy())

    def from_host(self, values: np.ndarray, dtype: str, device: Any) -> Array:
        # torch takes neither read-only memory nor negative strides.
        if not values.flags.writeable or min(values.strides, default=0) < 0:
            values = values.copy()
        if dtype == "bfloat16":
            return torch.from_numpy(values.view(np.int16)).view(torch.bfloat16).to(device)
        return torch.from_numpy(values).to(device)

    def function(self, name: str) -> Callable[..., Any]:
        function = super().function(name)
        if name not in _TENSORS_ONLY:
            return function
        return lambda x, y: function(self._beside(x, y), self._beside(y, x))

    def _beside(self, value: Any, other: Any) -> Array:
        if type(value) not in (int, float, bool):
            return value
        return other.new_full((), value, dtype=other.dtype if other.is_floating_point() else None)

    def itemsize(self, x: Array) -> int:
        return int(x.element_size())

    def strides(self, x: Array) -> tuple[int, ...] | None:
        return tuple(x.stride())

    def is_dense(self, x: Array) -> bool:
        return bool(x.is_contiguous())

    def strided(self, flat: Array, offset: int, shape: Any, strides: tuple[int, ...]) -> Array:
        step = flat.stride(0)
        start = flat.storage_offset() + offset * step
        return flat.as_strided(shape, [step * stride for stride in strides], start)

    def virtual_layout(self, x: Array) -> Layout | None:
        return Layout(x.storage_offset(), tuple(x.shape), tuple(x.stride()), 1)

    def shares_memory(self, result: Array, x: Array) -> bool:
        return result.untyped_storage() is x.untyped_storage()

    def version(self, x: Array) -> int | None:
        return None if x.is_inference() else int(x._version)

    def conj(self, x: Array) -> Array:
        return x.conj_physical()

    def masked(self, x: Array, mask: Array) -> Array:
        return x.where(mask, 0.0)

    def shift(self, x: Array, axes: tuple[int, ...]) -> Array:
        # No result depends on the shift, so torch's autograd need not see it.
        return (x.amax(axes, keepdim=True) if axes else x).detach().nan_to_num()

    def exp_of_temporary(self, x: Array) -> Array:
        return x.exp_()

    def relu(self, x: Array) -> Array:
        return x.relu()

    def sigmoid(self, x: Array) -> Array:
        return x.sigmoid()

    def softplus(self, x: Array) -> Array:
        # The default threshold, past which the result is x, is too low for float64.
        return self.xp.nn.functional.softplus(x, threshold=40)

    def normal_cdf(self, x: Array) -> Array:
        return (x * -(0.5**0.5)).erfc() * 0.5

    def is_column_major(self, matrix: Array) -> bool:
        return bool(matrix.stride(-2) < matrix.stride(-1))

    def add_at(self, target: Array, coordinates: tuple[Array, ...], values: Array) -> Array:
        return target.index_put_(coordinates, values, accumulate=True)

    def add_at_distinct(self, target: Array, index: Any, values: Array) -> Array:
        target[index] += values
        return target

    def sign(self, x: Array) -> Array:
        # array-api-compat puts the NaNs back through a mask, which waits for the device.
        return self.xp.where(x != x, x, x.sgn())


def _may_be_forked() -> bool:
    """Whether this process might have been forked, perhaps before it imported this library."""
    try:
        status = Path("/proc/self/stat").read_bytes()
    except OSError:
        return True
    flags = int(status.rpartition(b")")[2].split()[6])
    return bool(flags & 0x40)  # Linux's PF_FORKNOEXEC


TORCH = TorchLibrary()
if not _may_be_forked():
    threads.borrow_team(os.fsencode(torch._C.__file__))
