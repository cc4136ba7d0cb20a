"""Which tensors can be served, what errors call them, and the form that their state takes."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .. import _scalars
from .._backends import Targets
from .._errors import CheckpointError, InvalidArgumentError, InvalidScalarError
from .._libraries import FLOATS, dtype_name
from .._libraries.torch import is_plain
from .._memory import check_writable

Group: TypeAlias = dict[str, Any]
Record: TypeAlias = dict[str, Any]
"""The state of one parameter."""

_FORM = attrgetter("__class__", "shape", "dtype", "device", "layout")


def names_by_id(groups: list[Group]) -> dict[int, str]:
    """A distinct name for each parameter, by the tensor's `id`."""
    names: dict[int, str] = {}
    for number, group in enumerate(groups):
        given = dict(enumerate(group.get("param_names", ())))
        for index, param in enumerate(group["params"]):
            place = f"group {number}, parameter {index}"
            names.setdefault(id(param), f"{given[index]} ({place})" if index in given else place)
    return names


def check_plain(label: str, tensor: Tensor) -> None:
    if not is_plain(type(tensor)):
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


def all_fit(targets: Targets) -> bool:
    """Whether the state of parameters on one device needs no fitting, found in bulk."""
    place = targets.params[0].device, torch.strided
    arrays = [(Tensor, param.shape, state_dtype(param), *place) for param in targets.params]
    try:
        return set(map(_FORM, targets.steps)) == {(Tensor, (), torch.float32, *place)} and all(
            list(map(_FORM, slot)) == arrays for slot in targets.states
        )
    except AttributeError:
        return False


def fitted_array(
    label: str, value: Any, param: Tensor, shape: torch.Size, *, copy: bool = False
) -> Tensor:
    """An array of state, dense, on the parameter's device and in its work dtype."""
    if not (isinstance(value, Tensor) and value.is_floating_point() and value.shape == shape):
        raise CheckpointError(
            f"{label} must be a float tensor of shape {tuple(shape)}, got {_described(value)}"
        )
    check_plain(label, value)
    dtype, is_dense = state_dtype(param), value.layout is torch.strided
    if not copy and is_dense and value.dtype is dtype and value.device == param.device:
        return value
    # The kernels are fastest on state that is laid out as its parameter is.
    like = param if shape == param.shape else param.new_empty(shape)
    # torch's SGD keeps a sparse buffer for sparse gradients.
    return torch.empty_like(like, dtype=dtype).copy_(value.detach().to_dense())


def new_count(param: Tensor, count: float = 0) -> Tensor:
    """A step count in torch's dtype, on the parameter's device so that a skip needs no wait."""
    return torch.full((), count, dtype=torch.float32, device=param.device)


def fitted_count(label: str, value: Any, param: Tensor) -> Tensor:
    """A step count as `new_count` makes them. One that is so already is not read."""
    in_place = isinstance(value, Tensor) and value.shape == () and value.device == param.device
    if in_place and value.dtype in (torch.float32, torch.float64):
        return value
    return loaded_count(label, value, param)


def loaded_count(label: str, value: Any, param: Tensor) -> Tensor:
    """A checked copy of a step count, which early releases of torch saved as an int."""
    if isinstance(value, Tensor) and value.numel() == 1 and not value.is_cpu:
        return value.reshape(()).to(param.device, torch.float32, copy=True)
    try:
        return new_count(param, _scalars.in_range(label, value))
    except InvalidScalarError as error:
        raise CheckpointError(str(error)) from None


def _described(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{dtype_name(value)} of shape {tuple(value.shape)}"
    return type(value).__name__
