from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from libraries import assert_equal

import gradarray as ga


def test_retain_accumulate_and_consume(lib):
    tape, into = ga.Tape(), ga.Gradients({"w": lib.array(1.0)})
    w = tape.watch({"w": lib.array(2.0), "unused": lib.array(1.0)})["w"]
    hidden = tape.retain(w * w, "hidden")
    loss = hidden * 3 + hidden
    with pytest.raises(ga.ParameterMismatchError):
        tape.backward(loss, into=ga.Gradients({"w": lib.array([1.0, 2.0])}))
    assert tape.backward(loss, into=into) is into
    assert list(into) == ["w"]
    assert_equal(into["w"], 17)
    assert_equal(tape.retained["hidden"], 4)
    assert float(loss) == 16
    with pytest.raises(ga.TapeConsumedError):
        tape.backward(loss)
    with pytest.raises(ga.TapeConsumedError):
        ga.Tape().backward(hidden * 2)


def test_merged_tapes_sum_shared_leaves(lib):
    table, first, second = lib.array([1.0, 2.0]), ga.Tape(), ga.Tape()
    a = first.watch({"t": table})
    b = second.watch({"t": table, "s": lib.array(5.0)})
    loss = ga.embedding(a["t"], 0) * ga.embedding(b["t"], 1) * b["s"]
    with pytest.raises(ga.InvalidArgumentError, match="merge"):
        first.backward(loss)
    for other in (first, second, second):
        first.merge(other)
    grads = first.backward(loss)
    assert isinstance(grads["t"], ga.SparseRows)
    assert_equal(grads["t"], [10, 5])
    assert_equal(grads["s"], 2)


def test_two_arrays_under_one_name_are_refused_and_nothing_is_merged():
    first, second = ga.Tape(), ga.Tape()
    w = first.watch({"w": np.ones(())})["w"]
    second.watch({"w": np.ones(())})
    with pytest.raises(ga.InvalidArgumentError, match="'w'"):
        first.merge(second)
    assert_equal(first.backward(w * 2)["w"], 2)
    assert not second.backward(0.0)


def test_threads_record_on_one_tape():
    tape, w = ga.Tape(), np.ones(3)

    def branch(k):
        x = tape.watch(w)
        return sum(np.sum(x * k) for _ in range(50))

    with ThreadPoolExecutor(4) as pool:
        loss = sum(pool.map(branch, range(8)))
    assert_equal(tape.backward(loss)["x"], np.full(3, 28 * 50))


def test_a_tape_nests_inside_grad():
    def outer(a):
        tape = ga.Tape()
        return tape.backward(tape.watch(np.array(3.0)) ** 2 * a * a)["x"]

    assert ga.grad(outer)(2.0) == 24
