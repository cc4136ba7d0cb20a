"""`DTensor`s placed by hand, in gradarray.torch and in `ga`. Every rank runs each case."""

import math

import pytest
import torch
import torch.distributed as dist
from fsdp_twins import LIMIT, Reference, assert_close, backward, on, whole
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

import gradarray as ga
import gradarray.torch as gat
from gradarray import wire
from gradarray.distributed import all_reduce

VALUES = torch.arange(1.0, 16, dtype=torch.float64).reshape(5, 3)
NORM = float(VALUES.norm())


def partial(world, total):
    """A sum of which the first rank has too much, and the others less than nothing."""
    local = total * (world.size if world.rank == 0 else -1)
    return DTensor.from_local(local, world.mesh, [Partial()])


def step_in_torch(name, params, grads, max_norm=None, **options):
    for param, grad in zip(params, grads, strict=True):
        param.grad = grad
    opt = getattr(gat, name)(params, **options)
    opt.step(max_norm=max_norm)
    return opt.step_info


def step_in_ga(name, params, grads, max_norm=None, **options):
    return getattr(ga, name)(params, **options).step(grads, max_norm=max_norm)


BOTH = step_in_torch, step_in_ga


@on(2, 3)
def gradients_that_are_placed_otherwise_are_redistributed(world):
    for step in BOTH:
        params = [world.spread(VALUES, p) for p in (Shard(0), Replicate(), Shard(1))]
        params.append(world.spread(VALUES[0, 0], Replicate()))
        grads = [partial(world, VALUES), partial(world, VALUES), world.spread(VALUES)]
        grads.append(partial(world, VALUES[0, 0]))
        norm = math.sqrt(3 * NORM**2 + 1)
        assert math.isclose(
            step("SGD", params, grads, norm / 2, lr=1, momentum=0.5).grad_norm, norm
        )
        for param, grad in zip(params, grads, strict=True):
            assert_close(param, whole(grad) / 2)
        assert grads[0].placements == (Partial(),)


@on(4)
def each_value_counts_once_on_any_part_of_a_grid(world):
    grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("a", "b"))
    places = [(grid, pair) for pair in ([Replicate(), Shard(1)], [Shard(0)] * 2, [Replicate()] * 2)]
    places += [(grid["a"], [Shard(0)]), (grid["b"], [Shard(1)]), (world.mesh, [Shard(0)])]

    def tensors(chosen):
        return [world.spread(VALUES, *placements, mesh=mesh) for mesh, placements in chosen]

    for chosen in (places, places[3:5]):
        for step in BOTH:
            params, grads = ([*tensors(chosen), VALUES.clone()] for _ in range(2))
            norm = NORM * math.sqrt(len(params))
            assert math.isclose(step("SGD", params, grads, norm / 2, lr=1).grad_norm, norm)
            for param in params:
                assert_close(param, VALUES / 2)
        # A group that only repeats the meshes changes nothing.
        info = step_in_torch(
            "SGD", tensors(chosen), tensors(chosen), 1, norm_group=dist.group.WORLD
        )
        assert math.isclose(info.grad_norm, NORM * math.sqrt(len(chosen)))

    # The last rank holds only later copies, and shares no sub-mesh with the first.
    for poisoned in range(3):
        params, grads = tensors(places[:1] + places[3:5]), tensors(places[:1] + places[3:5])
        if world.last:
            grads[poisoned].to_local()[0] = math.inf
        assert ga.SGD(params).step(grads, grad_scale=2).skipped
        assert all(torch.equal(whole(param), VALUES) for param in params)


@on(4)
def the_stages_of_a_pipeline_add_up_over_norm_group(world):
    grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("pp", "dp"))
    stage = world.rank // 2
    for group in (grid["pp"].get_group(), dist.group.WORLD):
        params, grads = (
            [world.spread(VALUES, mesh=grid["dp"]) for _ in range(1 + stage)] for _ in "pg"
        )
        info = step_in_torch("SGD", params, grads, 1, norm_group=group)
        assert math.isclose(info.grad_norm, NORM * math.sqrt(3))
    elsewhere = world.spread(VALUES, mesh=DeviceMesh("cpu", [0, 1])).requires_grad_()
    if stage:
        with pytest.raises(ga.InvalidArgumentError, match="not in the mesh"):
            gat.SGD([elsewhere])


@on(2)
def an_error_on_one_rank_is_raised_on_all_and_changes_nothing(world):
    param, plain = world.spread(VALUES).requires_grad_(), VALUES.clone()
    opt = gat.Adam([param, plain])
    param.grad, plain.grad = world.spread(VALUES), VALUES.clone()
    with pytest.raises(ga.InvalidArgumentError, match="max_norm must be the same"):
        opt.step(max_norm=1 if world.last else None)
    opt.state[plain] = {"exp_avg": torch.ones(1)} if world.last else {}
    with pytest.raises(ga.CheckpointError, match="exp_avg of"):
        opt.step()
    opt.state.clear()
    param.grad = None if world.last else param.grad
    with pytest.raises(ga.ParameterMismatchError, match="on some ranks"):
        opt.step()
    param.grad = VALUES.clone() if world.last else world.spread(VALUES)
    with pytest.raises(ga.ParameterMismatchError, match="must be a DTensor"):
        opt.step()
    assert not opt.state
    assert torch.equal(whole(param), VALUES)
    assert torch.equal(plain, VALUES)
    param.grad = world.spread(VALUES)
    opt.step()
    assert_close(param, VALUES - 1e-3)


@on(2)
def autograd_notices_a_step(world):
    for step in BOTH:
        param = world.spread(VALUES).requires_grad_()
        loss = (param * param).sum()
        step("SGD", [param], [world.spread(VALUES)])
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@on(3)
def row_adagrad_takes_tables_that_are_sharded_by_rows(world):
    # The last rank has no rows.
    wholes = [VALUES[:4].clone(), VALUES[:4, 0].clone()]
    runs = []
    for table, bias in (list(map(world.spread, wholes)), wholes):
        opt = gat.RowAdagrad([table, bias], 0.1, decay=0.9, biases={table: bias}, max_norm=1)
        for _ in range(2):
            table.grad, bias.grad = table * table, bias.clone()
            opt.step()
            opt.load_state_dict(opt.state_dict())
        runs.append([table, bias, opt.state[table]["accumulator"], opt.state[table]["step"]])
    for ours, theirs in zip(*runs, strict=True):
        assert_close(ours, theirs)
    for step in BOTH:
        with pytest.raises(ga.InvalidArgumentError, match="needs whole rows"):
            step("RowAdagrad", *([world.spread(VALUES, Shard(1))] for _ in "pg"))
    table = world.spread(wholes[0])
    with pytest.raises(ga.InvalidArgumentError, match="sharded alike"):
        gat.RowAdagrad([table, bias], biases={table: bias})


@on(4)
def shards_round_differently_and_their_copies_alike(world):
    grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("copies", "shards"))
    ones, options = (
        torch.ones(512, dtype=torch.bfloat16),
        {"lr": 2**-9, "stochastic_rounding": True},
    )
    results = []
    for step in BOTH:
        param, grad = (world.spread(ones, Replicate(), Shard(0), mesh=grid) for _ in "pg")
        step("SGD", [param], [grad], **options)
        results.append(param.to_local())
    results.append(ones[:256].clone())
    step_in_torch(
        "SGD", results[-1:], [ones[:256]], norm_group=grid["shards"].get_group(), **options
    )
    for result in results:
        parts = world.from_all(result.tolist())
        assert parts[0] == parts[2] != parts[1] == parts[3]
        assert abs(result.double().mean() - (1 - 2**-9)) < 2**-11


@on(2, 3)
def ga_trains_an_fsdp2_model(world):
    model, reference = world.fsdp2(), Reference()
    opt = ga.AdamW(model.named_parameters(), lr=0.05)
    for step in range(3):
        backward(model, step, world, lambda loss: 4 * loss)
        info = opt.step(ga.Gradients.from_torch(model), grad_scale=4, max_norm=LIMIT)
        assert math.isclose(info.grad_norm, reference.step(step), rel_tol=1e-5)
    reference.check(model)
    assert {record["step"] for record in opt.state_dict()["state"].values()} == {3}
    model[0].weight._local_tensor = model[0].weight._local_tensor.clone()
    with pytest.raises(ga.InvalidArgumentError, match="moved to other memory"):
        opt.step(ga.Gradients.from_torch(model))


@on(3, 4)
def gradients_count_and_clip_the_whole_of_each_entry(world):
    grid = init_device_mesh("cpu", (world.size // 2, 2) if world.size == 4 else (1, 3))
    entries = [world.spread(VALUES), partial(world, VALUES), VALUES]
    entries.append(world.spread(VALUES, Replicate(), Shard(1), mesh=grid))
    grads = ga.Gradients(entries)
    for order in (1, 2, math.inf):
        assert math.isclose(grads.norm(order), VALUES.repeat(4, 1).flatten().norm(order))
    for entry in grads.clipped_by_norm(NORM).values():
        assert_close(entry, VALUES / 2)
    for entry in grads.clipped_by_value(4).values():
        assert_close(entry, VALUES.clamp(max=4))
    assert grads.all_finite()
    if world.last:
        entries[-1].to_local()[0] = math.nan
    assert not grads.all_finite()


@on(2)
def gradients_add_up_however_they_are_placed(world):
    kinds = [world.spread(VALUES), partial(world, VALUES), world.spread(VALUES, Replicate())]
    for first in kinds:
        for second in kinds:
            total = ga.Gradients(first)
            total += second
            total += second
            assert_close(total["x"], 3 * VALUES)
            assert_close(first, VALUES)
    with pytest.raises(ga.ParameterMismatchError, match="must be a DTensor"):
        total += VALUES


@on(2)
def what_cannot_take_a_dtensor_says_so(world):
    x = world.spread(VALUES)
    for call in (
        lambda: all_reduce(x if world.last else VALUES),
        lambda: wire.encode_binary(wire.GradientBatch.from_gradients(x, "session", 0)),
        lambda: ga.grad(lambda x: x[0].sum())(x),
        lambda: ga.SGD(VALUES.clone()).step(x),
    ):
        with pytest.raises(ga.GradArrayError, match="a DTensor"):
            call()
    for kind in (ga.Muon, ga.Adafactor, ga.LBFGS, lambda x: ga.minimize(torch.sum, x)):
        with pytest.raises(ga.InvalidArgumentError, match="needs all of 'x'"):
            kind(x)
    squares = ga.jit(lambda x: (x * x).sum())
    for factor in range(4):
        assert math.isclose(whole(squares(x * factor)), (NORM * factor) ** 2)
