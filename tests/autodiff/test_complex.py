import array_api_compat.torch
import numpy as np
import pytest
import scipy.sparse
import scipy.special
import torch
from complex_cases import IN_NUMPY, IN_TORCH, PHASED, ROW, SQUARE, STANDARD, W, X, Z
from libraries import NUMPY, TORCH, assert_close, dtype_of, host

import gradarray as ga
from gradarray._autodiff.primitive import Primitive


def as_list(result):
    return list(result) if isinstance(result, tuple) else [result]


def checked(library, case, namespace, differences=True):
    """The case as a function of one tree, after checking its values and two derivatives."""

    def f(operands):
        return as_list(case.function(namespace or ga.array_namespace(*operands), *operands))

    operands = [library.array(x) for x in case.operands]
    for ours, expected in zip(ga.vjp(f, operands)[0], f(operands), strict=True):
        assert dtype_of(ours) == dtype_of(expected)
        assert_close(ours, expected, 1e-10, 1e-12)
    if differences:
        ga.check_grads(f, operands, order=2)
    return f, operands


@pytest.mark.parametrize("name", STANDARD)
def test_the_standard_against_torch(each_lib, name):
    case = STANDARD[name]
    if each_lib.name == "cupy" and name.split()[0] in ("eig", "eigvals"):
        pytest.importorskip("cupy_backends.cuda.libs.cusolver", exc_type=ImportError)
    f, operands = checked(each_lib, case, None, differences=each_lib is NUMPY)
    tensors = [torch.tensor(x, requires_grad=True) for x in case.operands]
    results = as_list(case.function(array_api_compat.torch, *tensors))
    weights = [(y.detach() + 1).sin() for y in results]
    expected = torch.autograd.grad(results, tensors, weights)
    found = ga.vjp(f, operands)[1]([each_lib.array(host(w)) for w in weights])
    for ours, theirs in zip(found, expected, strict=True):
        assert dtype_of(ours) == dtype_of(theirs)
        assert_close(ours, theirs, 1e-8, 1e-10)


@pytest.mark.parametrize("library", [NUMPY, TORCH], ids=str)
@pytest.mark.parametrize("name", PHASED)
def test_what_torch_does_not_differentiate(library, name):
    checked(library, PHASED[name], None)


@pytest.mark.parametrize("name", IN_NUMPY)
def test_numpy_names(name):
    checked(NUMPY, IN_NUMPY[name], np)


@pytest.mark.parametrize("name", IN_TORCH)
def test_torch_names(name):
    checked(TORCH, IN_TORCH[name], torch)


def test_the_gradient_points_uphill():
    assert_close(ga.grad(lambda z: np.sum(abs(z) ** 2))(Z), 2 * Z)
    assert ga.grad(lambda z: 3 * z.real + 5 * z.imag)(1j) == 3 + 5j
    assert type(ga.grad(abs)(3 + 4j)) is complex


def test_jvp_and_remat(each_lib):
    def f(z):
        xp = ga.array_namespace(z)
        return xp.fft.fft(z * xp.conj(z) * z)

    expected = np.fft.fft(2 * W * abs(Z) ** 2 + Z * Z * W.conj())
    for function in (f, ga.remat(f)):
        assert_close(ga.jvp(function, each_lib.array(Z), each_lib.array(W))[1], expected)


@pytest.mark.parametrize("library", [NUMPY, TORCH], ids=str)
def test_single_precision_stays_single(library):
    def f(p):
        y = p["z"] * (p["number"] * 1j) + p["x"] * p["complex number"]
        assert dtype_of(y) == "complex64"
        return abs(y).sum()

    numbers = {"number": 2.0, "complex number": 1 - 1j}
    grads = ga.grad(f)(
        {"z": library.array(Z, "complex64"), "x": library.array(X, "float32"), **numbers}
    )
    assert (dtype_of(grads["z"]), dtype_of(grads["x"])) == ("complex64", "float32")
    direction = np.sign(Z * 2j + X * (1 - 1j))
    assert_close(grads["z"], direction * -2j, 1e-5)
    assert grads["number"] == pytest.approx(np.vdot(direction, Z * 1j).real, 1e-5)
    assert grads["complex number"] == pytest.approx(np.sum(direction * X), 1e-5)


def test_a_half_operand_keeps_the_imaginary_part():
    assert ga.grad(lambda x: (x * 2j).imag.sum())(np.ones(1, "f2")).tolist() == [2]


def test_tied_and_frozen_leaves():
    tied = ga.grad(lambda p: (p[0] + p[1]).imag.sum())([ROW, ROW])
    assert (tied[0].tolist(), tied[1]) == ([2j] * 4, None)
    frozen = torch.nn.Parameter(torch.tensor(ROW), requires_grad=False)
    assert ga.grad(lambda p: (p[0] * p[1]).real.sum())([frozen, torch.tensor(ROW)])[0] is None


def test_a_lazy_conjugate_is_an_operand_and_an_argument():
    z = torch.tensor(Z)
    gradient = ga.grad(lambda w: (w * z.conj()).real.sum())(torch.tensor(W).conj())
    assert not gradient.is_conj()
    assert_close(gradient, Z)


def test_a_table_gets_a_dense_gradient():
    assert_close(ga.grad(lambda z: ga.embedding(z, [2, 2]).imag.sum())(Z), Z * 0 + [[0], [0], [2j]])


def test_a_sparse_matrix():
    ga.check_grads(lambda x: scipy.sparse.csr_array(SQUARE) @ x, X, order=2)


def test_retained_values_and_custom_vjp_use_the_same_convention():
    times = ga.custom_vjp(lambda z: z * (2 + 1j))
    times.defvjp(lambda z: (times(z), None), lambda _, g: (g * (2 - 1j),))
    ga.check_grads(lambda z: times(z * z), Z, order=2)
    tape = ga.Tape()
    z = tape.retain(tape.watch(X) * (1 + 1j), "z")
    tape.backward(np.sum(abs(z) ** 2))
    assert_close(tape.retained["z"], 2 * X * (1 + 1j))


@pytest.mark.parametrize(
    "f",
    [
        lambda z: np.where(z != 0, np.log(z), 0).real,
        lambda z: np.log(z).real[1],
        lambda z: np.fft.fft(np.log(z)[::-1], n=1).real,
        lambda z: np.fft.fft(np.log(z)[:, None])[1].real,
    ],
)
def test_unused_values_contribute_nothing(f):
    with np.errstate(all="ignore"):
        assert ga.grad(lambda z: f(z).sum())(np.array([0, 2j])).tolist() == [0, 0.5j]


def test_singular_points():
    zero = np.zeros(1, complex)
    assert ga.grad(lambda z: abs(z).sum())(zero) == 0
    assert ga.grad(lambda z: np.sign(z).real.sum())(zero) == 0
    assert np.isnan(ga.grad(lambda z: np.angle(z).sum())(zero))
    assert np.isnan(ga.jvp(ga.grad(lambda z: np.sum(abs(z) ** 2)), zero, zero + 1)[1])
    assert not np.isfinite(ga.grad(lambda z: np.arcsin(z).real.sum())(zero + 1))


@pytest.mark.parametrize("matrix", [[[1, 1], [0, 1]], np.eye(3, k=1), [[3, 1], [-1, 1]]])
def test_a_defective_matrix_has_no_finite_gradient(matrix):
    gradient = ga.grad(lambda x: np.linalg.eigvals(x)[0].real)(np.array(matrix, float))
    assert not np.isfinite(gradient).any()


def test_tied_values_and_unknown_phases():
    assert_close(ga.grad(lambda x: np.linalg.eigvals(x).sum())(np.eye(2)), np.eye(2))
    assert np.isnan(ga.grad(lambda x: np.linalg.eig(x)[1].sum())(np.eye(2))).all()
    # The second vector of a diagonal matrix starts with 0, so its phase jumps.
    diagonal = np.diag([1, 2 + 0j])
    assert np.isnan(ga.grad(lambda z: np.linalg.eigh(z)[1][1, 1].imag)(diagonal)).any()
    ga.check_grads(lambda z: STANDARD["eigh"].function(np, z + diagonal), Z[:2, :2] * 0)
    ga.check_grads(lambda z: STANDARD["svd of a square"].function(np, z), diagonal)


@pytest.mark.parametrize(
    ("library", "f", "name"),
    [
        (NUMPY, lambda z: np.max(z), "np.max"),
        (NUMPY, lambda z: np.sort(z), "np.sort"),
        (NUMPY, lambda z: np.clip(z.real, Z, None), "np.clip"),
        (NUMPY, lambda z: z.sort(), "sort"),
        (NUMPY, lambda z: scipy.special.xlogy(z, z), "scipy.special.xlogy"),
        (NUMPY, ga.softmax, "operation"),
        (TORCH, lambda z: torch.sigmoid(z), "torch.sigmoid"),
        (TORCH, lambda z: torch.nn.functional.mse_loss(z, z), "mse_loss"),
    ],
)
def test_what_assumes_real_values_is_refused(library, f, name):
    with pytest.raises(ga.NotDifferentiableError, match=f"{name}.* for complex values"):
        ga.vjp(f, library.array(Z))


@pytest.mark.parametrize(("forward", "x"), [(abs, Z), (lambda x: x * 1j, X)])
def test_a_new_primitive_refuses_complex_operands_and_results(forward, x):
    with pytest.raises(ga.NotDifferentiableError, match="complex"):
        ga.vjp(Primitive(forward, lambda *_: lambda g: g), x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ga.grad(np.sum)(Z), "must be real"),
        (lambda: ga.Tape().watch({"z": Z}), "'z' is complex"),
        (lambda: ga.Gradients({"z": Z}).norm(), "complex128"),
        (lambda: ga.vjp(lambda x: (x * 1).__imul__(1j), X), "does not fit a real"),
        (lambda: ga.vjp(np.fft.rfft, Z), "real values"),
        (lambda: ga.vjp(lambda z: np.fft.fft(z, norm="unit"), Z), "norm"),
        (lambda: ga.vjp(lambda z: np.fft.fft(z, 0), Z), "at least one"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ga.InvalidArgumentError, match=message):
        call()


VIEWS = {
    "real": (NUMPY, lambda z: z.real),
    "imag": (TORCH, lambda z: z.imag),
    "conj": (TORCH, torch.conj),
    "view_as_real": (TORCH, torch.view_as_real),
}


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("written", [0, 1])
def test_a_write_is_never_missed_by_a_view_of_another_dtype(name, written):
    library, view = VIEWS[name]

    def f(z, used):
        pair = (z := z * z), view(z)
        pair[written][0] *= 2
        return pair[used]

    ga.check_grads(lambda z: f(z, written), library.array(Z))
    with pytest.raises(ga.InvalidArgumentError, match="share memory"):
        ga.vjp(lambda z: f(z, 1 - written), library.array(Z))


def test_a_large_array_whose_imaginary_part_changes(each_lib):
    def f(x):
        plain = each_lib.array(np.ones(10_000, complex))
        y = x * plain
        plain += 1j
        xp = ga.array_namespace(y)
        return xp.sum(xp.imag(y))

    with pytest.raises(ga.InvalidArgumentError, match="changed"):
        ga.grad(f)(each_lib.array(np.ones(1)))


def test_through_a_jitted_function():
    fast = ga.jit(lambda z, x: np.sin(z) * z.conj() * x)
    ga.check_grads(lambda p: fast(p[0] * (1 + 1j), p[1]) * (2 + 1j), [Z, X], order=2)


def test_python_numbers():
    ga.check_grads(lambda x: np.exp(1j * x), 2.0, order=2)
    ga.check_grads(lambda z: z**2 / z.conjugate(), 1 + 2j, order=2)
    assert ga.jvp(lambda x: np.exp(1j * x), 0.0, 1.0) == (1, 1j)
