"""What every optimizer's step has in common."""

import copy
import math
import pickle
import tracemalloc

import array_api_strict
import numpy as np
import pytest
import torch
from libraries import NUMPY, STRICT, TORCH, Lib, assert_close, assert_equal, host
from optimizer_table import every_optimizer
from snapshots import assert_same, snapshot

import gradarray as ga


@every_optimizer
def test_ties_move_once_by_the_sum_and_frozen_leaves_never(lib, name, settings):
    w, alone = lib.array([[1.0, 2.0]]), lib.array([[1.0, 2.0]])
    tree = {"w": w, "tied": w[...], "frozen": lib.array([1.0]), "n": lib.array([1])}
    opt = getattr(ga, name)(ga.Parameters(tree, "frozen"), **settings)
    peer = getattr(ga, name)(alone, **settings)
    grads = {
        "w": lib.array([[1.0, 4.0]]),
        "tied": ga.SparseRows([0], lib.array([[2.0, 0]]), (1, 2)),
    }
    info = opt.step({**grads, "frozen": lib.array([math.nan]), "n": lib.array([5])}, grad_scale=1)
    opt.step({"tied": lib.array([[1.0, 1.0]])})
    peer.step(lib.array([[3.0, 4.0]]))
    peer.step(lib.array([[1.0, 1.0]]))
    assert info.grad_norm == 5
    assert_equal(w, alone)
    assert_equal(grads["w"], [[1, 4]])
    assert_equal(tree["frozen"], [1])
    assert list(opt.state_dict()["state"]) == ["w"]
    assert opt.params is tree


@every_optimizer
def test_sparse_then_dense_both_move_and_absent_does_not(any_lib, name, settings):
    lib = any_lib
    opt = getattr(ga, name)({n: lib.array([[1.0], [1.0]]) for n in "abc"}, **settings)
    before = snapshot(opt)
    opt.step({"a": ga.SparseRows([1], lib.array([[1.0]]), (2, 1)), "b": lib.array([[1.0], [1.0]])})
    moved = [(host(opt.params[n]) != 1).ravel().tolist() for n in "abc"]
    assert moved == [[False, True], [True, True], [False, False]]
    assert_same(snapshot(opt)["state"]["c"], before["state"]["c"])


@every_optimizer
def test_bad_gradients_change_nothing(lib, name, settings):
    opt = getattr(ga, name)({"a": lib.array([1.0]), "z": lib.array([1.0, 2.0])}, **settings)
    other = NUMPY if lib.name != "numpy" else TORCH
    before = snapshot(opt)
    for bad, error in [
        ({"z": lib.array([1.0])}, ga.ParameterMismatchError),
        ({"z": lib.array([[1.0, 2.0]])}, ga.ParameterMismatchError),
        ({"z": other.array([1.0, 2.0])}, ga.ParameterMismatchError),
        ({"z": lib.array([1, 2])}, ga.QuantizedGradientError),
        ({"z": lib.array([1, 2], "complex64")}, ga.InvalidArgumentError),
        ({"z": "text"}, ga.InvalidArgumentError),
        ({"z": ga.SparseRows([2], lib.array([1.0]), (2,))}, ga.RowIndexError),
        ({"ghost": lib.array([1.0])}, ga.UnknownParametersError),
    ]:
        with pytest.raises(error, match=repr(next(iter(bad)))):
            opt.step({"a": lib.array([1.0]), **bad})
        assert_same(snapshot(opt), before)


@every_optimizer
@pytest.mark.parametrize("bad", [math.inf, math.nan])
def test_a_non_finite_gradient_skips_every_member(any_lib, name, settings, bad):
    lib = any_lib
    first = getattr(ga, name)({"a": lib.array([[1.0, 2.0]]), "s": lib.array([1.0])}, **settings)
    opt = ga.combine(first, ga.Adam({"z": lib.array([1.0, 2.0])}))
    grads = {"a": lib.array([[1.0, 1.0]]), "s": ga.SparseRows([0], lib.array([1.0]), (1,))}
    opt.step(grads)
    before = snapshot(opt)
    info = opt.step({**grads, "z": lib.array([1.0, bad])}, grad_scale=1.0, max_norm=1.0)
    assert info.skipped is True
    assert not math.isfinite(info.grad_norm)
    assert_same(snapshot(opt), before)
    assert opt.step({"z": lib.array([1.0, bad])}).skipped is False
    assert np.isnan(host(opt.params["z"])[1])


@pytest.mark.parametrize(
    ("dtype", "value", "max_norm"),
    [("float32", 1e20, 1), ("float32", 3e38, 1e-8), ("float64", 1e200, 1), ("float16", 6e4, 1)],
)
@pytest.mark.parametrize("sparse", [False, True])
def test_huge_gradients_are_clipped_not_zeroed(any_lib, dtype, value, max_norm, sparse):
    opt = ga.SGD(any_lib.array([0.0] * 100), lr=1)
    grad = any_lib.array([value] * 100, dtype)
    info = opt.step(ga.SparseRows(range(100), grad, (100,)) if sparse else grad, max_norm=max_norm)
    assert info.grad_norm == pytest.approx(10 * value, rel=1e-6)
    assert_close(opt.params, [-0.1 * max_norm] * 100)


def test_lr_for_one_step(lib):
    opt = ga.SGD(lib.array([0.0]), lr=1)
    opt.step(lib.array([1.0]), lr=10)
    opt.step(lib.array([1.0]))
    assert_equal(opt.params, [-11])
    with pytest.raises(ga.InvalidScalarError):
        opt.lr = -1
    assert opt.lr == 1


@pytest.mark.parametrize("combined", [False, True])
def test_gradients_that_are_other_parameters_are_read_first(lib, combined):
    a, b = lib.array([1.0]), lib.array([10.0])
    opt = (
        ga.combine(ga.SGD({"a": a}, 1), ga.SGD({"b": b}, 1))
        if combined
        else ga.SGD({"a": a, "b": b}, 1)
    )
    opt.step({"a": b, "b": ga.SparseRows([0], a, (1,))})
    opt.step({"a": b, "b": a})
    assert (host(a)[0], host(b)[0]) == (-18, 18)


def test_overlaps_are_refused_and_interleaved_views_are_not(lib):
    w = lib.array(np.zeros((4, 4)))
    for tree in (
        {"w": w, "t": w.T},
        {"w": w[:3, :], "t": w[2:, :]},
        ga.Parameters({"w": w, "t": w.T}, "t"),
    ):
        with pytest.raises(ga.InvalidArgumentError, match="overlap"):
            ga.SGD(tree)
    with pytest.raises(ga.InvalidArgumentError, match="'w'"):
        ga.SGD({"w": lib.xp.broadcast_to(w[0, :], (4, 4))})
    views = [w[:, :3], w[:, 3]]
    ga.SGD(views, lr=1).step([lib.xp.ones_like(view) for view in views])
    assert_equal(w, -np.ones((4, 4)))


def test_read_only_memory_is_refused_at_construction_and_later():
    with torch.inference_mode():
        inference = torch.ones(1)
    for locked in (np.frombuffer(bytes(8)), np.float64(1), inference):
        with pytest.raises(ga.InvalidArgumentError, match="'w' is read-only"):
            ga.SGD({"w": locked})
    for cls in (ga.SGD, ga.RowAdagrad):
        params = {"a": np.zeros(1), "w": np.zeros(1)}
        opt = cls(params)
        params["w"].flags.writeable = False
        with pytest.raises(ga.InvalidArgumentError, match="read-only"):
            opt.step({"a": np.ones(1), "w": np.ones(1)})
        assert params["a"] == 0


def test_one_optimizer_over_several_libraries():
    params = {
        "n": np.zeros(1),
        "t": torch.zeros(1),
        "s": Lib("strict", device="device1").array([0.0]),
    }
    grads = {name: p + value for (name, p), value in zip(params.items(), (3, 4, 12), strict=True)}
    assert ga.SGD(params, lr=13).step(grads, max_norm=1, grad_scale=1).grad_norm == 13
    assert [host(p)[0] for p in params.values()] == pytest.approx([-3, -4, -12])


@pytest.mark.parametrize("lib", [NUMPY, TORCH], indirect=True, ids=str)
def test_a_step_allocates_nothing_the_size_of_the_parameters(lib):
    params = [lib.array(np.zeros((1000, 1000)), dtype).T for dtype in ("float32", "bfloat16")]
    opt, grads = ga.AdamW(params, stochastic_rounding=True), [p + 1 for p in params]
    profiler = torch.profiler.profile(profile_memory=True)
    tracemalloc.start()
    with profiler as profile:
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        opt.step(grads, grad_scale=2, max_norm=1)
        peak = tracemalloc.get_traced_memory()[1] - before
    tracemalloc.stop()
    assert peak + sum(max(event.cpu_memory_usage, 0) for event in profile.events()) < 100_000


@every_optimizer
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda opt: pickle.loads(pickle.dumps(opt))])
def test_copies_carry_on_alone(name, settings, clone):
    opt = ga.combine(getattr(ga, name)(np.ones((2, 2)), **settings))
    opt.step(np.ones((2, 2)))
    twin = clone(opt)
    for each in (opt, twin):
        each.step(np.full((2, 2), 3.0))
    assert_same(snapshot(twin), snapshot(opt))


@every_optimizer
@pytest.mark.parametrize("device", ["device1", "CPU_DEVICE"])
def test_to_device(name, settings, device):
    w, there = STRICT.array([[1.0, 2.0]]), Lib("strict", device=device)
    opt = ga.combine(getattr(ga, name)({"w": w, "tied": w, "n": STRICT.array([1])}, **settings))
    opt.step({"w": STRICT.array([[1.0, 3.0]])})
    moved = opt.to_device(array_api_strict.Device(device))
    assert moved.params["w"] is moved.params["tied"]
    assert moved.params["n"].device == moved.params["w"].device == array_api_strict.Device(device)
    moved.step({"w": there.array([[2.0, 1.0]])})
    opt.step({"w": STRICT.array([[2.0, 1.0]])})
    assert_same(snapshot(moved), snapshot(opt))
    with pytest.raises(ga.InvalidArgumentError, match="cuda"):
        ga.SGD(np.ones(1)).to_device("cuda")


def test_combine_takes_one_norm_and_routes_row_options(any_lib):
    lib = any_lib
    rows = ga.RowAdagrad({"t": lib.array([[1.0], [1.0]])}, lr=0.25)
    dense = ga.SGD({"w": lib.array([0.0])}, lr=1)
    opt = ga.combine(ga.combine(rows), dense)
    grads = {"t": lib.array([[3.0], [9.0]]), "w": lib.array([4.0])}
    dense.lr = 10
    info = opt.step(grads, max_norm=1, row_mask={"t": lib.array([1, 0])}, decay=0.5)
    assert info.grad_norm == pytest.approx(5)
    assert opt.optimizers == (rows, dense)
    assert list(opt.params) == ["t", "w"]
    assert_close(opt.params["t"], [[0.25], [1]])
    assert_close(opt.params["w"], [-8])
    for options in ({"lr": 1}, {"row_mask": {"w": lib.array([1])}}):
        with pytest.raises(ga.InvalidArgumentError):
            opt.step(grads, **options)
    with pytest.raises(ga.InvalidArgumentError, match="members"):
        opt.lr = 1
    with pytest.raises(ga.InvalidArgumentError, match="decay"):
        ga.combine(dense).step({}, decay=0.5)


def test_combine_needs_disjoint_names_and_memory(lib):
    w, v = lib.array([1.0]), lib.array([1.0])
    for members in (
        [ga.SGD({"w": w}), ga.SGD({"w": v})],
        [ga.SGD({"w": w}), ga.SGD({"w": w})],
        [ga.SGD({"w": w}), ga.SGD({"v": w})],
        [ga.SGD({"w": w}), ga.RowAdagrad({"v": v}, accumulators={"v": w})],
        [[ga.SGD(w)]],
        [],
    ):
        with pytest.raises(ga.InvalidArgumentError):
            ga.combine(*members)
    tree = {"w": w, "v": v}
    opt = ga.combine(ga.SGD(ga.Parameters(tree, "v"), 1), ga.SGD(ga.Parameters(tree, "w"), 2))
    opt.step({"w": lib.array([1.0]), "v": lib.array([1.0])})
    assert (host(w)[0], host(v)[0]) == (0, -1)


def test_an_infinite_max_norm_only_measures(any_lib):
    opt = ga.SGD(any_lib.array([1.0, 1.0]), lr=1)
    assert math.isnan(opt.step(any_lib.array([math.nan, 1.0]), max_norm=math.inf).grad_norm)
    assert_equal(opt.params, [math.nan, 0])


def test_a_numpy_scalar_gradient_keeps_the_step_compiled():
    params = {"w": np.zeros(1_000_000), "b": np.zeros(())}
    opt, grads = ga.SGD(params, lr=1), {"w": np.ones(1_000_000), "b": np.float64(2)}
    tracemalloc.start()
    opt.step(grads)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000
    assert params["b"] == -2


def test_read_only_memory_of_another_library_is_refused():
    with pytest.raises(ga.InvalidArgumentError, match="read-only"):
        ga.SGD(array_api_strict.asarray(np.frombuffer(bytes(8))))


def test_one_member_may_hold_frozen_what_another_trains(any_lib):
    tree = {"w": any_lib.array([1.0]), "v": any_lib.array([1.0])}
    held = ga.Parameters({**tree, "alias": tree["w"]}, ["w", "alias"])
    members = ga.SGD({"w": tree["w"]}, 1), ga.SGD(held, 1)
    for _ in range(2):
        opt = ga.combine(*members)
        opt.step({"w": any_lib.array([1.0])})
    assert_equal(opt.params["w"], [-1])
