import copy
import itertools

import array_api_strict
import numpy as np
import pytest
import torch
from libraries import STRICT, Lib, assert_close, assert_equal, dtype_of, host
from problems import logistic, rosenbrock, rosenbrock_start

import gradarray as ga
from gradarray import StopReason

SEARCHES = (None, "strong_wolfe")


def line_fit(p):
    x, y = np.array([1.0, 2, 3]), np.array([3.0, 5, 7])
    errors = p["w"] * x + p["b"] - y
    return errors @ errors, {"w": 2 * errors @ x, "b": 2 * errors.sum()}


def counting(fun, points):
    def closure(x):
        points.append(host(x))
        return fun(x)

    return closure


def barrier(outside):
    def fun(x):
        return (10 * x[0] - np.log(x[0]), 10 - 1 / x) if x[0] > 0 else (outside, np.ones(1))

    return fun


def test_line_fit():
    p = {"w": np.array(0.5), "b": np.array(0.1)}
    result = ga.LBFGS(p, lr=0.001).step(line_fit)
    assert (p["w"], p["b"], result.fun) == pytest.approx((0.530245, 0.114252, 48.2182), rel=5e-6)
    assert (result.nit, result.nfev, result.reason) == (20, 21, StopReason.MAX_ITER)
    assert result.x is p
    assert result.jac == pytest.approx(line_fit(p)[1])
    assert ga.LBFGS(p, line_search_fn="strong_wolfe").step(line_fit).success
    assert (p["w"], p["b"]) == pytest.approx((2, 1), abs=1e-6)


@pytest.mark.parametrize(
    ("problem", "options"),
    [
        ("rosenbrock", {"line_search_fn": "strong_wolfe"}),
        ("rosenbrock", {"line_search_fn": "strong_wolfe", "history_size": 3, "lr": 30.0}),
        ("logistic", {"line_search_fn": "strong_wolfe", "history_size": 2, "lr": 1e-3}),
        ("logistic", {"lr": 0.3, "history_size": 5}),
        ("minibatches", {"lr": 0.3}),
    ],
)
def test_follows_torch(lib, problem, options):
    options = {"max_iter": 4, "max_eval": 100, **options}
    funs = {
        "rosenbrock": [rosenbrock] * 4,
        "logistic": [logistic(50, 6, 1).fun] * 3,
        "minibatches": [logistic(50, 6, seed=seed).fun for seed in range(3)],
    }[problem]
    x0 = rosenbrock_start(6)
    ours, theirs = lib.array(x0), torch.tensor(x0, requires_grad=True)
    opt, peer = ga.LBFGS(ours, **options), torch.optim.LBFGS([theirs], **options)
    for fun in funs:

        def closure(x, fun=fun):
            loss, gradient = fun(host(x))
            return loss, lib.array(gradient)

        def peer_closure(fun=fun):
            loss, gradient = fun(host(theirs))
            theirs.grad = torch.tensor(gradient)
            return float(loss)

        result = opt.step(closure)
        peer.step(peer_closure)
        assert_close(ours, theirs, rtol=1e-7, atol=1e-9)
        assert result.fun == fun(host(ours))[0]


@pytest.mark.parametrize("history_size", [0, 1, 3, 20])
def test_direction_is_that_of_a_dense_bfgs_matrix(lib, history_size):
    rng = np.random.default_rng(0)
    root = rng.normal(size=(37, 37))
    hessian = root @ root.T / 370 + np.eye(37) / 2
    points = []

    def closure(x):
        points.append(host(x))
        return points[-1] @ hessian @ points[-1] / 2, lib.array(hessian @ points[-1])

    ga.LBFGS(lib.array(rng.normal(size=37)), 0.5, 8, history_size=history_size).step(closure)
    steps = np.diff(points, axis=0)
    for k in range(1, 8):
        pairs = [(s, hessian @ s) for s in steps[max(0, k - history_size) : k]]
        inverse = np.eye(37)
        if pairs:
            inverse *= pairs[-1][0] @ pairs[-1][1] / (pairs[-1][1] @ pairs[-1][1])
        for s, y in pairs:
            shear = np.eye(37) - np.outer(s, y) / (s @ y)
            inverse = shear @ inverse @ shear.T + np.outer(s, s) / (s @ y)
        assert_close(steps[k], -0.5 * inverse @ hessian @ points[k], rtol=1e-9, atol=1e-13)


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("max_eval", range(1, 9))
def test_max_eval_is_never_exceeded(search, max_eval):
    x, points = rosenbrock_start(2), []
    opt = ga.LBFGS(x, lr=50 if search else 0.1, max_eval=max_eval, line_search_fn=search)
    result = opt.step(counting(rosenbrock, points))
    assert len(points) == result.nfev == max_eval
    assert result.reason is StopReason.MAX_EVAL
    assert result.fun == rosenbrock(x)[0]
    assert_equal(result.jac, rosenbrock(x)[1])


def test_one_trial_a_call_still_gets_there():
    x = rosenbrock_start(2)
    opt = ga.LBFGS(x, max_iter=1, line_search_fn="strong_wolfe")
    for _ in range(200):
        opt.step(rosenbrock)
    assert_close(x, np.ones(2), rtol=1e-3)


@pytest.mark.parametrize("search", SEARCHES)
def test_steps_that_have_nothing_to_do(search):
    x = np.ones(3)
    opt = ga.LBFGS(x, line_search_fn=search)
    for _ in range(2):
        result = opt.step(rosenbrock)
        assert (result.success, result.nit, result.nfev) == (True, 0, 1)
    assert_equal(x, np.ones(3))
    x = rosenbrock_start(2)
    assert ga.LBFGS(x, max_iter=0).step(rosenbrock).reason is StopReason.MAX_ITER
    assert not ga.LBFGS(x, lr=0, line_search_fn=search).step(rosenbrock).success
    frozen = ga.LBFGS(ga.Parameters(x, "x")).step(rosenbrock)
    assert (frozen.nfev, frozen.jac) == (1, None)
    assert ga.LBFGS({}).step(lambda p: (1.0, {})).nfev == 1
    assert_equal(x, rosenbrock_start(2))


@pytest.mark.parametrize("outside", [np.nan, np.inf, -np.inf])
def test_non_finite_steps(outside):
    x = np.array([0.5])
    result = ga.LBFGS(x).step(barrier(outside))
    assert (result.reason, x[0], result.jac[0]) == (StopReason.NON_FINITE, 0.5, 8)
    assert ga.LBFGS(x, line_search_fn="strong_wolfe").step(barrier(outside)).success
    assert x[0] == pytest.approx(0.1, rel=1e-4)
    assert ga.LBFGS(-x).step(barrier(outside)).reason is StopReason.NON_FINITE


def test_a_non_finite_gradient_is_too_long_a_step(lib):
    def closure(x):
        values = host(x)
        return values @ values, lib.array(2 * values if values[0] > -0.1 else values * np.nan)

    x = lib.array([0.3, 0.0], "float64")
    assert ga.LBFGS(x).step(closure).reason is StopReason.NON_FINITE
    assert ga.LBFGS(x, line_search_fn="strong_wolfe").step(closure).success


@pytest.mark.parametrize(
    "fun",
    [
        lambda x: (x @ x, -2 * x),
        lambda x: (1.0, np.ones_like(x)),
        lambda x: (rosenbrock(x)[0] + np.float32(1e10), rosenbrock(x)[1]),
    ],
)
def test_a_bracket_that_closes_is_a_stall(fun):
    x = rosenbrock_start(2).astype("f4")
    opt = ga.LBFGS(x, max_eval=5000, tolerance_change=0, line_search_fn="strong_wolfe")
    assert opt.step(fun).reason is StopReason.STALLED
    assert_equal(x, rosenbrock_start(2).astype("f4"))


@pytest.mark.parametrize("search", SEARCHES)
def test_borrowed_gradients(search):
    buffer, (fresh, reused) = np.zeros(4), (rosenbrock_start(4) for _ in range(2))

    def reusing(x):
        loss, buffer[:] = rosenbrock(x)
        return loss, buffer

    for x, fun in ((fresh, rosenbrock), (reused, reusing)):
        opt = ga.LBFGS(x, lr=0.5, max_eval=4, line_search_fn=search)
        results = [opt.step(fun) for _ in range(6)]
        assert not np.shares_memory(results[-1].jac, buffer)
    assert_equal(reused, fresh)
    x = np.array([3.0, 4.0])
    assert ga.LBFGS(x, line_search_fn=search).step(lambda x: (x @ x / 2, x)).success
    assert_close(x, np.zeros(2), atol=1e-7)


@pytest.mark.parametrize("failure", range(1, 9))
def test_an_error_leaves_the_last_accepted_point(any_lib, failure):
    def closure(x):
        if next(calls) == failure:
            raise KeyboardInterrupt
        return rosenbrock(x)

    start, calls = rosenbrock_start(2).tolist(), itertools.count(1)
    opt = ga.LBFGS(any_lib.array(start), line_search_fn="strong_wolfe")
    with pytest.raises(KeyboardInterrupt):
        opt.step(closure)
    made = opt.state_dict()["iterations"]
    unbroken = ga.LBFGS(any_lib.array(start), 1, made, 99, line_search_fn="strong_wolfe")
    assert_equal(opt.params, unbroken.step(rosenbrock).x)


def test_tied_frozen_sparse_and_absent(lib):
    table, other = lib.array(np.zeros((3, 2))), lib.array([7.0], "float64")
    tree = {"in": table, "out": table, "frozen": lib.array([1.0]), "unused": other}

    def closure(p):
        values = host(p["in"])
        rows = ga.SparseRows([2, 2], lib.array(np.stack([values[2] - 3] * 2)), (3, 2))
        loss = np.sum((values - 1) ** 2) + np.sum((values[2] - 3) ** 2)
        return loss, {"in": lib.array(2 * (values - 1)), "out": rows, "frozen": p["frozen"]}

    result = ga.LBFGS(ga.Parameters(tree, "frozen"), line_search_fn="strong_wolfe").step(closure)
    assert_close(table, np.array([[1.0, 1], [1, 1], [2, 2]]), rtol=1e-5)
    assert (host(other)[0], host(tree["frozen"])[0]) == (7, 1)
    assert (result.jac["out"], result.jac["frozen"], host(result.jac["unused"])) == (None, None, 0)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_narrow_parameters_beside_wide_ones(any_lib, dtype):
    def closure(p):
        errors = {name: (host(leaf) - 1.3) * [1, 3] for name, leaf in p.items()}
        loss = sum(error @ error for error in errors.values())
        return loss, {name: any_lib.array(2 * e * [1, 3], "float32") for name, e in errors.items()}

    tree = {"a": any_lib.array([4.0, -2], dtype), "b": any_lib.array([0.0, 3])}
    opt = ga.LBFGS(tree, line_search_fn="strong_wolfe")
    result = opt.step(closure)
    assert result.fun == closure(opt.params)[0] < 1e-2
    assert (dtype_of(opt.params["a"]), dtype_of(result.jac["a"])) == (dtype, dtype)
    assert dtype_of(opt.state_dict()["history"]["0"]["s"]) == "float32"


def test_a_torch_module_with_any_layout():
    torch.manual_seed(0)
    model, inputs = torch.nn.Linear(3, 2).double(), torch.randn(20, 3).double()
    model.weight.data = model.weight.data.T.contiguous().T
    truth = torch.arange(6.0).double().reshape(2, 3)

    def closure(_):
        model.zero_grad()
        loss = ((model(inputs) - inputs @ truth.T) ** 2).sum()
        loss.backward()
        return loss, ga.Gradients.from_torch(model)

    assert ga.LBFGS(model.named_parameters(), line_search_fn="strong_wolfe").step(closure).success
    assert_close(model.weight, truth, atol=1e-5)


@pytest.mark.parametrize("through_file", [False, True])
@pytest.mark.parametrize("history_size", [0, 5, 100])
def test_resuming_is_bit_identical(any_lib, tmp_path, through_file, history_size):
    def new(x):
        return ga.LBFGS(x, max_iter=4, history_size=history_size, line_search_fn="strong_wolfe")

    first = new(any_lib.array(rosenbrock_start(23), "float32"))
    for _ in range(3):
        first.step(rosenbrock)
    if through_file:
        second = new(any_lib.array([0.0] * 23))
        ga.save(tmp_path / "run", params=first.params, optimizer=first)
        ga.load(tmp_path / "run", params=second.params, optimizer=second)
    else:
        second = new(any_lib.array(host(first.params)))
        second.load_state_dict(first.state_dict())
    for _ in range(3):
        assert_equal(first.step(rosenbrock).x, second.step(rosenbrock).x)


def test_state_moves_and_resets():
    opt = ga.LBFGS(STRICT.array(rosenbrock_start(5)), lr=0.5, max_iter=4)
    opt.step(rosenbrock)
    device = array_api_strict.Device("device1")
    moved, copied = opt.to_device(device), copy.deepcopy(opt)
    shorter, fresh = (ga.LBFGS(host(opt.params), 0.5, 4, history_size=2) for _ in range(2))
    shorter.load_state_dict(opt.state_dict())
    assert_equal(shorter.state_dict()["history"]["1"]["s"], opt.state_dict()["history"]["2"]["s"])
    shorter.reset()
    assert_equal(shorter.step(rosenbrock).x, fresh.step(rosenbrock).x)
    expected = opt.step(rosenbrock).x
    assert_equal(moved.step(rosenbrock).x, expected)
    assert_equal(copied.step(rosenbrock).x, expected)
    assert moved.params.device == device


@pytest.mark.parametrize(
    "damage",
    [
        {"kind": "Optimizer"},
        {"gamma": -1.0},
        {"iterations": "3"},
        {"last_step": None},
        {"last_gradient": np.zeros(2, "f4")},
        {"history": {"1": {}}},
        {"history": {"0": {"s": np.zeros(3), "y": np.zeros(3)}}},
        {"layout": ga.LBFGS({"b": np.zeros(()), "w": np.zeros(())}).state_dict()["layout"]},
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(damage):
    opt = ga.LBFGS({"w": np.array(0.5), "b": np.array(0.1)}, lr=0.1, max_iter=3)
    opt.step(line_fit)
    before = opt.state_dict()
    with pytest.raises(ga.CheckpointError):
        opt.load_state_dict(before | damage)
    np.testing.assert_equal(opt.state_dict(), before)


def test_bad_arguments():
    x = np.ones((2, 2))
    for options in ({"lr": -1}, {"max_iter": 1.5}, {"max_eval": -1}, {"history_size": -1}):
        with pytest.raises(ga.InvalidScalarError, match=next(iter(options))):
            ga.LBFGS(x, **options)
    with pytest.raises(ga.InvalidArgumentError, match="line_search_fn"):
        ga.LBFGS(x, line_search_fn="armijo")
    with pytest.raises(ga.InvalidArgumentError, match="overlap"):
        ga.LBFGS([x, x.T])
    with pytest.raises(ga.InvalidArgumentError, match="one library"):
        ga.LBFGS([x, torch.ones(2)])
    for returned, error in (
        (1.0, ga.InvalidArgumentError),
        ((x, x), ga.InvalidScalarError),
        ((1.0, np.ones(4)), ga.ParameterMismatchError),
        ((1.0, np.ones((2, 2), int)), ga.QuantizedGradientError),
        ((1.0, {"other": x}), ga.UnknownParametersError),
    ):
        with pytest.raises(error):
            ga.LBFGS(x).step(lambda _, returned=returned: returned)
    assert_equal(x, np.ones((2, 2)))


def test_the_closure_must_be_callable():
    with pytest.raises(ga.InvalidArgumentError, match="closure"):
        ga.LBFGS(np.zeros(2)).step(None)


def test_limits_as_floats_and_negative_tolerances():
    x, loose = rosenbrock_start(2), {"tolerance_grad": -1, "tolerance_change": -1}
    opt = ga.LBFGS(x, 1, 5e4, np.inf, history_size=1e1, line_search_fn="strong_wolfe", **loose)
    assert opt.step(rosenbrock).success
    assert_close(x, np.ones(2), rtol=1e-14)


@pytest.mark.parametrize("lib", [Lib("torch", "portable")], indirect=True, ids=str)
@pytest.mark.parametrize("lower", [None, -0.5])
def test_autocast_reaches_only_the_closure(lib, lower):
    def run():
        def closure(x):
            seen.add(torch.is_autocast_enabled("cpu"))
            return rosenbrock(x)

        x, seen = lib.array(rosenbrock_start(20), "float32"), set()
        ga.LBFGS(x, line_search_fn="strong_wolfe").step(closure)
        return ga.minimize(closure, x, jac=True, lower=lower, max_iter=30).x, seen

    with torch.autocast("cpu"):
        x, seen = run()
    assert seen == {True}
    assert_equal(x, run()[0])


def test_limits_can_be_read_and_set():
    opt = ga.LBFGS(np.zeros(2), lr=0.1)
    opt.max_iter = 2
    assert opt.step(lambda x: (np.sum((x - 3) ** 2), 2 * (x - 3))).nit == opt.max_iter == 2
    with pytest.raises(ga.InvalidScalarError):
        opt.max_eval = -1
    with pytest.raises(ga.InvalidArgumentError, match="other state"):
        opt.history_size = 5
    assert (opt.max_eval, opt.history_size, opt.tolerance_grad) == (25, 100, 1e-7)
