"""torch's own multi-tensor operations, for tensors on any device. Imported once one is seen."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._arrays import Array, library_of
from ..._arrays.torch import is_plain
from ..arithmetic import array_norm
from ..interface import DenseBatch, Number, Rule, Scaling, Targets
from ..portable import PortableBackend
from ..survey import with_gradients
from . import dense


class _Batch:
    def __init__(self, targets: Targets, grads: Sequence[Array | None]) -> None:
        self._targets, self._grads = with_gradients(targets, grads)

    def norm(self) -> Number:
        return TORCH.norm(self._grads, 2)

    @torch.no_grad()
    def update(self, rule: Rule, lr: float, scaling: Scaling) -> None:
        dense.update(rule, lr, scaling, self._targets, self._grads)


class TorchBackend(PortableBackend):
    """Rows, master weights and small state are handled as in the portable backend.

    Norms are 0-d tensors even on the CPU, so that tests there take the paths of a device.
    """

    name = "torch"

    def serves(self, arrays: Sequence[Any]) -> bool:
        """Whether all are None or tensors, and none a subclass that only wraps other tensors."""
        return all(map(is_plain, set(map(type, arrays)) - {type(None)}))

    @torch.no_grad()
    def norm(self, arrays: Sequence[Array], order: float) -> Number:
        library, device = library_of(arrays[0]), arrays[0].device
        widest = library.dtype(library.widest("float", device))
        by_dtype: dict[torch.dtype, list[Tensor]] = {}
        for tensor in arrays:
            if tensor.numel():
                by_dtype.setdefault(tensor.dtype, []).append(tensor)
        norms = [_norm(tensors, order, widest) for tensors in by_dtype.values()]
        if len(norms) > 1:
            return array_norm(torch.stack(norms), order)
        return norms[0] if norms else torch.zeros((), dtype=widest, device=device)

    def bind(self, targets: Targets, grads: Sequence[Array | None]) -> DenseBatch:
        return _Batch(targets, grads) if targets.is_plain else super().bind(targets, grads)


def _norm(tensors: Sequence[Tensor], order: float, widest: torch.dtype) -> Tensor:
    if order == math.inf:
        return torch.stack(torch._foreach_norm(list(tensors), order)).max().to(widest)
    if widest is torch.float64 and tensors[0].dtype is not widest:
        return _unguarded_norm(tensors, order, widest)
    # No wider dtype can hold the squares, so the values are measured against the largest.
    peak = _norm(tensors, math.inf, widest)
    unit = torch.where((peak > 0) & peak.isfinite(), peak, 1)
    parts = [
        _unguarded_norm(torch._foreach_div(list(tensors[place]), unit), order, widest)
        for place in dense.chunks(tensors)
    ]
    return unit * torch.linalg.vector_norm(torch.stack(parts), order)


def _unguarded_norm(tensors: Sequence[Tensor], order: float, dtype: torch.dtype) -> Tensor:
    norms = torch._foreach_norm(list(tensors), order, dtype=dtype)
    return torch.linalg.vector_norm(torch.stack(norms), order)


TORCH = TorchBackend()
