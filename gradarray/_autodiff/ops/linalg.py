"""The operations of the standard's `linalg` extension."""

# isort: skip_file
# fmt: off
from ..rules.decompositions import cholesky, eigh, eigvalsh, qr, svd, svdvals
from ..rules.eigen import eig, eigvals
from ..rules.linalg import det, diagonal, inv, matrix_power, pinv, slogdet, trace
from ..rules.norms import matrix_norm, vector_norm
from ..rules.products import cross, matmul, outer, tensordot, vecdot
from ..rules.queries import matrix_rank
from ..rules.shapes import matrix_transpose
from ..rules.solves import solve
