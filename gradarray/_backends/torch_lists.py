"""A list of tensors that acts as one array, so that a `Rule` runs as multi-tensor operations.

A plain 1-D tensor beside such a list holds one number for each of its tensors.
"""

from collections.abc import Callable, Sequence
from typing import Any

import array_api_compat.torch
import torch

# The Array API functions whose `torch._foreach_` namesake takes the same arguments.
_MULTI_TENSOR = frozenset({"abs", "exp", "expm1", "log", "log1p", "maximum", "minimum", "sqrt"})


def _operand(value: Any) -> Any:
    if isinstance(value, TensorList):
        return value.tensors
    return value.unbind() if isinstance(value, torch.Tensor) else value


def _multi_tensor(name: str) -> Callable[..., "TensorList"]:
    operation = getattr(torch, f"_foreach_{name}")
    return lambda *operands: TensorList(operation(*map(_operand, operands)))


class TensorList:
    __slots__ = ("tensors",)

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self.tensors = tensors

    __add__ = __radd__ = _multi_tensor("add")
    __mul__ = __rmul__ = _multi_tensor("mul")
    __sub__ = _multi_tensor("sub")
    __truediv__ = _multi_tensor("div")
    __neg__ = _multi_tensor("neg")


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
