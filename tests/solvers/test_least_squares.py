import pickle

import numpy as np
import problems
import pytest
import scipy.optimize
import torch
from libraries import assert_close, dtype_of, host

import gradarray as ga
from gradarray import StopReason
from gradarray._solvers.fitting import run

T = np.linspace(0, 4, 40)
Y = 3 * np.exp(-1.3 * T) + 0.5 + 0.05 * np.random.default_rng(0).normal(size=40)
START = np.array([1.0, 1.0, 0.0])


def model(t, a, b, c):
    return a * np.exp(-b * t) + c


def decay(p, t=T, y=Y):
    return p[0] * ga.array_namespace(t).exp(-p[1] * t) + p[2] - y


def decay_jacobian(p, t=T, y=Y):
    fall = np.exp(-p[1] * t)
    return np.stack([fall, -p[0] * t * fall, np.ones_like(t)], axis=1)


def curve_fit(y=Y, start=START, **options):
    exact = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15, "jac": lambda t, *p: decay_jacobian(p)}
    return scipy.optimize.curve_fit(model, T, y, start, **exact, **options)


def test_nist(data):
    runs = list(problems.nist(data / "nist"))
    fast = {p.residuals: ga.jit(p.residuals) for p in runs}
    fits = [(p, ga.least_squares(fast[p.residuals], p.x0)) for p in runs]
    assert len(fits) == 54
    assert [p.name for p, fit in fits if not problems.has_four_digits(fit.x, p.answer)] == []
    assert all(fit.success for _, fit in fits)
    # The residuals of Lanczos1, and so its errors, are at the level of rounding.
    wrong = {p.name[:-2] for p, fit in fits if not np.allclose(fit.stderr, p.errors, 0.01, 0)}
    assert wrong <= {"Lanczos1"}


@pytest.mark.parametrize(
    "problem", problems.classics() + problems.singular_classics(), ids=lambda p: p.name
)
def test_more_garbow_and_hillstrom(problem):
    fit = ga.least_squares(ga.jit(problem.residuals), problem.x0)
    assert fit.success
    # The value published for Biggs's problem is that of a saddle point.
    least = 0 if problem.name == "Biggs EXP6" else problem.answer
    assert 2 * fit.cost == pytest.approx(least, rel=1e-5, abs=1e-18)


@pytest.mark.parametrize("absolute_sigma", [False, True])
@pytest.mark.parametrize("prepare", [lambda f: f, ga.jit], ids=["plain", "jitted"])
def test_agrees_with_curve_fit(prepare, absolute_sigma):
    x, covariance = curve_fit(absolute_sigma=absolute_sigma)
    fit = ga.least_squares(prepare(decay), START, (T, Y), absolute_sigma=absolute_sigma)
    assert fit.success
    assert_close(fit.x, x, 1e-7)
    assert_close(fit.covariance, covariance, 1e-6)
    assert_close(fit.stderr, np.sqrt(np.diag(covariance)), 1e-6)
    assert_close(fit.fun, decay(fit.x), 0, 1e-14)
    assert fit.cost == pytest.approx(np.sum(fit.fun**2) / 2)


def test_every_library_keeps_its_arrays(lib):
    start, t, y = (lib.array(values, "float32") for values in (START, T, Y))
    fit = ga.least_squares(decay, start, (t, y), lower=0)
    x, covariance = curve_fit()
    assert fit.success
    for found, expected in [(fit.x, x), (fit.covariance, covariance), (fit.fun, decay(x))]:
        assert (type(found), dtype_of(found), found.device) == (type(y), "float32", y.device)
        assert_close(found, expected, 1e-3, 1e-3 * np.abs(expected).max())


def test_a_jitted_iteration_is_one_native_recording():
    fast = ga.jit(decay)
    for y in (Y, 2 * Y):
        ga.least_squares(fast, START, (T, y), lower=0, loss="huber", f_scale=float(y[0]))
    assert fast.explain().count("made because") == 1
    assert "in Python: nothing" in fast.explain()


def test_jitted_tensors():
    t, y = torch.tensor(T), torch.tensor(Y)
    fast = ga.jit(lambda p: p[0] * torch.exp(-p[1] * t) + p[2] - y)
    assert_close(ga.least_squares(fast, torch.tensor(START)).x, curve_fit()[0], 1e-7)
    assert fast.explain().count("made because") == 1


def test_trees_of_variables_and_residuals():
    def residuals(p):
        fitted = p["height"] * np.exp(-p["rest"][0, 0] * T) + p["rest"][0, 1] + p["held"]
        return {"early": (fitted - Y)[:10].reshape(2, 5), "late": [(fitted - Y)[10:]]}

    tree = {"height": np.array(1.0), "held": np.array(0.25), "rest": np.array([[1.0, 0.0]])}
    start, (x, covariance) = ga.Parameters(tree, frozen="held"), curve_fit()
    for jac in (None, ga.jacobian(residuals)):
        fit = ga.least_squares(residuals, start, jac=jac)
        assert_close(fit.x["rest"], [x[1:] - [0, 0.25]], 1e-7)
        assert_close(fit.covariance, covariance, 1e-6)
        assert fit.stderr["height"] == pytest.approx(np.sqrt(covariance[0, 0]))
        assert (fit.x["held"], fit.stderr["held"], fit.fun["early"].shape) == (0.25, 0, (2, 5))


def test_complex_values_are_pairs():
    z = (2 - 1j) * np.exp((-0.5 + 3j) * T) + [0.01, 0.01j] @ np.random.default_rng(1).random(
        (2, 40)
    )

    def in_reals(p):
        error = (p[0] + 1j * p[1]) * np.exp((p[2] + 1j * p[3]) * T) - z
        return np.concatenate([error.real, error.imag])

    expected = ga.least_squares(in_reals, [1, 0, -1, 2.8])
    fit = ga.least_squares(lambda p: p[0] * np.exp(p[1] * T) - z, [1, -1 + 2.8j])
    assert_close(fit.x, expected.x.view(complex), 1e-8)
    assert_close(fit.stderr, expected.stderr.view(complex), 1e-6)
    assert_close(fit.covariance, expected.covariance, 1e-6, 1e-15)
    assert fit.fun.dtype == complex
    unused = ga.least_squares(lambda p: p[0] - z, [0j, 0j]).stderr[1]
    assert unused == complex(np.inf, np.inf)


def test_a_given_jacobian_and_the_count_of_calls():
    calls, buffer = [], np.empty(40)

    def untraceable(p):
        calls.append(float(p[0]))
        buffer[:] = decay(p)
        p[:] = np.nan
        return buffer

    fit = ga.least_squares(untraceable, START, jac=decay_jacobian)
    both = ga.least_squares(lambda p: (decay(p), decay_jacobian(p)), START, jac=True)
    assert fit.nfev == len(calls)
    assert fit.fun is not buffer
    assert_close(fit.x, curve_fit()[0], 1e-7)
    assert_close(both.x, fit.x, 1e-12)


def cubic_root_loss(z):
    return np.stack(
        [3 * ((1 + z) ** (1 / 3) - 1), (1 + z) ** (-2 / 3), -2 / 3 * (1 + z) ** (-5 / 3)]
    )


@pytest.mark.parametrize("loss", ["soft_l1", "huber", "cauchy", "arctan", cubic_root_loss])
def test_robust_losses_are_scipys(loss):
    y, start = Y + 2.0 * (np.arange(40) % 9 == 4), [2.5, 1, 0.4]
    x, covariance = curve_fit(y, start, method="trf", loss=loss, f_scale=0.1)
    peer = scipy.optimize.least_squares(decay, x, args=(T, y), loss=loss, f_scale=0.1)
    fit = ga.least_squares(decay, start, (T, y), loss=loss, f_scale=0.1)
    assert fit.success
    assert fit.cost == pytest.approx(peer.cost)
    assert_close(fit.x, x, 1e-6)
    assert_close(fit.covariance, covariance, 1e-4)
    assert_close(fit.fun, decay(x, T, y), 0, 1e-6)


@pytest.mark.parametrize(("rows", "size"), [(30, 6), (40, 20), (12, 20)])
def test_bounded_linear_problems(rows, size):
    rng = np.random.default_rng(size)
    matrix, target = rng.normal(size=(rows, size)) + 1, 3 * rng.normal(size=rows)

    def residuals(x):
        assert np.all((x >= 0) & (x <= 0.5))
        return matrix @ x - target

    fit = ga.least_squares(residuals, np.ones(size), jac=lambda _: matrix, lower=0, upper=0.5)
    peer = scipy.optimize.lsq_linear(matrix, target, (0, 0.5), method="bvls")
    assert fit.success
    assert fit.cost == pytest.approx(peer.cost, rel=1e-12)


def test_errors_on_a_bound_and_of_a_fixed_variable():
    x, covariance = curve_fit(bounds=([0, 0, 0], [9, 9, 0.4]))
    fit = ga.least_squares(decay, START, upper=[None, None, 0.4])
    assert fit.x[2] == 0.4
    assert_close(fit.covariance, covariance, 1e-5)

    x, covariance = scipy.optimize.curve_fit(lambda t, a, b: model(t, a, b, 0.4), T, Y)
    fit = ga.least_squares(decay, START, lower=[0, 0, 0.4], upper=[9, 9, 0.4])
    assert_close(fit.x, [*x, 0.4], 1e-5)
    assert_close(fit.covariance, np.pad(covariance, (0, 1)), 1e-4)


def test_an_amplitude_of_zero_leaves_its_rate_undetermined():
    fit = ga.least_squares(decay, START, (T, 1 - np.exp(-T)), lower=0, upper=[9, 3, 9])
    assert fit.success
    assert (fit.x[0], fit.stderr[1]) == (0, np.inf) or fit.x[1] == 0


@pytest.mark.parametrize(("start", "target", "answer"), [(0.0, 2, 4), (1.0, -1, 0)])
def test_an_infinite_slope_on_a_bound(start, target, answer):
    fit = ga.least_squares(lambda x: np.sqrt(x) - target, [start], lower=0)
    assert fit.success
    assert_close(fit.x, [answer], 1e-7, 1e-15)


@pytest.mark.parametrize("size", [8, 14])
def test_the_condition_number_is_not_squared(size):
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(n, size)))[0] for n in (30, size))
    matrix, x = left * np.logspace(0, -10, size) @ right, rng.normal(size=size)
    fit = ga.least_squares(lambda p: matrix @ p - matrix @ x, np.zeros(size))
    assert fit.success
    assert_close(fit.x, x, 0, 1e-4)


@pytest.mark.parametrize(
    ("dtype", "unit"), [("float64", 1e-170), ("float64", 1e170), ("f4", 1e-24)]
)
def test_units_do_not_matter(dtype, unit):
    units = np.array([unit, 1, unit])
    start, t, y = (values.astype(dtype) for values in (START * units, T, Y * unit))
    fit = ga.least_squares(decay, start, (t, y))
    x, covariance = curve_fit()
    assert fit.success
    assert_close(fit.x / units, x, 1e-3)
    assert_close(fit.stderr / units, np.sqrt(np.diag(covariance)), 1e-3)


@pytest.mark.parametrize("extra", [0, 12])
def test_what_the_data_do_not_determine_has_infinite_errors(extra):
    def residuals(p):
        return [p[0] * p[1] * np.exp(-p[2] * T) + p[3] - Y, p[5:] - 1]

    fit = ga.least_squares(residuals, [1, 2, 1, 0, 7] + [0] * extra, absolute_sigma=True)
    x, covariance = curve_fit(absolute_sigma=True)
    assert fit.success
    assert_close([fit.x[0] * fit.x[1], *fit.x[2:5]], [*x, 7], 1e-7)
    assert np.isinf(fit.stderr[[0, 1, 4]]).all()
    assert_close(fit.covariance[2:4, 2:4], covariance[1:, 1:], 1e-6)
    assert not np.isnan(fit.covariance).any()


@pytest.mark.parametrize(
    ("dtype", "first", "span", "degree"),
    [
        ("float64", 1.7e9, 100, 2),
        ("float64", 1.7e12, 5, 1),
        ("float64", 1.7e12, 1e5, 3),
        ("float32", 2000, 1, 2),
        ("float32", 1.7e9, 1e4, 1),
    ],
)
def test_inputs_too_far_from_zero_are_no_success(lib, dtype, first, span, degree):
    t = (first + span * T / 4).astype(dtype)
    centred = (t - t[20]) / span
    least = np.polyfit(centred.astype(float), Y, degree, full=True)[1][0] / 2
    powers = np.stack([np.vander(inputs, degree + 1) for inputs in (t, centred)])
    start, y = lib.array(np.zeros(degree + 1), dtype), lib.array(Y, dtype)

    def residuals(p, powers):
        return ga.array_namespace(p).matmul(powers, p) - y

    far = ga.least_squares(residuals, start, (lib.array(powers[0], dtype),))
    assert far.cost > 1.5 * least
    assert far.reason is StopReason.STALLED
    assert "far from 0" in far.message
    both = ga.least_squares(residuals, start, (lib.array(powers, dtype),), in_axes=(None, 0))
    assert both.success.tolist() == [False, True]
    assert float(both.cost[1]) == pytest.approx(least, rel=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rows", [500, 200_000])
def test_an_intercept_beside_every_dummy_is_a_success(dtype, rows):
    rng = np.random.default_rng(0)
    x = np.c_[np.ones(rows), np.eye(4)[np.arange(rows) % 4], rng.random(rows)].astype(dtype)
    y = rng.random(rows).astype(dtype)
    fit = ga.least_squares(lambda p: x @ p - y, np.zeros(6, dtype))
    assert fit.success
    assert_close(x @ fit.x, x @ np.linalg.lstsq(x, y, 1e-5)[0], 1e-4)


@pytest.mark.parametrize(("dtype", "spread"), [("float32", 0.05), ("float64", 1e-6)])
@pytest.mark.parametrize("groups", [3, 15])
def test_a_redundant_variable_beside_an_uncentred_input_is_a_success(dtype, spread, groups):
    rng = np.random.default_rng(0)
    dummies, latitude = np.eye(groups)[np.arange(300) % groups], rng.normal(51.5, spread, 300)
    x = np.c_[np.ones(300), dummies, latitude].astype(dtype)
    y = ((latitude - 51.5) / spread + rng.normal(size=300)).astype(dtype)
    slope = np.linalg.lstsq(np.c_[dummies, x[:, -1] - 51.5], y)[0][-1]
    fit = ga.least_squares(lambda p: x @ p - y, np.zeros(groups + 2, dtype))
    assert fit.success
    assert fit.x[-1] == pytest.approx(slope, rel=1e-3)


def test_residuals_that_are_already_summed_get_a_hint():
    def residuals(p):
        return p[0] + p[1] * T - Y

    assert "summing" in ga.least_squares(lambda p: np.sum(residuals(p)), [1, 1]).message
    assert "summing" not in ga.least_squares(residuals, [1, 1]).message
    assert "summing" not in ga.least_squares(lambda x: x**2 - 2, 1.0).message


@pytest.mark.parametrize("extra", [0, 12])
def test_a_peak_that_never_meets_the_data_is_no_success(extra):
    def residuals(p):
        return [decay(p[:3]) + np.exp(-((T - p[3]) ** 2)), p[4:] - 1]

    start = np.array([*START, 100] + [0] * extra)
    fit = ga.least_squares(residuals, start, absolute_sigma=True)
    x, covariance = curve_fit(absolute_sigma=True)
    assert fit.reason is StopReason.STALLED
    assert "no effect" in fit.message
    assert_close(fit.x[:4], [*x, 100], 1e-7)
    assert_close(fit.stderr[:3], np.sqrt(np.diag(covariance)), 1e-6)
    assert fit.stderr[3] == np.inf
    gap = np.where(start == 100, 0, np.inf)
    assert ga.least_squares(residuals, start, lower=start - gap, upper=start + gap).success


def test_float32_fits_to_noise_do_not_succeed_on_saddles():
    def saturation(p, t, y):
        return p[0] * t / (p[1] + t) - y

    noise = np.random.default_rng(0).normal(size=(1000, 40)).astype("f4")[300:330]
    t = np.linspace(0, 4, 40, dtype="f4")
    fits = ga.least_squares(saturation, np.ones(2, "f4"), (t, noise), in_axes=(None, None, 0))
    assert fits.success.sum() > 10
    for x, y in zip(fits.x[fits.success], noise[fits.success], strict=True):
        hessian = ga.hessian(lambda p, y=y: np.sum(saturation(p, t, y) ** 2))(x.astype(float))
        assert np.linalg.eigvalsh(hessian)[0] > 0


@pytest.mark.parametrize(("name", "most"), [("Brown and Dennis", 90), ("penalty I", 150)])
def test_large_residuals_do_not_slow_a_fit_to_a_crawl(name, most):
    (problem,) = (problem for problem in problems.classics() if problem.name == name)
    assert ga.least_squares(problem.residuals, problem.x0).nfev < most


def test_fewer_residuals_than_variables():
    fit = ga.least_squares(decay, START, (T[::30], Y[::30]))
    assert fit.success
    assert fit.cost < 1e-28
    assert np.isinf(fit.stderr).all()


def test_a_trial_that_is_not_finite_is_shortened():
    trials = []
    fit = ga.least_squares(lambda x: trials.append(x[0]) or np.log(x), [30], jac=lambda x: 1 / x)
    assert min(trials) < 0
    assert fit.success
    assert_close(fit.x, [1.0], 1e-12)


@pytest.mark.parametrize(
    ("residuals", "start"),
    [
        (lambda x: x**2 + 1, [3]),
        (lambda x: x**2, [3]),
        (lambda x: x**3, [3, -1]),
        (lambda x: 1e6 + x[0] * T - (1e6 + T / 3), [0]),
    ],
    ids=["no slope", "double root", "triple roots", "cancellation"],
)
def test_awkward_minima_are_recognised(residuals, start):
    assert ga.least_squares(ga.jit(residuals), start).success


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    "y", [1 - T / 4, 1.0 * (T == 0) - 0.1 * (T[1] == T)], ids=["line", "spike"]
)
def test_a_limit_at_infinity_is_no_success(y, dtype):
    start, t, y = (
        values.astype(dtype) for values in (START, T, y + 0.01 * np.cos(9 * T) - T**2 / 99)
    )
    assert ga.least_squares(ga.jit(decay), start, (t, y)).reason is StopReason.STALLED


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_like_terms_with_equal_starts_come_apart(dtype):
    t, y = T.astype(dtype), (np.exp(-0.4 * T) + 2 * np.exp(-3 * T)).astype(dtype)
    fit = ga.least_squares(
        lambda p: p[0] * np.exp(-p[1] * t) + p[2] * np.exp(-p[3] * t) - y, np.ones(4, dtype)
    )
    assert fit.success
    assert_close(np.sort(fit.x), [0.4, 1, 2, 3], 1e-4)


def test_a_start_on_a_saddle_is_no_success():
    for residuals in (lambda p: p[0] * np.sin(p[1] * T) - Y, lambda p: p**2 - 1):
        assert "saddle" in ga.least_squares(residuals, [0, 0]).message
    assert ga.least_squares(lambda p: p**2 + 1, [0, 0]).success
    assert ga.least_squares(lambda p: p, [0, 0]).success


def test_other_failures():
    wrong = ga.least_squares(decay, START, jac=lambda p: decay_jacobian(p) * [1, -1, 1])
    assert wrong.reason is StopReason.STALLED
    far = ga.least_squares(lambda p: p[0] * np.exp(-((T - p[1]) ** 2)) - Y, [1, 100])
    assert "plateau" in far.message
    edge = ga.least_squares(lambda x: np.where(x < 1, np.nan, x), [3])
    assert edge.reason is StopReason.NON_FINITE
    start = ga.least_squares(decay, START, (T, Y * np.nan))
    assert (start.reason, start.nit, start.nfev) == (StopReason.NON_FINITE, 0, 1)
    assert start.x.tolist() == START.tolist()
    assert np.isnan([start.cost, *start.stderr]).all()


def test_limits_and_the_callback():
    seen = []

    def callback(fit):
        seen.append(fit)
        if fit.nit == 3:
            raise StopIteration

    stopped = ga.least_squares(decay, START, callback=callback)
    assert [(fit.nit, fit.reason) for fit in seen] == [(1, None), (2, None), (3, None)]
    assert seen[0].cost > seen[1].cost > stopped.cost
    assert stopped.reason is StopReason.CALLBACK
    short = ga.least_squares(decay, START, max_iter=3)
    assert (short.reason, short.x.tolist()) == (StopReason.MAX_ITER, stopped.x.tolist())
    short = ga.least_squares(decay, START, max_eval=2)
    assert (short.reason, short.nfev) == (StopReason.MAX_EVAL, 2)
    rough, exact = ga.least_squares(decay, START, tol=1e-3), ga.least_squares(decay, START)
    assert rough.success
    assert rough.nfev < exact.nfev
    assert rough.cost < exact.cost * 1.002


@pytest.mark.parametrize(
    "options", [{}, {"lower": 0.4, "loss": "soft_l1", "f_scale": 0.1}], ids=["plain", "bounded"]
)
def test_products_give_the_fit_of_the_whole_jacobian(options, monkeypatch):
    y = np.random.default_rng(0).random(70)
    residuals = ga.jit(lambda x, y: [x + x**3 - y, np.diff(x) / 2])
    expected = ga.least_squares(residuals, np.ones(70), (y,), **options)
    monkeypatch.setattr(run, "MOST_ENTRIES", 1000)
    fit = ga.least_squares(residuals, np.ones(70), (y,), **options)
    assert "forward" in residuals.explain()
    assert fit.success
    assert_close(fit.x, expected.x, 1e-6)
    assert_close(fit.covariance, expected.covariance, 1e-4, 1e-12)

    both = np.stack([y, y[::-1]])
    fits = ga.least_squares(residuals, np.ones(70), (both,), in_axes=(None, 0), **options)
    assert_close(fits.stderr, [fit.stderr, fit.stderr[::-1]], 1e-5)
    stale = ga.least_squares(residuals, fit.x, (y,), **options)
    y += 1
    with pytest.raises(ga.InvalidArgumentError, match="changed since the fit"):
        _ = stale.stderr


def test_a_jacobian_too_large_for_memory():
    def broyden(x):
        return (3 - 2 * x) * x - np.pad(x[:-1], (1, 0)) - 2 * np.pad(x[1:], (0, 1)) + 1

    fit = ga.least_squares(ga.jit(broyden), np.full(100_000, -1.0))
    assert fit.success
    assert np.abs(broyden(fit.x)).max() < 1e-12
    assert "100,000 variables" in str(fit)


def test_the_result_prints_as_a_table_and_pickles():
    fit = ga.least_squares(lambda p: decay([p["a"], *p["b"]]), {"a": 1.0, "b": START[1:]})
    title, _, header, *rows = map(str.split, str(pickle.loads(pickle.dumps(fit))).splitlines())
    assert (title[0], header) == ("CONVERGED:", ["value", "stderr"])
    assert [row[0] for row in rows] == ["a", "b[0]", "b[1]"]
    x, covariance = curve_fit()
    shown = np.array([row[1:] for row in rows], float)
    assert_close(shown, np.stack([x, np.sqrt(np.diag(covariance))], axis=1), 5e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "l2"}, "loss must be a function or one of"),
        ({"loss": lambda z: z}, "three rows"),
        ({"f_scale": 0}, "f_scale"),
        ({"jac": "2-point"}, "jac must be"),
        ({"jac": True}, r"must return \(residuals, Jacobian\)"),
        ({"jac": lambda p: decay_jacobian(p).T}, r"shape \(40, 3\)"),
        ({"jac": lambda p: None}, "dense matrix"),
        ({"jac": decay_jacobian, "x0": START + 0j}, "complex variables"),
        ({"fun": lambda p: p[:0]}, "no residuals"),
        ({"fun": lambda p: "text"}, "must return numpy arrays"),
        ({"fun": lambda p: Y}, "not computed from"),
        ({"fun": lambda p: Y * float(p[0])}, "Supply the Jacobian"),
        ({"x0": []}, "no variable"),
        ({"lower": 1, "upper": 0}, "no room"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ga.GradArrayError, match=message):
        ga.least_squares(**{"fun": decay, "x0": START} | options)


def test_the_start_is_not_shared():
    fit = ga.least_squares(decay, START, max_iter=0)
    assert fit.x.tolist() == host(START).tolist()
    assert not np.shares_memory(fit.x, START)


@pytest.mark.parametrize("size", [4, 14, 66], ids=["unrolled", "by the library", "by products"])
def test_each_linear_algebra_on_every_library(lib, size, monkeypatch):
    monkeypatch.setattr(run, "MOST_ENTRIES", 1000)
    rng = np.random.default_rng(0)
    matrix, y = np.eye(80, size) + 0.01 * rng.normal(size=(80, size)), rng.normal(size=80)
    matrix[:, -1] = 0
    a, b, start = map(lib.array, (matrix.T, y, np.zeros(size)))
    fit = ga.least_squares(lambda x: x @ a - b, start, loss="huber", f_scale=99, tol=1e-8)
    assert fit.success
    assert_close(fit.x, np.linalg.lstsq(matrix, y)[0], 0, 1e-3)
    variances = np.diag(np.linalg.inv(matrix[:, :-1].T @ matrix[:, :-1]))
    assert_close(fit.stderr, [*np.sqrt(variances * 2 * fit.cost / (80 - size)), np.inf])
