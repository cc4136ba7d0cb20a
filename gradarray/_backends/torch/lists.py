"""A list of tensors that acts as one array, so that a `Rule` runs as multi-tensor operations.

A plain 1-D tensor beside such a list holds one number for each of its tensors.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch

from ..._arrays.torch import TORCH
from ..._errors import InvalidArgumentError
from ..survey import orders

# Where torch's multi-tensor function has another name than the Array API's.
_TORCH_NAMES = {"subtract": "sub", "multiply": "mul", "divide": "div", "negative": "neg"}
# For so few tensors, a launch for each costs less than extra passes over their memory.
_FEW = 8
_SAME_SIZE_INTEGERS = {torch.float32: torch.int32, torch.float64: torch.int64}


def _operand(value: Any, like: Sequence[torch.Tensor]) -> Any:
    if isinstance(value, torch.Tensor):
        return _spread(value, like).tensors if len(like) > _FEW else value.unbind()
    return value.tensors if isinstance(value, TensorList) else value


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


def _call(name: str, *operands: Any, **options: Any) -> Any:
    """An elementwise function of the Array API, on numbers, tensors and lists of tensors."""
    plain = partial(TORCH.function(name), **options)
    like = next((x for x in operands if isinstance(x, TensorList)), None)
    if like is None:
        return plain(*operands)
    if name == "sign":
        # torch's sign of NaN is 0. This maximum puts NaN back, and changes nothing else.
        signs = TensorList(torch._foreach_sign(list(like)))
        return _call("maximum", signs, _call("minimum", like, -1))
    if operands[0] is not like and name in ("add", "multiply", "maximum", "minimum"):
        operands = operands[::-1]
    elif operands[0] is not like and name == "subtract":
        return -like + operands[0]
    multi_tensor = getattr(torch, f"_foreach_{_TORCH_NAMES.get(name, name)}", None)
    if operands[0] is like and multi_tensor and not options:
        return TensorList(multi_tensor(*(_operand(x, like.tensors) for x in operands)))
    # torch has no multi-tensor form of the rest, such as comparisons and `where`.
    count = len(like.tensors)
    columns = (x if isinstance(x, TensorList | torch.Tensor) else [x] * count for x in operands)
    return TensorList(list(map(plain, *columns)))


def _operator(name: str, reflected: bool = False) -> Any:
    return lambda *operands: _call(name, *(operands[::-1] if reflected else operands))


class TensorList:
    __slots__ = ("tensors",)

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self.tensors = tensors

    def __iter__(self) -> Iterator[torch.Tensor]:
        return iter(self.tensors)

    def __bool__(self) -> bool:
        raise InvalidArgumentError("a rule cannot branch on an array; use xp.where")

    dtype = property(lambda self: self.tensors[0].dtype)
    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __neg__, __pos__, __abs__ = map(_operator, ("negative", "positive", "abs"))
    __lt__, __le__, __eq__ = map(_operator, ("less", "less_equal", "equal"))
    __gt__, __ge__, __ne__ = map(_operator, ("greater", "greater_equal", "not_equal"))
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __xor__ = __rxor__ = _operator("bitwise_xor")
    __invert__ = _operator("bitwise_invert")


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
    """The Array API's elementwise functions, dtypes and constants."""

    def __getattr__(self, name: str) -> Any:
        found = getattr(TORCH.xp, name)
        if name == "finfo":
            return lambda x: found(getattr(x, "dtype", x))
        return partial(_call, name) if callable(found) else found


LIST_NAMESPACE = _Namespace()
