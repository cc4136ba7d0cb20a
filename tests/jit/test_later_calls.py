"""Code whose recording could keep something of the first call that does not hold for later ones."""

import collections
import dataclasses
import functools
import math

import numpy as np
import pytest
import scipy.sparse
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad

import gradarray as ga

pytestmark = pytest.mark.filterwarnings("error:jit runs")

X = np.array([[0.5, -1.0, 2.0], [3.0, 0.25, -4.0]])
T = torch.tensor(X, dtype=torch.float32)
SMALL = torch.tensor([1, 100], dtype=torch.uint8)


def assert_like_plain(f, *calls, transform=lambda f: f):
    fast = ga.jit(f)
    for args in calls:
        args = args if type(args) is tuple else (args,)
        found, expected = transform(fast)(*args), transform(f)(*args)
        assert type(found) is type(expected)
        assert getattr(found, "dtype", None) == getattr(expected, "dtype", None)
        np.testing.assert_allclose(np.asarray(found), np.asarray(expected), 1e-6, strict=True)
    return fast.explain().count("made because")


def plainly(cause):
    return pytest.warns(RuntimeWarning, match=f"plainly, because .*{cause}")


@pytest.mark.parametrize(
    "risky",
    [
        lambda x, a: np.linalg.cholesky(np.eye(2) * a),
        lambda x, a: x * (1 / (a + 1)),
        lambda x, a: x[np.zeros_like(x, int) + 5 * (x * a < 0)[0, 0]],
        lambda x, a: x * int(np.log(a + 1 + 0 * x[0, 0])),
    ],
)
def test_an_error_that_is_caught_is_a_branch(risky):
    def f(x, a):
        try:
            with np.errstate(all="ignore"):
                return risky(x, a)
        except (np.linalg.LinAlgError, ArithmeticError, IndexError):
            return -x

    assert assert_like_plain(f, (X, -1.0), (X, 4.0), (2 * X, -1.0)) == 2


def test_a_failed_write_that_is_caught_is_not_replayed():
    def f(x):
        y = x.copy()
        try:
            y[0] = x[0, :2]
        except ValueError:
            y += 1
        return y

    with plainly("a write raised ValueError"):
        assert_like_plain(f, X, 2 * X)


def test_floating_point_errors_that_the_function_asks_for_are_raised():
    fast = ga.jit(np.errstate(invalid="raise")(lambda x: np.log(x)))
    with plainly("floating-point errors"):
        fast(abs(X))
    with pytest.raises(FloatingPointError):
        fast(X)


_scaled_if = ga.jit(lambda x, flag: 2 * x if flag else x)
_is_large = ga.jit(lambda a: a > 1)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, a: 2 * x if (a > 1) is True else x,
        lambda x, a: x[a > 1],
        lambda x, a: _scaled_if(x, a > 1),
        lambda x, a: x * _is_large(a),
        lambda x, a: x * ((a * x)[0, 0] in {1.0, 7.0}),
        lambda x, a: x * math.copysign(1, (a - 1) * 0),
        lambda x, a: divmod(x, a)[1],
    ],
)
def test_what_python_makes_of_a_value(f):
    assert_like_plain(f, (X, 0.5), (X, 2.0), (X, 0.5))


@pytest.mark.parametrize("read", [bool, int, round, math.floor, math.ceil])
def test_a_guard_holds_for_all_values_that_read_the_same(read):
    assert assert_like_plain(lambda a: X * read(a), *np.linspace(2.1, 2.4, 3), 2.2, 2.3, 0.0) == 3


def test_a_guard_holds_for_nan():
    assert assert_like_plain(lambda a: X * math.isnan(a), math.nan, math.nan, 1.0) == 2


def test_a_float_that_is_a_key_of_the_result_is_a_float():
    fast = ga.jit(lambda a: {a: a})
    assert [(type(key), key) for a in (1.0, 2.0) for key in fast(a)] == [(float, 1), (float, 2)]


@pytest.mark.parametrize(
    "f",
    [
        lambda x, k: x.T.reshape(k + 1, -1),
        lambda x, k: np.broadcast_to(x[0, 0], (k,)),
        lambda x, k: np.stack([x, x], k),
        lambda x, k: np.concatenate([x, x], k - 1),
        lambda x, k: np.take(x, np.arange(2), k - 1),
        lambda x, k: x.item(k),
        lambda x, k: x.__array_namespace__().zeros(k - 1),
        lambda x, k: np.real_if_close(x + 1j * (k == 1)),
    ],
)
def test_a_numpy_integer_as_a_size_or_an_axis(f):
    assert_like_plain(f, (X, np.int64(1)), (X, np.int64(2)))


@pytest.mark.parametrize(("x", "number"), [(X, np.int64), (T, torch.tensor)])
def test_any_row_of_an_argument_needs_one_recording(x, number):
    calls = [(x, number(k)) for k in (0, 1, -1)]
    assert assert_like_plain(lambda x, k: x[k][1:] * x[:, k].sum(), *calls) == 1
    with pytest.raises(IndexError):
        ga.jit(lambda x, k: x[k])(x, number(2))


def test_an_index_is_checked_even_for_an_empty_result():
    fast = ga.jit(lambda x, ids: x[:0][:, ids])
    fast(X, np.array([2]))
    with pytest.raises(IndexError):
        fast(X, np.array([3]))


def test_a_rate_of_dropout_that_was_zero_is_not_assumed():
    assert_like_plain(lambda x, rate: F.dropout(x, rate), (T, 0.0), (T, 1.0))


def test_integers_that_lend_only_their_shape_may_change():
    calls = [(T[0], torch.full((2, 3), k)) for k in range(3)]
    assert assert_like_plain(lambda x, ids: x.expand_as(ids), *calls) == 1


@pytest.mark.parametrize(
    "f", [lambda x, k: x > -1, lambda x, k: x == k, lambda x, k: torch.maximum(x, k)]
)
def test_torch_wraps_a_number_that_does_not_fit(f):
    assert_like_plain(f, (SMALL, torch.tensor(3)), (SMALL, torch.tensor(257)))


@pytest.mark.parametrize(
    "write",
    [
        lambda y, x: x.max(0, y[0]),
        lambda y, x: np.divide(1, x, out=y, where=x > 0),
        lambda y, x: np.maximum.at(y, [0, 0], x),
        lambda y, x: np.copyto(y, x, where=x > 0),
        lambda y, x: np.fill_diagonal(y, x[0, 0]),
    ],
)
def test_numpy_functions_that_write(write):
    def f(x):
        write(y := np.zeros_like(x), x)
        return y

    assert_like_plain(f, X, -X)


def test_what_the_containers_of_arguments_bring_is_watched():
    class Key:
        scale = 1.0

    class Pair(collections.namedtuple("Pair", "x")):
        def scaled(self):
            return self.x * Key.scale

    @dataclasses.dataclass(frozen=True)
    class Record:
        x: np.ndarray

        def __post_init__(self):
            object.__setattr__(self, "same", self.x)

        @functools.cached_property
        def cached(self):
            return self.same * Key.scale

    key = Key()
    for f, make in [
        (lambda pair: pair.scaled(), Pair),
        (lambda record: record.cached, Record),
        (lambda table: sum(k.scale * x for k, x in table.items()), lambda x: {key: x}),
    ]:
        fast = ga.jit(f)
        for scale in (1.0, 2.0):
            Key.scale = scale
            np.testing.assert_array_equal(fast(make(X)), scale * X)


def test_equal_slices_select_one_recording():
    assert assert_like_plain(lambda x, s: x[s], *[(X, slice(k, None)) for k in (0, 1, 0, 1)]) == 2


def test_sets_select_a_recording_by_their_items_and_those_items_types():
    sets = {1}, {1}, frozenset([1]), frozenset([1.0])
    assert assert_like_plain(lambda x, s: x * min(s), *[(np.arange(2), s) for s in sets]) == 3


def test_a_callback_may_keep_the_arrays_that_it_is_given():
    kept = []
    fast = ga.jit(lambda x: np.apply_along_axis(lambda row: kept.append(row) or row, 1, 2 * x))
    fast(X)
    rows = kept[-2:]
    fast(-X)
    np.testing.assert_array_equal(rows, 2 * X)


def test_torchs_autograd_sees_a_captured_tensor_whenever_it_should():
    weight = torch.ones(2)
    of_tensor, of_float = ga.jit(lambda x: weight * x), ga.jit(lambda a: weight * a)
    of_tensor(T[:, 0])
    weight.requires_grad_()
    with plainly("autograd"):
        assert of_tensor(T[:, 0]).requires_grad
    with torch.no_grad():
        of_float(1.0)
    with plainly("autograd"):
        assert of_float(1.0).requires_grad


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torchs_tangents_are_kept():
    fast = ga.jit(lambda x: 2 * x)
    fast(T)
    with forward_ad.dual_level(), plainly("forward-mode"):
        assert torch.equal(forward_ad.unpack_dual(fast(forward_ad.make_dual(T, T))).tangent, 2 * T)


@pytest.mark.parametrize("captured", [T, X.astype("f4")])
def test_a_traced_float_goes_with_a_captured_array(captured):
    assert_like_plain(lambda a: ((captured * a) ** 2).sum(), 1.0, 2.0, transform=ga.grad)


def test_the_larger_of_two_traced_tensors():
    assert_like_plain(lambda x: torch.max(x[0], x[1]).sum(), T, -T, transform=ga.grad)


def test_what_the_executor_has_no_room_for_runs_plainly():
    with plainly("more than 15 axes"):
        assert_like_plain(lambda x: 2 * x, X.reshape(*[1] * 16, -1))
    with plainly("more than 65,532 arrays"):
        assert_like_plain(lambda numbers: numbers[-1], [float(k) for k in range(65_540)])


@pytest.mark.parametrize(
    ("start", "keep"), [(X, np.copy), (0 * X, np.copy), (0.0, lambda x: float(x.sum()))]
)
def test_a_result_that_depends_on_the_last_call_is_impure(start, keep):
    last = [start]

    def change(x):
        result, last[0] = x - last[0], keep(x)
        return result

    with pytest.raises(ga.ImpureFunctionError, match="stored in an earlier call"):
        ga.jit(change)(X)


def test_state_that_is_only_written_or_is_set_once_is_not_impure():
    state = {"total": 0 * X}

    def f(x):
        state["total"] = state["total"] + x
        return x - state.setdefault("first", x.mean(0))

    assert_like_plain(f, X, 2 * X)


def test_a_callback_does_not_see_later_changes_to_what_it_was_given():
    def with_closure(x):
        for k in (2, 3):
            x = np.apply_along_axis(lambda row: row * k, 0, x)  # noqa: B023
        return x

    def with_matrix(x):
        matrix = scipy.sparse.eye_array(2, format="csr")
        x = matrix @ x
        matrix.data *= 2
        return matrix @ x

    for f in (with_closure, with_matrix):
        with plainly("changes a closure or a sparse matrix"):
            assert_like_plain(f, X, 2 * X)
