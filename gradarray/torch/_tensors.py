"""Which tensors can be served, and what errors call them."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .._arrays import FLOATS, dtype_name
from .._arrays.memory import check_writable
from .._arrays.torch import is_plain
from .._containers.shards import is_dtensor
from .._errors import InvalidArgumentError

Group: TypeAlias = dict[str, Any]
Record: TypeAlias = dict[str, Any]
"""The state of one parameter."""


def names_by_id(groups: list[Group]) -> dict[int, str]:
    """A distinct name for each parameter, by the tensor's `id`."""
    names: dict[int, str] = {}
    for number, group in enumerate(groups):
        given = dict(enumerate(group.get("param_names", ())))
        for index, param in enumerate(group["params"]):
            place = f"group {number}, parameter {index}"
            names.setdefault(id(param), f"{given[index]} ({place})" if index in given else place)
    return names


def params_in(groups: Iterable[Group]) -> list[Tensor]:
    return [param for group in groups for param in group["params"]]


def dtensors_among(params: list[Tensor]) -> list[Tensor]:
    # Each type is looked at once, which counts for many small tensors.
    return [] if all(map(is_plain, set(map(type, params)))) else list(filter(is_dtensor, params))


def local_of(value: Any) -> Any:
    """What the core works on: of a `DTensor` this rank's part, and anything else as it is."""
    return value._local_tensor if is_dtensor(value) else value


def locals_of(alike: list[Any]) -> list[Any]:
    """`local_of` each, for tensors that are all plain or all `DTensor`s."""
    return [tensor._local_tensor for tensor in alike] if alike and is_dtensor(alike[0]) else alike


def check_plain(label: str, tensor: Any) -> None:
    if not is_plain(type(tensor)) and isinstance(tensor, Tensor):
        raise InvalidArgumentError(
            f"{label} is a {type(tensor).__name__}, a tensor subclass that defines its own "
            "operations, which gradarray cannot serve; use torch.optim for it"
        )


def can_have_state(param: Tensor) -> bool:
    if torch.nn.parameter.is_lazy(param) or not is_plain(type(param)):
        return False
    return param.layout is torch.strided and dtype_name(param) in FLOATS


def check_parameters(params: Mapping[str, Tensor]) -> None:
    """Refuse parameters that cannot be updated in place, each without touching another."""
    for name, param in params.items():
        check_plain(repr(name), param)
        if not can_have_state(param):
            raise InvalidArgumentError(
                f"{name!r} must be a dense float16, bfloat16, float32 or float64 tensor, "
                f"got {dtype_name(param)} with layout {param.layout}"
            )
    check_writable(params, {})


def state_dtype(param: Tensor) -> torch.dtype:
    return torch.float64 if param.dtype is torch.float64 else torch.float32
