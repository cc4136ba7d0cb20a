"""Writes reach exactly the arrays that they reach in the plain program."""

from test_spellings import check_program, every_program

BOTH = """
    a = x * 1; d = array_namespace(x).linalg.diagonal(a); a *= 2; y = d * 1
    a = x * 1; r = a.real; r *= 2; p = +a; p += 1; c = a.conj(); c *= x; y = a, r, p, c
    a = x * 1; b = array_namespace(x).linalg.matrix_power(a, 1); b *= 2; y = a, b
    a = x.T * 1; a += x; f = a.reshape(-1); f *= 2; y = a, f
    a = x.T * 1; a[0][1] = 5.0; f = a.reshape(-1); f *= 2; y = a, f
    a = x.T * 1; r = a.T.reshape(-1); a += x; r *= 2; a.T.reshape(-1)[0] = 0.0; y = a, r
"""
IN_NUMPY = """
    a = x * 1; z = a[:, 0].ravel(); z -= 1; w = np.ravel(a[1]); w *= 2; y = a, z
    a = np.copy(x[0, 0]); p = np.pad(a, 0); p += 1; y = a, p
    y = np.einsum("ij,jk->ki", x, c), np.einsum("ij,ij->ji", x, x); y[1].ravel()[0] = 0
    y = x.T.copy(); y.reshape(-1)[::3] = 0
    y = np.copy(x.T); y.reshape(-1)[::3] = 0
    y = np.reshape(x.T, (3, 3), copy=True); y.reshape(-1)[::3] = 0
    y = np.take(x, [2, 0], 1), np.repeat(x, 2, 1); y[0].ravel()[1] = y[1].ravel()[1] = 0.0
    s = np.einsum("ij,ij", x, x); t = s; t += 1; y = s, t
    s = np.take(x * 1, 1); t = s; t += 1; u = v = np.inner(x[0], x[1]); v += 1; y = s, t, u
    a = x[0] * 1; s = np.unstack(a)[0]; s += 1; y = a, s
    s = t = np.copy(x[0, 0]); t += 1; t *= 2; y = s
    y = x * 1; np.einsum("ii->i", y)[:] += x[0]
    a = x * 1; d = a.diagonal(1); e = np.diag(a); a *= 2; c = np.conj(a); c += 1; y = a, d, e
    a = x.T * 1; a += c; f = a.ravel(); f *= 2; y = a, f
"""
IN_TORCH = """
    a = x * 1; z = a.T.contiguous(); z *= 2; z.view(-1)[1] = 0.0; y = a, z
    y = x * 1; w = y.contiguous(); w += 1
    a = x * 1; b = a.float().double() * 0; c = a.double(); c *= 2; y = a, b
    a = x * 1; d = torch.diag(a); d *= 2; e = torch.einsum("ii->i", a); e += 1; y = a, d
"""


@every_program(BOTH, IN_NUMPY, IN_TORCH)
def test_a_write_means_what_it_does_on_plain_arrays(library, program):
    check_program(library, program)
