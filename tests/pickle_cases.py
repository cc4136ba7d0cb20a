"""Objects to pickle, each with a function that uses it and reports what it saw in plain values.

Only public names are used, so that any release can run this. To pin a new release, give it a new
file: in this folder, run `python -c "import pickle_cases as c; c.pin('fixtures/pickles_v2.xz')"`.
"""

import collections
import contextlib
import dataclasses
import lzma
import operator
import pickle
from collections.abc import Mapping
from functools import partial
from importlib import import_module

import numpy as np
import torch

import gradarray as ga
import gradarray.torch as gat
from gradarray import wire

MODULES = ("", ".distributed", ".scipy", ".torch", ".wire")
LIBRARIES = {"numpy": np.array, "torch": lambda values: torch.tensor(np.array(values))}
ELEMENTWISE = {
    "SGD": {"momentum": 0.8, "dampening": 0.25, "weight_decay": 0.1},
    "SGD plain": {"maximize": True},
    "SGD nesterov": {"momentum": 0.5, "nesterov": True},
    "Adam": {"betas": (0.7, 0.8), "eps": 0.01, "weight_decay": 0.1, "amsgrad": True},
    "Adam decoupled": {"weight_decay": 0.2, "decoupled_weight_decay": True, "maximize": True},
    "AdamW": {"weight_decay": 0.3, "stochastic_rounding": True, "seed": 7},
    "Adagrad": {"lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 2, "eps": 0.1},
    "RMSprop": {"alpha": 0.9, "eps": 0.01, "weight_decay": 0.1, "momentum": 0.5, "centered": True},
}
ROWWISE = {"eps": 0.01, "decay": 0.9, "stochastic_rounding": True, "seed": 3}
QUASI_NEWTON = {
    "LBFGS": {"lr": 0.2, "max_iter": 3, "history_size": 2},
    "LBFGS searching": {"max_iter": 2, "max_eval": 9, "line_search_fn": "strong_wolfe"},
}

Case = collections.namedtuple("Case", "make use")
CASES = {}


def plain(value):
    """Built-in values that hold all that the public names show of `value`."""
    if isinstance(value, np.ndarray | torch.Tensor):
        return [str(value.dtype), list(value.shape), value.tolist()]
    if isinstance(value, ga.SparseRows):
        return plain([value.indices, value.values, value.shape, value.to_dense()])
    if isinstance(value, ga.StepInfo):
        return [value.skipped, value.grad_norm]
    if isinstance(value, ga.StopReason):
        return value.name
    if isinstance(value, ga.Result):
        return plain([value.x, value.fun, value.jac, value.nit, value.nfev, value.reason])
    if dataclasses.is_dataclass(value):
        return plain([getattr(value, field.name) for field in dataclasses.fields(value)])
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return list(map(plain, value)) if isinstance(value, list | tuple) else value


def ramp(*shape, dtype="f8"):
    return (np.arange(np.prod(shape)).reshape(shape) / 4 - 0.6).astype(dtype)


def parameters(array):
    table = array(ramp(3, 2))
    tree = {
        "table": table,
        "head": [table, array(ramp(3))],
        "half": array(ramp(2, 2, dtype="f2")),
        "still": array(ramp(2)),
        "count": array([4]),
    }
    return ga.Parameters(tree, frozen="still")


def use_parameters(params):
    tied = params["table"] is params["head.0"] is params.tree["head"][0]
    again = ga.Parameters(params, frozen="half")
    grads = ga.grad(lambda p: (p["head"][0] * p["table"]).sum() + p["still"].sum())(params)
    return plain([params, params.tree, params.trainable, tied, again.trainable, grads])


def train(array, opt):
    """Three steps, with dense, sparse, tied and frozen gradients."""
    infos = []
    for step in range(3):
        rows = ga.SparseRows([2, 0, 2], array(ramp(3, 2) + step), (3, 2))
        grads = {"table": rows, "half": array(ramp(2, 2, dtype="f2")), "still": array(ramp(2))}
        if step:
            grads["head"] = [array(ramp(3, 2)), array(ramp(3) * step)]
        infos.append(opt.step(grads, grad_scale=2.0, max_norm=1.5))
    return plain([infos, opt.params, opt.state_dict()])


def quartic(tree):
    weights = tree["head"][1]
    loss = ((weights - 1) ** 4).sum() + (weights**2).sum() + ((tree["table"] - 2) ** 4).sum()
    slope = 4 * (weights - 1) ** 3 + 2 * weights
    return loss, {"head": [None, slope], "table": 4 * (tree["table"] - 2) ** 3}


def descend(opt):
    return plain([opt.step(quartic), opt.params, opt.state_dict()])


def row_adagrad(params):
    lent = params["head.1"] * 0 + 0.5
    pairs = {"table": "head.1"}
    return ga.RowAdagrad(params, 0.1, biases=pairs, accumulators={"table": lent}, **ROWWISE)


def combined(params):
    rows = ga.RowAdagrad(ga.Parameters(params, frozen=["half", "head.1"]), 0.1, decay=0.9)
    dense = ga.AdamW(ga.Parameters(params, frozen=["table", "half"]), 0.05)
    return ga.combine(ga.combine(rows, dense), ga.SGD({"half": params["half"]}, 0.1, 0.5))


def add_optimizer(label, array, build, run):
    """An optimizer in mid-run, both whole and as its `state_dict`."""

    def make():
        params = parameters(array)
        opt = build(params)
        run(opt)
        return params, opt

    def use(saved):
        # Stepping must still write to the arrays that were pickled beside the optimizer.
        return [run(saved[1]), plain(saved[0])]

    def make_state():
        params, opt = make()
        return params, opt.state_dict()

    def use_state(saved):
        opt = build(saved[0])
        opt.load_state_dict(saved[1])
        return run(opt)

    CASES[label], CASES[f"state of {label}"] = Case(make, use), Case(make_state, use_state)


def gradients(array):
    grads = ga.Gradients({"lent": array(ramp(2))})
    for row in (2, 0, 1):
        grads += {"owned": array(ramp(2)), "rows": ga.SparseRows([row], array(ramp(1, 2)), (3, 2))}
    return grads


def use_gradients(array, grads):
    before, lent = plain(grads), grads["lent"]
    grads += gradients(array)
    return [before, plain(lent), plain(grads), grads.norm()]


def sparse_rows(array):
    return [ga.SparseRows([2, 0, 2], array(ramp(3, 2, dtype=d)), (4, 2)) for d in ("f2", "f8")]


def batch(array):
    grads = {"w": array(ramp(2, 2, dtype="f4")), "rows": sparse_rows(array)[0]}
    return wire.GradientBatch.from_gradients(grads, "run", 7, {"w": array(ramp(3, dtype="f4"))})


def minimized(array):
    return ga.minimize(lambda p: ((p["x"] - 1) ** 4).sum(), {"x": array(ramp(2))}, max_iter=2)


for library, array in LIBRARIES.items():
    builders = {"RowAdagrad": row_adagrad, "combined": combined}
    for name, options in ELEMENTWISE.items():
        builders[name] = partial(getattr(ga, name.split()[0]), lr=0.05, **options)
    for name, build in builders.items():
        add_optimizer(f"{name} on {library}", array, build, partial(train, array))
    for name, options in QUASI_NEWTON.items():
        add_optimizer(f"{name} on {library}", array, partial(ga.LBFGS, **options), descend)
    for name, make, use in [
        ("Parameters", parameters, use_parameters),
        ("Gradients", gradients, partial(use_gradients, array)),
        ("SparseRows", sparse_rows, lambda rows: plain([rows, rows[1].coalesce()])),
        ("GradientBatch", batch, lambda batch: [plain(batch), wire.encode_binary(batch)]),
        ("Result", minimized, lambda result: [plain(result), result.message, result.success]),
    ]:
        CASES[f"{name} on {library}"] = Case(partial(make, array), use)


def adapter(name, options, params):
    kind = getattr(gat, name.split()[0])
    if kind is gat.LBFGS:
        return kind(params[:2], **options)
    biases = {"biases": {params[0]: params[1]}} if kind is gat.RowAdagrad else {}
    groups = [{"params": params[:2]}, {"params": params[2:], "lr": 0.02}]
    return kind(groups, lr=0.05, max_norm=4.0, **options, **biases)


def train_adapter(params, opt):
    def closure():
        opt.zero_grad()
        loss = sum(((param - 1) ** 4).sum() for param in params[:2]) + params[2].sum()
        loss.backward()
        return loss

    losses = [opt.step(closure).item() for _ in range(2)]
    return plain([losses, params, opt.state_dict()])


def add_adapter(name, options):
    def make():
        values = ramp(3, 2), ramp(3), ramp(2, 2, dtype="f2")
        params = [torch.nn.Parameter(torch.tensor(value)) for value in values]
        opt = adapter(name, options, params)
        train_adapter(params, opt)
        return params, opt

    def make_state():
        params, opt = make()
        return params, opt.state_dict()

    def use_state(saved):
        opt = adapter(name, options, saved[0])
        opt.load_state_dict(saved[1])
        return train_adapter(saved[0], opt)

    CASES[f"torch.{name}"] = Case(make, lambda saved: train_adapter(*saved))
    CASES[f"state of torch.{name}"] = Case(make_state, use_state)


for name, options in {**ELEMENTWISE, "RowAdagrad": ROWWISE, **QUASI_NEWTON}.items():
    add_adapter(name, options)
add_adapter("SGD stochastic", {"momentum": 0.5, "stochastic_rounding": True, "seed": 5})


def loss_scaler():
    scaler = ga.LossScaler(64, 4, 0.25, 3, min_scale=8, max_scale=100)
    scales(scaler, [True, False])
    return scaler


def scales(scaler, skips=(False,) * 5 + (True,) * 3):
    return [scaler.update(ga.StepInfo(skipped)) or scaler.scale for skipped in skips]


def restored_scaler(state):
    scaler = ga.LossScaler(growth_interval=3)
    scaler.load_state_dict(state)
    return scaler


def step_infos():
    opt, grads = ga.SGD(ramp(2)), (ramp(2), np.full(2, np.inf))
    return [*(opt.step(grad, grad_scale=2.0) for grad in grads), ga.StepInfo(True, 3.0)]


def use_step_infos(infos):
    scaler = ga.LossScaler()
    return [plain(infos), [scaler.update(info) or scaler.scale for info in infos]]


def tapes():
    used = ga.Tape()
    used.backward((used.retain(3 * used.watch(ramp(2)), "hidden") ** 2).sum())
    return ga.Tape(), used


def use_tapes(tapes):
    fresh, used = tapes
    with contextlib.suppress(ga.TapeConsumedError):
        return used.watch(ramp(2))
    return plain([fresh.backward((fresh.watch({"w": ramp(2)})["w"] ** 2).sum()), used.retained])


# Pickles refer to these two by name.
def scaled_forward(x, factor):
    return x * factor, None


def straight_backward(factor, residuals, g):
    return (g,)


def custom_function():
    function = ga.custom_vjp(operator.mul, nondiff_argnums=[1])
    function.defvjp(scaled_forward, straight_backward)
    return function


def errors():
    kinds = [getattr(ga, name) for name in ga.__all__ if name.endswith("Error")]
    return [
        *(kind("why") for kind in kinds),
        ga.ValidationError("why", "a", "limit_exceeded", 3, 2),
    ]


def public_names():
    """Every public class and function, which a pickle refers to by its private module."""
    modules = [import_module(f"gradarray{module}") for module in MODULES]
    return [(m.__name__, name, getattr(m, name)) for m in modules for name in m.__all__]


def use_public_names(names):
    return {f"{m}.{name}": found is getattr(import_module(m), name) for m, name, found in names}


CASES |= {
    "LossScaler": Case(loss_scaler, scales),
    "state of LossScaler": Case(
        lambda: loss_scaler().state_dict(), lambda state: scales(restored_scaler(state))
    ),
    "StepInfo": Case(step_infos, use_step_infos),
    "StopReason": Case(lambda: list(ga.StopReason), plain),
    "RuntimeInfo": Case(lambda: ga.RuntimeInfo("cpu", "avx2", 3), plain),
    "Limits": Case(lambda: wire.Limits(max_gradients=3, max_string_bytes=9), plain),
    "Tape": Case(tapes, use_tapes),
    "custom_vjp": Case(custom_function, lambda f: [f(2.0, 3.0), ga.grad(f)(2.0, 3.0)]),
    "errors": Case(errors, lambda found: [[type(e).__name__, str(e), vars(e)] for e in found]),
    "public names": Case(public_names, use_public_names),
}


def pin(path):
    pinned = {}
    for name, case in CASES.items():
        data = pickle.dumps(case.make())
        pinned[name] = data, case.use(pickle.loads(data))
    with lzma.open(path, "xb") as file:
        pickle.dump(pinned, file)
