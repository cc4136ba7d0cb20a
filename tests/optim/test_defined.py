"""`ga.define_optimizer` and `gradarray.torch.adapt`."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
from layouts import laid_out
from libraries import NUMPY, TOLERANCE, Lib, assert_close, assert_equal, host
from rule_formulas import FORMULAS
from snapshots import assert_same, snapshot

import gradarray as ga
import gradarray.torch as gat
from gradarray._backends import portable


@ga.define_optimizer(state=["exp_avg", "exp_avg_sq"])
def MyAdamW(xp, step, param, grad, m, v, *, lr=1e-3, betas=(0.9, 0.999), eps=1e-8, decay=0.01):
    beta1, beta2 = betas
    if decay:
        param *= 1 - lr * decay
    m = beta1 * m + (1 - beta1) * grad
    v = beta2 * v + (1 - beta2) * grad**2
    spread = xp.sqrt(v / (1 - beta2**step)) + eps
    return param - lr / (1 - beta1**step) * m / spread, m, v


@pytest.fixture
def only_kernels(monkeypatch):
    monkeypatch.delattr(portable.PortableBackend, "update_rows")


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_a_users_adamw_does_all_that_the_built_in_one_does(lib, dtype):
    def run(kind, **options):
        rng = np.random.default_rng(0)
        params = [laid_out(lib, rng.normal(size=(3, 500)), "strided", dtype)[0] for _ in "ab"]
        opt = kind(
            params, ga.schedules.linear(0.1, 0, 9), maximize=True, master_weights=True, **options
        )
        for step, poison in enumerate((1, math.inf, 1, 1)):
            opt.betas = 0.5, 0.9 - step / 10
            grad = lib.array(rng.normal(size=(3, 500)) * poison, dtype)
            opt.step([grad, ga.SparseRows([2, 0, 2], grad, (3, 500))], grad_scale=4, max_norm=1)
        return opt.params

    for found, expected in zip(
        run(MyAdamW, decay=0.1), run(ga.AdamW, weight_decay=0.1), strict=True
    ):
        assert_close(found, expected, TOLERANCE[dtype], TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("first", range(0, len(FORMULAS), 4))
@pytest.mark.usefixtures("only_kernels")
def test_the_kernels_compute_what_numpy_does(first, dtype):
    texts = (FORMULAS * 2)[first : first + 4]

    def rule(xp, step, param, grad, a, b, c, d, e, f, *, lr=0.5):
        values = [eval(text, {"xp": xp, "s": step, "p": param, "g": grad}) for text in texts]
        return param - lr * grad, *values, f + 1, e

    rng = np.random.default_rng(0)
    param, state = rng.normal(size=777).astype(dtype), [np.zeros(777, dtype)] * 6
    opt = ga.define_optimizer(list("abcdef"))(rule)(param.copy())
    for step in np.array([1, 2, 3], dtype):
        grad = rng.normal(size=777).astype(dtype)
        opt.step(grad)
        with np.errstate(invalid="ignore"):
            param, *state = rule(np, step, param, grad, *state)
    record, tolerance = opt.state_dict()["state"]["x"], 1e-5 if dtype == "f4" else 1e-12
    for found, expected in zip(
        [opt.params, *map(record.get, "abcdef")], [param, *state], strict=True
    ):
        assert_close(found, expected, tolerance, tolerance)


@pytest.mark.parametrize(
    "lib", [NUMPY, Lib("torch", "torch"), Lib("strict")], indirect=True, ids=str
)
def test_numbers_serve_wherever_arrays_do(lib):
    @ga.define_optimizer(["count", "rate", "sign", "other"])
    def Numbers(xp, step, param, grad, count, rate, sign, other, *, lr=4.0, mode="on"):
        grad *= 2
        choice = xp.where(mode == "on", xp.sqrt(lr), 0) + xp.asarray(1, dtype=param.dtype)
        return param, step, lr, xp.where(grad > 0, 1.0, -1.0), xp.copysign(grad, -grad) + choice

    opt, grad = Numbers(lib.array([5.0, 6.0])), lib.array([1.0, -1.0])
    for _ in range(2):
        opt.step(grad)
    record = opt.state_dict()["state"]["x"]
    found = [opt.params, grad, *map(record.get, ["count", "rate", "sign", "other"])]
    assert [host(x).tolist() for x in found] == [[5, 6], [1, -1], [2, 2], [4, 4], [1, -1], [1, 5]]


@pytest.mark.usefixtures("only_kernels")
def test_no_compiled_rule_goes_stale():
    gain = 1

    @ga.define_optimizer()
    def Rule(xp, step, param, grad, *, lr=1.0, limit=2.0, twice=False):
        return param + gain * (1 + twice) * (math.sqrt(lr) if limit > 1 else -lr) * grad

    opt, found = Rule(np.zeros(1)), []
    for name, value in [("lr", 4.0), ("lr", 9.0), ("limit", 0.5), ("twice", True), ("limit", 3.0)]:
        setattr(opt, name, value)
        opt.step(np.ones(1))
        found.append(opt.params.item())
    gain = 100
    opt.step(np.ones(1))
    assert [*found, opt.params.item()] == [2, 5, -4, -22, -16, 584]


@pytest.mark.usefixtures("only_kernels")
def test_hyperparameters_keep_their_types():
    def first(value):
        return value if isinstance(value, float) else 0

    @ga.define_optimizer()
    def Rule(xp, step, param, grad, *, lr=1.0, gain=0.0, repeats=1):
        for _ in range(repeats):
            param = param + lr * first(gain) * grad
        return param

    opt = Rule(np.zeros(1), repeats=np.int64(2))
    for opt.gain in (0.0, 3.0, 4.0):
        opt.step(np.ones(1))
    assert opt.params.item() == 14


def test_masks_can_be_subtracted(lib):
    if lib.name == "strict":
        pytest.skip("the Array API has no arithmetic on booleans")

    @ga.define_optimizer()
    def Rule(xp, step, param, grad, *, lr=1.0):
        return param + lr * (1 - (grad > 0)) + 4 * ((grad > 0) - (grad < 0))

    opt = Rule(lib.array(np.zeros(3, "f4")))
    opt.step(lib.array(np.array([-2, 0, 2], "f4")))
    assert_equal(opt.params, [-3, 1, 4])


def test_classes_can_be_sent_to_other_processes():
    adapted = gat.adapt(MyAdamW)
    assert pickle.loads(pickle.dumps(adapted)) is adapted

    @ga.define_optimizer()
    def Local(xp, step, param, grad, *, lr=1.0):
        return param - lr * step * grad

    opt = Local(np.zeros(1))
    opt.step(np.ones(1))
    copied = pickle.loads(pytest.importorskip("cloudpickle").dumps(opt))
    copied.step(np.ones(1))
    assert copied.params.item() == -3


def test_checkpoints_pickles_and_threads_keep_the_bits(tmp_path, restore_threads):
    grads = np.random.default_rng(0).standard_normal((2, 40_000), "f4")
    opt, loaded = (MyAdamW(np.ones(40_000, "f2"), stochastic_rounding=True) for _ in range(2))
    opt.step(grads[0])
    ga.save(tmp_path / "run", params=opt.params, optimizer=opt)
    ga.load(tmp_path / "run", params=loaded.params, optimizer=loaded)
    runs = [opt, loaded, pickle.loads(pickle.dumps(opt))]
    for threads, run in enumerate(runs, 1):
        ga.set_num_threads(threads)
        run.step(grads[1])
        assert_same(snapshot(run), snapshot(opt))
    with pytest.raises(ga.CheckpointError, match="from MyAdamW, but this optimizer is AdamW"):
        ga.load(tmp_path / "run", optimizer=ga.AdamW(opt.params))


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("g - xp.mean(g), m", "uses xp.mean, which is not an element-wise"),
        ("g / g.sum(), m", r"uses an array's \.sum"),
        ("p if p.ndim > 1 else g, m", r"uses an array's \.ndim"),
        ("g[::-1], m", "indexes an array"),
        ("g @ g, m", "uses @"),
        ("g * np.ones(2), m", "uses an array of its own"),
        ("np.linalg.norm(g), m", "gives an array to NumPy"),
        ("np.sqrt(g), m", "use the functions of xp, such as xp.sqrt, not of np or torch"),
        ("xp.power(g, 2), m", "uses xp.power; write xp.pow$"),
        ("xp.arctan2(g, m), m", "uses xp.arctan2; write xp.atan2"),
        ("g + len(3), m", "cannot be run as element-wise code with xp: TypeError"),
        ("g if g > 0 else p, m", "branches on an array"),
        ("max(g, p), m", "branches on an array"),
        ("g if s == 1 else p, m", "branches on an array or on the step count"),
        ("g / math.sqrt(s), m", "into a Python number"),
        ("p", r"must return 2 values \(param, m\), but returns 1"),
        ("p, m, g", "but returns 3"),
        ("None", "but returns 0"),
        ("p, (m,)", "but returns a container"),
        ("g * {1: 0.5}.get(s, 1), m", "into a Python number"),
        ("g * 1j, m", "uses a complex number"),
    ],
)
def test_an_unfit_rule_is_refused_with_the_cause(formula, cause):
    def Unfit(xp, s, p, g, m, *, lr=1.0):
        return eval(formula)

    with pytest.raises(ga.InvalidArgumentError, match=f"the rule Unfit .*{cause}"):
        ga.define_optimizer("m")(Unfit)


def test_other_mistakes():
    rng, calls = np.random.default_rng(0), []
    for state, rule, message in [
        ([], lambda xp, s, p, g, *, lr=1: calls.append(1) or p / len(calls), "has a side effect"),
        ([], lambda xp, s, p, g, *, lr=1: p + rng.normal(), "draws random numbers"),
        (["m"], lambda xp, s, p, g, *, lr=1: p, r"must take \(xp, step, param, grad, m, "),
        (["m", "v"], lambda xp, s, p, g, v, m, *, lr=1: (p, v, m), "takes its state as"),
        (["step"], None, "'step' is taken"),
        ([], lambda xp, s, p, g, *, lr=1, seed=0: p, "'seed' is taken"),
        ([], lambda xp, s, p, g: p, "must have the keyword lr"),
    ]:
        with pytest.raises(ga.InvalidArgumentError, match=message):
            ga.define_optimizer(state)(rule)
    with pytest.raises(ga.InvalidScalarError, match="eps must be a real number"):
        MyAdamW(np.ones(1), eps="small")
    with pytest.raises(TypeError, match=r"MyAdamW\(params, lr=.*'state_dtype'"):
        MyAdamW(np.ones(1), state_dtype="int8")
    saved = MyAdamW(np.ones(1, "f2")).state_dict()
    with pytest.raises(ga.CheckpointError, match="master_weights=False, but this optimizer keeps"):
        MyAdamW(np.ones(1, "f2"), master_weights=True).load_state_dict(saved)
    with pytest.raises(ga.InvalidArgumentError, match="beta cannot be set"):
        MyAdamW(np.ones(1)).beta = 0.5


def test_an_unfit_branch_is_refused_before_anything_changes():
    @ga.define_optimizer()
    def Late(xp, step, param, grad, *, lr=1.0, centred=False):
        return param - lr * (grad - xp.mean(grad) if centred or lr > 1 else grad)

    late = Late({"b": np.ones(1)})
    opt = ga.combine(ga.SGD({"a": np.ones(1)}), late)
    for attempt in (
        lambda: Late(np.ones(1), centred=True),
        lambda: gat.adapt(Late)([torch.ones(1)], centred=True),
        lambda: setattr(late, "centred", True),
        lambda: (setattr(late, "lr", 2), opt.step({"a": np.ones(1), "b": np.ones(1)})),
    ):
        with pytest.raises(ga.InvalidArgumentError, match=r"xp\.mean"):
            attempt()
    assert_equal(opt.params["a"], [1])
    assert late.centred is False


def test_the_adapted_class_follows_torch_under_a_scheduler():
    def make(kind, decay):
        params = [torch.linspace(-1, 1, 5, dtype=torch.float64) + shift for shift in (0, 1)]
        opt = kind([{"params": params[:1]}, {"params": params[1:], decay: 0.0}], **{decay: 0.1})
        return opt, params, torch.optim.lr_scheduler.OneCycleLR(opt, 0.1, total_steps=9)

    runs = [make(gat.adapt(MyAdamW), "decay"), make(torch.optim.AdamW, "weight_decay")]
    for step in range(8):
        if step == 4:
            runs[0] = pickle.loads(pickle.dumps(runs[0]))
            runs[0][0].load_state_dict(copy.deepcopy(runs[0][0].state_dict()))
        for opt, params, scheduler in runs:
            for param in params:
                param.grad = param.cos()
            opt.step(), scheduler.step()
    torch.testing.assert_close(runs[0][1], runs[1][1], rtol=1e-12, atol=1e-12)
    with pytest.raises(ga.CheckpointError, match="not from MyAdamW"):
        runs[0][0].load_state_dict(runs[1][0].state_dict())
    with pytest.raises(ga.InvalidArgumentError, match="define_optimizer"):
        gat.adapt(ga.Adam)
