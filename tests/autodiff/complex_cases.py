"""One named case for each operation on complex values, and for each Fourier transform.

A case is `function(xp, *operands)` with the NumPy operands to call it on. `xp` is the Array API
namespace for `STANDARD` and `PHASED`, `numpy` for `IN_NUMPY`, and `torch` for `IN_TORCH`.
"""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    function: Callable
    operands: tuple


def case(function, *operands):
    return Case(function, operands)


def call(name, *operands, **options):
    return case(lambda xp, *args: operator.attrgetter(name)(xp)(*args, **options), *operands)


_rng = np.random.default_rng(0)


def complexes(*shape):
    return _rng.uniform(-1, 1, shape) + 1j * _rng.uniform(-1, 1, shape)


Z, W, ROW, SQUARE, BATCH = (complexes(*s) for s in [(3, 4), (3, 4), (4,), (3, 3), (2, 3, 3)])
TALL, WIDE, CUBE = complexes(4, 2), complexes(2, 4), complexes(3, 4, 5)
X, Y, REAL_CUBE = Z.real + 1.5, W.real.copy(), CUBE.real.copy()
# Its eigenvalues are a complex pair and a real one.
TURNING = np.array([[0.3, -1.1, 0.2], [0.9, 0.1, 0.4], [-0.2, 0.5, 1.3]])
# These lie on the branch cuts of the inverse functions, and move along them.
BEYOND_1 = np.array([-2.5, 1.5])


def dagger(xp, z):
    return xp.conj(z.mT)


def positive_definite(xp, z):
    return z @ dagger(xp, z)


def rebuilt(xp, left, values, right):
    return (left * values[..., None, :] ** 2) @ right


def through_eigh(xp, z):
    values, vectors = xp.linalg.eigh(z + dagger(xp, z))
    return rebuilt(xp, vectors, values, dagger(xp, vectors))


def through_eig(xp, z):
    values, vectors = xp.linalg.eig(z)
    return rebuilt(xp, vectors, values, xp.linalg.inv(vectors))


def through_svd(xp, z):
    return rebuilt(xp, *xp.linalg.svd(z, full_matrices=False))


def written(xp, z, x):
    y = z * 2
    y[0, :] = x[1, :] * 1j
    y[1, 1] = 2j
    y[2, :] *= z[0, :]
    return y


UNARY = """
    abs acos acosh asin asinh atan atanh conj cos cosh exp expm1 imag log log10 log1p log2 negative
    positive real reciprocal sin sinh sqrt square tan tanh sum mean prod flip tril matrix_transpose
    linalg.vector_norm linalg.matrix_norm linalg.diagonal linalg.pinv linalg.svdvals
"""
BINARY = "add", "subtract", "multiply", "divide", "pow"

STANDARD = {
    **{name: call(name, Z) for name in UNARY.split()},
    **{name: call(name, Z, ROW) for name in BINARY},
    **{f"{name} of a real and a complex": call(name, X, W) for name in BINARY},
    **{f"{name} of a complex and a real": call(name, Z, X) for name in BINARY},
    "times 1j": case(lambda xp, x: x * 1j, X),
    "square by **": case(lambda xp, z: z**2, Z),
    "cube by **": case(lambda xp, z: z**3, Z),
    "to a complex power": case(lambda xp, z: z ** (0.5 + 1j), Z),
    "power of a complex number": case(lambda xp, z: (0.5 + 1j) ** z, Z),
    "astype": case(lambda xp, x: xp.astype(x, xp.complex128), X),
    "where": case(lambda xp, z, w: xp.where(xp.real(z) > 0, z, w), Z, W),
    "index": case(lambda xp, z: z[1:, ::2], Z),
    "take": case(lambda xp, z: xp.take(z, xp.asarray([2, 0, 2], device=z.device), axis=0), Z),
    "concat": case(lambda xp, z, x: xp.concat([z, x]), Z, X),
    "write": case(written, Z, X),
    "cumulative_sum": call("cumulative_sum", Z, axis=1),
    "cumulative_prod": call("cumulative_prod", Z, axis=1),
    "matmul": call("matmul", Z, TALL),
    "matmul of a real and a complex": call("matmul", X, ROW),
    "tensordot": call("tensordot", Z, TALL, axes=1),
    "vecdot": call("vecdot", Z, W),
    "outer": call("linalg.outer", ROW, Z[0]),
    "cross": call("linalg.cross", SQUARE, BATCH[0]),
    **{f"vector_norm {p}": call("linalg.vector_norm", Z, ord=p, axis=1) for p in (1, 2, 3, np.inf)},
    **{f"matrix_norm {p}": call("linalg.matrix_norm", Z, ord=p) for p in (1, 2, "nuc")},
    **{name: call(f"linalg.{name}", BATCH) for name in ("inv", "det", "slogdet", "trace")},
    "solve": call("linalg.solve", SQUARE, Z),
    "matrix_power": case(lambda xp, z: xp.linalg.matrix_power(z, -2), SQUARE),
    "cholesky": case(lambda xp, z: xp.linalg.cholesky(positive_definite(xp, z)), Z),
    "upper cholesky": case(
        lambda xp, z: xp.linalg.cholesky(positive_definite(xp, z), upper=True), Z
    ),
    "eigvalsh": case(lambda xp, z: xp.linalg.eigvalsh(positive_definite(xp, z)), Z),
    "eigh": case(through_eigh, BATCH),
    "eigvals": case(lambda xp, z: xp.sum(xp.exp(xp.linalg.eigvals(z)), axis=-1), BATCH),
    "eig": case(through_eig, BATCH),
    "eig of a real": case(through_eig, TURNING),
    "svd of a square": case(through_svd, BATCH),
    "svd of a tall": case(through_svd, TALL),
    "svd of a wide": case(through_svd, WIDE),
    "qr of a tall": call("linalg.qr", TALL),
    "qr of a wide": call("linalg.qr", WIDE),
    "fftshift": call("fft.fftshift", CUBE),
    "ifftshift": call("fft.ifftshift", CUBE, axes=(0, 2)),
}

_ALONG_ONE = {
    "": {},
    " cropped": {"n": 3, "axis": 1, "norm": "ortho"},
    " padded": {"n": 10, "axis": 0, "norm": "forward"},
}
_ALONG_SEVERAL = {
    "": {},
    " resized": {"s": (7, 2), "axes": (2, 0), "norm": "ortho"},
    " to an odd length": {"s": (2, 7), "axes": (0, 1), "norm": "forward"},
}


def operand_of(name):
    return REAL_CUBE if name.startswith(("rfft", "ihfft")) else CUBE


def transforms(names, forms, **renamed):
    return {
        name + form: call(
            f"fft.{name}", operand_of(name), **{renamed.get(k, k): v for k, v in options.items()}
        )
        for name in names.split()
        for form, options in forms.items()
    }


STANDARD |= transforms("fft ifft rfft irfft hfft ihfft", _ALONG_ONE)
STANDARD |= transforms("fftn ifftn rfftn irfftn", _ALONG_SEVERAL)

# torch refuses these, or takes another side of the cut. Finite differences check them.
PHASED = {
    "sign": call("sign", Z),
    "eigh's vectors": call("linalg.eigh", BATCH),
    "eig's vectors": call("linalg.eig", BATCH),
    "eig's vectors of a real": call("linalg.eig", TURNING),
    "svd's vectors of a square": call("linalg.svd", SQUARE),
    "svd's vectors of a tall": call("linalg.svd", TALL, full_matrices=False),
    "svd's vectors of a wide": call("linalg.svd", WIDE, full_matrices=False),
    "full svd": case(lambda xp, z: xp.linalg.svd(z)[0][:, :2], TALL),
    "cholesky of one triangle": call("linalg.cholesky", SQUARE + 4 * np.eye(3)),
    "truncated pinv": call("linalg.pinv", SQUARE * [1, 1, 0.05], rtol=0.1),
    "det of a singular matrix": call("linalg.det", SQUARE[[0, 1, 1]]),
    **{
        f"{name} on its cut": case(
            lambda xp, x, name=name: getattr(xp, name)(xp.astype(x, xp.complex128)), BEYOND_1
        )
        for name in ("acos", "acosh", "asin", "log", "sqrt")
    },
}

IN_NUMPY = {
    **{name: call(name, Z) for name in ("angle", "var", "std", "conjugate", "linalg.norm")},
    "angle in degrees": call("angle", Z, deg=True),
    "angle of a real": call("angle", Y),
    "real_if_close": case(lambda np, x: np.real_if_close(np.fft.ifft(np.fft.fft(x))), X),
    "real_if_close of a complex": call("real_if_close", Z),
    "vdot": call("vdot", Z, W),
    "dot": call("dot", Z, ROW),
    "kron": call("kron", TALL, WIDE),
    "einsum": case(lambda np, z, w: np.einsum("ij,kj->ik", z, w.conj()), Z, W),
    "attributes": case(lambda np, z: z.real * z.imag, Z),
    "rows": case(lambda np, z: z[[2, 0, 2]], Z),
    "repeat": case(lambda np, z: np.repeat(z, 2, axis=0), Z),
    "dsplit": case(lambda np, z: np.dsplit(z, [2])[1], CUBE),
    "1j times a scalar": case(lambda np, x: np.exp(1j * x[0, 0]), X),
    "1j with scalars": case(lambda np, x: np.sin((1j - x[0]) / (1j + x[1]) * 1j ** x[2]), X[0]),
    "a scalar with 1j": case(lambda np, x: np.sin((x[0] - 1j) * (1j / x[1]) + x[2] ** 1j), X[0]),
    "upper eigh": call("linalg.eigh", SQUARE, UPLO="U"),
    "eig with real values": call("linalg.eig", TURNING + TURNING.T + np.tri(3) / 9),
    "fft of a real": call("fft.fft", X),
    "irfft of a real": call("fft.irfft", X),
    **transforms("fft2 ifft2 rfft2 irfft2", _ALONG_SEVERAL),
}

IN_TORCH = {
    **{name: call(name, Z) for name in ("angle", "sgn", "var", "std", "view_as_real", "adjoint")},
    "conj_physical": call("conj_physical", Z),
    "resolve_conj": case(lambda torch, z: z.conj().resolve_conj(), Z),
    "mH": case(lambda torch, z: z.mH @ z.H.T.T.H, Z),
    "cdouble": case(lambda torch, x: x.cdouble(), X),
    "view_as_complex": call("view_as_complex", TALL.real.copy()),
    "complex": call("complex", X, Y[0]),
    "scatter": case(lambda torch, z, w: z.scatter(0, torch.tensor([[2, 0, 1, 1]]), w), Z, W),
    "scatter_add": case(lambda torch, z, w: z.scatter_add(1, torch.tensor([[2, 2]]), w), Z, W),
    "index_add": case(lambda torch, z, w: z.index_add(0, torch.tensor([2, 0, 2]), w), Z, W),
    "polar": call("polar", X, Y),
    "vdot": call("vdot", ROW, Z[0]),
    "fftshift": call("fft.fftshift", CUBE, dim=1),
    **transforms("fft ifft rfft irfft hfft ihfft", _ALONG_ONE, axis="dim"),
    **transforms("fft2 ifft2 rfft2 irfft2 hfft2 ihfft2 hfftn ihfftn", _ALONG_SEVERAL, axes="dim"),
}
