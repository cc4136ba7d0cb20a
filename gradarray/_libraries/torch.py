"""torch. This module is imported only once a tensor has been seen."""

import os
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

_NUMBERS = int, float, np.number


def is_plain(kind: type) -> bool:
    """Whether this is a tensor type whose values are simply what its memory holds."""
    return getattr(kind, "__torch_dispatch__", None) is torch.Tensor.__torch_dispatch__


class TorchLibrary(Library):
    def __init__(self) -> None:
        import array_api_compat.torch

        super().__init__(array_api_compat.torch)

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
        values = array.detach().cpu().resolve_neg()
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
