"""Which directions a few curvature pairs of L-BFGS leave out. See `_solvers/lbfgs/curvature.py`."""

from libc.math cimport sqrt

from gradarray._ext.views cimport FLOAT64, View, view_of

cdef enum:
    MOST = 64

MOST_VARIABLES = MOST


def missing_directions(
    table, double rounding_error, double far, Py_ssize_t recent, double tolerance
):
    """A basis of what is orthogonal to the steps or to the changes, whichever is larger.

    It is a dict that maps an axis to a direction whose entry for that axis is 1.

    Args:
        table: The steps, oldest first, and then their gradient changes, as float64 rows in C order.
        rounding_error: A pair with s.y below this would pass noise off as curvature.
        far: A pair with |s| |y| above this does not count, and neither do those before it.
        recent: How many of the newest pairs are known to be near.
        tolerance: A direction is missing if its squared share is less than this.
    """
    cdef View view
    view_of(table, &view)
    if not (view.kind == FLOAT64 and view.ndim == 2 and 0 < view.shape[1] <= MOST and view.aligned
            and table.flags.c_contiguous):
        raise TypeError("the pairs must be short float64 rows in C order")
    cdef Py_ssize_t i, j, k, pairs = view.shape[0] // 2, size = view.shape[1]
    cdef double of_steps[MOST * MOST]
    cdef double of_changes[MOST * MOST]
    cdef double s_s, s_y, y_y
    cdef const double* s
    cdef const double* y
    for i in range(size * size):
        of_steps[i] = of_changes[i] = 0
    for k in range(pairs - 1, -1, -1):
        s, y = <double*>view.data + k * size, <double*>view.data + (pairs + k) * size
        s_s = s_y = y_y = 0
        for i in range(size):
            s_s, s_y, y_y = s_s + s[i] * s[i], s_y + s[i] * y[i], y_y + y[i] * y[i]
        if k < pairs - recent and not sqrt(s_s) * sqrt(y_y) <= far:
            break
        if s_y > rounding_error:
            # Both are divided by |s|, so that a flat direction is faint among the changes.
            for i in range(size):
                for j in range(size):
                    of_steps[i * size + j] += s[i] / s_s * s[j]
                    of_changes[i * size + j] += y[i] / s_s * y[j]
    return max(kernel(of_steps, size, tolerance), kernel(of_changes, size, tolerance), key=len)


cdef dict kernel(double* gram, Py_ssize_t size, double tolerance):
    """A null vector for each row that is left when Cholesky's method runs out of pivots."""
    cdef double basis[MOST * MOST]
    cdef list left = list(range(size))
    cdef Py_ssize_t i, j, pivot
    cdef double factor, least = 0
    for i in range(size):
        least += tolerance * gram[i * size + i]
        for j in range(size):
            basis[i * size + j] = i == j
    while left:
        pivot = left[0]
        for i in left:
            if gram[i * size + i] > gram[pivot * size + pivot]:
                pivot = i
        if not gram[pivot * size + pivot] > least:
            break
        left.remove(pivot)
        for i in left:
            factor = gram[i * size + pivot] / gram[pivot * size + pivot]
            for j in range(size):
                gram[i * size + j] -= factor * gram[pivot * size + j]
                basis[i * size + j] -= factor * basis[pivot * size + j]
    return {i: [basis[i * size + j] for j in range(size)] for i in left}
