"""The libraries' own names, writes, refusals, and the coverage of the standard."""

import inspect
import re
from pathlib import Path

import array_api_compat
import array_api_strict
import numpy as np
import pytest
import scipy.sparse
import scipy.special
import torch
from device_counts import needs_gpu
from libraries import NUMPY, TORCH, Lib, assert_close, host
from rule_cases import lines

import gradarray as ga
from gradarray._autodiff import ops

X = np.random.default_rng(0).uniform(0.2, 0.8, (3, 3))
NAMES = {"np": np, "torch": torch, "c": X + 1, "t": torch.tensor(X + 1), "ga": ga}
NAMES |= {"S": scipy.sparse.csr_array(np.triu(X)), "M": scipy.sparse.coo_matrix(X)}
NAMES |= {"F": torch.nn.functional, "special": scipy.special, "L": torch.linalg}
NAMES["k"] = torch.tensor([2, -100, 0])
NAMES["array_namespace"] = array_api_compat.array_namespace

BOTH = """
    y = x[[0, 0, -1]], x[:, [2, 2]], x[[0, 1], None, [1, 1]], x[x > 0.5], x[1], list(x)
    y = x.sum(0), x.mean(), x.std(), x.var(1), x.prod(1), x.max(), x.reshape(9), x.cumsum(1)
    y = x * 1; z = y; y += x; y *= y; y = z
    y = x * x; y[0] = 2.0; y[1:, 0] += x[0, :2]; y[y > 0.4] = x[0, 0]
    y = x * 1; row = y[1]; column = y.T[2]; row *= row; y[0, 2] = x[2, 2]; y = y, row, column
    y = x * 1; y[[2, 0]] = x[:2] ** 2; part = y[[1]]; part += 1; y = y, part
    y = array_namespace(x).asarray([x[0, 0], x[1, 1]]) if x.ndim else 0
"""
IN_NUMPY = """
    y = c @ x, c * x, c - x, c**x, np.float64(2) / x, x + [1, 2, 3], array_namespace(c, x).add(c, x)
    y = S @ x, S @ x[0], x @ S, x[0] @ M, M @ x
    y = np.dot(x, c), x.dot(x[0]), np.dot(2, x), np.inner(x, c), np.outer(x, x[0]), np.kron(x, c[0])
    y = np.concatenate([x, c], 1), np.vstack([x[0], c]), np.hstack([x[0], 1.0]), np.stack([x, c], 1)
    y = np.column_stack([x[0], c]), np.append(x, 2.0), *np.split(x, [1]), np.vdot(x, c)
    y = np.einsum("ij,jk,kl->li", x, c, x), np.einsum("ii", x), np.einsum("ii->i", x)
    y = np.einsum("...j,...j", x, c[:1]), np.einsum("ij,k", x, x[0]), np.einsum("bi,bj->b", x, x)
    y = np.linalg.norm(x), np.linalg.norm(x, 1), np.linalg.norm(x, axis=1, keepdims=True)
    y = np.linalg.solve(c, x[0]), np.linalg.inv(x), np.linalg.svd(x, compute_uv=False)
    y = np.linalg.eigvalsh(x + x.T, "U"), np.linalg.slogdet(x)[1], np.linalg.multi_dot([x, c, x])
    y = np.diag(x), np.diag(x[0], -1), np.trace(x, 1), np.tril(x, -1), np.cross(x, c), np.diff(x)
    y = np.pad(x, (1, 2)), np.pad(x, 1, "reflect"), np.roll(x, 1, 0), np.tile(x, 2), np.sort(x, 0)
    y = np.clip(x, 0.3, None), np.where(c > 1.5, x, 0), np.power(x, 2), np.arctan2(x, c)
    y = np.cbrt(-x), np.deg2rad(x), np.add.reduce(x)
    y = np.var(x, ddof=1), np.cumprod(x), np.amax(x, 0), np.average(x, 0, c[0]), np.polyval(x[0], x)
    y = x.flatten(), x.transpose(), x.reshape(1, 9, order="F"), x.copy(), x[::-1], x.take([4, 4])
    y = x * x.size * np.argmax(x) + np.zeros_like(x), np.repeat(x, 2, 0), np.exp2(x), np.ptp(x)
    y = x * 1; np.multiply(y, x, out=y); y[[0, 0]] = x[1:]
    y = np.subtract.outer(x[0], c), np.multiply.outer([1, 2], x), np.nansum(x + [0, np.nan, 0], 1)
    y = special.logit(x), special.log_expit(x), special.xlogy(x, c), special.xlogy(2, x)
    y = special.xlogy(np.eye(3), x * np.eye(3))
"""
IN_TORCH = """
    y = t @ x, t * x, t - x, t + x, t / x, t**x, (t > x) * x, array_namespace(t, x).matmul(t, x)
    y = torch.cat([x, t], dim=1), torch.stack([t, x]), torch.where(t > 1.5, x, t), torch.exp(x)
    y = x.sum(dim=1, keepdim=True), x.amax(0), x.softmax(1), x.logsumexp(0), x.norm(), x.clamp(0.3)
    y = x.view(-1), x.transpose(0, 1), x.unsqueeze(0).squeeze(), x.flatten(), x[:1].expand(2, -1)
    y = torch.einsum("ij,kj", x, t), torch.nn.functional.linear(t, x, x[0]), torch.linalg.inv(x)
    y = x.to(torch.float64).tanh().pow(2), x.t().clone(), torch.linalg.norm(x, dim=0), x.rsqrt()
    y = torch.nn.functional.log_softmax(x, dim=0), torch.nn.functional.gelu(x), x.var(False)
    y = L.solve(torch.stack([x, t, x @ x]), x), L.solve(x, t), L.solve(x, x[0])
    y = (x - x[0]).any(0) * t, x.all(1, True) * x, x.argmax(0) * x, x.flip(0, 1), torch.flip(x, [1])
    y = x.norm("nuc"), L.vector_norm(x, 1), L.vector_norm(x, 3, dim=1), L.matrix_norm(x, 2)
    y = torch.norm(x, dim=0)
    y = L.eigvalsh(x + x.T, UPLO="U"), torch.logdet(x @ x.T + torch.eye(3).to(t)), x.norm(dim=0)
    y = x.max(1).values, x.min(dim=0, keepdim=True)[0], torch.max(x, t - 1.1), x.max(0).indices * x
    y = x.gather(1, k[None].clamp(0)), x.masked_fill(t > 1.5, -1), x.sort(0, descending=True)[0]
    y = *x.split(2), *torch.split(x, [1, 2], dim=1), *x.chunk(2, -1), x.repeat(2, 1, 2)
    y = x.roll(1), torch.roll(x, 1, 0), x.diagonal(1), x.flatten().view_as(t), x[0].expand_as(x)
    y = x.type_as(t), t.float().type_as(x) * x, x.clamp_min(0.5), x.clamp_max(0.5)
    y = F.cross_entropy(x, k), F.cross_entropy(x, t, reduction="none", label_smoothing=0.1)
    y = F.mse_loss(x, t), F.mse_loss(t, x, reduction="sum"), F.logsigmoid(x), F.normalize(x)
    y = F.binary_cross_entropy_with_logits(x, t - 1, t, pos_weight=t[0])
    y = F.silu(x), F.leaky_relu(x - 0.5, 0.2), F.relu(x - 0.5), F.softplus(x)
"""


def run(program, x, library=None):
    names = {**NAMES, "x": x}
    if library is not None and library.on_gpu:
        constants = "c" if library.name == "cupy" else "tk"
        names |= {name: library.array(host(NAMES[name])) for name in constants}
    exec(program, names)
    results = names["y"] if isinstance(names["y"], tuple) else [names["y"]]
    return [y for item in results for y in (item if isinstance(item, list) else [item])]


# Plain CuPy arrays refuse these too.
NOT_IN_CUPY = re.compile(r"S @|special\.|x \+ \[|dot\(2|multi_dot|unstack")


def every_program(both, in_numpy, in_torch):
    numpy_like, torch_like = lines(both) + lines(in_numpy), lines(both) + lines(in_torch)
    on_cpu = [(NUMPY, p) for p in numpy_like] + [(TORCH, p) for p in torch_like]
    on_gpu = [(Lib("cupy"), p) for p in numpy_like if not NOT_IN_CUPY.search(p)]
    on_gpu += [(Lib("torch", device="cuda"), p) for p in torch_like]
    cases = [*on_cpu, *(pytest.param(*case, marks=needs_gpu) for case in on_gpu)]
    return pytest.mark.parametrize(("library", "program"), cases, ids=str)


@every_program(BOTH, IN_NUMPY, IN_TORCH)
def test_values_are_the_librarys_and_derivatives_are_right(library, program):
    check_program(library, program)


def check_program(library, program):
    def f(x):
        return run(program, x, library)

    x = library.array(X)
    for traced, plain in zip(ga.vjp(f, x)[0], f(x), strict=True):
        assert_close(traced, plain, 1e-11)
    ga.check_grads(lambda x: [y * y for y in f(x)], x, order=2)


@pytest.mark.parametrize(
    ("library", "program", "named"),
    [
        (NUMPY, "np.asarray(x)", "asarray"),
        (NUMPY, "float(x[0, 0])", "float"),
        (NUMPY, "c.copy()[:] = x", "plain array"),
        (NUMPY, "z = c.copy(); z += x", "plain array"),
        (NUMPY, "np.spacing(x)", "spacing"),
        (NUMPY, "np.sum(x, where=c > 1)", "where"),
        (NUMPY, "np.exp(x, where=c > 1)", "where"),
        (NUMPY, "x.tolist()", "tolist"),
        (NUMPY, "np.maximum(x * 1j, 0)", "complex"),
        (TORCH, "t.clone()[0] = x[0]", "plain tensor"),
        (TORCH, "z = t.clone(); z += x", "plain tensor"),
        (TORCH, "torch.add(t, x, alpha=2)", "alpha"),
        (TORCH, "x.mode()", "mode"),
        (TORCH, "F.cross_entropy(x, k, t[0])", "weight"),
        (TORCH, "L.pinv(x, hermitian=True)", "hermitian"),
        (TORCH, "x.sum(0, out_dtype=None)", "out_dtype"),
        (NUMPY, "np.array([x[0], x[1]])", "stack"),
        (NUMPY, "c.dot(x)", "A @ x"),
        (TORCH, "x.sum().item()", "item"),
        (TORCH, "array_namespace(x).special.airy_ai(x)", "airy_ai"),
    ],
    ids=str,
)
def test_whatever_would_lose_a_gradient_raises(library, program, named):
    with pytest.raises(ga.NotDifferentiableError, match=named):
        ga.grad(lambda x: run(program, x))(library.array(X))


def test_every_function_of_the_standard_is_covered_or_documented():
    page = (Path(__file__).parents[2] / "docs/coverage.md").read_text()
    listed = page.partition("### The Array API standard")[2].partition("\n#")[0]
    for module, rules in ((array_api_strict, ops), (array_api_strict.linalg, ops.linalg)):
        for name in module.__all__:
            if inspect.isfunction(getattr(module, name)) and "array_api_strict" not in name:
                family = "bitwise_*" if name.startswith("bitwise_") else name
                assert hasattr(rules, name) or f"`{family}`" in listed, name


@pytest.mark.parametrize("library", [NUMPY, TORCH], ids=str)
def test_the_arbitrary_vectors_of_a_full_svd_are_refused(library):
    with pytest.raises(ga.NotDifferentiableError, match="arbitrary"):
        ga.grad(lambda x: ga.array_namespace(x).linalg.svd(x).U.sum())(library.array(X[:, :2]))


def test_a_traced_value_cannot_be_stored_in_one_element_of_a_plain_array():
    with pytest.raises(ga.NotDifferentiableError, match="writing into a plain array"):
        ga.grad(lambda x: np.zeros(1).__setitem__(0, x[0]))(np.ones(1))


def test_softmax_without_a_dim_guesses_as_torch_does():
    x = torch.tensor(X)
    assert_close(ga.vjp(torch.nn.functional.softmax, x)[0], x.softmax(1), 1e-12)


def test_a_star_with_a_sparse_matrix_points_to_the_product():
    with pytest.raises(ga.InvalidArgumentError, match="A @ x"):
        ga.vjp(lambda x: scipy.sparse.csr_matrix(X) * x, X)


def test_building_a_tensor_from_traced_elements_points_to_stack():
    with pytest.raises(TypeError, match="stack"):
        ga.vjp(lambda x: torch.tensor([x[0], x[1]]), torch.ones(2))
