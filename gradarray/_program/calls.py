"""Sorting a library's calls into questions about an array, writes, and calls that compute."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays import library_of
from .._ext.arguments import leaves, map_leaves
from .active import NotRecordable, StandInBase, active, example_of
from .lowering import has_lowering
from .storage import is_example


def names(text: str, suffix: str = "") -> frozenset[str]:
    return frozenset(name + suffix for name in text.split())


# These tell what an array is like, which is the same on every call.
OF_SIZE = names("""shape size nbytes strides flags numel nelement stride is_contiguous __len__""")
FACTS = OF_SIZE | names(
    """ndim dtype device itemsize result_type can_cast finfo iinfo isdtype broadcast_shapes
    iscomplexobj isrealobj dim ndimension element_size is_floating_point is_complex is_cpu is_cuda
    is_sparse is_meta is_conj is_neg is_leaf is_inference layout requires_grad grad_fn
    promote_types __array_namespace_info__"""
)
# NumPy's functions that write to their first argument, and those whose third is `out`.
_UPDATES = names("copyto fill_diagonal place put put_along_axis putmask")
_THIRD_IS_OUT = names("all amax amin any max min")
_UNRECORDABLE = names(
    """data_ptr numpy untyped_storage storage storage_offset backward register_hook tobytes tofile
    may_share_memory shares_memory"""
) | names(
    # In place, these change something other than the values, or draw random ones.
    """as_strided resize resize_as set squeeze unsqueeze swapaxes swapdims t transpose detach
    requires_grad share_memory bernoulli cauchy exponential geometric log_normal normal random
    uniform""",
    suffix="_",
)


def call(name: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Make a library's call, of any kind, on arguments among which there may be stand-ins."""
    found = [leaf._recorder for leaf in leaves((args, kwargs)) if isinstance(leaf, StandInBase)]
    recorder = next((recorder for recorder in found if not recorder.has_ended), active.get())
    for ended in found if recorder is None else ():
        ended.is_outlived = True
    if recorder is None or name in FACTS:
        args, kwargs = map_leaves(measured if name in OF_SIZE else example_of, (args, kwargs))
        return function(*args, **kwargs)
    if name in _UNRECORDABLE or kwargs.get("inplace"):
        raise NotRecordable(f"it calls {name}() on an array that depends on its arguments")
    if name == "getitem":
        args = args[0], _without_masks(args[1], args[0])
    elif name == "setitem":
        return assign(recorder, *args)
    elif name == "add.at":
        target, index, values = args
        return recorder.write(function, target, _without_masks(index, target), values, add=True)
    elif name in ("copy_", "fill_", "fill", "zero_") and len(args) <= 2 and not kwargs:
        assign(recorder, args[0], ..., args[1] if args[1:] else 0)
        return None if name == "fill" else args[0]
    elif name.endswith(".at") or (name in _UPDATES and isinstance(example_of(args[0]), np.ndarray)):
        return recorder.update(function, *args, **kwargs)
    elif name in _THIRD_IS_OUT and len(args) == 3 and is_example(args[2]):
        return call(name, function, *args[:2], out=args[2], **kwargs)
    elif name.endswith("_") and not name.endswith("__"):
        if has_lowering(name[:-1], len(args), tuple(kwargs)):
            assign(
                recorder,
                args[0],
                ...,
                getattr(recorder.writable(args[0]), name[:-1])(*args[1:], **kwargs),
            )
        else:
            recorder.update(function, *args, **kwargs)
        return args[0]
    if (out := kwargs.pop("out", None)) is None:
        return recorder.apply(name, function, *args, **kwargs)
    (out, *others) = out if type(out) is tuple else [out]
    if others:
        raise NotRecordable(f"it calls {name} with several outputs in out=")
    if "where" in kwargs:
        recorder.update(
            lambda x, *rest, **named: function(*rest, out=x, **named), out, *args, **kwargs
        )
    else:
        assign(recorder, out, ..., recorder.apply(name, function, *args, **kwargs))
    return out


def measured(value: Any) -> Any:
    """The example, for a caller that looks at its size."""
    if isinstance(value, StandInBase) and value._storage.key is not None:
        value._recorder.measured(value)
    return example_of(value)


def assign(recorder: Any, target: Any, index: Any, values: Any) -> None:
    if _is_mask(index) and not np.ndim(example_of(values)):
        # How many elements are chosen need not be the same on every call then.
        xp, extra = library_of(recorder.writable(target)).xp, target.ndim - index.ndim
        mask = recorder.own(index)[(..., *[None] * extra)]
        index, values = ..., xp.where(mask, xp.asarray(values, dtype=target.dtype), target)
    recorder.write(operator.setitem, target, _without_masks(index, target), values)


def _is_mask(item: Any) -> bool:
    return is_example(item) and item.ndim and library_of(item).dtype_name(item.dtype) == "bool"


def _without_masks(index: Any, x: Any) -> Any:
    """The same index with arrays of integers for masks, and for lists of numbers."""
    if type(index) in (int, slice):
        return index
    items = []
    for item in index if type(index) is tuple else [index]:
        if type(item) is list and item and all(isinstance(k, int | np.integer) for k in item):
            item = library_of(x).xp.asarray(item)
        if _is_mask(item):
            items += call("nonzero", library_of(example_of(item)).xp.nonzero, item)
        else:
            items.append(item)
    return tuple(items) if type(index) is tuple or len(items) > 1 else items[0]
