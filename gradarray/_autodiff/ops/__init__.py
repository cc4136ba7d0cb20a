"""Every named operation, on plain and traced arrays alike, with the standard's signatures.

This module only gathers names. Rules call each other through it, so that the files in `rules` need
not import one another in a circle. The last few names are not the standard's.
"""

# isort: skip_file
# fmt: off
from ..rules.elementwise import (
    abs_ as abs, acos, acosh, add, asin, asinh, atan, atan2, atanh, ceil, copysign, cos, cosh,
    divide, exp, expm1, floor, floor_divide, hypot, log, log1p, log2, log10, logaddexp,
    multiply, negative, nextafter, positive, pow_ as pow, reciprocal, remainder,
    round_ as round, sign, sin, sinh, sqrt, square, subtract, tan, tanh, trunc,
)
from ..rules.complex_values import conj, imag, real
from ..rules.selections import clip, maximum, minimum, where
from ..rules.creation import (
    asarray, astype, from_dlpack, full, full_like, linspace, zeros_like,
)
from ..rules.queries import (
    all_ as all, any_ as any, argmax, argmin, argsort, can_cast, count_nonzero, empty_like, equal,
    finfo, greater, greater_equal, iinfo, isfinite, isin, isinf, isnan, less, less_equal,
    logical_and, logical_not, logical_or, logical_xor, nonzero, not_equal, ones_like, result_type,
    searchsorted, signbit,
)
from ..rules.shapes import (
    broadcast_arrays, broadcast_to, concat, diff, expand_dims, flip, matrix_transpose, meshgrid,
    moveaxis, permute_dims, repeat, reshape, roll, squeeze, stack, tile, tril, triu, unstack,
)
from ..rules.indexing import sort, take, take_along_axis
from ..rules.reductions import (
    cumulative_prod, cumulative_sum, max_ as max, mean, min_ as min, prod, std, sum_ as sum, var,
)
from ..rules.products import matmul, tensordot, vecdot
from ..rules.sets import unique_all, unique_counts, unique_inverse, unique_values
from . import fft, linalg

from ..rules.activations import logistic
from ..rules.complex_svd import complex_svd
from ..rules.complex_values import angle, conjugate, real_part
from ..rules.creation import adopt
from ..rules.indexing import getitem, setitem
from ..rules.reductions import sum_over
from ..rules.scatter import copy_of, extract
from ..rules.selections import masked
from ..writes import overwrite
from ..batching.boundary import across_batches, enter, folded, leave, varying
