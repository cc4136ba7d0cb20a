"""One rank: runs every scenario of sharded tables, and notes those that passed.

Each rank also trains the whole model on the whole batch by itself, which gives the answer.
"""

import contextlib
import copy
import itertools
import sys
import tracemalloc
import warnings
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from libraries import Lib, assert_close, assert_equal, host
from scenarios import Scenarios

import gradarray as ga
from gradarray._collectives import engine_for
from gradarray.distributed import ShardedTable, all_reduce

SCENARIOS = Scenarios()
scenario = SCENARIOS.add
HEIGHT, WIDTH = 23, 8


@dataclass
class World:
    rank: int
    size: int
    group: object
    lib: Lib
    folder: Path

    @property
    def last(self):
        return self.rank == self.size - 1

    def table(self, whole, dtype=None):
        local = self.lib.array(whole[self.rank :: self.size], dtype)
        return ShardedTable(local, len(whole), self.group)

    def reduce(self, grads, params):
        return all_reduce(grads, self.group, mean=False, params=params)

    @contextlib.contextmanager
    def traffic(self):
        """The bytes that each all-to-all sends to other ranks."""
        kind, sent = type(engine_for(self.group)), []
        original = kind.all_to_all

        def counting(engine, mine, counts, *rest):
            sent.append((sum(counts) - counts[self.rank]) * mine.itemsize)
            return original(engine, mine, counts, *rest)

        with mock.patch.object(kind, "all_to_all", counting):
            yield sent

    def check_usable(self):
        table = self.table(np.arange(7.0))
        assert_equal(ga.embedding(table, [6, self.rank]), np.array([6.0, self.rank]))


def start(height=HEIGHT):
    rng = np.random.default_rng(0)
    shapes = {"items": (height, WIDTH), "bias": (height,), "w": (WIDTH, WIDTH)}
    return {name: rng.normal(size=shape) / 3 for name, shape in shapes.items()}


def models(world, dtype=None, height=HEIGHT):
    """The same model twice: whole, and sharded."""
    whole = {name: world.lib.array(x, dtype) for name, x in start(height).items()}
    tables = {name: world.table(start(height)[name], dtype) for name in ("items", "bias")}
    return whole, {**tables, "w": world.lib.array(start(height)["w"], dtype)}


def loss(p, history, candidates):
    """A sum over the examples, through all three lookups."""
    xp = ga.array_namespace(p["w"])
    user = xp.tanh(ga.embedding_bag(p["items"], history, padding_id=-1) @ p["w"])
    scores = ga.embedding_dot(p["items"], candidates, user) + ga.embedding(p["bias"], candidates)
    best = ga.embedding_bag(p["items"], candidates, mode="max")
    first = ga.embedding(p["items"], history[:, 0], padding_id=-1)
    return xp.sum(ga.softplus(scores)) + xp.sum(best * first)


def batches(size, height=HEIGHT):
    """For each step, every rank's examples."""
    rng = np.random.default_rng(1)

    def batch(count, stride=1):
        history, candidates = (rng.integers(-(-height // stride), size=(count, k)) for k in (4, 3))
        return np.where(rng.random(history.shape) < 0.2, -1, history * stride), candidates * stride

    yield [batch(5) for _ in range(size)]
    # Only rank 0 owns any of the rows.
    yield [batch(5, stride=size) for _ in range(size)]
    yield [batch(0 if rank else 5) for rank in range(size)]
    yield [batch(0) for _ in range(size)]
    yield [batch(5 + rank) for rank in range(size)]
    yield [batch(5) for _ in range(size)]


def with_row_adagrad(p, **options):
    tables = {name: p[name] for name in ("items", "bias")}
    rows = ga.RowAdagrad(tables, lr=0.1, decay=0.99, biases={"items": "bias"}, **options)
    return ga.combine(rows, ga.AdamW({"w": p["w"]}, lr=0.01, **options))


def check_training(world, make_optimizer, transform=ga.grad, height=HEIGHT):
    whole, sharded = models(world, height=height)
    alone, together = make_optimizer(whole), make_optimizer(sharded)

    def scaled(p, *batch):
        return 1024 * loss(p, *batch)

    gradient = transform(scaled)
    for step, everyone in enumerate(batches(world.size, height)):
        joined = [world.lib.array(np.concatenate(part)) for part in zip(*everyone, strict=True)]
        options = {"grad_scale": 1024.0, "max_norm": 1.5 if step % 2 else 1e3}
        expected = alone.step(ga.grad(scaled)(whole, *joined), **options)
        with world.traffic() as sent:
            grads = gradient(sharded, *map(world.lib.array, everyone[world.rank]))
        assert len(sent) == 3 * 5, "each of the five lookups is made once"
        found = together.step(world.reduce(grads, sharded), **options)
        assert not found.skipped
        assert found.grad_norm == pytest.approx(expected.grad_norm, rel=1e-11)
    for name in ("items", "bias"):
        assert_close(sharded[name].gather(), whole[name], rtol=1e-9, atol=1e-12)
        assert together.params[name] is sharded[name]
    assert_close(sharded["w"], whole["w"], rtol=1e-9, atol=1e-12)
    assert np.abs(host(whole["items"]) - start(height)["items"]).max() > 1e-3


@scenario
def a_table_with_a_bias_beside_dense_layers_matches_one_process(world):
    check_training(world, with_row_adagrad)


@scenario
def every_shard_counts_the_same_steps(world):
    check_training(world, lambda p: ga.NAdam(p, lr=0.01))


@scenario
def a_rank_may_own_no_row_at_all(world):
    check_training(world, with_row_adagrad, height=world.size - 1)


@scenario
def jit_makes_each_lookup_once(world):
    check_training(world, with_row_adagrad, lambda f: ga.grad(ga.jit(f)))
    check_training(world, with_row_adagrad, lambda f: ga.jit(ga.grad(f), check=True))


@scenario
def remat_makes_each_lookup_once(world):
    check_training(world, with_row_adagrad, lambda f: ga.grad(ga.remat(f)))
    check_training(world, with_row_adagrad, lambda f: ga.grad(ga.jit(ga.remat(ga.remat(f)))))


@scenario
def a_jitted_function_inside_another_makes_each_lookup_once(world):
    def inside(f):
        inner = ga.jit(f)
        return lambda *args: inner(*args)

    check_training(world, with_row_adagrad, lambda f: ga.grad(inside(f)))
    check_training(world, with_row_adagrad, lambda f: ga.grad(ga.jit(ga.remat(inside(f)))))


@scenario
def a_tape_accumulates_gradients(world):
    def on_a_tape(f):
        def gradient(p, *batch):
            tape = ga.Tape()
            return tape.backward(f(tape.watch(p), *batch), into=ga.Gradients.zeros_like(p))

        return gradient

    check_training(world, with_row_adagrad, on_a_tape)


@scenario
def one_recording_serves_any_ids_and_sees_the_table_change(world):
    whole, rng = start()["items"], np.random.default_rng(world.rank)
    table = world.table(whole)

    @ga.jit
    def pooled(ids, offsets, single):
        return ga.embedding_bag(table, ids, offsets, mode="sum") + ga.embedding(table, single)

    constant = ga.jit(lambda x: x * ga.embedding(table, [3]))
    for count in range(4, 30):
        ids, single = rng.integers(HEIGHT, size=count), rng.integers(HEIGHT, size=2)
        found = pooled(*map(world.lib.array, (ids, [0, 3], single)))
        assert_close(found, np.add.reduceat(whole[ids], [0, 3]) + whole[single], atol=1e-12)
        assert_close(constant(world.lib.array(np.ones(1))), whole[[3]])
        whole, table.local[...] = whole + 1, table.local + 1
    assert pooled.explain().count("made because") == (not world.lib.on_gpu)


@scenario
def ranks_may_take_different_branches_after_a_lookup(world):
    whole = start()["items"]
    table = world.table(whole)

    @ga.jit
    def f(table, ids, sign):
        first = ga.embedding(table, ids)
        first = first * 2 if sign > 0 else -first
        return first + ga.embedding(table, ids + 1)

    for step in range(6):
        ids, sign = np.array([step, 2 * world.rank]), 1.0 if world.last and step % 2 else -1.0
        with world.traffic() as sent:
            found = f(table, world.lib.array(ids), sign)
        assert len(sent) == 6
        assert_close(found, whole[ids] * (2 if sign > 0 else -1) + whole[ids + 1])


@scenario
def ids_that_differ_between_the_runs_of_one_call_raise(world):
    table, counter = world.table(start()["items"]), iter(range(HEIGHT))
    f = ga.remat(lambda t: (ga.embedding(t, [next(counter)]) ** 2).sum())
    with pytest.raises(ga.InvalidArgumentError, match="outside the function"):
        ga.grad(f)(table)
    world.check_usable()


@scenario
def nan_on_one_rank_skips_on_all(world):
    _, p = models(world)
    opt, scaler = with_row_adagrad(p), ga.LossScaler(init_scale=8.0)
    # The NaN is in a row of rank 0 alone, and in no dense gradient.
    factor = np.nan if world.last else 1.0
    grads = ga.grad(lambda p: (factor * ga.embedding(p["items"], [0])).sum() + p["w"].sum())(p)
    info = opt.step(world.reduce(grads, p), grad_scale=scaler.scale)
    assert info.skipped
    assert_equal(p["items"].gather(), start()["items"])
    assert_equal(p["w"], start()["w"])
    assert {record["step"] for record in opt.state_dict()["state"].values()} == {0}


@scenario
def the_mean_and_the_containers_norms_cover_all_shards(world):
    _, p = models(world)
    grads = ga.grad(lambda p: ga.embedding(p["items"], [world.rank, 5]).sum() + p["w"].sum())(p)
    reduced = all_reduce(grads, params=p)
    expected = np.bincount([*range(world.size), *[5] * world.size], minlength=HEIGHT) / world.size
    mine = np.where(np.arange(HEIGHT) % world.size == world.rank, expected, 0)
    assert_close(reduced["items"].to_dense()[:, 0], mine)
    assert list(reduced) == ["w", "items"]
    norm = np.sqrt(WIDTH * (expected**2).sum() + WIDTH**2)
    total = ga.Gradients.zeros_like(p)
    total += reduced
    for container in reduced, total, copy.deepcopy(reduced), reduced.scaled_for(p, -1, "float64"):
        assert container.norm() == pytest.approx(norm)
    assert reduced.norm(1) == pytest.approx(WIDTH * expected.sum() + WIDTH**2)
    assert_close(reduced.clipped_by_norm(1.0)["w"], np.full((WIDTH, WIDTH), 1 / norm))
    with pytest.raises(ga.InvalidArgumentError, match="only once"):
        all_reduce(reduced, params=p)
    reduced["items"].values[...] = np.inf if world.last else 0.0
    assert not reduced.all_finite()


@scenario
def a_gradient_that_only_one_rank_has_reaches_its_owner(world):
    table = world.table(np.zeros((HEIGHT, 2)))
    rows = ga.SparseRows([0, 0], world.lib.array(np.ones((2, 2))), table.shape)
    ga.SGD({"t": table}, lr=1).step(world.reduce({"t": rows} if world.last else {}, {"t": table}))
    assert_equal(table.gather()[:2], np.array([[-2.0, -2.0], [0, 0]]))


@scenario
def tied_tables_and_frozen_ones(world):
    table, frozen = world.table(start()["items"]), world.table(start()["items"])
    p = ga.Parameters({"a": table, "b": table, "c": frozen}, frozen="c")

    def f(p):
        return sum(ga.embedding(p[name], [1]).sum() for name in "abc")

    for gradient in ga.grad(f), ga.grad(ga.jit(f)):
        grads = gradient(p)
        assert grads["b"] is grads["c"] is None
        ga.SGD(p, lr=1).step(world.reduce(grads, p))
    assert_close(table.gather()[1], start()["items"][1] - 4 * world.size)
    assert_equal(frozen.gather(), start()["items"])


@scenario
def stochastic_rounding_does_not_depend_on_the_ranks(world):
    rng = np.random.default_rng(2)
    # Each row comes from one rank, so that no sum is taken in another order.
    ids, values = rng.permutation(HEIGHT), rng.normal(size=(HEIGHT, WIDTH)).astype("f4")
    for make in with_row_adagrad, lambda p, **options: ga.Adam(p, lr=0.01, **options):
        whole, sharded = models(world, "float16")
        for p, part in (whole, slice(None)), (sharded, slice(world.rank, None, world.size)):
            rows, opt = world.lib.array(ids[part]), make(p, stochastic_rounding=True, seed=3)
            grads = {
                "items": ga.SparseRows(rows, world.lib.array(values[part]), (HEIGHT, WIDTH)),
                "bias": ga.SparseRows(rows, world.lib.array(values[part, 0]), (HEIGHT,)),
            }
            for _ in range(3):
                opt.step(grads if p is whole else world.reduce(grads, p))
        for name in grads:
            assert_equal(sharded[name].gather(), whole[name])


@scenario
def sixteen_bit_rows_are_fetched_exactly(world):
    for dtype in filter(world.lib.has, ("float16", "bfloat16")):
        whole = world.lib.array(start()["items"], dtype)
        table, ids = world.table(start()["items"], dtype), [4, 4, 22, world.rank]
        assert_equal(ga.embedding(table, ids), ga.embedding(whole, ids))
        assert_equal(ga.embedding_bag(table, [ids]), ga.embedding_bag(whole, [ids]))
        assert_equal(table.gather(), whole)


@scenario
def weights_get_their_gradient_even_beside_an_unused_nan(world):
    def f(p, ids):
        xp = ga.array_namespace(p["weights"])
        bags = ga.embedding_bag(p["items"], ids, weights=p["weights"])
        return xp.sum(xp.where(bags > 0, xp.sqrt(bags), 0.0))

    whole, sharded = models(world)
    ids, weights = world.lib.array([[1, 2], [world.rank, 9]]), world.lib.array(np.ones((2, 2)))
    with np.errstate(invalid="ignore"):
        expected = ga.grad(f)({**whole, "weights": weights}, ids)
        for gradient in ga.grad(f), ga.grad(ga.jit(f)):
            found = gradient({**sharded, "weights": weights}, ids)
            for name in "items", "weights":
                assert_close(found[name], expected[name])


@scenario
def bad_ids_on_one_rank_raise_on_all(world):
    table = world.table(start()["items"])
    ids = world.lib.array([[0, HEIGHT if world.last else 1]])

    def f(table, ids):
        return ga.embedding(table, ids).sum()

    fast = ga.grad(ga.jit(f))
    fast(table, ids * 0)
    for call in f, ga.embedding_bag, ga.grad(f), ga.jit(f), fast:
        with pytest.raises(ga.RowIndexError, match=f"row index {HEIGHT}"):
            call(table, ids)
        world.check_usable()
    with pytest.raises(ga.InvalidArgumentError, match="offsets"):
        ga.embedding_bag(table, [0, 1], [1 if world.last else 0])
    rows = ga.SparseRows(ids[0], world.lib.array(np.ones((2, WIDTH))), table.shape)
    with pytest.raises(ga.RowIndexError):
        world.reduce(rows, table)
    world.check_usable()


@scenario
def lookups_in_another_order_raise_on_all(world):
    p = {name: world.table(start()["items"]) for name in "ab"}
    with pytest.raises(ga.ParameterMismatchError, match="same order"):
        ga.grad(lambda p: ga.embedding(p["a" if world.last else "b"], [0]).sum())(p)
    with pytest.raises(ga.ParameterMismatchError, match="same order"):
        ga.embedding(p["a" if world.last else "b"], [0])
    with pytest.raises(ga.ParameterMismatchError, match="different table"):
        p["a" if world.last else "b"].gather()
    world.check_usable()


@scenario
def ranks_in_different_calls_raise_and_do_not_wait(world):
    _, p = models(world)
    opt, path = with_row_adagrad(p), world.folder / "never"
    grads = ga.grad(lambda p: ga.embedding(p["items"], [0]).sum())(p)
    reduced = world.reduce(grads, p)
    calls = {
        "lookup": lambda: ga.embedding(p["items"], [0]),
        "gather": p["items"].gather,
        "all_reduce": lambda: world.reduce(grads, p),
        "norm": reduced.norm,
        "step": lambda: opt.step(reduced),
        "save": lambda: ga.save(path, params=p),
        "load": lambda: ga.load(path, params=p),
    }
    for usual, odd in itertools.permutations(calls, 2):
        with pytest.raises(ga.InvalidArgumentError, match=f"{usual}.* while .*{odd}"):
            calls[odd if world.last else usual]()
    with pytest.raises(ga.ParameterMismatchError, match="different table"):
        p["bias" if world.last else "items"].gather()
    with pytest.raises(ga.ParameterMismatchError, match="different sharded parameters"):
        ga.SGD({"items": p["items"]} if world.last else p).step(reduced)
    assert_equal(p["items"].gather(), start()["items"])


@scenario
def ranks_may_list_their_parameters_in_another_order(world):
    check_training(world, lambda p: ga.NAdam(dict(sorted(p.items(), reverse=world.last))))
    _, p = models(world)
    grads = ga.grad(lambda p: ga.embedding(p["items"], [0]).sum())(p)
    ga.SGD(dict(sorted(p.items(), reverse=world.last)), lr=1).step(world.reduce(grads, p))
    assert_close(p["items"].gather()[0], start()["items"][0] - world.size)


@scenario
def a_jitted_function_communicates_at_every_call(world):
    table, x = world.table(np.arange(5.0)), world.lib.array(np.ones(5))
    f = ga.jit(lambda x: x + table.gather())
    # The other ranks' gradients are no argument, and this rank may have none.
    g = ga.jit(lambda x: world.reduce({"x": x} if world.last else {}, None)["x"])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "jit runs .* plainly")
        for count in range(1, 4):
            assert_equal(f(x), np.arange(5.0) + count)
            assert_equal(g(x * count), np.full(5, 1.0 * count))
            table.local += 1


@scenario
def a_torch_parameter_that_needs_no_gradient_is_frozen(world):
    if world.lib.name != "torch":
        return
    import torch

    _, p = models(world)
    p["items"] = ShardedTable(torch.nn.Parameter(p["items"].local), HEIGHT, world.group)

    def f(p):
        return (ga.embedding(p["items"], [1]) @ p["w"]).sum()

    for gradient in ga.grad(f), ga.jit(ga.grad(f)):
        for trains in True, False:
            p["items"].local.requires_grad_(trains)
            assert (gradient(p)["items"] is not None) == trains
    with pytest.raises(ga.InvalidArgumentError, match=r"ga\.embedding"):
        torch.nn.functional.embedding(torch.tensor([1]), p["items"])


@scenario
def a_step_that_one_rank_refuses_changes_nothing_on_any(world):
    _, p = models(world)
    opt = with_row_adagrad(p)
    grads = ga.grad(lambda p: ga.embedding(p["items"], [0]).sum() + p["w"].sum())(p)
    for wrong in grads, all_reduce(grads, world.group):
        with pytest.raises(ga.InvalidArgumentError, match="params="):
            opt.step(wrong)
    reduced = world.reduce(grads, p)
    with pytest.raises(ga.InvalidScalarError, match="max_norm"):
        opt.step(reduced, max_norm=-1.0 if world.last else 1.0)
    with pytest.raises(ga.InvalidArgumentError, match="every rank"):
        opt.step(reduced, max_norm=None if world.last else 1.0)
    with pytest.raises(ga.ParameterMismatchError, match="some ranks"):
        opt.step({"w": reduced["w"]} if world.last else reduced)
    assert_equal(p["items"].gather(), start()["items"])
    assert_equal(p["w"], start()["w"])


@scenario
def a_state_dict_loads_only_into_its_own_shards(world):
    _, p = models(world)
    opt = with_row_adagrad(p)
    state = opt.state_dict()
    opt.load_state_dict(state)
    assert state["shards"]["bias"] == f"{world.rank}:{HEIGHT}:{world.size}"
    state["shards"]["bias"] = f"{world.rank + 1}:{HEIGHT}:{world.size}"
    with pytest.raises(ga.CheckpointError, match="between ranks"):
        opt.load_state_dict(state)


@scenario
def what_cannot_be_right_raises(world):
    whole, p = models(world)
    table = p["items"]

    def f(table):
        return (ga.embedding(table, [1]) ** 2).sum()

    custom = ga.custom_vjp(f)
    custom.defvjp(lambda table: (f(table), None), lambda *_: (None,))
    reduced = world.reduce({"items": ga.grad(f)(table)}, p)
    refused = {
        "of the 23 rows": lambda: ShardedTable(whole["items"], HEIGHT, world.group),
        "floating point": lambda: world.table(np.arange(5)),
        "cannot be indexed": lambda: ga.grad(lambda t: t[0].sum())(table),
        "local cannot be used": lambda: ga.grad(lambda t: t.local.sum())(table),
        "differentiated again": lambda: ga.grad(lambda t: ga.grad(f)(t).values.sum())(table),
        "vmap cannot": lambda: ga.vmap(lambda i: ga.embedding(table, i))(world.lib.array([1, 2])),
        "sharded alike": lambda: with_row_adagrad({**p, "bias": whole["bias"]}),
        "LBFGS needs all": lambda: ga.LBFGS(p),
        "Muon needs all": lambda: ga.Muon({"items": table}),
        "to_device needs all": lambda: ga.SGD(p).to_device("cpu"),
        "ShardedTable|sharded": lambda: ga.minimize(f, table),
        "custom_vjp f cannot": lambda: ga.grad(custom)(table),
        "jvp cannot": lambda: ga.jvp(f, table, whole["items"]),
        "jacobian or hessian cannot": lambda: ga.jacobian(f)(table),
        "check_grads cannot": lambda: ga.check_grads(f, table),
        "cannot be replaced": lambda: setattr(table, "local", table.local * 2),
        "from the table itself": lambda: ga.SGD(whole).step(reduced),
        "no such table": lambda: ga.SGD({**p, "items": whole["items"]}).step(reduced),
        "cannot be pickled": lambda: copy.deepcopy(p),
    }
    for match, call in refused.items():
        with pytest.raises(ga.GradArrayError, match=match):
            call()
    world.check_usable()


@scenario
def bytes_follow_the_manual_and_memory_is_the_batchs(world):
    """The formula is that of docs/scaling.md. The table is mapped, and far too large to touch."""
    if world.lib.name != "numpy":
        return
    rng, size, height, width = np.random.default_rng(world.rank), world.size, 6 * 10**7, 16
    path = world.folder / f"shard{world.rank}"
    table = ShardedTable(
        np.memmap(path, "f4", "w+", shape=(height // size, width)), height, world.group
    )
    accumulator = np.memmap(f"{path}.sums", "f4", "w+", shape=height // size)
    opt = ga.RowAdagrad(table, accumulators={"x": accumulator})
    # Every rank asks each owner for 100 distinct rows, five times each.
    distinct = rng.choice(height // size, (100, 1), replace=False) * size + np.arange(size)
    ids = np.repeat(distinct, 5)
    tracemalloc.start()
    with world.traffic() as sent:
        opt.step(world.reduce(ga.grad(lambda t: ga.embedding(t, ids).sum())(table), table))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # all_reduce and the step each start with 16 bytes for every rank.
    assert sum(sent) == (size - 1) * (100 * (16 + (4 + 4) * width) + 24 + 2 * 16)
    assert peak < 8 * ids.size * width * 4
    assert (ga.embedding(table, ids) < 0).all()
    path.unlink()
    Path(f"{path}.sums").unlink()


@scenario
def dense_parameters_drawn_from_each_ranks_own_seed(world):
    _, params = models(world)
    params["w"] = world.lib.array(start()["w"] + world.last)
    opt, before = with_row_adagrad(params), host(params["items"].local).copy()
    grads = world.reduce(ga.grad(loss)(params, *map(world.lib.array, next(batches(1))[0])), params)
    for _ in range(2):
        with pytest.raises(ga.ParameterMismatchError, match=r"must start equal .* in 'w'"):
            opt.step(grads)
    assert_equal(params["items"].local, before)
    world.check_usable()


def main(engine, library, folder):
    if engine == "mpi":
        from mpi4py import MPI

        rank, size, group = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size, MPI.COMM_WORLD
    else:
        import torch.distributed as dist

        dist.init_process_group("gloo")
        rank, size, group = dist.get_rank(), dist.get_world_size(), None
    world = World(rank, size, group, Lib(library), Path(folder))
    SCENARIOS.run(lambda _, run: run(world), folder, rank)
    if engine != "mpi":
        dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
