"""Recording array code, the tape's included, and replaying it on other inputs and libraries."""

import numpy as np
import pytest
from libraries import NUMPY, TORCH, Lib, assert_close, assert_equal, dtype_of
from rule_cases import ALL

import gradarray as ga
from gradarray._program.program import NotRecordableError, leaves, without_dead_code
from gradarray._program.recording import record
from gradarray._program.replay import replay

LIBS = [NUMPY, TORCH, Lib("strict", device="device1")]
# These read values: a mask, whether a matrix is singular, and whether the gradient reaches the
# extra columns of a full SVD.
UNRECORDABLE = [
    case
    for case in ALL
    if "x[x > 0.5]" in case.expression
    or "linalg.det(" in case.expression
    or ("svd(x).U" in case.expression and tuple(case.shapes) != ((3, 3),))
]


def value_and_gradients(case):
    def function(*arrays):
        const = ga.array_namespace(*arrays).asarray

        def loss(arrays):
            xp = ga.array_namespace(*arrays)
            return sum(xp.sum(xp.sin(y * 1.5)) for y in case.run(arrays, const))

        value, grads = ga.value_and_grad(loss)(list(arrays))
        present = [grad for grad in grads if grad is not None]
        return value, [
            (g.indices, g.values) if isinstance(g, ga.SparseRows) else g for g in present
        ]

    return function


@pytest.mark.parametrize("case", ALL, ids=str)
def test_a_recorded_gradient_holds_for_other_inputs(case):
    function = value_and_gradients(case)
    if case in UNRECORDABLE:
        with pytest.raises(NotRecordableError, match="depends on the values of the inputs"):
            record(function, *case.inputs())
        return
    program = without_dead_code(record(function, *case.inputs()))
    rng = np.random.default_rng(1000)
    inputs = [rng.uniform(0.15, 0.85, shape) for shape in case.shapes]
    expected = list(leaves(function(*inputs)))
    for lib in LIBS:
        found = replay(program, *map(lib.array, inputs))
        for pair in zip(found, expected, strict=True):
            assert_close(*pair, 1e-9, 1e-11)


def test_a_program_is_a_flat_list_without_its_dead_code():
    def function(x, y):
        xp = x.__array_namespace__()
        xp.exp(x) * y
        return xp.sum(1 - x @ y, axis=0)

    program = record(function, np.ones((2, 3)), np.ones(3))
    assert [op.name for op in program.operations] == [
        "exp",
        "multiply",
        "matmul",
        "subtract",
        "sum",
    ]
    assert str(without_dead_code(program)).splitlines() == [
        "given v0, v1",
        "v4 = matmul(v0, v1)",
        "v5 = subtract(1, v4)",
        "v6 = sum(v5, axis=0)",
        "return v6",
    ]


def test_a_network_recorded_on_one_library_replays_on_any(any_lib):
    def gradient(w, x):
        def loss(w):
            xp = ga.array_namespace(w)
            return ga.cross_entropy(ga.relu(x @ w)[:, ::2] + xp.tanh(w[0, :2]), xp.asarray([0, 1]))

        return ga.grad(loss)(w)

    rng = np.random.default_rng(0)
    w, x = rng.normal(size=(3, 4)).astype("f4"), rng.normal(size=(2, 3)).astype("f4")
    program = record(gradient, TORCH.array(w * 0), TORCH.array(x * 0))
    (found,) = replay(program, any_lib.array(w), any_lib.array(x))
    assert dtype_of(found) == "float32"
    assert_close(found, gradient(w, x), 1e-5, 1e-6)


def test_captured_arrays_are_kept_as_they_were():
    captured = np.array([1.0, 2.0])
    program = record(lambda x: (captured * x, captured), np.ones(2))
    captured[:] = 0
    replay(program, np.ones(2))[1][:] = 0
    assert_equal(replay(program, np.full(2, 3.0)), [[3, 6], [1, 2]])


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x if x[0] > 0 else -x, "a branch"),
        (lambda x: x * float(x[0]), "a Python float"),
        (lambda x: x[: ga.array_namespace(x).argmax(x)], "a Python int"),
        (lambda x: ga.embedding(x, ga.array_namespace(x).argsort(x)), "a branch"),
        (np.asarray, "a NumPy array"),
        (lambda x: x[x > 0], "the shape of a result of getitem"),
        (
            lambda x: ga.array_namespace(x).unique_values(x),
            "the shape of a result of unique_values",
        ),
    ],
)
def test_reading_a_value_is_refused(function, cause):
    with pytest.raises(NotRecordableError, match=f"{cause} depends on the values of the inputs"):
        record(function, np.ones(2))


def test_a_guard_holds_a_program_to_its_branch():
    program = record(lambda x: x + 1 if x > 0 else -x, np.ones(()), branch=lambda: False)
    program = without_dead_code(program)
    assert replay(program, np.array(-2.0)) == [2]
    with pytest.raises(ga.InvalidArgumentError, match="another branch"):
        replay(program, np.array(2.0))


def test_other_shapes_and_dtypes_are_refused():
    program = record(lambda x: x / x.shape[0], np.ones(2))
    for other in (np.ones(3), np.ones(2, "f4")):
        with pytest.raises(ga.InvalidArgumentError, match="was recorded for"):
            replay(program, other)
    program = record(lambda n: n.__array_namespace__().arange(n), np.array(2))
    with pytest.raises(ga.InvalidArgumentError, match="depends on the values"):
        replay(program, np.array(3))


def test_an_array_cannot_outlive_its_recording():
    kept = []
    record(lambda x: kept.append(x) or x, np.ones(2))
    with pytest.raises(NotRecordableError, match="has ended"):
        kept[0] + 1
    with pytest.raises(NotRecordableError, match="another recording"):
        record(lambda x: x + kept[0], np.ones(2))
