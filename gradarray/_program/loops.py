"""One operation as one of the executor's loops: which kernel, and the order of the axes."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from .builder import KERNELS, executor, kernel_for
from .operations import IDENTITIES, SCATTERS, SIZES, Operation, Shape

# Roughly the time for an element, where an addition takes 1.
_COSTS = {"dot": 0.5, "divide": 2, "sqrt": 3, "gather": 2, "pow": 20}
_COSTS |= dict.fromkeys(["exp", "expm1", "log", "log1p", "tanh", "sigmoid", "sin", "cos"], 5)
_COSTS |= dict.fromkeys(["softplus", "logaddexp"], 9)


class Located(NamedTuple):
    """A view in the executor's terms. Strides count bytes."""

    slot: int
    offset: int
    strides: Shape
    # How far it moves when a tile starts one row later.
    row_step: int = 0

    @property
    def word(self) -> int:
        """As `executor.pyx` reads it."""
        return self.offset << 16 | self.slot


class _Axis(NamedTuple):
    size: int
    strides: Shape
    # The rows in a tile if this is their axis, whose `size` is then for one row. Otherwise 0.
    rows: int = 0

    @property
    def length(self) -> int:
        return self.size * (self.rows or 1)


def work_of(operation: Operation) -> float:
    views = (*operation.results, *operation.operands)
    if operation.detail is not None:
        return operation.detail.work
    cost = _COSTS.get(operation.name, 1) * SIZES[views[0].dtype] / 8
    reused = operation.name == "dot" and all(0 in view.strides for view in views)
    return 20 + views[0].size * cost / (2 if reused else 1)


def loop_code(
    name: str,
    dtypes: Sequence[str],
    shape: Shape,
    operands: Sequence[Located],
    row_axis: int | None = None,
    tile_rows: int = 0,
) -> list[int]:
    """The words of the instruction. The result comes first among `dtypes` and `operands`."""
    # Operands that the kernel lacks are pointed at memory that is safe to read.
    unused = Located(operands[-1].slot, operands[-1].offset, (0,) * len(shape))
    operands = [*operands, *[unused] * (4 - len(operands))]
    strides = tuple(x.strides for x in operands)
    header, swapped, axes = _planned(name, tuple(dtypes), shape, strides, row_axis, tile_rows)
    if swapped:
        operands[1], operands[2] = operands[2], operands[1]
    return [*header, *[x.word for x in operands], *[x.row_step for x in operands], *axes]


@functools.lru_cache(1024)
def _planned(
    name: str,
    dtypes: tuple[str, ...],
    shape: Shape,
    strides: tuple[Shape, ...],
    row_axis: int | None,
    tile_rows: int,
) -> tuple[list[int], bool, list[int]]:
    axes = [
        _Axis(1, steps, tile_rows) if axis == row_axis else _Axis(size, steps)
        for axis, (size, *each) in enumerate(zip(shape, *strides, strict=True))
        if (steps := tuple(each)) and (size > 1 or axis == row_axis)
    ]
    dtype, sizes = dtypes[1 + (name == "where")], [SIZES[dtype] for dtype in dtypes]
    if dtype == "complex128":
        dtype, sizes, axes = "int64", [8, 8], [*axes, _Axis(2, (8, 8, 0, 0))]
    kernel, rank, swapped = kernel_for(name, dtype), 2, False
    if name in SCATTERS:
        # Repeated indices are taken in their own order.
        axes = axes[::-1]
    elif name == "dot" and (product := _as_matrix_product(_merged(axes), sizes[0])):
        (axes, swapped), kernel, rank = product, kernel_for("matmul", dtype), 3
    else:
        axes = _in_order(name, _merged(axes), sizes)
        turned = [
            k for k, axis in enumerate(axes) if axis.strides[1] == sizes[0] and axis.length > 3
        ]
        if name == "copy" and sizes[0] >= 4 and turned and axes[0].strides[1]:
            straight = [k for k, axis in enumerate(axes) if axis.strides[0] == sizes[0]]
            if straight and straight[0] != turned[0]:
                first = straight[0], turned[0]
                axes = [axes[k] for k in (*first, *(k for k in range(len(axes)) if k not in first))]
                kernel = KERNELS["transpose", f"float{8 * sizes[0]}"]
    axes += [_Axis(1, (0, 0, 0, 0))] * (rank - len(axes))
    assert kernel is not None
    assert len(axes) <= executor.MOST_AXES
    position = next((k for k, axis in enumerate(axes) if axis.rows), -1)
    words = [word for axis in axes for word in (axis.size, *axis.strides)]
    return [executor.LOOP, kernel[0], rank, len(axes), position], swapped, words


def _merged(axes: list[_Axis]) -> list[_Axis]:
    """Join the axes that follow each other in every operand's memory."""
    for i, inner in enumerate(axes):
        for o, outer in enumerate(axes):
            follows = outer.strides == tuple(stride * inner.size for stride in inner.strides)
            if i != o and follows and not inner.rows:
                others = [axis for k, axis in enumerate(axes) if k not in (i, o)]
                return _merged([*others, _Axis(inner.size * outer.size, inner.strides, outer.rows)])
    return axes


def _in_order(name: str, axes: list[_Axis], sizes: list[int]) -> list[_Axis]:
    """The innermost first: a long axis along which the kernel is vectorised."""

    def cost(axis: _Axis) -> float:
        pairs = zip(axis.strides, sizes, strict=False)
        is_vectorised = all(stride in (0, size) for stride, size in pairs)
        if name in IDENTITIES and not axis.strides[0]:
            is_vectorised &= all(axis.strides[1 : len(sizes)]) and axis.length >= 128 // sizes[0]
            return (1 if is_vectorised else 8) + 40 / axis.length
        is_vectorised &= name != "gather" or not axis.strides[2]
        # Striding through a large array misses the cache too.
        strided = 5 + min(max(map(abs, axis.strides)) / 64, 8)
        return (1 if is_vectorised else strided) + 20 / axis.length

    if not axes:
        return axes
    inner = min(range(len(axes)), key=lambda k: cost(axes[k]))
    others = axes[:inner] + axes[inner + 1 :]
    return [axes[inner], *sorted(others, key=lambda axis: sum(map(abs, axis.strides)))]


def _as_matrix_product(axes: list[_Axis], size: int) -> tuple[list[_Axis], bool] | None:
    """The axes in the order n, m, k, and whether the factors change places for that."""
    columns = next((axis for axis in axes if axis.strides[0] == size), None)
    if columns is None or columns.length < 4 or all(columns.strides[1:3]):
        return None
    swapped = bool(columns.strides[1])
    if swapped:
        axes = [a._replace(strides=(a.strides[0], a.strides[2], a.strides[1], 0)) for a in axes]
    left = sorted(axes, key=lambda axis: (axis.strides[0] != size, -axis.length))
    rows = next((axis for axis in left[1:] if axis.strides[0] and not axis.strides[2]), None)
    depth = next((axis for axis in left if not axis.strides[0]), None)
    if rows is None or depth is None:
        return None
    return [
        left[0],
        rows,
        depth,
        *(a for a in left[1:] if a is not rows and a is not depth),
    ], swapped
