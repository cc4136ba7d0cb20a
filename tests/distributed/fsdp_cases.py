"""gradarray.torch under FSDP2, FSDP1 and ZeroRedundancyOptimizer. Every rank runs each case."""

import contextlib
import copy
import io
import math
import pickle
import re
import warnings
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from fsdp_twins import LIMIT, Reference, backward, loss_of, new_model, on, train_both, whole
from torch.distributed.checkpoint.state_dict import (
    _init_optim_state,
    get_optimizer_state_dict,
    get_state_dict,
    set_optimizer_state_dict,
    set_state_dict,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, ShardingStrategy, fully_shard
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import gradarray as ga
import gradarray.torch as gat
from gradarray._backends.portable import PortableBackend
from gradarray._containers.shards import shard_of

CLIPPED = {"lr": 0.05, "max_norm": LIMIT}
TENSOR_PARALLEL = {"0": ColwiseParallel(), "2": RowwiseParallel()}


def fsdp1(model=None, **options):
    model = new_model() if model is None else model
    return FullyShardedDataParallel(model, device_id=torch.device("cpu"), **options)


def check_fsdp1(model, reference):
    with FullyShardedDataParallel.summon_full_params(model):
        reference.check(model)


def save(model, opt, path):
    dcp.save(dict(zip("mo", get_state_dict(model, opt), strict=True)), checkpoint_id=path)


def load(model, opt, path):
    state = dict(zip("mo", get_state_dict(model, opt), strict=True))
    dcp.load(state, checkpoint_id=path)
    set_state_dict(model, opt, model_state_dict=state["m"], optim_state_dict=state["o"])


def reference_after(steps):
    reference = Reference()
    for step in range(steps):
        reference.step(step)
    return reference


@on(2, 3)
def fsdp2_matches_torch_in_the_kernels(world):
    model, reference = world.fsdp2(), Reference()
    opt = gat.AdamW(model.parameters(), **CLIPPED)
    with mock.patch.object(PortableBackend, "bind", side_effect=AssertionError):
        train_both(world, model, opt, reference)
    reference.check(model)
    record = opt.state[model[2].weight]
    assert (record["step"], record["exp_avg"].placements) == (3, model[2].weight.placements)
    assert not isinstance(opt.state[model[0].bias]["exp_avg"], DTensor)


@on(2)
def fsdp2_takes_every_elementwise_rule_and_backend(world):
    names = ["Adadelta", "Adagrad", "Adam", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop"]
    for name, backend in zip([*names, "SGD"], ["auto", "portable", "torch"] * 4, strict=False):
        options = {"momentum": 0.9} if name == "SGD" else {}
        model, reference = world.fsdp2(), Reference(getattr(torch.optim, name), **options)
        opt = getattr(gat, name)(model.parameters(), **CLIPPED, **options)
        ga.set_backend(backend)
        train_both(world, model, opt, reference, range(1))
        opt.load_state_dict(opt.state_dict())
        train_both(world, model, opt, reference, range(1, 2))
        ga.set_backend("auto")
        reference.check(model)


@on(3)
def fsdp2_is_saved_by_both_adamws(world):
    for name, kind in {"ours": gat.AdamW, "theirs": torch.optim.AdamW}.items():
        model = world.fsdp2()
        opt = kind(model.parameters(), lr=0.05)
        for step in range(2):
            backward(model, step, world)
            norm = math.hypot(*(whole(param.grad).norm() for param in model.parameters()))
            for param in model.parameters():
                param.grad *= LIMIT / norm
            opt.step()
        save(model, opt, world.folder / name)


@on(2)
def fsdp2_resumes_on_fewer_ranks_and_across_adamws(world):
    for name in ("ours", "theirs"):
        model, reference = world.fsdp2(), reference_after(2)
        opt = gat.AdamW(model.parameters(), max_norm=LIMIT)
        load(model, opt, world.folder / name)
        train_both(world, model, opt, reference, range(2, 4))
        reference.check(model)
    model, reference = world.fsdp2(), reference_after(2)
    opt = torch.optim.AdamW(model.parameters())
    load(model, opt, world.folder / "ours")
    backward(model, 2, world)
    norm = reference.step(2)
    for param in model.parameters():
        param.grad *= LIMIT / norm
    opt.step()
    reference.check(model)


@on(2)
def fsdp2_resumes_master_weights_and_small_state_exactly(world):
    options = {**CLIPPED, "master_weights": True, "state_dtype": "bfloat16"}
    models = [world.fsdp2(new_model(torch.bfloat16)) for _ in range(2)]
    first, second = (gat.AdamW(model.parameters(), **options) for model in models)
    for step in range(3):
        backward(models[0], step, world)
        first.step()
        if step == 1:
            save(models[0], first, world.folder / "small")
    load(models[1], second, world.folder / "small")
    backward(models[1], 2, world)
    second.step()
    for one, other in zip(*(model.parameters() for model in models), strict=True):
        assert torch.equal(whole(one), whole(second.state[other]["master"]).bfloat16())
        for key, value in first.state[one].items():
            assert torch.equal(whole(value), whole(second.state[other][key]))
    assert first.state[models[0][0].weight]["exp_avg"].dtype is torch.bfloat16


@on(2)
def fsdp2_loads_a_whole_state_and_refuses_another_ranks(world):
    reference = reference_after(2)
    model = world.fsdp2(copy.deepcopy(reference.model))
    opt = gat.AdamW(model.parameters(), max_norm=LIMIT)
    opt.load_state_dict(reference.opt.state_dict())
    saved = world.from_all(opt.state_dict())
    with pytest.raises(ga.CheckpointError, match="another rank's part"):
        opt.load_state_dict(saved[1 - world.rank])
    opt.load_state_dict(saved[world.rank])
    train_both(world, model, opt, reference, range(2, 4))
    reference.check(model)


@on(4)
def two_dimensional_meshes_match_torch(world):
    grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    model, reference = world.fsdp2(mesh=grid), Reference()
    train_both(world, model, gat.AdamW(model.parameters(), **CLIPPED), reference)
    reference.check(model)

    # Strided shards, beside a layer that lies on one axis only.
    model = torch.nn.Sequential(*new_model(hidden=6), torch.nn.Linear(1, 1, dtype=torch.float64))
    reference = Reference(model=model)
    parallelize_module(model, grid["tp"], TENSOR_PARALLEL)
    fully_shard(model, mesh=grid["dp"])
    assert [p.device_mesh.ndim for p in model.parameters()] == [2, 2, 2, 2, 1, 1]
    opt = gat.AdamW(model.parameters(), max_norm=LIMIT)
    opt.load_state_dict(reference.opt.state_dict())
    for step in range(3):
        opt.zero_grad()
        loss_of(model, step, world.rank // 2, 2).backward()
        opt.step()
        assert math.isclose(opt.step_info.grad_norm, reference.step(step), rel_tol=1e-5)
        # Each rank cuts its own strided part out of the whole state.
        opt.load_state_dict(reference.opt.state_dict())
    reference.check(model)


def check_overflow(world, model, opt, scaler, reference):
    """The second of three steps has a NaN on the last rank that holds any gradient."""
    for step in range(3):
        backward(model, step, world, scaler.scale)
        grads = [getattr(p.grad, "_local_tensor", p.grad) for p in model.parameters()]
        grads = [grad for grad in grads if grad is not None and grad.numel()]
        holders = [rank for rank, has in enumerate(world.from_all(bool(grads))) if has]
        if step == 1 and world.rank == holders[-1]:
            grads[0].view(-1)[0] = math.nan
        scaler.step(opt)
        scaler.update()
        assert opt.step_info.skipped == (step == 1)
        assert scaler.get_scale() == (4 if step else 8)
        if step != 1 and (norm := reference.step(step)) and opt.max_norm:
            assert math.isclose(opt.step_info.grad_norm, norm, rel_tol=1e-4)


@on(3, 4)
def an_overflow_on_one_rank_skips_on_all(world):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("a", "b")) if world.size == 4 else None
    # The scaler itself cannot take plain tensors beside DTensors.
    model = fully_shard(new_model(torch.float32), mesh=mesh or world.mesh)
    opt = gat.AdamW(model.parameters(), **CLIPPED)
    reference = Reference(model=new_model(torch.float32))
    check_overflow(world, model, opt, torch.amp.GradScaler("cpu", 8), reference)
    reference.check(model)


@on(2, 3)
def fsdp1_matches_one_process(world):
    for original in (False, True):
        plain, reference = new_model(), Reference()
        ignored = None if original else [plain[0].bias]
        model = fsdp1(plain, use_orig_params=original, ignored_states=ignored)
        opt = gat.AdamW(model.parameters(), **CLIPPED, norm_group=model.process_group)
        train_both(world, model, opt, reference, range(2))
        saved = get_optimizer_state_dict(model, opt)
        opt = gat.AdamW(model.parameters(), max_norm=LIMIT, norm_group=model.process_group)
        set_optimizer_state_dict(model, opt, saved)
        train_both(world, model, opt, reference, range(2, 4))
        check_fsdp1(model, reference)


@on(3)
def fsdp1_skips_together_with_a_rank_that_has_no_gradients(world):
    # The first rank's shard is all frozen.
    for scaler in (torch.amp.GradScaler, ShardedGradScaler):
        plain = new_model(torch.float32, hidden=1)
        plain[0].requires_grad_(False)
        reference, model = Reference(model=plain), fsdp1(plain, use_orig_params=True)
        opt = gat.AdamW(model.parameters(), **CLIPPED, norm_group=dist.group.WORLD)
        check_overflow(world, model, opt, scaler("cpu", 8), reference)
        assert not all(world.from_all(bool(opt.state)))
        # This steps on the rank without state alone.
        _init_optim_state(opt)
        check_fsdp1(model, reference)


@on(2)
def fsdp1_without_a_group_leaves_overflows_to_its_own_scaler(world):
    model = fsdp1(new_model(torch.float32))
    opt = gat.AdamW(model.parameters())
    check_overflow(world, model, opt, ShardedGradScaler("cpu", 8), Reference())


@on(2, 3)
def zero_matches_one_process_and_resumes(world):
    # With two parameters, the third rank gets none.
    models = [torch.nn.Sequential(new_model(hidden=1)[0]) for _ in range(2)]
    reference, options = Reference(model=models[0]), {**CLIPPED, "norm_group": dist.group.WORLD}
    first, second = (ZeroRedundancyOptimizer(m.parameters(), gat.AdamW, **options) for m in models)
    train_both(world, models[0], first, reference, range(2), lambda zero: zero.optim.step_info)
    first.consolidate_state_dict()
    file = io.BytesIO()
    torch.save(None if world.rank else first.state_dict(), file)
    second.load_state_dict(torch.load(io.BytesIO(world.from_all(file.getvalue())[0])))
    models[1].load_state_dict(models[0].state_dict())
    train_both(world, models[1], second, reference, range(2, 4), lambda zero: zero.optim.step_info)
    reference.check(models[1])


@on(2)
def clipping_hidden_shards_without_a_group_warns(world):
    for original in (False, True):
        with pytest.warns(UserWarning, match="FSDP.*norm_group=model.process_group") as caught:
            gat.SGD(fsdp1(use_orig_params=original).parameters(), max_norm=1)
        assert caught[-1].filename == __file__
        with pytest.warns(UserWarning, match="sees only this rank's share"):
            ga.SGD(fsdp1(use_orig_params=original).named_parameters())
        with pytest.warns(UserWarning, match="only this rank's share"):
            ga.Gradients.from_torch(fsdp1(use_orig_params=original))
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            unsharded = fsdp1(use_orig_params=original, sharding_strategy=ShardingStrategy.NO_SHARD)
        gat.SGD(unsharded.parameters(), max_norm=1)
    with pytest.raises(ga.InvalidArgumentError, match="NO_SHARD"):
        gat.SGD(unsharded.parameters(), norm_group=dist.group.WORLD)
    zero = ZeroRedundancyOptimizer(new_model().parameters(), gat.SGD)
    zero.step()
    with pytest.warns(UserWarning, match="ZeroRedundancyOptimizer.*norm_group="):
        zero.step(max_norm=1)
    zero.step(max_norm=1)


@on(2)
def methods_that_need_whole_parameters_refuse_the_wrappers(world):
    for model in (world.fsdp2(), fsdp1(), fsdp1(use_orig_params=True)):
        for kind in (gat.Muon, gat.Adafactor, gat.LBFGS):
            with pytest.raises(ga.InvalidArgumentError, match=r"needs all of .* sharded"):
                kind(model.parameters())
    with pytest.raises(ga.InvalidArgumentError, match="needs whole rows"):
        gat.RowAdagrad(model.parameters())
    with pytest.raises(ga.InvalidArgumentError, match="LBFGS needs all"):
        ZeroRedundancyOptimizer(new_model().parameters(), gat.LBFGS)
    with pytest.raises(ga.InvalidArgumentError, match="use state_dtype='bfloat16'"):
        gat.AdamW(world.fsdp2().parameters(), state_dtype="int8")


@on(2)
def every_optimizer_takes_a_group_and_its_copies_keep_it(world):
    @ga.define_optimizer()
    def Plain(xp, step, param, grad, *, lr=1.0):
        return param - lr * grad

    kinds = [getattr(gat, name) for name in gat.__all__ if name not in ("LBFGS", "adapt")]
    for kind in (*kinds, gat.adapt(Plain)):
        param = torch.zeros(1, 1, requires_grad=True)
        opt = kind([param], max_norm=1, norm_group=dist.group.WORLD)
        pickled = [pickle.loads(pickle.dumps(opt))] if kind in kinds else []
        for each in (opt, copy.deepcopy(opt), *pickled):
            each.load_state_dict(pickle.loads(pickle.dumps(opt.state_dict())))
            grad = torch.full((1, 1), 3.0 + world.rank)
            each.param_groups[0]["params"][0].grad = (
                grad.to_sparse(1) if kind is gat.SparseAdam else grad
            )
            each.step()
            assert (each.step_info.grad_norm, each.norm_group) == (5, dist.group.WORLD)
    opt.norm_group = None
    opt.step()
    assert opt.step_info.grad_norm == 3 + world.rank


@on(2)
def the_manuals_example_runs(world):
    page = (Path(__file__).parents[2] / "docs/torch.md").read_text("utf-8")
    code, names = re.search(r"## Sharded models.*?```py\n(.*?)```", page, re.S)[1], {}
    in_this_group = mock.patch.multiple(dist, init_process_group=int, destroy_process_group=int)
    with in_this_group, contextlib.chdir(world.folder):
        exec(code, names)
    assert names["opt"].state[names["model"].weight]["step"] == 20


@on(4)
def fsdp1_counts_hybrid_shards_once(world):
    grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("copies", "shards"))
    model = fsdp1(device_mesh=grid, sharding_strategy=ShardingStrategy.HYBRID_SHARD)
    opt = gat.AdamW(model.parameters(), **CLIPPED, norm_group=model.process_group)
    train_both(world, model, opt, reference := Reference())
    check_fsdp1(model, reference)


@on(4)
def the_regions_of_uneven_strided_shards_hold_their_values(world):
    grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    for hidden in (1, 3, 7):
        model = parallelize_module(new_model(hidden=hidden), grid["tp"], TENSOR_PARALLEL)
        fully_shard(model, mesh=grid["dp"])
        pairs = zip(model.parameters(), new_model(hidden=hidden).parameters(), strict=True)
        for param, values in pairs:
            shard = shard_of(param)
            assert torch.equal(shard.local.flatten(), values[shard.region].flatten())
