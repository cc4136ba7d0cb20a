"""The SVD of a complex matrix. A left vector and its right one share a phase, so also a node."""

from typing import Any, NamedTuple

from ..._arrays import Array
from .. import ops
from ..graph import Pull
from ..primitive import Decomposition, like_tuple
from ..traced import library_for
from .complex_values import adjoint, conjugated
from .decompositions import first_columns, singular_values_rule, svd, through_left_vectors
from .helpers import per_matrix
from .phases import with_real_pivots


class _Joined(NamedTuple):
    # The left vectors above the right ones.
    vectors: Array
    values: Array
    # The vectors that `full_matrices` adds to the longer side.
    extra: Array


def _joined(x: Array, full_matrices: bool) -> _Joined:
    (u, s, vh), count = svd(x, full_matrices=full_matrices), min(x.shape[-2:])
    v = adjoint(vh)
    vectors = ops.concat([u[..., :count], v[..., :count]], axis=-2)
    return _Joined(vectors, s, (u if x.shape[-2] > count else v)[..., count:])


def _thin(result: _Joined, height: int) -> tuple[Array, Array, Array]:
    return result.vectors[..., :height, :], result.values, adjoint(result.vectors[..., height:, :])


def _joined_vectors_rule(result: _Joined, x: Array, full_matrices: bool) -> Pull:
    height, width = x.shape[-2:]

    def pull(g: Array, reached: Array | None = None) -> Array:
        # LAPACK leaves real the first entries of the vectors on the shorter side.
        g = with_real_pivots(g, result.vectors, height if height >= width else 0)
        u, s, vh = _thin(result, height)
        left = through_left_vectors(g[..., :height, :], reached, x, u, s, vh)
        mirrored = adjoint(x), adjoint(vh), s, adjoint(u)
        return left + adjoint(through_left_vectors(g[..., height:, :], reached, *mirrored))

    return per_matrix(conjugated(pull, x), x, informed=True)


def _extra_vectors_rule(_: _Joined, x: Array, full_matrices: bool) -> Pull:
    def pull(g: Array) -> Array:
        first_columns(g, 0, "svd with full_matrices")
        return ops.zeros_like(x)

    return pull


_joined_svd = Decomposition(
    _joined,
    _joined_vectors_rule,
    lambda result, x, **_: singular_values_rule(_thin(result, x.shape[-2]), x, False),
    _extra_vectors_rule,
    on_complex=True,
)


def complex_svd(x: Array, full_matrices: bool) -> Any:
    (height, width), result = x.shape[-2:], _joined_svd(x, full_matrices=full_matrices)
    u, s, vh = _thin(result, height)
    if full_matrices and height > width:
        u = ops.concat([u, result.extra], axis=-1)
    if full_matrices and height < width:
        vh = ops.concat([vh, adjoint(result.extra)], axis=-2)
    # A decomposition of one element gives the library's own type of tuple.
    sample = svd(library_for(x).asarray([[1.0]], "float32", x.device), full_matrices=False)
    return like_tuple(sample, [u, s, vh])
