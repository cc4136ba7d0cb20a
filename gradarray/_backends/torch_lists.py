"""A list of tensors that acts as one array, so that a `Rule` runs as multi-tensor operations.

A plain 1-D tensor beside such a list holds one number for each of its tensors.
"""

from collections.abc import Callable, Sequence
from typing import Any

import array_api_compat.torch
import torch

from .survey import orders

# The Array API functions whose `torch._foreach_` namesake takes the same arguments.
_MULTI_TENSOR = frozenset({"abs", "exp", "expm1", "log", "log1p", "maximum", "minimum", "sqrt"})
# For so few tensors, a launch for each costs less than extra passes over their memory.
_FEW = 8
_SAME_SIZE_INTEGERS = {torch.float32: torch.int32, torch.float64: torch.int64}


def _operand(value: Any) -> Any:
    if isinstance(value, TensorList):
        return value.tensors
    return value.unbind() if isinstance(value, torch.Tensor) else value


def _spread(numbers: torch.Tensor, like: Sequence[torch.Tensor]) -> "TensorList":
    """Each number, repeated to the shape and strides of its tensor.

    torch's multi-tensor kernels do not broadcast: given 0-d tensors, they launch once for each.
    """
    sizes = [tensor.numel() for tensor in like]
    flat = torch.cat(list(map(torch.Tensor.expand, numbers.unbind(), sizes)))
    if all(map(torch.Tensor.is_contiguous, like)):
        return TensorList(torch._C._nn.unflatten_dense_tensors(flat, list(like)))
    # A tensor with gaps has no fast path, so any strides will do beside it.
    return TensorList(
        [
            part.view(tensor.shape)
            if order is None
            else part.as_strided(tensor.shape, tensor.stride())
            for part, tensor, order in zip(flat.split(sizes), like, orders(like), strict=True)
        ]
    )


def _multi_tensor(name: str) -> Callable[..., "TensorList"]:
    operation = getattr(torch, f"_foreach_{name}")

    def function(first: "TensorList", *others: Any) -> "TensorList":
        if others and isinstance(others[0], torch.Tensor) and len(first.tensors) > _FEW:
            others = (_spread(others[0], first.tensors),)
        return TensorList(operation(first.tensors, *map(_operand, others)))

    return function


class TensorList:
    __slots__ = ("tensors",)

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self.tensors = tensors

    __add__ = __radd__ = _multi_tensor("add")
    __mul__ = __rmul__ = _multi_tensor("mul")
    __sub__ = _multi_tensor("sub")
    __truediv__ = _multi_tensor("div")
    __neg__ = _multi_tensor("neg")


def copy_if(
    condition: torch.Tensor, targets: Sequence[torch.Tensor], sources: Sequence[torch.Tensor]
) -> None:
    """Copy the sources into the targets, if a 0-d boolean on their device is true."""
    dtypes = {tensor.dtype for tensor in (*targets, *sources)}
    integer = _SAME_SIZE_INTEGERS.get(dtypes.pop())
    if len(targets) <= _FEW or dtypes or integer is None or any(map(torch.Tensor.is_neg, targets)):
        for target, source in zip(targets, sources, strict=True):
            torch.where(condition, source.to(target.dtype), target, out=target)
        return
    # There is no multi-tensor `where`. Multiplying by 0 or 1 selects exactly on the bits, where
    # on floats it would let a NaN through.
    bits = [target.view(integer) for target in targets]
    taken = torch._foreach_mul([source.view(integer) for source in sources], condition.to(integer))
    torch._foreach_mul_(bits, (~condition).to(integer))
    torch._foreach_add_(bits, taken)


class _Namespace:
    """The Array API's elementwise functions, on tensors and on lists of them."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        plain = getattr(array_api_compat.torch, name)

        def function(*operands: Any) -> Any:
            if not any(isinstance(operand, TensorList) for operand in operands):
                return plain(*operands)
            if name in _MULTI_TENSOR and isinstance(operands[0], TensorList):
                return _multi_tensor(name)(*operands)
            return TensorList(list(map(plain, *map(_operand, operands))))

        return function


LIST_NAMESPACE = _Namespace()
