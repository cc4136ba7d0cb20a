"""CuPy's own functions on traced arrays, against the same program on NumPy."""

import array_api_compat
import numpy as np
import pytest
from device_counts import needs_gpu
from libraries import assert_close

import gradarray as ga

pytestmark = needs_gpu
X = np.random.default_rng(0).uniform(0.2, 0.8, (3, 3))

UFUNCS = """exp tanh log1p sqrt absolute negative arcsin rint square cbrt conjugate reciprocal sign
    exp2 deg2rad"""
BINARY = "maximum minimum add multiply true_divide power mod hypot arctan2"
CALLS = {
    **{name: lambda m, x, c, name=name: getattr(m, name)(x) for name in UFUNCS.split()},
    **{
        name: lambda m, x, c, name=name: (
            getattr(m, name)(x, c),
            getattr(m, name)(c, x),
            getattr(m, name)(x, 0.5),
        )
        for name in [
            "maximum",
            "minimum",
            "add",
            "multiply",
            "true_divide",
            "power",
            "mod",
            "hypot",
            "arctan2",
        ]
    },
    **{
        name: lambda m, x, c, name=name: (
            getattr(m, name)(x),
            getattr(m, name)(x, 1),
            getattr(m, name)(x, axis=0, keepdims=True),
        )
        for name in ["sum", "mean", "prod", "max", "min", "var", "std"]
    },
    "reshape": lambda m, x, c: (m.reshape(x, -1), m.ravel(x), m.squeeze(x[None]), m.copy(x)),
    "transpose": lambda m, x, c: (m.transpose(x), m.swapaxes(x, 0, 1), m.flip(x, 0)),
    "where": lambda m, x, c: (m.where(c > 1.5, x, c), m.where(x > 0.5, 0.0, x)),
    "clip": lambda m, x, c: m.clip(x, 0.3, 0.6),
    "dot": lambda m, x, c: (m.dot(x, c), m.dot(x, x), m.outer(x[0], c[0])),
    "norm": lambda m, x, c: (m.linalg.norm(x), m.linalg.norm(x, 1, axis=0)),
    "diagonal": lambda m, x, c: (m.trace(x), m.diagonal(x, 1), m.repeat(x, 2), m.sort(x)),
    "comparisons": lambda m, x, c: x * m.isnan(x) + x * m.greater(x, 0.5) * m.argmax(x),
    "operators": lambda m, x, c: (c * x, c - x, c / x, c**x, c @ x, x @ c, (c - 1.1 > x) * x),
    "out": lambda m, x, c: (y := x * 1, m.multiply(y, c, out=y), m.exp(x, y[::-1])),
    "NumPy's names": lambda m, x, c: (
        np.concatenate([c, x]),
        np.stack([x, c]),
        np.dot(c, x),
        np.matmul(c, x),
        np.linalg.norm(x, axis=1),
        np.exp(x),
        np.mean(x),
        np.einsum("ij,jk", c, x),
    ),
    "a namespace": lambda m, x, c: (
        [array_api_compat.array_namespace(*pair).add(c, x) for pair in [(x, c), (x,)]]
        + [ga.array_namespace(c, x).concat([c, x])]
    ),
    "a batch and one vector": lambda m, x, c: np.linalg.solve(
        np.stack([x + m.eye(3), c + m.eye(3)]), x[0]
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_cupy_gives_what_numpy_does(name):
    import cupy

    def run(module):
        def loss(x):
            results = CALLS[name](module, x, module.asarray(X.T + 1))
            results = results if isinstance(results, tuple | list) else [results]
            return sum(module.sin(y).sum() for y in results)

        return ga.value_and_grad(loss)(module.asarray(X))

    for ours, expected in zip(run(cupy), run(np), strict=True):
        assert_close(ours, expected, 1e-10, 1e-12)


@pytest.mark.parametrize(
    "call",
    [
        lambda cp, x, c: cp.asarray(x),
        lambda cp, x, c: c.__iadd__(x),
        lambda cp, x, c: cp.exp(x, out=c),
        lambda cp, x, c: c.__setitem__(0, x[0, 0]),
        lambda cp, x, c: cp.modf(x),
        lambda cp, x, c: cp.ElementwiseKernel("T x", "T y", "y = 2 * x", "cupy_exp")(x),
    ],
)
def test_cupy_never_drops_a_gradient(call):
    import cupy

    with pytest.raises(ga.NotDifferentiableError):
        ga.vjp(lambda x: call(cupy, x, cupy.ones((3, 3))), cupy.asarray(X))
