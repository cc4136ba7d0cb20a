"""Seeded programs of views and writes match the plain program, at a cost linear in the writes."""

import random
import tracemalloc

import numpy as np
import pytest
from libraries import NUMPY, TORCH, assert_close, host

import gradarray as ga
from gradarray._arrays import NUMPY as NUMPY_LIBRARY


def random_program(seed, lib):
    def index(rng, y):
        def part(size):
            start = rng.randrange(size)
            return rng.choice([slice(None), slice(start, size), slice(0, size, 2), start])

        return (*map(part, y.shape), ...)

    def run(x):
        rng, xp = random.Random(seed), ga.array_namespace(x)
        arrays = [xp.sin(x), xp.sin(x.T)]
        for _ in range(14):
            y, other = rng.choice(arrays), rng.choice(arrays)
            scale = xp.mean(xp.cos(other))
            match rng.randrange(9):
                case 0 | 1:
                    arrays.append(y[index(rng, y)])
                case 2:
                    arrays.append(xp.reshape(y, (-1,)))
                case 3:
                    arrays.append(xp.permute_dims(y, tuple(reversed(range(y.ndim)))))
                case 4:
                    arrays.append(
                        xp.flip(y) if y.ndim and rng.random() < 0.5 else (y * y)[None, ...]
                    )
                case 5:
                    y *= scale
                case 6:
                    y[index(rng, y)] = rng.choice([0.5, scale])
                case 7:
                    where = index(rng, y)
                    y[where] = xp.sin(y[where] * scale)
                case 8 if y.ndim:
                    y[y > 0.43] = scale
        return [y * 1 for y in arrays]

    return run


@pytest.mark.parametrize("seed", range(40))
def test_random_views_and_writes(each_lib, seed):
    x = each_lib.array(np.random.default_rng(seed).uniform(0.2, 0.9, (3, 4)))
    run = random_program(seed, each_lib)
    for traced, plain in zip(ga.vjp(run, x)[0], run(x), strict=True):
        assert_close(traced, plain, 1e-12)
    ga.check_grads(run, x, order=1 if seed % 4 else 2)


@pytest.mark.parametrize("step", [1, 2, -1])
@pytest.mark.parametrize("height", [4, 10_000])
def test_an_argument_with_gaps_keeps_its_views_and_copies(step, height):
    def run(x):
        x[0, 0] = 5.0
        x.reshape(-1)[1] = 0.0
        x[1].ravel()[0] = 0.0
        return x[:2] * 1

    source = np.arange(height * 6.0).reshape(height, 6)
    for key in (np.s_[:, ::step], np.s_[::step, :4]):
        assert_close(ga.vjp(run, source[key])[0], run(source.copy()[key]))
    assert source[0, 0] == 0


def recurrence(inputs, weights, live):
    xp, h, views = ga.array_namespace(inputs), inputs * 0, []
    for t in range(1, inputs.shape[0]):
        h[t] = xp.tanh(h[t - 1] @ weights + inputs[t])
        if live:
            views.append(h[t])
    return h.sum() + sum(view.sum() for view in views)


@pytest.mark.parametrize("lib", [NUMPY, TORCH], ids=str)
def test_a_recurrence_written_row_by_row(lib):
    rng = np.random.default_rng(0)
    point = [lib.array(rng.normal(size=shape)) for shape in [(5, 2), (2, 2)]]
    ga.check_grads(lambda p: recurrence(*p, live=True), point, order=2)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("order", ["first", "second", "unused NaN"])
@pytest.mark.parametrize("live", [False, True])
def test_memory_and_copying_are_linear_in_the_writes(monkeypatch, live, order):
    weights, moved = np.eye(64) / 2, []

    def loss(inputs):
        inputs = np.where(inputs > 0, np.sqrt(inputs), 0) if order == "unused NaN" else inputs
        return recurrence(inputs, weights, live)

    # Every array of the tape's own making comes from one of these.
    for name in ("copy", "zeros", "assign"):
        original = getattr(NUMPY_LIBRARY, name)

        def counted(*args, original=original, name=name):
            result = original(*args)
            moved.append(np.size(args[1]) if name == "assign" else result.size)
            return result

        monkeypatch.setattr(NUMPY_LIBRARY, name, counted, raising=False)

    def cost(rows):
        moved.clear()
        inputs, f = np.sin(np.arange(rows * 64.0)).reshape(rows, 64), loss
        if order == "second":
            f = lambda x: np.sum(ga.grad(loss)(x) ** 2)  # noqa: E731
        tracemalloc.start()
        assert np.isfinite(ga.grad(f)(inputs)).all()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return np.array([peak, sum(moved)])

    cost(2)
    assert (cost(600) < 5 * cost(150)).all()


def test_a_value_retained_after_a_write_sees_the_uses_of_its_views():
    tape = ga.Tape()
    h = tape.watch(np.array([1.0, 2.0, 3.0])) * 1
    h[0] = 1.0
    before = h[1] ** 2
    tape.retain(h, "h")
    tape.retain(h[1:], "rest")
    assert host(tape.backward(before + 3 * h[2] + h.sum())["x"]).tolist() == [0, 5, 4]
    assert {k: g.tolist() for k, g in tape.retained.items()} == {"h": [1, 5, 4], "rest": [5, 4]}
    assert np.asarray(h).tolist() == [1, 2, 3]


def test_a_view_retained_before_a_write_sees_its_later_uses():
    tape = ga.Tape()
    h = tape.watch(np.array([1.0, 2.0, 3.0])) * 1
    view = tape.retain(h[:2], "view")
    before = view.sum()
    h[2] = 0.0
    assert tape.backward(before + (view**2).sum())["x"].tolist() == [3, 5, 0]
    assert tape.retained["view"].tolist() == [3, 5]


def test_writing_to_a_column_costs_nothing_for_the_rest_of_its_matrix():
    column = np.zeros((10_000, 1000))[:, 0]
    tracemalloc.start()
    ga.grad(lambda x: x.fill(2.0) or x.sum())(column)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * column.nbytes


def test_a_broadcast_argument_cannot_be_written():
    with pytest.raises(ga.InvalidArgumentError, match="share memory"):
        ga.grad(lambda x: x.__setitem__(0, 1.0))(np.broadcast_to(1.0, 10**6))
