import math

import numpy as np
import pytest
import torch
from libraries import CPU_LIBS, JAX, NUMPY, assert_equal, dtype_of, host, numpy_dtype
from optimizer_table import every_optimizer

import gradarray as ga

halves = pytest.mark.parametrize("dtype", ["float16", "bfloat16"])


@halves
@every_optimizer
def test_all_of_65_values_move_and_state_is_float32(any_lib, name, settings, dtype):
    opt = getattr(ga, name)(any_lib.array(np.ones(65), dtype), lr=0.1, **settings)
    opt.step(any_lib.array(np.ones(65), dtype))
    assert (host(opt.params) != 1).all()
    arrays = [a for a in opt.state_dict()["state"]["x"].values() if hasattr(a, "shape")]
    assert {dtype_of(array) for array in arrays} == {"float32"}


@halves
@pytest.mark.parametrize("stride", [1, 2])
def test_kernels_convert_every_16_bit_value_as_numpy_does(dtype, stride):
    values = np.arange(65536, dtype="u2").view(numpy_dtype(dtype))
    with np.errstate(all="ignore"):
        wide = values.astype("f4")
        read = np.zeros(65536, "f4")
        ga.SGD(read, lr=1, maximize=True).step(np.repeat(values, stride)[::stride])
        assert_equal(read, wide)

        midway = ((wide[:-1].astype("f8") + wide[1:]) / 2).astype("f4")
        near = [np.nextafter(midway, np.float32(side)) for side in (-math.inf, math.inf)]
        targets = np.concatenate([wide, midway, *near, np.array([65519.9, 65520, 1e38], "f4")])
        written = np.zeros(len(targets) * stride, values.dtype)[::stride]
        ga.SGD(written, lr=1, maximize=True).step(targets)
        assert_equal(written, targets.astype(values.dtype))


@pytest.mark.parametrize(
    ("dtype", "start", "change"),
    [
        ("bfloat16", 1, 1e-4),
        ("bfloat16", -3, 1e-4),
        ("float16", 1, 1e-5),
        ("float16", 1e-6, 1e-9),
        ("float16", -1e-6, 1e-9),
    ],
)
def test_stochastic_rounding_keeps_small_updates_without_bias(any_lib, dtype, start, change):
    def mean_change(**settings):
        params = any_lib.array(np.full(20_000, start), dtype)
        before = host(params).astype("f8")
        opt = ga.SGD(params, lr=1, **settings)
        for _ in range(10):
            opt.step(any_lib.array(np.full(20_000, change), "float32"))
        return np.mean(before - host(opt.params))

    assert mean_change() == 0
    assert mean_change(stochastic_rounding=True) == pytest.approx(10 * change, rel=0.08)


@halves
@pytest.mark.parametrize("name", ["SGD", "RowAdagrad"])
@pytest.mark.parametrize("sparse", [False, True])
def test_rounding_is_the_same_on_every_backend_and_layout(dtype, name, sparse):
    def run(lib, seed):
        ga.set_backend(lib.backend)
        table = lib.array(np.outer([1, 2.0**-18, math.inf, math.nan], np.ones(300)), dtype).T
        opt = getattr(ga, name)(table, lr=2.0**-13, stochastic_rounding=True, seed=seed)
        for _ in range(3):
            grad = lib.array(np.ones((300, 4)), "float32")
            opt.step(ga.SparseRows(range(100, 300), grad[100:], (300, 4)) if sparse else grad)
        ga.set_backend("auto")
        return host(opt.params)

    expected = run(NUMPY, 5)
    assert len(np.unique(expected[100:, 0])) > 1
    assert (expected[:, 2] == math.inf).all()
    assert not np.array_equal(run(NUMPY, 6)[:, 0], expected[:, 0])
    for lib in (*CPU_LIBS, JAX):
        # The CUDA kernels' rounding is compared with the CPU's in tests/gpu.
        if lib.has(dtype) and lib.backend != "cuda":
            assert_equal(run(lib, 5)[:, [0, 2, 3]], expected[:, [0, 2, 3]])


def test_small_gradients_of_a_float16_parameter_are_not_lost(lib):
    opt = ga.Adam(lib.array([1.0], "float16"), lr=0.125, eps=1e-20)
    opt.step(lib.array([1e-4], "float16"), grad_scale=65536)
    assert_equal(opt.params, [0.875])


def test_loss_scaler_follows_torchs():
    ours = ga.LossScaler(growth_interval=3)
    theirs = torch.amp.GradScaler("cpu", growth_interval=3)
    w = torch.zeros(1, requires_grad=True)
    opt, peer = ga.SGD(np.zeros(1)), torch.optim.SGD([w])
    for overflow in np.random.default_rng(0).random(60) < 0.25:
        value = math.inf if overflow else 1.0
        peer.zero_grad()
        theirs.scale((w * value).sum()).backward()
        theirs.step(peer)
        theirs.update()
        ours.update(opt.step(np.array([value * ours.scale]), grad_scale=ours.scale))
        assert ours.scale == theirs.get_scale()


@pytest.mark.parametrize(("skipped", "limit"), [(True, 2**-14), (False, 2**32)])
def test_the_scale_reaches_neither_zero_nor_infinity(skipped, limit):
    scaler = ga.LossScaler(growth_interval=1)
    for _ in range(3000):
        scaler.update(ga.StepInfo(skipped))
    assert scaler.scale == limit


@pytest.mark.parametrize(
    "settings",
    [
        {"init_scale": 0},
        {"init_scale": 2**40},
        {"growth_factor": 0.5},
        {"backoff_factor": 1},
        {"growth_interval": 0},
        {"min_scale": 0},
        {"max_scale": math.inf},
    ],
)
def test_loss_scaler_settings_out_of_range(settings):
    with pytest.raises(ga.InvalidScalarError, match=next(iter(settings))):
        ga.LossScaler(**settings)


@pytest.mark.slow
def test_the_last_of_more_than_two_billion_elements_moves():
    param, grad = np.zeros(2**31 + 1, "f2"), np.zeros(2**31 + 1, "f2")
    grad[-1] = 3
    opt = ga.SGD(param, lr=1)
    assert opt.step(grad, max_norm=1).grad_norm == 3
    opt.step(ga.SparseRows([2**31], np.ones(1, "f2"), param.shape))
    assert (param[0], param[-2], param[-1]) == (0, 0, -2)
