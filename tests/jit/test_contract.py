"""What `jit` promises about its arguments, its results, and never going stale."""

import copy
import dataclasses
import itertools
import pickle
import random
import types
import warnings
from collections import OrderedDict, namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import scipy.special
import torch
from libraries import assert_close

import gradarray as ga

X = np.array([0.5, -1.0, 2.0])
SCALE = 2.0


def recordings(fast):
    return fast.explain().count("made because")


def plainly(cause):
    return pytest.warns(RuntimeWarning, match=f"plainly, because .*{cause}")


def scaled(x):
    return x * SCALE


@ga.jit
def decorated(x):
    """Its own words."""
    return x + 1


# Arguments


def test_floats_and_numpy_scalars_are_inputs_and_floats_stay_weak():
    fast = ga.jit(lambda x, a, *, b: x * a + b)
    for a, b in [(0.5, np.float32(1)), (3.0, np.float32(-2))]:
        result = fast(X.astype("f4"), a, b=b)
        assert result.dtype == np.float32
        assert_close(result, X * a + b)
    assert recordings(fast) == 1


@pytest.mark.parametrize("xp", [np, torch])
def test_the_gradient_of_a_python_float_is_one(xp):
    def loss(p, x):
        return xp.sum(xp.exp(x * p["rate"]) * p["w"]) * p["rate"] ** 2 + ga.softplus(p["rate"]) * 0

    fast, x = ga.jit(loss), xp.asarray(X.astype("f4"))
    for rate in (0.3, -0.7):
        p = {"rate": rate, "w": x + 1}
        (value, grads), (wanted, expected) = (ga.value_and_grad(f)(p, x) for f in (fast, loss))
        assert (type(grads["rate"]), value.dtype) == (float, wanted.dtype)
        assert_close([value, grads["rate"]], [wanted, expected["rate"]], 1e-5)
    assert recordings(fast) == 1


def test_python_arithmetic_on_floats_fails_as_it_does_plainly():
    fast = ga.jit(lambda a: (1 / a, a**0.5))
    assert fast(4.0) == (0.25, 2.0)
    with pytest.raises(ZeroDivisionError):
        fast(0.0)
    assert fast(-4.0)[1] == pytest.approx(2j)


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u1", "i2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]
)
def test_arrays_of_any_dtype_are_inputs(dtype):
    def f(x):
        return x * x + x, x[::-1].sum(), x > x[0], np.concatenate([x, x])[[4, 0]]

    fast = ga.jit(f)
    for values in [0, 1, 100], [120, 3, 0]:
        x = np.array(values).astype(dtype)
        for actual, expected in zip(fast(x), f(x), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
    assert recordings(fast) == 1


def test_other_arguments_select_the_recording():
    fast = ga.jit(lambda x, n, mode: getattr(np, mode)(x * n))
    calls = [(X, 1, "sum"), (X, 2, "sum"), (X, 2, "max"), (X[:2], 2, "max"), (X[::2], 2, "max")]
    for x, n, mode in calls * 2:
        assert fast(x, n, mode) == getattr(np, mode)(x * n)
    assert recordings(fast) == len(calls)
    kind = ga.jit(lambda x, n: x * 0 + (n is True))
    assert (kind(X, 1)[0], kind(X, True)[0]) == (0, 1)


Pair = namedtuple("Pair", "a b")


@dataclasses.dataclass(frozen=True)
class Record:
    a: np.ndarray
    label: str


def test_trees_go_in_and_come_out():
    def f(pair, ordered, record):
        return {
            "pair": Pair(pair.b, [ordered["k"] + 1]),
            "record": Record(record.a * 2, record.label),
        }

    fast = ga.jit(f)
    for shift in (0, 1):
        result = fast(Pair(X, X + shift), OrderedDict(k=X * shift), Record(X - shift, "é"))
        assert_close([result["pair"].a, result["pair"].b[0]], [X + shift, X * shift + 1])
        assert result["record"].label == "é"
        assert_close(result["record"].a, 2 * (X - shift))
    assert recordings(fast) == 1


def test_ties_and_frozen_leaves_select_the_recording():
    gradient = ga.grad(ga.jit(lambda p: np.sum(p["a"] * p["b"] ** 2)))
    apart, tied = gradient({"a": X, "b": X.copy()}), gradient({"a": X, "b": X})
    assert_close([apart["a"], apart["b"], tied["a"]], [X**2, 2 * X**2, 3 * X**2])
    assert tied["b"] is None
    for frozen, free in ("ab", "ba"):
        grads = gradient(ga.Parameters({"a": X, "b": X.copy()}, frozen=frozen))
        assert grads[frozen] is None
        assert_close(grads[free], apart[free])


def test_columns_of_one_array_may_later_be_arrays_of_their_own():
    fast = ga.jit(lambda a, b: np.subtract(*np.broadcast_arrays(a[:, None], b[:, None])))
    first, second = np.arange(8.0).reshape(4, 2), np.arange(8.0).reshape(4, 2) ** 2
    for a, b in (first[:, 0], first[:, 1]), (first[:, 0], second[:, 1]):
        assert_close(fast(a, b)[:, 0], a - b)


def test_the_recordings_kept_are_bounded():
    fast = ga.jit(lambda x: x + 1)
    for size in range(70):
        for _ in range(100):
            fast(np.zeros(size))
    assert recordings(fast) == 64


# Data that decide


def test_branches_and_loops_follow_the_data():
    def f(x):
        while x.max() < 4:
            x = x * 2
        return x if x[0] > 0 else -x

    fast = ga.jit(f)
    for x in [X, -X, 3 * X, X, -X, 3 * X]:
        assert_close(fast(x), f(x))
    assert recordings(fast) == 3


def test_masks_and_values_that_are_read_follow_the_data():
    def f(x):
        return x[x > 0].mean() + len(np.unique(x)) * x[: int(x[-1])].sum()

    fast = ga.jit(f)
    for x in [X, np.abs(X), np.array([1.0, 1.0, 1.0]), X * 1.1]:
        assert_close(fast(x), f(x))


def test_too_many_branches_run_plainly_with_one_warning():
    fast = ga.jit(lambda x: x * float(x[0]))
    with plainly("branches") as caught:
        results = [fast(X + k) for k in range(20)]
    assert_close(results, [(X + k) * (X[0] + k) for k in range(20)])
    assert (len(caught), caught[0].filename) == (1, __file__)


def test_recording_again_and_again_runs_plainly():
    fast = ga.jit(lambda x, step: x * step)
    with plainly("again and again") as caught:
        assert_close([fast(X, step) for step in range(40)], [X * step for step in range(40)])
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda x: np.asarray(x) * 2, "asarray"),
        (lambda x: X[np.argsort(x)], "plain array"),
        (lambda x: x * 2 if isinstance(x, np.ndarray) else x, "differ in value"),
        (lambda x: types.SimpleNamespace(y=x).y * len(f"{x[0]:.1f}"), "differ in value"),
    ],
)
def test_code_that_cannot_be_recorded_runs_plainly(f, cause):
    fast = ga.jit(f)
    with plainly(cause):
        assert_close(fast(X), f(X))
    assert_close(fast(-X), f(-X))
    assert "runs plainly" in fast.explain()


def add_one(x):
    x += 1


@pytest.mark.parametrize("xp", [np, torch])
@pytest.mark.parametrize(
    "write", [add_one, lambda x: add_one(x[:]), lambda x: x.__setitem__(..., x + 1)]
)
def test_a_written_argument_is_written_once_a_call(write, xp):
    fast, x = ga.jit(write), xp.zeros(2)
    with plainly("writes to one of its arguments"):
        fast(x)
    fast(x)
    assert_close(x, [2, 2])


def test_an_argument_that_the_library_writes_is_written_once_a_call():
    fast, x = ga.jit(lambda x: np.put(x, [0], x[0] + 1)), np.zeros(2)
    with plainly("writes to one of its arguments"):
        fast(x)
    assert_close(x, [1, 0])


def test_a_changed_container_runs_plainly():
    fast, state = ga.jit(lambda state: state.update(x=state["x"] + 1)), {"x": X}
    with plainly("container"):
        fast(state)
    fast(state)
    assert_close(state["x"], X + 2)


def test_errors_on_data_are_those_of_the_plain_function():
    table = np.ones((4, 2))
    gradient = ga.grad(ga.jit(lambda table, ids: ga.embedding(table, ids).sum()))
    for bad in (4, -1, 4):
        with pytest.raises(ga.RowIndexError, match=f"index {bad} at position 1"):
            gradient(table, np.array([0, bad]))
        assert gradient(table, np.array([3, 0])).indices.tolist() == [3, 0]
    fast = ga.jit(lambda x, ids, matrix: (x[ids], np.linalg.inv(matrix)))
    fast(X, np.array([-3]), np.eye(2))
    with pytest.raises(IndexError):
        fast(X, np.array([-4]), np.eye(2))
    with pytest.raises(np.linalg.LinAlgError):
        fast(X, np.array([0]), np.zeros((2, 2)))


# Staleness


def test_a_rebound_global_takes_effect_in_functions_called_by_name(monkeypatch):
    fast = ga.jit(lambda x: scaled(x) + 1)
    assert_close(fast(X), 2 * X + 1)
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    assert_close(fast(X), 5 * X + 1)
    assert "SCALE" in fast.explain()


def test_a_rebound_closure_variable_takes_effect():
    scale = 1.0
    gradient = ga.grad(ga.jit(lambda x: np.sum(x * scale)))
    assert_close(gradient(X), [1, 1, 1])
    scale = 3.0
    assert_close(gradient(X), [3, 3, 3])


def test_a_rebound_attribute_takes_effect():
    class Model:
        scale = 1.0

        @ga.jit
        def loss(self, x):
            return np.sum(x * self.scale)

    first, second = Model(), Model()
    assert_close(ga.grad(first.loss)(X), [1, 1, 1])
    first.scale = 4.0
    assert_close([ga.grad(first.loss)(X), ga.grad(second.loss)(X)], [[4, 4, 4], [1, 1, 1]])


@pytest.mark.parametrize("xp", [np, torch])
@pytest.mark.parametrize("size", [5, 100_000])
def test_any_change_to_a_captured_operand_takes_effect(size, xp):
    data, w = xp.ones(size, dtype=xp.float64), xp.ones(size, dtype=xp.float64)
    # The watch does not see into an iterator.
    source = itertools.repeat(data)
    both = ga.value_and_grad(ga.jit(lambda w: xp.sum(w * next(source))))
    both(w)
    data[3] = 7
    value, grads = both(w)
    assert (value, grads[3]) == (size + 6, 7)


@pytest.mark.parametrize(("size", "index"), [(8192, 1234), (100_000, ...)])
def test_a_change_to_a_captured_array_reaches_what_is_derived_from_it(size, index):
    table = np.ones(size)
    fast = ga.jit(lambda x: x * table.mean())
    fast(X)
    table[index] = 1000
    assert_close(fast(X), X * table.mean())


def test_a_plain_array_that_is_refilled_between_uses_runs_plainly():
    def f(x):
        weights, total = np.zeros(3), 0
        for k in range(3):
            weights[k] = k + 1
            total = total + x * weights
        return total

    with plainly("changes a plain array"):
        assert_close(ga.jit(f)(X), X * [3, 4, 3])


def impure_functions():
    rng, counter, steps = np.random.default_rng(0), itertools.count(1), types.SimpleNamespace(n=0)

    def counting(x):
        steps.n += 1
        return x * steps.n

    return [
        counting,
        lambda x: x * next(counter),
        lambda x: x * rng.random(3),
        lambda x: x * np.random.default_rng().random(),
        lambda x: x * np.random.rand(),  # noqa: NPY002
        lambda x: x * (2 if random.random() < 0.999 else 3),
    ]


@pytest.mark.parametrize("f", impure_functions())
@pytest.mark.parametrize("x", [X, np.zeros(3)], ids=["anywhere", "where it does not show"])
def test_random_numbers_and_counters_raise(f, x):
    with pytest.raises(ga.ImpureFunctionError):
        ga.jit(f)(x)
    with pytest.raises(ga.ImpureFunctionError):
        ga.grad(ga.jit(lambda x: np.sum(f(x) ** 2)))(x)


@pytest.mark.parametrize("f", [torch.randn_like, torch.nn.Dropout(), lambda x: x * torch.rand(3)])
def test_random_tensors_raise(f):
    with pytest.raises(ga.ImpureFunctionError):
        ga.jit(f)(torch.zeros(3))


def test_a_counter_in_a_custom_backward_pass_raises():
    calls, same = [], ga.custom_vjp(lambda x: x)
    same.defvjp(lambda x: (x * 1, None), lambda _, g: (calls.append(1), (g * len(calls),))[1])
    with pytest.raises(ga.ImpureFunctionError):
        ga.grad(ga.jit(lambda x: same(x).sum()))(X)


def test_other_workers_may_train_the_arguments_during_a_recording():
    table = np.ones(3)
    # As another process would, this changes the table between the runs, out of the watch's sight.
    training = (np.add(table, 1, out=table) for _ in itertools.count())
    fast = ga.jit(lambda table: (next(training) is None, table * 2)[1])
    assert_close(fast(table), 2 * table)
    assert recordings(fast) == 1


def test_a_generator_that_is_seeded_inside_is_pure():
    fast = ga.jit(lambda x: x * np.random.default_rng(1).random(3))
    assert_close([fast(X), fast(2 * X)], np.outer([1, 2], X) * np.random.default_rng(1).random(3))


def test_side_effects_happen_at_most_three_times_for_a_selection():
    log = []
    fast = ga.jit(lambda x: (log.append(x.sum()), x * 2)[1])
    for _ in range(5):
        fast(X), fast(X[:2])
    assert [float(total) for total in log] == [1.5] * 3 + [-0.5] * 3


def test_check_finds_what_the_watch_cannot(tmp_path):
    path = tmp_path / "scale"
    path.write_text("2")
    fast = ga.jit(lambda x: x * float(path.read_text()), check=True)
    assert_close([fast(X), fast(-X)], [2 * X, -2 * X])
    path.write_text("2.001")
    with pytest.raises(ga.ImpureFunctionError, match="differ in value"):
        fast(X)


def test_check_allows_rounding_that_has_grown():
    fast = ga.jit(lambda x: np.sum(x * 1e12) - np.sum(x[::-1]) * 1e12, check=True)
    for seed in range(5):
        assert abs(fast(np.random.default_rng(seed).random(1000))) < 10


# Results


@pytest.mark.parametrize("xp", [np, torch])
def test_results_share_no_memory(xp):
    kept, x = xp.ones(3), xp.ones(3)
    fast = ga.jit(lambda x: (x, x[1:], kept, *[x * 2] * 2, x * 2))
    arrays = [np.asarray(y) for y in (x, kept, *fast(x), *fast(x))]
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2))
    assert all(array.flags.writeable for array in arrays)


def test_threads_may_share_a_function():
    gradient = ga.grad(ga.jit(lambda x: np.sum(np.sin(x) @ np.ones((x.shape[1], 8)))))
    inputs = [np.full((2000 + k % 2, 40), k / 7) for k in range(60)]
    with ThreadPoolExecutor(4) as pool:
        for x, found in zip(inputs, pool.map(gradient, inputs), strict=True):
            assert_close(found, 8 * np.cos(x), 1e-12)


def test_torchs_autograd_still_sees_a_function_of_tensors_that_require_grad():
    x, fast = torch.ones(2, requires_grad=True), ga.jit(lambda x: (x * x).sum())
    with torch.no_grad():
        assert not fast(x).requires_grad
    assert_close(ga.grad(fast)(x), [2, 2])
    with plainly("autograd"):
        fast(x).backward()
    assert_close(x.grad, [2, 2])


def test_other_libraries_run_the_function_itself(lib):
    fast = ga.jit(lambda x: ga.array_namespace(x).sum(x * x))
    assert_close(ga.grad(fast)(lib.array(X, "float32")), 2 * X)


def test_explain_names_what_falls_back_to_python():
    matrix = scipy.sparse.eye_array(3, format="csr") * 2
    fast = ga.jit(lambda x: scipy.special.j0(np.sort(x)) + matrix @ x)
    assert fast.explain() == "<lambda> has not been recorded"
    for x in X, -X:
        assert_close(fast(x), scipy.special.j0(np.sort(x)) + 2 * x)
    assert "in Python: sort, j0, matmul" in fast.explain()


def test_a_jitted_function_keeps_its_name_and_can_be_pickled():
    assert (decorated.__name__, decorated.__doc__) == ("decorated", "Its own words.")
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    assert_close(pickle.loads(pickle.dumps(ga.jit(scaled)))(X), 2 * X)
    assert_close(copy.deepcopy(ga.jit(scaled))(X), 2 * X)


def test_a_recording_that_is_too_long_is_refused_with_advice(monkeypatch):
    monkeypatch.setattr("gradarray._program.recorder.MOST_OPERATIONS", 100)

    def iterated(x):
        for _ in range(200):
            x = np.sin(x)
        return x

    with (
        pytest.raises(ga.InvalidArgumentError, match=r"its own ga\.jit"),
        warnings.catch_warnings(),
    ):
        ga.jit(iterated)(X)
