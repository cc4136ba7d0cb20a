import numpy as np
import pytest
import torch
from libraries import assert_close, host

import gradarray as ga

rng = np.random.default_rng(0)
A, B = rng.uniform(0.2, 1, (2, 3, 3)) + np.eye(3)


def test_argnums_chooses_one_argument_or_several(each_lib):
    def f(scale, p, x, *, shift):
        xp = ga.array_namespace(x)
        return xp.multiply(xp.sum(xp.multiply(p["w"], x * x)), scale) + shift

    args = 2.0, {"w": each_lib.array(A), "unused": each_lib.array(B)}, each_lib.array(B)
    assert_close(ga.grad(f, argnums=2)(*args, shift=1), 4 * A * B)
    assert_close(ga.grad(f, argnums=-1)(*args, shift=1), 4 * A * B)
    value, (x, scale, p) = ga.value_and_grad(f, argnums=(2, 0, 1))(*args, shift=1)
    assert_close(value, 2 * np.sum(A * B * B) + 1)
    assert_close(x, 4 * A * B)
    assert_close(p["w"], 2 * B * B)
    assert scale == pytest.approx(np.sum(A * B * B))
    assert p["unused"] is None


def test_one_array_in_two_arguments_gets_two_gradients():
    first, second, unused = ga.grad(lambda x, y, _: np.sum(x + y), argnums=(0, 1, 2))(A, A, A)
    assert first.tolist() == second.tolist() == np.ones((3, 3)).tolist()
    assert not np.shares_memory(first, second)
    assert unused.tolist() == np.zeros((3, 3)).tolist()


def test_argnums_with_aux_frozen_leaves_and_sparse_rows():
    def f(p, table):
        return ga.embedding(table, [2]).sum() * p["a"].sum() * p["b"].sum(), "aux"

    params = ga.Parameters({"a": np.ones(1), "b": np.ones(1)}, frozen="b")
    (p, rows), aux = ga.grad(f, True, argnums=(0, 1))(params, A)
    assert (aux, p["b"], rows.indices.tolist()) == ("aux", None, [2])
    assert_close(p["a"], [A[2].sum()])


def test_mixed_partials():
    assert ga.grad(ga.grad(lambda x, y: x**2 * y**3, argnums=1))(3.0, 2.0) == 72


@pytest.mark.parametrize(
    ("argnums", "message"),
    [(2, "2 positional"), ((0, -2), "twice"), ((), "at least"), ("x", "integer"), (1, "floating")],
)
def test_bad_argnums(argnums, message):
    with pytest.raises(ValueError, match=message):
        ga.grad(lambda x, y: x * y, argnums=argnums)(1.0, 2)


FUNCTIONS = {
    "elementwise": lambda xp, x: xp.tanh(x) * x,
    "matmul": lambda xp, x: x @ x,
    "centred": lambda xp, x: x - xp.mean(x),
    "maximum": lambda xp, x: xp.max(x, axis=0),
    "index": lambda xp, x: x[1:, 0] ** 3,
    "concat": lambda xp, x: xp.concat([x, xp.exp(x)]),
    "inv": lambda xp, x: xp.linalg.inv(x),
    "det": lambda xp, x: xp.linalg.det(x),
    "cholesky": lambda xp, x: xp.linalg.cholesky(x @ x.mT),
    "eigh": lambda xp, x: xp.linalg.eigh(x + x.mT)[1] ** 2,
    "cumulative_prod": lambda xp, x: xp.cumulative_prod(x, axis=1),
    "softmax": lambda xp, x: ga.softmax(x),
    "cross_entropy": lambda xp, x: ga.cross_entropy(x, [0, 2, 1]),
    "embedding": lambda xp, x: ga.embedding(x, [2, 2, 0]) ** 2,
    "relu": lambda xp, x: ga.relu(x - 0.7),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_jvp_agrees_with_differences(each_lib, name):
    def f(x):
        return FUNCTIONS[name](ga.array_namespace(x), x)

    value, tangent = ga.jvp(f, each_lib.array(A), each_lib.array(B))
    up, down = (host(f(each_lib.array(A + h * B))) for h in (1e-6, -1e-6))
    assert_close(value, f(each_lib.array(A)))
    assert_close(tangent, (up - down) / 2e-6, atol=1e-8)


def test_jvp_takes_and_gives_trees():
    def f(p):
        return {"y": p["x"] * p["k"], "place": p["x"].argmax(), "fixed": B, "k": p["k"] ** 2}

    _, tangent = ga.jvp(f, {"x": A, "k": 3.0, "idle": B}, {"x": B, "k": 2.0, "idle": None})
    assert_close(tangent["y"], 3 * B + 2 * A)
    assert (tangent["place"], tangent["k"], tangent["fixed"].any()) == (None, 12, False)
    assert ga.jvp(lambda x: 2.0, 1.0, 1.0) == (2.0, 0.0)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_jvp_keeps_the_dtype(dtype):
    tangent = ga.jvp(np.sin, A.astype(dtype), B)[1]
    assert tangent.dtype == dtype
    assert_close(tangent, np.cos(A) * B, atol=3e-3)


SINGULAR = {
    "unchosen": (lambda x: np.where(x > 0, np.sqrt(x), 0), [-1, 4], [1, 1], [0, 0.25]),
    "unindexed": (lambda x: np.sqrt(x)[1:], [0, 4], [1, 1], [0.25]),
    "still": (np.sqrt, [0, 4], [0, 1], [0, 0.25]),
    "still, summed": (lambda x: np.sqrt(x).sum(), [0, 4], [0, 1], 0.25),
    "clipped": (lambda x: np.sqrt(ga.relu(x)), [-1, 4], [1, 1], [0, 0.25]),
    "padded": (lambda x: np.sqrt(np.pad(x, (1, 0))), [4], [1], [0, 0.25]),
    "infinite": (np.sqrt, [0, 4], [1, 1], [np.inf, 0.25]),
    "kink": (ga.grad(np.linalg.norm), [0, 0], [1, 1], [np.nan, np.nan]),
    "arithmetic zero": (lambda x: np.sqrt(x) ** 2, [0, 4], [1, 1], [np.nan, 1]),
}


@pytest.mark.parametrize("name", SINGULAR)
def test_jvp_beside_singular_points(name):
    f, x, v, expected = SINGULAR[name]
    with np.errstate(all="ignore"):
        assert_close(ga.jvp(f, np.array(x, float), np.array(v, float))[1], expected)


def test_jvp_nests_in_either_order():
    def f(x):
        return (x.sin() @ x).square().sum()

    x, v = torch.tensor(A), torch.tensor(B)
    expected = torch.autograd.functional.hvp(f, x, v)[1]
    assert_close(ga.jvp(ga.grad(f), x, v)[1], expected)
    assert_close(ga.grad(lambda x: ga.jvp(f, x, v)[1])(x), expected)
    assert_close(ga.jvp(lambda x: ga.jvp(f, x, v)[1], x, v)[1], (expected * v).sum())
    assert_close(ga.grad(lambda v: ga.jvp(f, x, v)[1])(v * 0), ga.grad(f)(x))


def test_jvp_refuses_arbitrary_vectors():
    def f(x):
        last = np.linalg.svd(x)[0][:, -1]
        return last - last.mean()

    with pytest.raises(ga.NotDifferentiableError, match="arbitrary"):
        ga.jvp(f, A[:, :1], B[:, :1])


@pytest.mark.parametrize(
    ("x", "v", "message"),
    [({"a": A}, {"b": A}, "structure"), (A, B[0], "shape"), ([A, A], [A, B], "one array")],
)
def test_bad_tangents(x, v, message):
    with pytest.raises(ga.InvalidArgumentError, match=message):
        ga.jvp(lambda x: x, x, v)


def test_jvp_through_a_custom_backward_pass():
    def with_bwd(bwd):
        square = ga.custom_vjp(np.square)
        square.defvjp(lambda x: (x * x, x), lambda x, g: (bwd(g) * 2 * x,))
        return square

    assert_close(ga.jvp(with_bwd(lambda g: g), A, B)[1], 2 * A * B)
    with pytest.raises(ga.NotDifferentiableError, match="not linear"):
        ga.jvp(with_bwd(lambda g: np.clip(g, -0.1, 0.1)), A, B)


def test_jvp_of_a_jitted_lookup():
    fast = ga.jit(lambda table: ga.embedding(table, [2, 2, 0]) ** 2)
    for table in (A, B, A):
        assert_close(ga.jvp(fast, table, B)[1], (2 * table * B)[[2, 2, 0]])
