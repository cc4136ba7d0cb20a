"""What the result of a recorded call is to the program: a view, a constant or new operations."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import is_integer
from .._ext.arguments import leaves, map_leaves
from .active import StandInBase
from .lowering import Call, lower
from .operations import View, new_view
from .storage import (
    base_of,
    geometry_of,
    is_example,
    library_of_example,
)

if TYPE_CHECKING:
    from .recorder import Recorder

# A larger result of constants is computed on each call instead of being kept.
_LARGEST_CONSTANT = 65536
_UNIFORM = frozenset(
    f"{prefix}{name}{suffix}"
    for name in ("zeros", "ones", "full", "empty")
    for prefix, suffix in [("", ""), ("", "_like"), ("new_", "")]
)


def as_gather(
    recorder: "Recorder", arguments: Any, operands: list[StandInBase], result: Any
) -> Any:
    """`x[k]` is a view. If x is never written, a copy does as well, and needs no guard on k."""
    x = operands[0]
    if len(operands) < 2 or not x._storage.read_only or base_of(result, [x]) is None:
        return None
    _, shape, _, dtype = geometry_of(result)
    call = Call(recorder.builder, library_of_example(result), shape, dtype, ())
    content = lower("getitem", call, map_leaves(recorder.as_operand, arguments[0]), {})
    if content is None:
        return None
    row = recorder.stand_in(result, content)
    row._storage.read_only = x._storage.read_only
    return row


def as_views(
    recorder: "Recorder", name: str, result: Any, bases: list[Any], operands: list[StandInBase]
) -> Any:
    examples = leaves(result)
    if any(getattr(x, "is_conj", bool)() or getattr(x, "is_neg", bool)() for x in examples):
        return None
    shared = []
    for example, base in zip(examples, bases, strict=True):
        geometry = geometry_of(example)
        if geometry.dtype != base._geometry.dtype:
            return None
        # `detach` gives another tensor with the same layout.
        is_same = example is base._example or (base._storage.key or 0) < 0
        shared.append(
            base
            if is_same
            else recorder.class_for(example)(recorder, base._storage, geometry, example)
        )
    for operand in () if name == "to" or name.endswith("_as") else operands:
        # An index, a size or a number such as a rate of dropout, which decided the view.
        address, shape, _, dtype = operand._geometry
        decides = is_integer(dtype) or not (address or shape)
        if decides and all(operand is not base for base in bases):
            recorder.read(operand)
    remaining = iter(shared)
    return map_leaves(lambda _: next(remaining), result)


def content_of(
    recorder: "Recorder",
    name: str,
    is_known: bool,
    arguments: Any,
    examples: Any,
    operands: Any,
    result: Any,
) -> View | None:
    """The program's view of a new array, unless the library has to compute it."""
    # Python's arithmetic on floats gives floats and booleans.
    on_numbers = is_known and (name == "item" or not any(map(is_example, examples)))
    if not (is_example(result) or (on_numbers and type(result) in (float, bool))):
        return None
    _, shape, _, dtype = geometry_of(result)
    library, builder = library_of_example(result), recorder.builder
    is_like = name in _UNIFORM and "_" in name
    if is_like and operands and operands[0] is next(iter(arguments[0]), None):
        # Only the shape and dtype of a first array count.
        operands = operands[1:]
    if 0 in shape and is_known:
        # An integer may be a size, or an index that has to be checked.
        sized = (x._geometry for x in operands if 0 not in x._geometry.shape)
        return None if any(is_integer(x.dtype) for x in sized) else new_view(shape, dtype)
    if all(x._storage.content.buffer.is_constant for x in operands):
        values = library.to_host(result) if is_example(result) else np.asarray(result)
        if name in _UNIFORM and values.size and ("full" not in name or _is_uniform(values)):
            first = 0 if "empty" in name else values.flat[0]
            return builder.constant(first, dtype).broadcast_to(shape)
        if values.size and _is_uniform(values):
            return builder.constant(values.flat[0], dtype).broadcast_to(shape)
        if values.size <= _LARGEST_CONSTANT:
            return builder.constant(values, dtype)
    if not is_known:
        return None
    args, kwargs = map_leaves(recorder.as_operand, arguments)
    return lower(name, Call(builder, library, shape, dtype, examples), args, kwargs)


def _is_uniform(values: np.ndarray) -> bool:
    if not any(values.strides) or values.size == 1:
        return True
    flat = np.ascontiguousarray(values).reshape(-1, 1).view(np.uint8)
    return bool(flat[0].tobytes() == flat[-1].tobytes() and (flat == flat[0]).all())
