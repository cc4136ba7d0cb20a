"""One of three ranks: runs every scenario of sharded checkpoints, and notes those that passed.

The first two ranks also form a group, and each rank can train the whole model by itself.
"""

import errno
import json
import os
import shutil
import sys
import tracemalloc
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from scenarios import Scenarios

import gradarray as ga
from gradarray._checkpoint import container
from gradarray._checkpoint.folder import Folder
from gradarray._checkpoint.placement import Ranks
from gradarray._collectives import engine_for
from gradarray.distributed import ShardedTable, all_reduce

FIXTURE = Path(__file__).parents[1] / "fixtures" / "checkpoint_v3_sharded"
SCENARIOS = Scenarios()
scenario = SCENARIOS.add


@dataclass
class World:
    """One that has no group is a process by itself, with plain arrays."""

    rank: int = 0
    size: int = 1
    group: object = None
    # The first two ranks' world; the third is by itself.
    smaller: "World | None" = None

    @property
    def last(self):
        return self.rank == self.size - 1

    def table(self, whole):
        if self.group is None:
            return whole.copy()
        return ShardedTable(whole[self.rank :: self.size].copy(), len(whole), self.group)

    def wait(self):
        engine_for(self.group).gather(np.zeros(1))

    def once(self, action):
        self.wait()
        if not self.rank:
            action()
        self.wait()


ALONE = World()


def new_run(world, seed=0, height=200, dtype="f4", **options):
    rng = np.random.default_rng(seed)
    shapes = {"items": (height, 8), "bias": (height,), "users": (height, 9), "tiny": (2, 3)}
    p = {name: world.table(rng.normal(size=shape).astype(dtype)) for name, shape in shapes.items()}
    return ga.combine(
        ga.RowAdagrad({"items": p["items"], "bias": p["bias"]}, biases={"items": "bias"}),
        ga.Adam({"users": p["users"], "tied": p["users"]}, ga.schedules.linear(1, 0, 9), **options),
        ga.NAdam({"tiny": p["tiny"], "w": rng.normal(size=(3, 2)), "n": np.array(seed)}),
    )


def train(world, opt, steps):
    """Each rank gives its own rows of one gradient, so the result is the same on any split."""
    for step in steps:
        rng, grads = np.random.default_rng(step), {"w": np.full((3, 2), step + 1.0)}
        for name in ("items", "bias", "users", "tiny"):
            height, *inner = shape = opt.params[name].shape
            ids = rng.integers(height, size=5)
            values, own = rng.normal(size=(5, *inner)).astype("f4"), ids % world.size == world.rank
            grads[name] = ga.SparseRows(ids[own], values[own], shape)
        opt.step(grads)
    return opt


def snapshot(opt):
    """This rank's parameters and state."""
    local = {name: getattr(leaf, "local", leaf).copy() for name, leaf in opt.params.items()}
    return {"params": local, **opt.state_dict()["state"]}


def share(world, whole):
    """What `snapshot` is on this rank, for an optimizer that holds the whole model."""

    def cut(name, value):
        is_sharded = name not in ("w", "n") and np.ndim(value)
        return value[world.rank :: world.size] if is_sharded else value

    return {
        outer: {key: cut(key if outer == "params" else outer, v) for key, v in values.items()}
        for outer, values in snapshot(whole).items()
    }


def save(path, opt, **options):
    ga.save(path, params=opt.params, optimizer=opt, **options)


def loaded(path, opt):
    ga.load(path, params=opt.params, optimizer=opt)
    return opt


def check_holds(world, path, steps, **options):
    """The checkpoint has the run after so many steps, whichever ranks load it."""
    whole = train(ALONE, new_run(ALONE, **options), range(steps))
    for ranks in (world, world.smaller):
        opt = loaded(path, new_run(ranks, 1, **options))
        np.testing.assert_equal(snapshot(opt), share(ranks, whole))
    world.wait()


def names(folder):
    return sorted(os.listdir(folder))


@scenario
def training_resumes_on_any_number_of_ranks(world):
    unbroken = train(ALONE, new_run(ALONE), range(5))
    for source in (world, world.smaller):
        path, scaler = f"from {source.size}", ga.LossScaler(8)
        save(path, train(source, new_run(source), range(3)), scaler=scaler, extra={"step": 3})
    world.wait()
    assert (len(names("from 3")), len(names("from 2")), os.path.isfile("from 1")) == (4, 3, True)
    for path in ("from 3", "from 2", "from 1"):
        for ranks in (world, world.smaller):
            opt, scaler = new_run(ranks, 1), ga.LossScaler()
            assert ga.load(path, params=opt.params, optimizer=opt, scaler=scaler) == {"step": 3}
            assert scaler.scale == 8
            train(ranks, opt, range(3, 5))
            np.testing.assert_equal(snapshot(opt), share(ranks, unbroken))


@scenario
def a_run_with_lookups_and_clipping_resumes_exactly(world):
    def run(opt, steps):
        for step in steps:
            ids = np.random.default_rng([step, world.rank]).integers(200, size=world.rank)
            grads = ga.grad(lambda p, i: (ga.embedding(p["items"], i).sum() * p["w"]).sum() ** 2)
            params = {name: opt.params[name] for name in ("items", "w")}
            opt.step(all_reduce(grads(params, ids), world.group, params=params), max_norm=1)
        return opt

    save("run", opt := run(new_run(world), range(2)))
    resumed = loaded("run", new_run(world, 1))
    np.testing.assert_equal(snapshot(run(resumed, [2, 3])), snapshot(run(opt, [2, 3])))


@scenario
def the_optimizer_alone_is_collective_and_each_rank_keeps_its_extra(world):
    opt, resumed = train(world, new_run(world), range(2)), new_run(world)
    ga.save("run", optimizer=opt, extra=world.rank)
    assert (ga.load("run", optimizer=resumed), ga.load("run")) == (world.rank, 0)
    np.testing.assert_equal(resumed.state_dict(), opt.state_dict())


@scenario
def small_state_loads_where_its_blocks_are_whole(world):
    for dtype in ("bfloat16", "int8"):
        save("run", opt := train(world, new_run(world, state_dtype=dtype), range(2)))
        whole = loaded("run", new_run(ALONE, 1, state_dtype=dtype))
        np.testing.assert_equal(snapshot(opt), share(world, whole))
        world.wait()

    def narrow(ranks):
        tables = {"t": np.ones((900, 2), "f4"), "tiny": np.ones(2, "f4")}
        return ga.Adam({name: ranks.table(t) for name, t in tables.items()}, state_dtype="int8")

    opt = narrow(world)
    opt.step({"t": ga.SparseRows([world.rank], np.full((1, 2), world.rank + 1, "f4"), (900, 2))})
    save("narrow", opt)
    np.testing.assert_equal(snapshot(loaded("narrow", narrow(world))), snapshot(opt))
    other = narrow(world.smaller)
    with pytest.raises(ga.CheckpointError, match=r"int8 state of '\w+'.*split as it was"):
        loaded("narrow", other)
    with pytest.warns(UserWarning, match="'t'"):
        ga.warm_start("narrow", other.params, other)
    assert snapshot(other)["t"]["step"] == 0
    assert snapshot(other)["params"]["t"][0, 0] < 1


@scenario
def a_rank_holds_and_reads_only_its_share(world):
    local = np.memmap(f"table {world.rank}", "f4", "w+", shape=(700_000, 16))
    local[:, 0] = np.arange(world.rank, 2_100_000, 3)
    params = {"t": ShardedTable(local, 2_100_000, world.group), "w": np.ones(200_000)}
    read, sizes = container.File.read_into, []

    def counting(file, out, offset):
        sizes.append(out.nbytes)
        read(file, out, offset)

    tracemalloc.start()
    ga.save("full", params=params)
    local[::100, 1] = 1
    ga.save("next", params=params, base="full")
    local[:, :2] = -1
    with mock.patch.object(container.File, "read_into", counting):
        ga.load("next", params=params)
    assert (local[:, 0] == np.arange(world.rank, 2_100_000, 3)).all()
    assert local[:, 1].sum() == local[::100, 1].sum() == 7000
    assert tracemalloc.get_traced_memory()[1] < local.nbytes / 3
    # Once to verify, and once to load.
    assert sum(sizes) < 2.05 * (local.nbytes + params["w"].nbytes)
    full, changes = (sum(f.stat().st_size for f in Path(p).iterdir()) for p in ("full", "next"))
    assert full < 3 * local.nbytes + 1.1 * params["w"].nbytes
    assert changes < 0.011 * full
    if world.smaller.size == 2:
        local = np.memmap(f"half {world.rank}", "f4", "w+", shape=(1_050_000, 16))
        params["t"] = ShardedTable(local, 2_100_000, world.smaller.group)
        tracemalloc.reset_peak()
        ga.load("next", params=params)
        assert tracemalloc.get_traced_memory()[1] < local.nbytes / 4
        assert (local[:, 0] == np.arange(world.rank, 2_100_000, 2)).all()
    tracemalloc.stop()


@scenario
def a_chain_may_mix_splits_and_be_moved(world):
    world.once(lambda: os.mkdir("chain"))
    for step, size in enumerate([1, 3, 2, 3, 1]):
        ranks = world if size == 3 else world.smaller
        if ranks.size == size:
            opt = train(ranks, new_run(ranks), range(step))
            save(f"chain/{step}", opt, base=f"chain/{step - 1}" if step else None)
        world.wait()
    world.once(lambda: os.rename("chain", "moved"))
    for step in range(5):
        check_holds(world, f"moved/{step}", step)


@scenario
def saving_over_the_chain_keeps_every_name_loadable(world):
    opt, last, steps = new_run(world), None, {}
    for step, name in enumerate("aabcaa"):
        save(name, train(world, opt, [step]), base=last)
        steps[name], last = step + 1, name
        for other, count in steps.items():
            check_holds(world, other, count)
    # One process rewrites a folder, and the ranks rewrite a file.
    world.once(lambda: save("file", new_run(ALONE)))
    save("folder", train(world, new_run(world), [0]), base="file")
    world.once(lambda: save("file", train(ALONE, new_run(ALONE), range(2)), base="folder"))
    check_holds(world, "folder", 1)
    save("folder", train(world, new_run(world), range(3)), base="file")
    check_holds(world, "file", 2)
    check_holds(world, "folder", 3)


@scenario
def saving_over_a_copy_made_of_links_leaves_the_original(world):
    if sys.platform == "win32":
        return  # links need a privilege
    save("run", opt := train(world, new_run(world), [0]))
    world.once(lambda: shutil.copytree(Path("run").absolute(), "copy", copy_function=os.symlink))
    save("copy", train(world, opt, [1]))
    check_holds(world, "run", 1)
    check_holds(world, "copy", 2)


@scenario
def an_interrupted_save_leaves_nothing_behind(world):
    together = Ranks.together

    def interrupted(ranks, work):
        result = together(ranks, work)
        if work.__name__ == "write_shards":
            raise KeyboardInterrupt
        return result

    with mock.patch.object(Ranks, "together", interrupted), pytest.raises(KeyboardInterrupt):
        save("run", new_run(world))
    world.wait()
    assert names(".") == []


@scenario
def a_grown_table_starts_warm_and_is_saved_as_changes(world):
    save("run", train(world, new_run(world), range(2)))
    world.once(lambda: save("plain", train(ALONE, new_run(ALONE), range(2))))
    whole = new_run(ALONE, 1, 211, "f8")
    ga.warm_start("plain", whole.params, whole)
    for path, ranks in (("run", world), ("run", world.smaller), ("plain", world)):
        opt = new_run(ranks, 1, 211, "f8")
        assert ga.warm_start(path, opt.params, opt) == (tuple(opt.params), (), ())
        np.testing.assert_equal(snapshot(opt), share(ranks, whole))
    opt = new_run(world, 1, 211)
    ga.warm_start("run", opt.params, opt)
    save("grown", opt, base="run")
    np.testing.assert_equal(snapshot(loaded("grown", new_run(world, 2, 211))), snapshot(opt))


@scenario
def a_bad_shard_raises_on_every_rank(world):
    def flip(path):
        data = path.read_bytes()
        path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))

    faults = {
        "is missing": Path.unlink,
        "checksum does not match": flip,
        "truncated": lambda path: path.write_bytes(path.read_bytes()[:-1]),
        "not the file that was saved": lambda path: shutil.copy(
            str(path).replace("-2.safe", "-1.safe"), path
        ),
    }
    for message, fault in faults.items():
        save("run", opt := train(world, new_run(world), [0]))
        save("next", train(world, opt, [1]), base="run")
        world.once(lambda fault=fault: fault(*Path("run").glob("*-2.safetensors")))
        for ranks, path in ((world, "run"), (world.smaller, "run"), (world, "next")):
            before = snapshot(opt := new_run(ranks, 1))
            for restore in (ga.load, ga.warm_start):
                with pytest.raises(ga.CheckpointError, match=f"shard .*{message}"):
                    restore(path, params=opt.params, optimizer=opt)
            np.testing.assert_equal(snapshot(opt), before)
        world.wait()
    for name in names("next"):
        with pytest.raises(ga.CheckpointError, match="give the folder"):
            ga.load(Path("next", name))


@scenario
def one_ranks_error_raises_on_all_and_changes_nothing(world):
    save("run", opt := train(world, new_run(world), [0]))
    world.once(Path("file").touch)
    files, good = names("run"), {"path": "run", "params": dict(opt.params), "optimizer": opt}
    train(world, opt, [1])
    for message, bad in [
        ("JSON", {"extra": {1, 2}}),
        ("file's name", {"path": 1}),
        ("folder's name must be the same", {"path": "other"}),
        ("base must be the same", {"base": "run"}),
        ("must be an array", {"params": {**opt.params, "w": "text"}, "optimizer": None}),
        ("'params/w', which is not sharded", {"params": {**opt.params, "w": np.ones((3, 2))}}),
        ("loss scale must be the same", {"scaler": ga.LossScaler()}),
        ("gradients differ", {"gradients": {"w": np.ones((3, 2))}}),
    ]:
        with pytest.raises(ga.InvalidArgumentError, match=message):
            ga.save(**good | (bad if world.last else {}))
    with pytest.raises(ga.InvalidArgumentError, match="need a folder"):
        save("file", opt)
    write = container.write
    # The disk fills during a shard, or during the index.
    for rank, key in ((2, "shard"), (0, "shards")):

        def filling(file, tensors, metadata, version, rank=rank, key=key):
            checksum = write(file, tensors, metadata, version)
            if world.rank == rank and key in metadata:
                raise OSError(errno.ENOSPC, "no space")
            return checksum

        for path in ("run", "new"):
            fails = pytest.raises(OSError, match="no space")
            with mock.patch.object(container, "write", filling), fails as caught:
                save(path, opt)
            assert caught.value.errno == errno.ENOSPC
    world.wait()
    assert (names("run"), names(".")) == (files, ["file", "run"])
    check_holds(world, "run", 1)

    before = snapshot(opt)
    opt.params["users"].local.flags.writeable = not world.last
    with pytest.raises(ga.InvalidArgumentError, match="read-only"):
        loaded("run", opt)
    with pytest.raises(ga.InvalidArgumentError, match="gradients differ"):
        ga.load("run", params=opt.params, gradients=ga.Gradients())
    np.testing.assert_equal(snapshot(opt), before)
    with pytest.raises(ga.CheckpointError, match=r"shape \(201,.*got \(200,"):
        loaded("run", new_run(world, height=201))


@scenario
def ranks_with_folders_of_their_own_are_told_to_share_one(world):
    os.makedirs(f"{world.rank}/old")
    for name in ("old", "new"):
        with pytest.raises(ga.CheckpointError, match="must share the folder"):
            save(f"{world.rank}/{name}", new_run(world))


@scenario
def every_rank_learns_of_a_load_that_is_half_done(world):
    save("run", opt := new_run(world))
    fill = OSError(errno.EIO, "bad disk") if world.last else container.Tensor.fill
    failing = mock.patch.object(container.Tensor, "fill", autospec=True, side_effect=fill)
    with failing, pytest.raises(OSError, match=r"bad disk\nthe load is half done"):
        loaded("run", opt)


def fixture_run(world):
    tables = {"table": np.zeros((7, 3), "f4"), "narrow": np.zeros(7, "f4")}
    table, narrow = map(world.table, tables.values())
    return ga.combine(
        ga.RowAdagrad({"table": table, "w": np.zeros(2, "f4")}),
        ga.Adam({"narrow": narrow}, state_dtype="int8"),
    )


@scenario
def version_3_folders_always_load(world):
    """They are never regenerated. Each rank's extra data holds every value that it saved."""
    for name in ("first", "second"):
        opt = fixture_run(world)
        extra = ga.load(FIXTURE / name, params=opt.params, optimizer=opt)
        assert json.loads(json.dumps(snapshot(opt), default=np.ndarray.tolist)) == extra


@scenario
def dtensors_load_on_any_mesh(world):
    if "mpi4py.MPI" in sys.modules:
        return
    import torch
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

    def placed(whole, mesh, placements):
        return distribute_tensor(whole, mesh, placements, src_data_rank=None) if mesh else whole

    def model(seed, mesh=None, placements=None):
        torch.manual_seed(seed)
        whole = {"a": torch.randn(7, 5), "b": torch.randn(2, 3, 1), "c": torch.randn(4, 900).half()}
        return {name: placed(value, mesh, placements) for name, value in whole.items()}

    def run(opt, steps, *where):
        for step in steps:
            opt.step(model(step, *where))
        return opt

    line, pair = DeviceMesh("cpu", [0, 1, 2]), DeviceMesh.from_group
    splits = [
        (line, [Shard(0)]),
        (line, [Shard(1)]),
        (line, [Replicate()]),
        (DeviceMesh("cpu", [[0], [1], [2]]), [Replicate(), Shard(0)]),
        (DeviceMesh("cpu", [[0, 1, 2]]), [Shard(0), Shard(1)]),
    ]
    smaller = (pair(world.smaller.group, "cpu"), [Shard(0)]) if world.smaller.size == 2 else ()
    unbroken = run(ga.AdamW(model(0)), [1, 2, 3])
    with pytest.raises(ga.InvalidArgumentError, match="gradient of 'a' is sharded"):
        ga.save("gradients", gradients=model(0, *splits[0]))
    # torch lets an empty shard have any shape.
    local = torch.empty(0) if world.last else torch.ones(1, 4)
    opt = ga.AdamW(DTensor.from_local(local, *splits[0], shape=(2, 4), stride=(4, 1)))
    save("empty", opt)
    local.zero_()
    loaded("empty", opt)
    assert local.all()
    for number, source in enumerate(splits):
        opt = run(ga.AdamW(model(0, *source)), [1], *source)
        save(base := f"base {number}", opt)
        save(str(number), run(opt, [2], *source), base=base)
        values = sum(p.numel() for p in unbroken.params.values())
        assert sum(f.stat().st_size for f in Path(base).iterdir()) < 1.2 * 12 * values
        for target in (splits[number - 1], smaller):
            opt = run(loaded(str(number), ga.AdamW(model(9, *target))), [3], *target)
            for name, leaf in opt.params.items():
                expected = placed(unbroken.params[name], *target or (None, None))
                assert torch.equal(*(x.to_local() if target else x for x in (leaf, expected)))


def die_while_saving(world):
    """The last rank is killed in the middle of its shard, which ends the job."""
    opt, write = train(world, new_run(world), [0]), container.write
    save("run", opt)

    def dying(file, *arguments):
        if world.last:
            file.write(b"half")
            file.flush()
            os._exit(9)
        return write(file, *arguments)

    # A launcher may end the others before they have tidied up.
    with mock.patch.object(container, "write", dying), mock.patch.object(Folder, "abandon"):
        save("run", train(world, opt, [1]))


def main(engine, folder):
    if engine == "mpi":
        from mpi4py import MPI

        rank, group = MPI.COMM_WORLD.rank, MPI.COMM_WORLD
        pair = group.Split(rank // 2)
    else:
        import torch.distributed as dist

        dist.init_process_group("gloo")
        rank, group, pair = dist.get_rank(), dist.group.WORLD, dist.new_group([0, 1])
    world = World(rank, 3, group, World(rank, 2, pair) if rank < 2 else ALONE)

    def attempt(name, run):
        Path(folder, name).mkdir(exist_ok=True)
        os.chdir(Path(folder, name))
        run(world)
        world.once(lambda: shutil.rmtree(Path(folder, name), ignore_errors=True))

    Scenarios(SCENARIOS, killed=die_while_saving).run(attempt, folder, rank)


if __name__ == "__main__":
    main(*sys.argv[1:])
