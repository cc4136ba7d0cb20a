import inspect

import pytest
import torch
from adapter_twins import Run, assert_alike, assert_same, backend, every_case, twins  # noqa: F401
from torch.optim import lr_scheduler

import gradarray as ga
import gradarray.torch as gat

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "Adagrad", "RMSprop", "LBFGS"])
def test_signatures_and_groups_are_torchs(name):
    types = getattr(gat, name), getattr(torch.optim, name)
    ours, theirs = (
        [(p.name, p.kind, p.default) for p in inspect.signature(kind).parameters.values()]
        for kind in types
    )
    assert ours[: len(theirs)] == theirs
    ours, theirs = (kind([torch.ones(1)]).state_dict() for kind in types)
    assert ours["param_groups"] == theirs["param_groups"]
    assert_same(ours["state"], theirs["state"])
    assert isinstance(types[0]([torch.ones(1)], foreach=True, fused=True), torch.optim.Optimizer)


@every_case
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_training_matches_torch(name, options, dtype):
    ours, theirs = twins(name, options, dtype)
    for run in (ours, theirs):
        run.train(range(6))
    assert_alike(ours, theirs)
    for state in ours.opt.state.get(ours.params[0], {}).values():
        assert state.ndim == 0 or state.is_contiguous(memory_format=torch.channels_last)


@every_case
def test_changes_between_steps_are_honoured(name, options):
    ours, theirs = twins(name, options)
    for run in (ours, theirs):
        late = run.opt.param_groups.pop()
        run.opt.state.pop(run.params[2], None), run.opt.state.pop(run.params[3], None)
        run.train([0, 1])
        run.model.zero_grad()
        run.opt.add_param_group(late)
        run.params[0].requires_grad_(False)
        run.train([2, 3])
        run.params[0].requires_grad_(True)
        run.params[1].data = run.params[1].data * 2
        run.opt.param_groups[0].update(lr=torch.tensor(0.03125), weight_decay=0.2)
        run.opt.state.pop(run.params[2], None)
        record = run.opt.state.get(run.params[3], {})
        record.update({key: 2 * value for key, value in record.items() if key != "grad_avg"})
        run.train([4, 5])
        run.opt.zero_grad(set_to_none=False)
        run.opt.step()
    torch.testing.assert_close(ours.snapshot(), theirs.snapshot(), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("holder", [list, torch.tensor])
def test_options_edited_in_place_are_honoured(holder):
    ours, theirs = twins("Adam", {"lr": 0.05})
    betas = holder([0.5, 0.75])
    for group in ours.opt.param_groups:
        group["betas"] = tuple(betas) if holder is torch.tensor else betas
    for first in (0.5, 0.25):
        betas[0] = first
        for group in theirs.opt.param_groups:
            group["betas"] = first, 0.75
        ours.train(range(2)), theirs.train(range(2))
    assert_alike(ours, theirs)


def test_options_are_checked_once_while_they_stay(monkeypatch):
    run = Run(gat.Adam, {})
    run.train([0])
    rule_type, checks = run.opt._rule_type, []
    check = rule_type.__post_init__
    monkeypatch.setattr(rule_type, "__post_init__", lambda rule: checks.append(check(rule)))
    run.train([1, 2])
    assert not checks
    run.opt.param_groups[0]["eps"] = torch.tensor(0.1)
    run.train([3])
    assert checks


@pytest.mark.parametrize("name", ["SGD", "Adam", "RowAdagrad"])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_gradient_may_be_another_groups_parameter(name, sparse):
    results = []
    for given in (torch.Tensor.detach, torch.clone):
        params = [torch.arange(6.0).reshape(3, 2) - shift for shift in (1, 2, 3)]
        opt = getattr(gat, name)([{"params": [param]} for param in params], lr=2.5)
        for _ in range(2):
            for position, param in enumerate(params):
                values = given(params[position - 1])
                rows = torch.sparse_coo_tensor([[0, 1, 2]], values, check_invariants=False)
                param.grad = rows if sparse else values
            opt.step()
        results.append(params)
    assert_same(*results)


def test_momentum_that_starts_late_is_not_dampened_at_first():
    ours, theirs = twins("SGD", {"lr": 0.1, "dampening": 0.5})
    for run in (ours, theirs):
        run.train(range(2))
        run.opt.param_groups[0]["momentum"] = 0.9
        run.train(range(3))
    assert_alike(ours, theirs)


@pytest.mark.parametrize("name", ["SGD", "AdamW", "RMSprop"])
def test_a_scheduler_that_changes_momentum(name):
    ours, theirs = twins(name, {})
    for run in (ours, theirs):
        scheduler = lr_scheduler.OneCycleLR(run.opt, 0.05, total_steps=10)
        for seed in range(9):
            run.train([seed])
            scheduler.step()
    assert_alike(ours, theirs)


def test_a_rate_rounded_below_zero_counts_as_zero():
    run = Run(gat.SGD, {})
    before = run.snapshot()
    for group in run.opt.param_groups:
        group["lr"] = -1e-19
    run.train([0])
    assert_same(run.snapshot(), before)


def test_closure_and_hooks():
    ours, theirs = twins("AdamW", {})
    seen = []
    ours.opt.register_step_pre_hook(lambda *_: seen.append(ours.params[1].tolist()))
    ours.opt.register_step_post_hook(lambda *_: seen.append(ours.params[1].tolist()))
    before = ours.params[1].tolist()
    with torch.no_grad():
        assert ours.opt.step(ours.backward) == theirs.opt.step(theirs.backward)
    assert seen == [before, ours.params[1].tolist()]
    assert_alike(ours, theirs)


@pytest.mark.filterwarnings("ignore:Guards may run slower on Python 3.13.0")
def test_a_compiled_function_may_call_the_step():
    ours, theirs = twins("AdamW", {})
    step = torch.compile(lambda: ours.opt.step(), backend="eager")
    for seed in range(2):
        ours.backward(seed)
        step()
    theirs.train(range(2))
    assert_alike(ours, theirs)


def test_autograd_notices_the_step():
    run = Run(gat.SGD, {})
    run.backward()
    stale = run.loss(0)
    run.opt.step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


@every_case
def test_clipping_takes_one_norm_over_all_groups(name, options):
    ours, theirs = twins(name, options)
    ours.opt.max_norm = 0.25
    for seed, limit in enumerate([None, 0.125, 1e3]):
        ours.backward(seed), theirs.backward(seed)
        grads = [param.grad.clone() for param in ours.params]
        ours.opt.step(max_norm=limit)
        norm = torch.nn.utils.clip_grad_norm_(theirs.params, limit or 0.25)
        theirs.opt.step()
        assert ours.opt.step_info.grad_norm == pytest.approx(norm.item(), rel=1e-5)
        assert_same([param.grad for param in ours.params], grads)
    # torch adds 1e-6 to the norm.
    torch.testing.assert_close(ours.snapshot(), theirs.snapshot(), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("bag", [False, True])
@pytest.mark.parametrize(
    ("name", "options"), [("SGD", {}), ("SGD", {"momentum": 0.9}), ("Adagrad", {"lr_decay": 0.1})]
)
def test_sparse_gradients_match_torch(name, options, bag):
    weights = []
    for module in (gat, torch.optim):
        torch.manual_seed(0)
        table = (torch.nn.EmbeddingBag if bag else torch.nn.Embedding)(9, 3, sparse=True).double()
        opt = getattr(module, name)(table.parameters(), lr=0.1, **options)
        for ids in ([[1, 1, 2]], [[4, 2, 7]], [[0, 0, 0]]):
            opt.zero_grad()
            table(torch.tensor(ids)).sin().sum().backward()
            with torch.sparse.check_sparse_tensor_invariants():
                opt.step()
        weights.append(table.weight)
    torch.testing.assert_close(*weights)


def test_sparse_adam_touches_only_its_rows():
    table = torch.nn.Embedding(5, 2, sparse=True)
    rows = torch.nn.Parameter(table.weight.detach()[[1, 3]])
    others = table.weight.detach()[[0, 2, 4]]
    ours, theirs = gat.AdamW(table.parameters(), lr=0.1), torch.optim.AdamW([rows], lr=0.1)
    for _ in range(3):
        ours.zero_grad(), theirs.zero_grad()
        (table(torch.tensor([3, 1, 3])).square().sum() + rows[[1, 0, 1]].square().sum()).backward()
        ours.step(), theirs.step()
    torch.testing.assert_close(table.weight[[1, 3]], rows)
    assert_same(table.weight[[0, 2, 4]], others)


def test_row_adagrad_is_the_core_optimizer():
    torch.manual_seed(0)
    sizes = {"table": (6, 3), "bias": (6, 1), "other": (6, 2)}
    layers = {name: torch.nn.Embedding(*size, sparse=True) for name, size in sizes.items()}
    params = {name: layer.weight for name, layer in layers.items()}
    copies = {name: param.detach().clone() for name, param in params.items()}
    biases = {params["table"]: params["bias"]}
    ours = gat.RowAdagrad(params.values(), lr=0.1, decay=0.9, biases=biases, max_norm=2.0)
    core = ga.RowAdagrad(copies, lr=0.1, decay=0.9, biases={"table": "bias"})
    for used in (["bias"], layers, ["table"], layers):
        ours.zero_grad()
        sum(layers[name](torch.tensor([4, 0, 4])).sin().sum() for name in used).backward()
        ours.step()
        core.step({name: param.grad for name, param in params.items()}, max_norm=2.0)
    assert_same(params, copies)
    assert_same(ours.state[params["table"]]["accumulator"], core.accumulator("table"))
    assert params["bias"] not in ours.state


@pytest.mark.parametrize(("name", "key"), [("Adagrad", "sum"), ("RowAdagrad", "accumulator")])
def test_shared_state_is_updated_in_place(name, key):
    run = Run(getattr(gat, name), {})
    run.opt.share_memory()
    shared = run.opt.state[run.params[0]][key]
    run.train([0])
    assert shared.is_shared()
    assert shared.min() > 0


def test_a_parameter_listed_twice_is_stepped_once():
    param = torch.nn.Parameter(torch.zeros(2))
    with pytest.warns(UserWarning, match="duplicate"):
        opt = gat.SGD([param, param], lr=1)
    param.grad = torch.ones(2)
    opt.step()
    assert param.tolist() == [-1, -1]


def test_unaligned_weights_are_updated_where_they_are():
    buffers = bytearray(17), bytearray(17)
    weight, plain = (torch.frombuffer(b, dtype=torch.float32, offset=1) for b in buffers)
    weight = torch.nn.Parameter(weight.fill_(3))
    assert weight.data_ptr() % 4
    weight.grad, plain.grad = torch.ones(4), torch.ones(4)
    gat.SGD([weight, plain], lr=1).step()
    assert torch.frombuffer(buffers[0], dtype=torch.float32, offset=1).tolist() == [2] * 4
    assert torch.frombuffer(buffers[1], dtype=torch.float32, offset=1).tolist() == [-1] * 4


def test_lazy_modules_frozen_integers_and_plain_subclasses():
    class Tagged(torch.nn.Parameter):
        pass

    layer, tagged = torch.nn.LazyLinear(1, bias=False), Tagged(torch.zeros(1))
    codes = torch.nn.Parameter(torch.ones(2, dtype=torch.int8), requires_grad=False)
    opt = gat.Adagrad([layer.weight, codes, tagged], lr=0.5)
    (layer(torch.ones(3)) + tagged).backward()
    before = layer.weight.detach().clone()
    opt.step()
    torch.testing.assert_close(layer.weight, before - 0.5)
    assert tagged.item() == -0.5


def test_groups_may_span_devices_and_state_follows_its_parameter():
    params = [torch.zeros(2, device=device, requires_grad=True) for device in ("meta", "cpu")]
    opt = gat.Adagrad(params, lr=0.5)
    opt.state[params[0]] = {"step": torch.tensor(3.0), "sum": torch.ones(2)}
    for param in params:
        param.grad = torch.ones_like(param)
    opt.step()
    assert params[1].tolist() == [-0.5, -0.5]
    assert all(value.is_meta for value in opt.state[params[0]].values())
