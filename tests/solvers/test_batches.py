"""`in_axes`, on `least_squares` and on `minimize`."""

import sys

import decay_image
import numpy as np
import pytest
import scipy.optimize
from libraries import assert_close, dtype_of

import gradarray as ga
from gradarray import StopReason
from gradarray._solvers import batches

T = np.linspace(0, 4, 20)
START = np.array([1.0, 1.0, 0.0])
BY_ROW = (None, None, 0)


def curves(count):
    rng = np.random.default_rng(0)
    a, b, c = rng.uniform([1, 0.5, 0], [5, 2, 1], (count, 3)).T[:, :, None]
    return a * np.exp(-b * T) + c + 0.05 * rng.normal(size=(count, len(T)))


def decay(p, t, y):
    return p[0] * ga.array_namespace(t).exp(-p[1] * t) + p[2] - y


def cost(p, t, y):
    return ga.array_namespace(t).sum(decay(p, t, y) ** 2) / 2


def by_scipy(ys, bounds=(-np.inf, np.inf)):
    exact = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15, "jac": "cs", "bounds": bounds}
    return np.array(
        [scipy.optimize.least_squares(decay, START, args=(T, y), **exact).x for y in ys]
    )


solvers = pytest.mark.parametrize(
    ("solve", "fun"), [(ga.least_squares, decay), (ga.minimize, cost)], ids=["fit", "minimize"]
)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(batches, "_HOST_CHUNK", 1200)
    monkeypatch.setattr(batches, "_ROUNDS_FOR_A_RECORDING", 1)


@solvers
@pytest.mark.parametrize("prepare", [lambda f: f, ga.jit], ids=["plain", "jitted"])
def test_a_nan_ends_only_its_own_problem(solve, fun, prepare, small_chunks):
    ys = curves(30)
    ys[[3, 29], 5] = np.nan, np.inf
    found = solve(prepare(fun), START, (T, ys), in_axes=BY_ROW)
    good = np.isfinite(ys).all(axis=1)
    assert found.reason == [StopReason.CONVERGED if g else StopReason.NON_FINITE for g in good]
    assert found.success.tolist() == good.tolist()
    assert_close(found.x[good], by_scipy(ys[good]), 1e-6, 1e-7)
    assert found.x[3].tolist() == START.tolist()
    assert (found.nit[3], found.nfev[3], len(found.message)) == (0, 1, 30)
    assert found.nfev.max() < 80


@pytest.mark.parametrize(
    "options", [{}, {"upper": [9, None, 0.5], "loss": "huber", "f_scale": 0.05}]
)
def test_each_fit_is_as_it_would_be_alone(options, small_chunks):
    ys = curves(12)
    ys[4], ys[7] = (T == 0) - 0.1 * (T[1] == T), 0.25
    fits = ga.least_squares(ga.jit(decay), START, (T, ys), in_axes=BY_ROW, **options)
    fast = ga.jit(decay)
    alone = [ga.least_squares(fast, START, (T, y), **options) for y in ys]
    assert fits.reason == [fit.reason for fit in alone]
    assert fits.reason[4] is StopReason.STALLED
    assert str(fits).startswith("12 fits: 11 CONVERGED, 1 STALLED\n")
    usual = np.delete(np.arange(12), [4, 7])
    for name in ("x", "cost", "fun", "stderr", "covariance"):
        expected = np.array([getattr(fit, name) for fit in alone])
        assert_close(getattr(fits, name)[usual], expected[usual], 1e-6, 1e-8)
    assert fits.stderr[4, 1] > 1e6


@solvers
def test_every_library(solve, fun, lib):
    start, t, ys = (lib.array(values, "float32") for values in (START, T, curves(2)))
    found = solve(fun, start, (t, ys), lower=0, in_axes=BY_ROW)
    assert found.success.all()
    assert (type(found.x), dtype_of(found.x), found.x.device) == (type(t), "float32", t.device)
    assert_close(found.x, by_scipy(curves(2), (0, np.inf)), 0, 3e-3)
    assert getattr(found, "stderr", found.x).shape == (2, 3)


@solvers
def test_starts_of_their_own_in_a_tree_and_other_axes(solve, fun):
    def in_tree(p, data):
        return fun([p["a"], p["b"][0], p["b"][1] + p["whole"]], data["t"], data["y"])

    ys, wholes = curves(4), np.arange(4)
    tree = {"a": np.arange(1.0, 5), "b": np.tile([1.0, 0], (4, 1)), "whole": wholes}
    data = {"t": np.tile(T[:, None], 4), "y": ys.T + wholes}
    found = solve(in_tree, ga.Parameters(tree), (data,), in_axes=(0, -1))
    assert_close(np.c_[found.x["a"], found.x["b"]], by_scipy(ys), 1e-6)
    assert found.x["whole"].tolist() == wholes.tolist()


@solvers
def test_finished_problems_stop_costing(solve, fun, small_chunks, monkeypatch):
    sizes, run_batch = [], batches.run_batch

    def counting(problems, first_states, step, *rest):
        return run_batch(
            problems, first_states, lambda s, d: sizes.append(s.shape[1]) or step(s, d), *rest
        )

    for module in ("fitting.run", "bfgs.batch"):
        monkeypatch.setattr(f"gradarray._solvers.{module}.run_batch", counting)
    starts = np.tile(START, (40, 1))
    starts[0] = 300, 20, -100
    found = solve(fun, starts, (T, curves(40)), in_axes=(0, None, 0))
    assert max(sizes) < 40
    assert sum(sizes) < 1.25 * found.nfev.sum()


@solvers
def test_limits_hold_for_each_problem(solve, fun):
    found = solve(fun, START, (T, curves(3)), in_axes=BY_ROW, max_iter=2)
    assert (found.reason, found.nit.tolist()) == ([StopReason.MAX_ITER] * 3, [2] * 3)
    found = solve(fun, START, (T, curves(3)), in_axes=BY_ROW, max_eval=3)
    assert (found.reason, found.nfev.tolist()) == ([StopReason.MAX_EVAL] * 3, [3] * 3)


def test_given_derivatives():
    def jacobian(p, t, y):
        fall = np.exp(-p[1] * t)
        return np.stack([fall, -p[0] * t * fall, np.ones_like(fall)], axis=1)

    def both(p, t, y):
        return cost(p, t, y), decay(p, t, y) @ jacobian(p, t, y)

    for solve, fun, jac in [(ga.least_squares, decay, jacobian), (ga.minimize, both, True)]:
        found = solve(fun, START, (T, curves(3)), jac=jac, in_axes=BY_ROW)
        assert_close(found.x, by_scipy(curves(3)), 1e-6)


def test_minimize_gives_the_verdicts_of_single_runs():
    def loss(x, kind):
        bowl, slide, root = (x[0] - 2) ** 4, 1 + 1 / (1 + x[0]), np.sqrt(x[0])
        return np.where(kind == 0, bowl, np.where(kind == 1, slide, root)) + (x[1] - kind) ** 2

    kinds = np.arange(3.0)
    found = ga.minimize(ga.jit(loss), [1, 5], (kinds,), lower=0, in_axes=(None, 0))
    alone = [ga.minimize(ga.jit(loss), [1, 5], (kind,), lower=0) for kind in kinds]
    assert found.reason == [result.reason for result in alone]
    assert found.success.tolist() == [True, False, True]
    assert_close(found.x[::2], [[2, 0], [0, 2]], 0, 1e-4)
    assert_close(found.fun, [result.fun for result in alone], 1e-9, 1e-15)


def test_minimize_with_gtol_and_bounds():
    found = ga.minimize(cost, START, (T, curves(5)), upper=1.5, gtol=1e-3, in_axes=BY_ROW)
    assert set(found.message) == {"the projected gradient is within gtol"}
    assert_close(
        found.jac, [ga.grad(cost)(x, T, y) for x, y in zip(found.x, curves(5), strict=True)]
    )
    assert np.abs(found.x - np.minimum(found.x - found.jac, 1.5)).max() <= 1e-3


@pytest.mark.parametrize("size", [3, 70])
@pytest.mark.parametrize("kind", [float, complex])
def test_minimize_with_many_or_complex_variables(size, kind):
    targets = np.random.default_rng(0).random((3, size)) * (1 + 1j if kind is complex else 1)
    found = ga.minimize(
        lambda x, y: np.sum(abs(x - y) ** 2) + 1, np.zeros((3, size), kind), (targets,), in_axes=0
    )
    assert found.success.all()
    assert_close(found.x, targets, 1e-6)


@solvers
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x0": np.ones((4, 3)), "in_axes": (0, None, 0)}, r"x0 has 4, and args\[1\] has 5"),
        ({"in_axes": (None, 0)}, "needs 3 entries"),
        ({"in_axes": (None, None, 2)}, r"axis 2 for args\[1\], which holds shape \(5, 20\)"),
        ({"in_axes": (None, None, None)}, "names no array"),
        ({"args": (T, [[1.0] * 20])}, "holds a float"),
        ({"args": (T, curves(0))}, "is empty"),
        ({"callback": print}, "callback cannot be used with in_axes"),
    ],
)
def test_bad_input(solve, fun, options, message):
    with pytest.raises(ga.InvalidArgumentError, match=message):
        solve(fun, **{"x0": START, "args": (T, curves(5)), "in_axes": BY_ROW} | options)


def test_the_example_and_that_its_errors_are_calibrated(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["decay_image"])
    decay_image.main()
    assert 66 < float(capsys.readouterr().out.split()[-1].rstrip("%")) < 70


def test_its_plot(tmp_path):
    pytest.importorskip("matplotlib")
    rates = decay_image.make_data(np.random.default_rng(0), size=8)[2]
    decay_image.plot(tmp_path / "plot.png", rates, rates, rates / 10)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
