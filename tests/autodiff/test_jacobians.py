"""jacobian, hessian and standard_errors, against torch and closed forms."""

import numpy as np
import pytest
import scipy.sparse
import torch
from libraries import NUMPY, TORCH, assert_close, dtype_of

import gradarray as ga

rng = np.random.default_rng(0)
A, B = rng.normal(size=(2, 3)), rng.normal(size=3)


def model(a, b, repeats):
    xp = ga.array_namespace(a, b)
    return xp.stack([xp.sin(a * (k + 1)) @ b for k in range(repeats)]), xp.sum(b**3)


@pytest.mark.parametrize("repeats", [1, 6], ids=["by rows", "by columns"])
def test_against_torch(each_lib, repeats):
    given, tensors = [each_lib.array(A), each_lib.array(B), repeats], [*map(torch.tensor, (A, B))]

    def in_torch(a, b):
        return torch.stack([torch.sin(a * (k + 1)) @ b for k in range(repeats)]), (b**3).sum()

    def twice(f, argnums):
        return torch.func.jacrev(torch.func.jacrev(f, argnums), argnums)

    for ours, theirs in [(ga.jacobian, torch.func.jacrev), (ga.hessian, twice)]:
        found = torch.utils._pytree.tree_leaves(ours(model, (0, 1))(*given))
        expected = torch.utils._pytree.tree_leaves(theirs(in_torch, (0, 1))(*tensors))
        for block, wanted in zip(found, expected, strict=True):
            assert tuple(block.shape) == wanted.shape
            assert_close(block, wanted, 1e-10, 1e-12)


@pytest.mark.parametrize("lib", [NUMPY, TORCH], ids=str)
@pytest.mark.parametrize("count", [1, 9])
def test_trees_and_dtypes(lib, count):
    t = lib.array(np.arange(count), "float32")
    x = {"scale": 2.0, "w": lib.array([3.0]), "unused": lib.array([1.0, 1.0]), "n": 4}
    found = ga.jacobian(lambda x: {"y": x["scale"] * t * x["w"], "flag": t > 0, "t": t})(x)
    assert_close(found["y"]["scale"], 3 * t)
    assert_close(found["y"]["w"], 2 * t[:, None])
    assert_close(found["y"]["unused"], np.zeros((count, 2)))
    assert_close(found["t"]["w"], np.zeros((count, 1)))
    assert (found["flag"], found["y"]["n"], dtype_of(found["y"]["w"])) == (None, None, "float32")


@pytest.mark.parametrize("repeats", [1, 2])
def test_an_infinite_slope_stays_in_its_place(repeats):
    found = ga.jacobian(lambda x: np.tile(np.sqrt(x), repeats))(np.array([0.0, 4.0]))
    assert found.tolist() == [[np.inf, 0], [0, 0.25]] * repeats


@pytest.mark.parametrize("repeats", [1, 2])
def test_complex_results(repeats):
    found = ga.jacobian(lambda x: np.tile(np.exp(1j * x), repeats))(B)
    assert_close(found, np.tile(np.diag(1j * np.exp(1j * B)), (repeats, 1)))
    with pytest.raises(ga.InvalidArgumentError, match="real arguments"):
        ga.hessian(abs)(1j)


@pytest.mark.parametrize("matrix", [A, np.tile(A, (3, 1))], ids=["wide", "tall"])
def test_lookups_and_sparse_matrices(matrix):
    assert_close(ga.jacobian(lambda x: scipy.sparse.csr_array(matrix) @ x)(B), matrix)
    ids = np.arange(len(matrix)) % 3
    assert_close(ga.jacobian(lambda x: ga.embedding(x, ids))(B), np.eye(3)[ids])
    assert_close(ga.jacobian(lambda x: ga.embedding_bag(x, ids[:, None]))(B), np.eye(3)[ids])


def test_a_backward_pass_that_is_not_linear_gives_rows(each_lib):
    clipped = ga.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (ga.array_namespace(g).clip(g, -1.0, 1.0),))
    slopes = each_lib.array(np.array([0.5, 3.0, -9.0]))
    jacobian = ga.jacobian(lambda x: clipped(x) * slopes)
    for form in (jacobian, ga.jit(jacobian)):
        assert_close(form(each_lib.array(2.0, "float64")), [0.5, 1, -1])


@pytest.mark.parametrize("lib", [NUMPY, TORCH], ids=str)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_values(lib, dtype):
    for count in (1, 3):
        found = ga.jacobian(lambda x, n=count: ga.array_namespace(x).tile(x * x, (n,)))(
            lib.array([1.0, 2.0], dtype)
        )
        assert dtype_of(found) == dtype
        assert_close(found, [[2, 0], [0, 4]] * count)


def test_scalars_and_empty_arrays():
    assert ga.hessian(lambda x: x**3)(2.0) == 12
    assert ga.jacobian(lambda x: 1.0)(B).tolist() == [0, 0, 0]
    assert ga.jacobian(lambda x: x[:0])(B).shape == (0, 3)
    assert ga.jacobian(lambda x: x.sum() + B)(B[:0]).shape == (3, 0)


@pytest.mark.parametrize("repeats", [1, 6])
def test_nests(repeats):
    def f(b, a):
        return model(a, b * b, repeats)[0]

    each = np.stack([ga.jacobian(f)(b, A) for b in A])
    assert_close(ga.vmap(ga.jacobian(f), (0, None))(A, A), each)
    blocks = ga.jacobian(lambda bs: ga.vmap(f, (0, None))(bs, A))(A)
    assert_close(blocks, np.einsum("brck,bd->brcdk", each, np.eye(2)), 1e-12, 1e-14)
    ga.check_grads(lambda x: ga.jacobian(f)(*x), [B, A], order=2)
    for transform in (ga.jacobian, ga.hessian):
        fast = transform(ga.jit(f))
        for scale in (1, 2):
            assert_close(
                fast(B * scale, A / scale), transform(f)(B * scale, A / scale), 1e-10, 1e-13
            )
        assert fast.explain().count("made because") == 1
        assert "in Python: nothing" in fast.explain()


def normal(x, data):
    xp = ga.array_namespace(data)
    return xp.sum(xp.log(x["sd"]) + ((x["mean"] - data) / x["sd"]) ** 2 / 2)


def test_standard_errors_of_a_normal_sample(each_lib):
    data = rng.normal(3e6, 2e-3, 50)
    x = {"mean": each_lib.array(data.mean()), "sd": each_lib.array(data.std())}
    errors = ga.standard_errors(normal, x, (each_lib.array(data),))
    assert_close(errors["mean"], data.std() / 50**0.5, 1e-6)
    assert_close(errors["sd"], data.std() / 10, 1e-6)


def test_standard_errors_of_a_regression():
    design, y = rng.normal(size=(9, 3)) + 1, rng.normal(size=9)
    expected = np.sqrt(np.diag(np.linalg.inv(design.T @ design)))

    def misfit(w):
        return np.sum((design @ w - y) ** 2) / 2

    for fun in (misfit, ga.jit(misfit)):
        assert_close(ga.standard_errors(fun, [0, 0, 0]), expected, 1e-10)
    assert_close(ga.vmap(lambda w: ga.standard_errors(misfit, w))(A), [expected] * 2, 1e-10)
    params = ga.Parameters({"w": B.copy(), "fixed": B.copy()}, frozen=["fixed"])
    errors = ga.standard_errors(lambda p: misfit(p["w"] + p["fixed"]), params)
    assert_close(errors["w"], expected, 1e-10)
    assert not errors["fixed"].any()


@pytest.mark.parametrize(
    "fun",
    [
        lambda x: x[0] ** 2 - x[1] ** 2,
        lambda x: x[0] ** 2,
        lambda x: (0.1 * x[0] + 0.7 * x[1]) ** 2,
        lambda x: x @ x + 3 * x[0] * x[1],
        lambda x: np.sum(abs(x - 1) ** 1.5) * np.nan,
    ],
)
def test_standard_errors_need_a_positive_definite_hessian(fun):
    with pytest.raises(ga.InvalidArgumentError, match="the Hessian is not"):
        ga.standard_errors(fun, np.ones(2))


def test_standard_errors_of_a_whole_result_names_its_field():
    result = ga.minimize(lambda x: np.sum(x**2), np.ones(2))
    with pytest.raises(ga.InvalidArgumentError, match=r"result\.x"):
        ga.standard_errors(lambda x: np.sum(x**2), result)
