"""What stands between square brackets, as strides and an array of offsets."""

from typing import Any

from .._arrays import is_integer
from .builder import Builder, Unsupported, broadcast_shapes
from .operations import View, new_view


def gather(builder: Builder, x: View, index: Any, dialect: str) -> View:
    """`x[index]`."""
    source, offsets = _selection(builder, x, index, dialect)
    if offsets is None:
        return source
    result = new_view(source.shape, x.dtype)
    builder.emit("gather", result, source, offsets)
    return result


def scatter(builder: Builder, x: View, index: Any, values: Any, dialect: str, add: bool) -> None:
    """`x[index] = values`, or with `add` a sum in which repeated indices all count."""
    if not isinstance(values, View | int | float):
        raise Unsupported
    target, offsets = _selection(builder, x, index, dialect)
    values = builder.cast(values, x.dtype)
    extra = len(values.shape) - len(target.shape)
    values = values.with_axes(range(max(extra, 0), len(values.shape))).broadcast_to(target.shape)
    if values == target and offsets is None and not add:
        return
    if values.buffer is x.buffer:
        values = builder.settled(values)
    if offsets is not None:
        builder.emit("scatter_add" if add else "scatter", target, values, offsets)
    elif add:
        builder.emit("add", target, target, values)
    else:
        builder.emit("copy", target, values)


def _selection(builder: Builder, x: View, index: Any, dialect: str) -> tuple[View, View | None]:
    """A view shaped like the selection, and the offsets to add to its elements' own, if any."""
    items = list(index) if type(index) is tuple else [index]
    if not isinstance(x, View) or not all(map(_is_native, items)):
        raise Unsupported
    is_advanced = any(isinstance(item, View) for item in items)
    unnamed = len(x.shape) - sum(item is not None and item is not ... for item in items)
    if not any(item is ... for item in items):
        items.append(...)
    axes: list[int | None] = []
    # The items that are broadcast together, and where the first of them stands in the result.
    group: list[int] = []
    place, offsets, axis = 0, None, 0
    for number, item in enumerate(items):
        if item is None or item is ...:
            axes += [None] if item is None else range(axis, axis := axis + unnamed)
            continue
        if type(item) is slice:
            x = x.sliced(axis, item)
            axes.append(axis)
        elif type(item) is int:
            x = x.sliced(axis, slice(item, item + 1 or None))
        else:
            terms = item, x.shape[axis], x.strides[axis]
            part = builder.map("position", "int64", *[builder.cast(t, "int64") for t in terms])
            offsets = part if offsets is None else builder.map("add", "int64", offsets, part)
        # NumPy counts an integer among the arrays beside it. torch applies it first.
        if isinstance(item, View) or (is_advanced and type(item) is int and dialect != "torch"):
            place = place if group else len(axes)
            group.append(len(axes) if dialect == "torch" else number - len(group))
        axis += 1
    if offsets is None:
        return x.with_axes(axes), None
    # Arrays that stand apart put their axes first.
    place = place if len(set(group)) == 1 else 0
    count = len(offsets.shape)
    source = x.with_axes([*axes[:place], *[None] * count, *axes[place:]])
    offsets = offsets.with_axes([*[None] * place, *range(count), *[None] * (len(axes) - place)])
    return source.broadcast_to(broadcast_shapes(source.shape, offsets.shape)), offsets


def _is_native(item: Any) -> bool:
    if isinstance(item, View):
        # torch takes uint8 for a mask.
        return is_integer(item.dtype) and item.dtype != "uint8"
    if type(item) is slice:
        return all(end is None or type(end) is int for end in (item.start, item.stop, item.step))
    return item is None or item is ... or type(item) is int
