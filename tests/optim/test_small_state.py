"""`state_dtype` and `master_weights`."""

import math

import numpy as np
import pytest
import torch
from layouts import laid_out
from libraries import NUMPY, STRICT, TORCH, assert_close, assert_equal, dtype_of, host
from snapshots import assert_same, snapshot

import gradarray as ga
from gradarray._backends import scratch
from gradarray._backends.small_state import expanded

small = pytest.mark.parametrize("state_dtype", ["bfloat16", "int8"])
SHAPES = [(), (0, 9), (3, 0), (700,), (300, 3), (5, 9), (2, 3, 500)]


def moments(opt, name="x"):
    record = opt.state_dict()["state"][name]
    values = [a for key, a in record.items() if "exp_avg" in key and not key.endswith("scales")]
    return list(map(host, expanded(values, [a for k, a in record.items() if k.endswith("scales")])))


def exact_gradients(rng, shape):
    """With betas of 0.5, every backend computes the same floats from these."""
    return rng.choice([-1, 0, 1], shape) * 2.0 ** rng.integers(-20, 5, shape)


@small
@pytest.mark.parametrize("make", [ga.Lion, lambda p, **k: ga.Adam(p, amsgrad=True, **k)])
def test_every_backend_stores_the_kernels_bits(lib, make, state_dtype):
    def run(lib):
        rng = np.random.default_rng(0)
        params = [laid_out(lib, np.ones(shape), "transposed", "float32")[0] for shape in SHAPES]
        opt = make(params, betas=(0.5, 0.5), state_dtype=state_dtype)
        for step, poison in enumerate((1, math.nan, 1, 1)):
            with np.errstate(invalid="ignore"):
                grads = [lib.array(exact_gradients(rng, s) * poison, "float32") for s in SHAPES]
            if step == 2:
                grads[3:] = (ga.SparseRows([1, 0], g[:2, ...], g.shape) for g in grads[3:])
            opt.step(grads, grad_scale=2)
        return list(map(host, opt.params)), [moments(opt, str(i)) for i in range(len(SHAPES))]

    params, state = run(lib)
    ga.set_backend("auto")
    expected_params, expected = run(NUMPY)
    for found, wanted in zip(params, expected_params, strict=True):
        assert_close(found, wanted, 1e-6)
    for found, wanted in zip(state, expected, strict=True):
        assert_equal(np.array(found), np.array(wanted))


@small
def test_threads_and_blocks_do_not_change_the_bits(state_dtype, restore_threads, monkeypatch):
    def run(threads, backend="auto"):
        ga.set_num_threads(threads), ga.set_backend(backend)
        rng, shapes = np.random.default_rng(0), [(5,), (40_001,), (67, 601), (11_000, 3)]
        opt = ga.Adam([np.ones(s, "f4") for s in shapes], betas=(0.5, 0.5), state_dtype=state_dtype)
        for _ in range(2):
            opt.step([exact_gradients(rng, shape).astype("f4") for shape in shapes])
        ga.set_backend("auto")
        return opt.state_dict()["state"]

    monkeypatch.setattr(scratch, "HOST_BLOCK", 9000)
    assert_same(run(3), run(1))
    assert_same(run(1, "portable"), run(1))


@small
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_second_moment_decays(state_dtype, dtype):
    opt = ga.Adam(np.zeros(2048, dtype), state_dtype=state_dtype)
    first = np.random.default_rng(0).uniform(1, 30, 2048).astype(dtype)
    opt.step(first)
    for _ in range(1000):
        opt.step(0 * first)
    assert np.mean(moments(opt)[1] / (0.001 * first**2)) == pytest.approx(0.999**1000, rel=0.02)


@small
@pytest.mark.parametrize("name", ["AdamW", "Lion"])
def test_neighbours_of_very_different_sizes_train_as_in_float32(name, state_dtype):
    def run(state_dtype):
        rng, param = np.random.default_rng(0), np.ones((64, 32), "f4")
        sizes = (10.0 ** (np.arange(32) % 4 * -2)).astype("f4")
        opt, largest = getattr(ga, name)(param, lr=2e-3, state_dtype=state_dtype), 0
        for _ in range(300):
            before = param.copy()
            opt.step(sizes * (param + rng.standard_normal(param.shape, "f4")))
            largest = max(largest, abs(param - before).max())
        return (1 - param.reshape(-1, 4)).mean(axis=0), largest

    (progress, largest), (expected, limit) = run(state_dtype), run(None)
    assert_close(progress, expected, 0.03)
    assert largest < 1.5 * limit


@small
def test_an_overflow_harms_no_neighbour(lib, state_dtype):
    opt = ga.Adam(lib.array([0.0] * 4), lr=1, state_dtype=state_dtype)
    for first in ([1e30, math.nan], [1.0, 1.0]):
        opt.step(lib.array([*first, 1e-3, 0]))
    assert_close(opt.params, [0, math.nan, -2, 0], 0.1)


def test_bytes_of_state():
    for state_dtype, limit in (("int8", 2.02), ("bfloat16", 4)):
        record = ga.AdamW(np.ones((9, 768), "f4"), state_dtype=state_dtype).state_dict()
        arrays = record["state"]["x"].values()
        assert sum(getattr(array, "nbytes", 0) for array in arrays) <= limit * 9 * 768


@small
def test_a_run_resumes_bit_for_bit_and_moves_between_libraries(state_dtype, tmp_path):
    def make(lib, dtype="float16"):
        options = {"state_dtype": state_dtype, "master_weights": True}
        return ga.AdamW(lib.array(np.ones((4, 9)), dtype), **options)

    grads = np.random.default_rng(0).normal(size=(6, 4, 9)).astype("f4")
    unbroken, resumed = make(NUMPY), make(TORCH)
    for step, grad in enumerate(grads):
        if step == 3:
            ga.save(tmp_path / "run", params=unbroken.params, optimizer=unbroken)
            ga.load(tmp_path / "run", params=resumed.params, optimizer=resumed)
        unbroken.step(grad), resumed.step(torch.tensor(grad))
    assert_same(snapshot(resumed), snapshot(unbroken))

    source = make(NUMPY, "float32")
    source.step(grads[0])
    for lib in (STRICT, TORCH, NUMPY):
        target = make(lib, "float32")
        target.load_state_dict(source.state_dict())
        assert_equal(np.array(moments(target)), np.array(moments(source)))
        source = target
    with pytest.raises(ga.CheckpointError, match=f"state_dtype='{state_dtype}', but this"):
        ga.AdamW(np.ones((4, 9), "f4")).load_state_dict(source.state_dict())


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("name", "sparse"), [("AdamW", False), ("SGD", True)])
def test_master_weights_follow_float32_and_notice_changes(lib, dtype, name, sparse):
    rng = np.random.default_rng(0)
    param = lib.array(rng.normal(size=(5, 30)), dtype)
    params, wide = {"p": param, "other": lib.array([1.0])}, host(param)
    opt, peer = getattr(ga, name)(params, master_weights=True), getattr(ga, name)(wide)
    for step in range(6):
        if step == 3:
            param[1, :4] = wide[1, :4] = 7
        grad = lib.array(rng.normal(size=(5, 30)), dtype)
        if sparse:
            grad = ga.SparseRows([1, 4], grad[:2], (5, 30))
        opt.step({"p": grad}, max_norm=5)
        peer.step(host(grad), max_norm=5)
    state = opt.state_dict()["state"]
    assert "master" not in state["other"]
    assert dtype_of(state["p"]["master"]) == "float32"
    assert_close(state["p"]["master"], wide, 1e-6, 1e-7)
    assert_equal(param, lib.array(host(state["p"]["master"]), dtype))


def test_an_unknown_dtype_is_refused():
    with pytest.raises(ga.InvalidArgumentError, match="state_dtype must be"):
        ga.Adam(np.ones(1), state_dtype="float16")
