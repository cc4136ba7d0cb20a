"""The public lookups. A table's gradient lists only the rows that were read."""

import math
from typing import Any

from ..._arrays import Array, find_library
from ..._containers.shards import ShardedTable
from ..._errors import InvalidArgumentError
from .. import ops
from ..batching.core import is_batched
from ..traced import plain
from . import bags as on
from . import pooling
from .fetching import fetched_bags, fetched_ids
from .helpers import floating
from .lookup import checked_ids, look_up


def _checked_table(table: Any) -> Array:
    if find_library(plain(table)) is None or table.ndim == 0:
        came = "a 0-d array" if hasattr(table, "ndim") else type(table).__name__
        raise InvalidArgumentError(f"table must be an array with rows, got {came}")
    return table


def _with_bags(
    table: Any, ids: Any, offsets: Any, padding_id: int | None, mean: bool
) -> tuple[Array, on.Bags]:
    """The operand that gets the table's gradient, and the checked bags."""
    if isinstance(table, ShardedTable):
        return table._token, fetched_bags(table, ids, offsets, padding_id, mean)
    return table, on.checked_bags(plain(table), ids, offsets, padding_id, mean)


def _floating_table(table: Any) -> Any:
    return table if isinstance(table, ShardedTable) else _checked_table(floating("table", table))


def embedding(table: Array, ids: Any, padding_id: int | None = None) -> Array:
    """The table's rows at `ids`. Its gradient is a `SparseRows`, whatever the table's height.

    Several lookups in one table stay sparse, unless the table is also used densely.

    Args:
        table: An array of one or more dimensions. Every lookup also takes a `ShardedTable`.
        ids: Integers of any shape, in the table's library and on its device, or a list.
        padding_id: An id that gives zeros and no gradient row. It may lie outside the table.

    Raises:
        RowIndexError: An id is negative, or not below the table's height.

    Example:
        >>> rows = ga.grad(lambda t: ga.embedding(t, [7, 2]).sum())(np.ones((1000, 4)))
        >>> rows.indices, rows.values.shape
        (array([7, 2]), (2, 4))
    """
    if isinstance(table, ShardedTable):
        return look_up(table._token, ids=fetched_ids(table, ids, padding_id))
    height = _checked_table(table).shape[0]
    if (found := ops.folded(lambda ids: embedding(table, ids, padding_id), ids, table)) is not None:
        return found
    return look_up(table, ids=checked_ids("ids", ids, table, height, padding_id))


def embedding_bag(
    table: Array,
    ids: Any,
    offsets: Any = None,
    *,
    mode: str = "mean",
    weights: Array | None = None,
    padding_id: int | None = None,
) -> Array:
    """The sum, mean or maximum of the table's rows in each bag of ids. The gradient is sparse.

    Args:
        table: A floating-point array of one or more dimensions.
        ids: Integers. Without `offsets`, the last axis is the bag.
        offsets: For bags of unequal sizes, where each starts in 1-D `ids`, rising from 0.
        mode: "mean" divides the sum by the number of ids that are not padding; "sum" does not.
            "max" takes the largest value in each column, and the first of equal ones gets the
            gradient. An empty bag gives zeros.
        weights: A factor for each id's row, shaped like `ids`, for a sum or mean. They may be
            traced.
        padding_id: An id that is left out of its bag.

    Example:
        >>> table = np.array([[1.0], [2.0], [6.0]])
        >>> ga.embedding_bag(table, [0, 1, 2], offsets=[0, 1]).tolist()
        [[1.0], [4.0]]
    """
    if mode not in ("sum", "mean", "max"):
        raise InvalidArgumentError(f"mode must be 'sum', 'mean' or 'max', got {mode!r}")
    if mode == "max" and weights is not None:
        raise InvalidArgumentError("weights are for the modes 'sum' and 'mean', not 'max'")
    table = _floating_table(table)
    if is_batched(ids) and ids.ndim and offsets is None:
        return _bags_of_examples(table, ids, mode, weights, padding_id)
    table, bags = _with_bags(table, ids, offsets, padding_id, mode == "mean")
    if weights is None:
        return (pooling.largest if mode == "max" else pooling.pool)(table, bags=bags)
    weights = floating("weights", weights)
    return pooling.product(
        pooling.weighted_pool, table, weights, bags, padded=padding_id is not None
    )


def _bags_of_examples(
    table: Array, ids: Array, mode: str, weights: Array | None, padding_id: int | None
) -> Array:
    """Under vmap the padding cannot be dropped, since each example has its own."""
    rows, axis = embedding(table, ids, padding_id), ids.ndim - 1
    spaced = (..., *[None] * (table.ndim - 1))
    kept = (ids == ids if padding_id is None else ids != padding_id)[spaced]
    if mode == "max" and ids.shape[-1]:
        first = ops.argmax(ops.where(kept, plain(rows), -math.inf), axis=axis, keepdims=True)
        return ops.squeeze(ops.take_along_axis(rows, first, axis), axis)
    if weights is not None:
        if tuple(floating("weights", weights).shape) != tuple(ids.shape):
            raise InvalidArgumentError(
                f"weights must have the shape of ids, {tuple(ids.shape)}; "
                f"got {tuple(weights.shape)}"
            )
        rows = ops.multiply(rows, ops.masked(ops.astype(weights, table.dtype)[spaced], kept))
    total = ops.sum(rows, axis)
    if mode != "mean":
        return total
    return ops.divide(total, ops.maximum(ops.sum(ops.astype(kept, table.dtype), axis), 1.0))


def embedding_dot(table: Array, ids: Any, queries: Array) -> Array:
    """The dot product of each query with each of its rows, which are not gathered.

    It equals `(embedding(table, ids) * queries[:, None]).sum(-1)`, and the table's gradient is a
    `SparseRows`. Use it to score each example against candidates of its own.

    Args:
        table: A floating-point array of shape `[n, D]`.
        ids: Integers of shape `[B, K]`. There may be any number of batch axes in place of `B`.
        queries: A floating-point array of shape `[B, D]`.

    Example:
        >>> table = np.array([[1.0, 0.0], [0.0, 1.0], [2.0, 2.0]])
        >>> ga.embedding_dot(table, [[0, 2]], np.array([[3.0, 4.0]])).tolist()
        [[3.0, 14.0]]
    """
    table, queries = _floating_table(table), floating("queries", queries)
    if len(table.shape) != 2:
        raise InvalidArgumentError(f"table must have two dimensions, got {len(table.shape)}")
    if is_batched(ids) and ids.ndim and tuple(queries.shape) == (*ids.shape[:-1], table.shape[1]):
        return ops.sum(ops.multiply(embedding(table, ids), queries[..., None, :]), -1)
    table, bags = _with_bags(table, ids, None, None, False)
    return pooling.product(pooling.dot, table, queries, bags, padded=False)
