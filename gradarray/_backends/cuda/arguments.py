"""The constants and argument structs of the .cu files, as NumPy sees them."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..._arrays import Array, dtype_name, library_of
from ..interface import Scaling

THREADS = 256
WARP = 32
BLOCK_ELEMENTS = 8192
MAX_ARGUMENT_BYTES = 4096
SPAN = 32
VECTORS = 32
VECTOR_BLOCK = 4096

KINDS = {
    **{name: kind for kind, name in enumerate(("float32", "float64", "float16", "bfloat16"))},
    **{f"{sign}int{8 << i}": 4 + i for sign in ("", "u") for i in range(4)},
    "bool": 4,
}
COUNTER_DTYPES = frozenset({"int32", "int64", "float32", "float64"})
ORDERS = {float("inf"): 0, 1: 1, 2: 2}


def _struct(*groups: tuple[Any, str]) -> np.dtype:
    """Each group is a dtype and the names of consecutive fields that have it."""
    return np.dtype([(name, kind) for kind, names in groups for name in names.split()], align=True)


_POINTER = "u8"
_SCALING = _struct(
    ("f8", "factor"), (_POINTER, "device_factor"), ("i8", "kind"), (_POINTER, "finite")
)
_ROWS = _struct((_POINTER, "base"), ("i8", "stride kind"))

_NORM_TENSOR = _struct(("i8", "first_block size"), (_POINTER, "values"), ("i8", "kind"))
NORM_JOB = _struct((_POINTER, "norms"), ("i8", "order count"), ((_NORM_TENSOR, 120), "tensors"))

_COUNTER = _struct((_POINTER, "step"), ("i8", "kind"))
COUNT_JOB = _struct((_POINTER, "finite"), ("i8", "count"), ((_COUNTER, 240), "tensors"))

SUM_JOB = _struct((_ROWS, "values"), (_POINTER, "rows order sums"), ("i8", "count width"))

_GRADIENT = _struct((_ROWS, "values"), (_POINTER, "rows"), ("i8", "count"))
ROW_JOB = _struct(
    (_ROWS, "table accumulator step bias mask row_sq"),
    (_GRADIENT, "gradient bias_gradient"),
    (_SCALING, "scaling"),
    ("i8", "width table_stream bias_stream first_row row_stride"),
    ("f8", "lr eps decay"),
)

COMBINE_JOB = _struct(
    (_POINTER, "out partials"),
    ("i8", "size term_count factor_count absolute"),
    ((_POINTER, VECTORS), "terms factors"),
    (("f8", VECTORS), "weights"),
)
FINISH_JOB = _struct((_POINTER, "partials results"), ("i8", "blocks"))


@functools.cache
def dense_job(slots: int, constants: int) -> np.dtype:
    """The struct for a rule with this many state arrays and constants."""
    written = " ".join(f"written{i}" for i in range(1 + slots))
    tensor = _struct(
        ("i8", "first_block size"),
        (_POINTER, f"master grad step {written}"),
        ("i8", "stream"),
        ("i4", "param_kind grad_kind step_kind unused"),
    )
    head = ("f8", "lr"), (("f8", (constants,)), "constants"), (_SCALING, "scaling"), ("i8", "count")
    room = (MAX_ARGUMENT_BYTES - _struct(*head).itemsize) // tensor.itemsize
    return _struct(*head, ((tensor, min(room, 40)), "tensors"))


def blocks_for(count: int, per_block: int = BLOCK_ELEMENTS) -> int:
    return -(-count // per_block)


def address(array: Array | None) -> int:
    return 0 if array is None else library_of(array).address(array) or 0


def scaling_fields(scaling: Scaling, sign: int = 1) -> tuple[float, int, int, int]:
    if isinstance(scaling.factor, float):
        return sign * scaling.factor, 0, 0, address(scaling.finite)
    return sign, address(scaling.factor), KINDS[dtype_name(scaling.factor)], address(scaling.finite)


def jobs(struct: np.dtype, tensors: Sequence[tuple[int, ...]]) -> Iterator[np.ndarray]:
    """As many structs as it takes to hold these tensors. Their other fields are zero."""
    (capacity,) = struct["tensors"].shape
    for start in range(0, len(tensors), capacity):
        some, job = tensors[start : start + capacity], np.zeros(1, struct)
        job["count"] = len(some)
        job["tensors"][0, : len(some)] = some
        yield job


def deal_blocks(job: np.ndarray) -> int:
    """Give each of a job's tensors its blocks, and return how many there are in all."""
    tensors = job["tensors"][0]
    blocks = blocks_for(tensors["size"])
    ends = np.cumsum(blocks)
    tensors["first_block"] = ends - blocks
    return int(ends[-1])
