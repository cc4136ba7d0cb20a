import inspect
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import settings as limits
from hypothesis import strategies as st
from layouts import LAYOUTS, laid_out
from libraries import FLOATS, TOLERANCE, assert_close, assert_equal, dtype_of, host
from optimizer_table import MORE_SETTINGS, SETTINGS, every_option, reference

import gradarray as ga

SHAPES = [(), (0, 3), (1,), (65,), (7, 9), (2, 3, 4, 5), (3, 700)]


@every_option
@limits(max_examples=4)
@given(
    shapes=st.lists(st.sampled_from(SHAPES), min_size=1, max_size=3),
    dtype=st.sampled_from(FLOATS),
    layouts=st.tuples(*[st.sampled_from(LAYOUTS)] * 2),
    clipped=st.booleans(),
)
def test_matches_torch(any_lib, name, settings, shapes, dtype, layouts, clipped):
    lib, rng = any_lib, np.random.default_rng(len(shapes))
    dtype = dtype if lib.has(dtype) else "float32"
    if not lib.mutable:
        shapes = [(7, 9)] * len(shapes)  # JAX compiles each new shape
    params, checks = zip(
        *(laid_out(lib, rng.normal(size=shape), layouts[0], dtype) for shape in shapes), strict=True
    )
    twins = [torch.tensor(host(p), dtype=torch.float64, requires_grad=True) for p in params]
    opt = getattr(ga, name)(params, lr=0.05, **settings)
    peer = reference(name)(twins, lr=0.05, foreach=False, **settings)
    for step in range(8):
        grads = [laid_out(lib, rng.normal(size=shape), layouts[1], dtype)[0] for shape in shapes]
        if step in (0, 3):
            grads[0] = None
        for twin, param, grad in zip(twins, opt.params, grads, strict=True):
            twin.grad = None if grad is None else torch.tensor(host(grad), dtype=torch.float64)
            twin.data.copy_(torch.tensor(host(param)))  # 16-bit rounding would drift
        if clipped:
            norm = math.hypot(*(t.grad.norm() for t in twins if t.grad is not None)) / 3
            for twin in twins:
                if twin.grad is not None:
                    twin.grad *= (2 / norm if norm > 2 else 1) / 3
        info = opt.step(grads, **({"grad_scale": 3, "max_norm": 2} if clipped else {}))
        peer.step()
        assert info.skipped is False
        assert info.grad_norm == (pytest.approx(norm, rel=1e-6) if clipped else None)
        for param, twin in zip(opt.params, twins, strict=True):
            assert dtype_of(param) == dtype
            assert_close(param, twin, TOLERANCE[dtype], TOLERANCE[dtype])
    for check in checks:
        check()


@every_option
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_long_runs_follow_torch_in_parameters_and_state(lib, name, settings, dtype):
    rng = np.random.default_rng(0)
    start = rng.normal(size=33).astype(dtype)
    twin = torch.tensor(start, requires_grad=True)
    opt = getattr(ga, name)(lib.array(start), **settings)
    peer = reference(name)([twin], foreach=False, **settings)
    for step in range(60):
        opt.lr = peer.param_groups[0]["lr"] = 0.01 / (1 + step // 20)
        grad = rng.normal(size=33).astype(dtype)
        twin.grad = torch.tensor(grad)
        opt.step(lib.array(grad))
        peer.step()
    tolerance = 5 * TOLERANCE[dtype]
    assert_close(opt.params, twin, tolerance, tolerance)
    state = opt.state_dict()["state"]["x"]
    for slot, expected in peer.state[twin].items():
        assert_close(state[slot], expected, tolerance, tolerance)


@pytest.mark.parametrize("name", [*SETTINGS, *MORE_SETTINGS, "Adafactor", "Muon"])
def test_arguments_are_torchs(name):
    def arguments(cls, left_out):
        found = inspect.signature(cls).parameters.values()
        return [(p.name, p.default) for p in found if p.name not in left_out]

    own = "stochastic_rounding", "seed", "master_weights", "state_dtype"
    assert arguments(getattr(ga, name), own) == arguments(
        reference(name), ("foreach", "fused", "capturable", "differentiable")
    )


@every_option
def test_sparse_steps_change_only_the_listed_rows(any_lib, name, settings):
    lib, rng = any_lib, np.random.default_rng(0)
    start = rng.normal(size=(5, 3)).astype("f4")
    table, check = laid_out(lib, start, "strided", "float32")
    opt = getattr(ga, name)(table, lr=0.1, **settings)
    twin = torch.tensor(start[[1, 3]], requires_grad=True)
    peer = reference(name)([twin], lr=0.1, foreach=False, **settings)
    untouched = opt.state_dict()["state"]["x"]
    for _ in range(4):
        grad = ga.SparseRows([3, 1, 3], lib.array(rng.normal(size=(3, 3)), "float32"), (5, 3))
        twin.grad = torch.tensor(host(grad)[[1, 3]])
        opt.step(grad)
        opt.step(ga.SparseRows([], grad.values[:0, :], (5, 3)))
        peer.step()
    assert_close(host(opt.params)[[1, 3]], twin, 1e-5, 1e-6)
    assert_equal(host(opt.params)[::2], start[::2])
    state = opt.state_dict()["state"]["x"]
    assert state["step"] == 4
    for slot in state.keys() - {"rule", "step", "seed"}:
        assert_equal(host(state[slot])[::2], host(untouched[slot])[::2])
    check()


@pytest.mark.parametrize("width", [1, 1500])
def test_sparse_adam_follows_torchs_on_changing_rows(lib, width):
    rng = np.random.default_rng(0)
    twin = torch.zeros(20, width, dtype=torch.float64, requires_grad=True)
    # SparseAdam adds eps before the bias correction, so eps is made negligible.
    opt, peer = ga.Adam(lib.array(host(twin)), eps=1e-30), torch.optim.SparseAdam([twin], eps=1e-30)
    for _ in range(10):
        rows, values = rng.integers(0, 20, 6), rng.normal(size=(6, width))
        twin.grad = torch.sparse_coo_tensor(rows[None], values, twin.shape, check_invariants=True)
        opt.step(ga.SparseRows(lib.array(rows), lib.array(values), twin.shape))
        peer.step()
    assert_close(opt.params, twin, 1e-11, 1e-16)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {"lr": -1}),
        ("SGD", {"lr": "0.1"}),
        ("SGD", {"momentum": -0.1}),
        ("SGD", {"nesterov": True}),
        ("SGD", {"seed": -1}),
        ("Adam", {"lr": math.nan}),
        ("Adam", {"betas": (0.9, 1.0)}),
        ("Adam", {"betas": 0.9}),
        ("Adam", {"amsgrad": "false"}),
        ("AdamW", {"weight_decay": math.inf}),
        ("Adagrad", {"initial_accumulator_value": -1}),
        ("RMSprop", {"alpha": 1.1}),
        ("RMSprop", {"eps": -1}),
    ],
)
def test_hyperparameters_out_of_range(name, settings):
    with pytest.raises(ga.InvalidScalarError, match=next(iter(settings))):
        getattr(ga, name)(np.ones(1), **settings)


def test_centered_rmsprop_survives_a_steady_gradient(lib):
    opt = ga.RMSprop(lib.array(np.zeros(50), "float32"), alpha=0.3, centered=True)
    for _ in range(40):
        opt.step(lib.array(np.linspace(0.1, 5, 50), "float32"))
    assert np.isfinite(host(opt.params)).all()


@pytest.mark.parametrize("name", SETTINGS)
def test_an_infinite_parameter_stays_infinite(lib, name):
    opt = getattr(ga, name)(lib.array([-math.inf, 1.0]))
    opt.step(lib.array([0.0, 1.0]))
    assert host(opt.params)[0] == -math.inf


def test_compiled_moments_decay_to_zero_not_to_denormals():
    opt = ga.Adam(np.zeros(9, "f4"), betas=(0.9, 0.9))
    opt.step(np.ones(9, "f4"))
    for _ in range(1100):
        opt.step(np.zeros(9, "f4"))
    state = opt.state_dict()["state"]["x"]
    assert not state["exp_avg"].any()
    assert not state["exp_avg_sq"].any()
