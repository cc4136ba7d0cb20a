"""torch's functions that pick values by their order, or read and write them at an index."""

from collections.abc import Callable
from typing import Any

from ..._arrays import Array
from ..._errors import InvalidArgumentError
from .. import ops
from ..rules.formulas import checked
from ..rules.helpers import along, arange_like, axis_in, open_grid
from ..rules.scatter import Index, scatter
from ..rules.shapes import ravel
from ..traced import plain, size_of


def gather(x: Array, dim: int, index: Array) -> Array:
    # The index may be shorter than x along the other axes, and is not broadcast.
    dim = axis_in(dim, x.ndim)
    reach = [slice(None if axis == dim else size) for axis, size in enumerate(index.shape)]
    return ops.take_along_axis(x[tuple(reach)], index, axis=dim)


def _picked(x: Array, dim: int, found: Any) -> Any:
    """torch's pair of values and indices, with the values read from `x`."""
    indices = found.indices
    values = gather(x, dim, indices if indices.ndim == x.ndim else indices.unsqueeze(dim))
    return type(found)((ops.reshape(values, indices.shape), indices))


def sort(x: Array, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Any:
    return _picked(x, dim, plain(x).sort(dim=dim, descending=descending, stable=stable))


def topk(x: Array, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    return _picked(x, dim, plain(x).topk(k, dim, largest, sorted))


def _median(name: str) -> Callable[..., Any]:
    def median(x: Array, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is None:
            return median(ravel(x), 0).values
        return _picked(x, dim, getattr(plain(x), name)(dim, keepdim))

    return median


def _cropped(src: Array, index: Array) -> Array:
    if src.ndim != index.ndim or any(map(int.__lt__, src.shape, index.shape)):
        raise InvalidArgumentError(
            f"an index of shape {tuple(index.shape)} exceeds a source of {tuple(src.shape)}"
        )
    return src[tuple(map(slice, index.shape))]


def scatter_values(
    x: Array, dim: int, index: Array, src: Any = None, *, value: Any = None
) -> Array:
    # Of several values for one element torch keeps one. Scattering their positions shows which.
    src = value if src is None else src
    places = ops.reshape(arange_like(size_of(index), index), index.shape)
    sources = places.new_full(x.shape, -1).scatter(dim, index, places)
    if getattr(src, "ndim", 0) and size_of(index):
        src = ops.take(ravel(_cropped(src, index)), sources)
    return ops.where(sources >= 0, src, x) if size_of(index) else ops.astype(x, x.dtype)


def _without_negative(index: Array, x: Array) -> Array:
    return checked(x, index < 0, "the index must not be negative")


def scatter_add(x: Array, dim: int, index: Array, src: Array) -> Array:
    grid = open_grid(tuple(index.shape), index)
    grid[axis_in(dim, x.ndim)] = index.clone()
    x = _without_negative(index, x)
    return ops.add(x, scatter(_cropped(src, index), Index(tuple(grid), True), tuple(x.shape)))


def index_add(x: Array, dim: int, index: Array, source: Array, *, alpha: Any = 1) -> Array:
    dim, x = axis_in(dim, x.ndim), _without_negative(index, x)
    if tuple(source.shape) != (shape := (*x.shape[:dim], size_of(index), *x.shape[dim + 1 :])):
        raise InvalidArgumentError(f"the source must have shape {shape}, got {tuple(source.shape)}")
    at = Index(along(dim, index.reshape(-1).clone()), repeats=True)
    return ops.add(x, scatter(source * alpha, at, tuple(x.shape)))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (gather, sort, topk, scatter_add, index_add)},
    **{name: _median(name) for name in ("median", "nanmedian")},
    "scatter": scatter_values,
    "kthvalue": lambda x, k, dim=-1, keepdim=False: _picked(
        x, dim, plain(x).kthvalue(k, dim, keepdim)
    ),
    "cummax": lambda x, dim: _picked(x, dim, plain(x).cummax(dim)),
    "cummin": lambda x, dim: _picked(x, dim, plain(x).cummin(dim)),
    "index_select": lambda x, dim, index: ops.take(x, index, axis=dim),
}
