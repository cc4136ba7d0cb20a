"""One rank: runs every scenario, notes how each ended, and then the last rank dies.

Each rank builds every rank's gradients from a seed, so it can work out the answer by itself.
"""

import hashlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
from libraries import (
    FLOATS,
    JAX,
    NUMPY,
    STRICT,
    TOLERANCE,
    TORCH,
    assert_close,
    assert_equal,
    dtype_of,
    host,
)
from scenarios import Scenarios

import gradarray as ga
from gradarray._collectives import engines
from gradarray.distributed import all_reduce

SCENARIOS = Scenarios()
scenario = SCENARIOS.add


@dataclass
class Rank:
    rank: int
    size: int
    group: object

    def __post_init__(self):
        self.last = self.rank == self.size - 1
        self.bits = hashlib.sha256()

    def reduce(self, grads, **options):
        result = all_reduce(grads, self.group, **options)
        for name, entry in result.items():
            arrays = [entry.indices, entry.values] if isinstance(entry, ga.SparseRows) else [entry]
            self.bits.update(name.encode() + b"".join(host(a).tobytes() for a in arrays))
        return result

    def check(self, make, mean=True, tolerance=3e-6):
        """Reduce `make(rank, rng)`, and compare with the sum of all ranks' in float64."""
        everyone = [make(rank, np.random.default_rng(rank)) for rank in range(self.size)]
        mine = everyone[self.rank]
        before = {name: host(entry) for name, entry in mine.items()}
        result = self.reduce(mine, mean=mean)
        assert list(result) == list({name: 0 for grads in everyone for name in grads})
        for name, entry in result.items():
            held = [grads[name] for grads in everyone if name in grads]
            total = sum(host(e).astype("f8") for e in held) / (self.size if mean else 1)
            assert_close(entry, total, rtol=tolerance, atol=tolerance)
            assert isinstance(entry, ga.SparseRows) == all(type(e) is ga.SparseRows for e in held)
            assert library_name(entry) == library_name(held[0])
        for name, entry in mine.items():
            assert_equal(entry, before[name])
        return result

    def all_raise(self, error, match, grads, **options):
        with pytest.raises(error, match=match):
            all_reduce(grads, self.group, **options)
        assert self.reduce({"after": np.ones(1)}, mean=False)["after"] == self.size


def values_of(entry):
    return entry.values if isinstance(entry, ga.SparseRows) else entry


def library_name(entry):
    return type(values_of(entry))


def normal(lib, rng, shape, dtype="float32"):
    return lib.array(rng.standard_normal(shape), dtype)


def rows(lib, rng, count, shape, dtype="float32"):
    indices = lib.array(rng.integers(shape[0], size=count), "int32")
    return ga.SparseRows(indices, normal(lib, rng, (count, *shape[1:]), dtype), shape)


@scenario
def every_library_dtype_and_layout(world):
    # JAX is slow to start, and once is enough.
    for lib in (NUMPY, TORCH, STRICT, JAX)[: 4 if world.size == 2 and world.group is None else 3]:
        for dtype in filter(lib.has, FLOATS):

            def make(rank, rng, lib=lib, dtype=dtype):
                return {
                    "transposed": normal(lib, rng, (3, 5), dtype).T,
                    "scalar": normal(lib, rng, (), dtype),
                    "empty": normal(lib, rng, (0, 2), dtype),
                    "table": rows(lib, rng, 4, (5, 2), dtype),
                }

            result = world.check(make, mean=dtype != "float64", tolerance=TOLERANCE[dtype])
            assert {dtype_of(values_of(entry)) for entry in result.values()} == {dtype}


def assorted(lib):
    def make(rank, rng):
        grads = {
            f"only on {rank}": normal(lib, rng, 3),
            f"rows only on {rank}": rows(lib, rng, 3, (9, 2, 2)),
            "uneven rows": rows(lib, rng, 7 * rank, (6, 3)),
            "no rows": rows(lib, rng, 0, (6,)),
            "dense on one": rows(lib, rng, 5, (4, 2)) if rank else normal(lib, rng, (4, 2)),
            "wide": normal(lib, rng, 2, "float64"),
        }
        return dict(reversed(grads.items())) if rank else grads

    return make


@scenario
def names_order_and_sparsity_may_differ(world):
    for lib in (NUMPY, TORCH):
        world.check(assorted(lib))
        world.check(assorted(lib), mean=False)


@scenario
def tensors_may_stay_in_torch_as_on_a_gpu(world):
    def reaches(_, array):
        return isinstance(array, torch.Tensor)

    with mock.patch.object(engines.TorchEngine, "reaches", reaches):
        world.check(assorted(TORCH))
        world.check(assorted(TORCH), mean=False)


@scenario
def a_rank_may_have_nothing(world):
    for lib in (NUMPY, TORCH, STRICT):
        world.check(
            lambda r, rng, lib=lib: (
                {"w": normal(lib, rng, 3), "t": rows(lib, rng, 2, (4, 2))} if r else {}
            )
        )
    assert len(world.reduce({})) == 0


@scenario
def entries_span_buckets(world):
    def make(rank, rng):
        large = normal(NUMPY, rng, (1500, 3001)).T if rank else rows(NUMPY, rng, 9, (3001, 1500))
        return {"a": normal(NUMPY, rng, 77), "large": large, "z": normal(NUMPY, rng, 300_001)}

    with mock.patch.object(engines.TorchEngine, "bucket_bytes", 3 << 20):
        world.check(make)


@scenario
def traffic_is_in_buckets_and_follows_the_rows(world):
    engine = type(engines.engine_for(world.group))

    def sizes_sent(method, grads):
        with mock.patch.object(
            engine, method, autospec=True, side_effect=getattr(engine, method)
        ) as spy:
            world.reduce(grads)
        return [call.args[1].nbytes for call in spy.call_args_list]

    assert sizes_sent("start_sum", [np.ones(10, "f4")] * 500) == [20_000]
    ids, values = np.arange(1000) % 100 + world.rank, np.ones((1000, 8), "f4")
    for height in (10**3, 10**12):
        sent = sum(sizes_sent("gather", ga.SparseRows(ids, values, (height, 8))))
        assert 100 * (8 + 32) <= sent < 100 * (8 + 32) + 200


@scenario
def halves_are_summed_in_float32_and_dtypes_widen(world):
    result = world.reduce(
        {
            "half": np.float16([60_000]),
            "huge": np.float32([3e38]),
            "mixed": torch.ones(1, dtype=torch.float64 if world.last else torch.bfloat16),
        }
    )
    assert result["half"] == 60_000
    assert_close(result["huge"], np.float32([3e38]))
    assert result["mixed"].dtype == torch.float64
    # Added in float16, each 1 would be rounded away.
    total = world.reduce(np.float16([2048 if world.last else 1]), mean=False)["x"]
    assert total == np.float16(2047.0 + world.size)


@scenario
def small_rows_of_halves_do_not_underflow(world):
    # The mean, 2**-25 or 2**-24 / 3, rounds to 0 in float16.
    values = np.float16([[2**-24 if world.last else 0]])
    for convert in (np.asarray, torch.from_numpy):
        result = world.reduce(ga.SparseRows([1], convert(values), (2, 1)))
        assert result["x"].values.dtype == convert(values).dtype
        table = convert(np.zeros((2, 1), "f4"))
        ga.SGD(table, lr=2.0**24).step(result)
        assert_close(table, np.float32([[0], [-1 / world.size]]))


@scenario
def non_finite_values_propagate(world):
    values = np.float32([np.nan, np.inf, -np.inf, 1] if world.last else [1, 1, np.inf, 1])
    result = world.reduce({"w": values, "t": ga.SparseRows([0], values[None], (1, 4))})
    assert_close(result["w"], [np.nan, np.inf, np.nan, 1])
    assert_close(result["t"], [[np.nan, np.inf, np.nan, 1]])


@scenario
def results_are_never_overwritten_by_later_calls(world):
    for lib in (NUMPY, TORCH, STRICT):
        kept = [
            world.reduce(lib.array([step] * 4, "float32"), mean=False)["x"][1:] for step in range(3)
        ]
        for step, view in enumerate(kept):
            assert_equal(view, [step * world.size] * 3)


@scenario
def shares_of_a_batch_train_like_the_whole_batch(world):
    def build():
        torch.manual_seed(0)
        layers = torch.nn.Embedding(20, 4, sparse=True), torch.nn.Tanh(), torch.nn.Linear(4, 1)
        model = torch.nn.Sequential(*layers).double()
        return model, ga.Adagrad(model.named_parameters(), lr=0.1)

    def gradients(model, ids, targets):
        model.zero_grad()
        (model(ids)[:, 0] - targets).square().mean().backward()
        return ga.Gradients.from_torch(model)

    (shared, shared_optimizer), (alone, alone_optimizer) = build(), build()
    share = slice(world.rank, None, world.size)
    for _ in range(5):
        ids, targets = torch.randint(20, (12,)), torch.randn(12, dtype=torch.float64)
        shared_optimizer.step(world.reduce(gradients(shared, ids[share], targets[share])))
        alone_optimizer.step(gradients(alone, ids, targets))
    for ours, reference in zip(shared.parameters(), alone.parameters(), strict=True):
        assert_close(ours, reference, rtol=1e-10)


@scenario
def a_mismatch_raises_on_every_rank(world):
    good = np.ones((2, 3))
    for bad in (good.T, ga.SparseRows([0], good[:1], (5, 3)), torch.ones(2, 3)):
        where = f"'w' .* on rank 0, but .* on rank {world.size - 1}"
        world.all_raise(ga.ParameterMismatchError, where, {"w": bad if world.last else good})
    world.all_raise(ga.InvalidArgumentError, "mean", good, mean=world.last)


@scenario
def bad_input_on_one_rank_raises_on_every_rank(world):
    for error, bad in [
        (ga.QuantizedGradientError, np.ones(2, int)),
        (ga.RowIndexError, ga.SparseRows([2], np.ones(1), (2,))),
        (ga.InvalidArgumentError, "text"),
    ]:
        match = "'w'" if world.last else f"on rank {world.size - 1}: .*'w'"
        world.all_raise(error, match, {"w": bad if world.last else np.ones(2)})


@scenario
def a_library_that_one_rank_lacks_raises_on_every_rank(world):
    grads = {} if world.last else STRICT.array([1.0])
    with mock.patch.dict(sys.modules, {"array_api_strict": None} if world.last else {}):
        world.all_raise(ga.InvalidArgumentError, "array_api_strict", grads)


@scenario
def a_subgroup_is_reduced_alone(world):
    member = world.rank > 0
    if world.group is None:
        group = dist.new_group(list(range(1, world.size)))
    else:
        from mpi4py import MPI

        group = world.group.Split(0 if member else MPI.UNDEFINED)
    if member:
        assert all_reduce(np.array(float(world.rank)), group)["x"] == world.size / 2
    else:
        with pytest.raises(ga.InvalidArgumentError, match="belongs to"):
            all_reduce(np.ones(1), group)


def main(folder, rank=None, size=None):
    if rank is None:
        from mpi4py import MPI

        rank, size, group = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size, MPI.COMM_WORLD
    else:
        rank, size, group = int(rank), int(size), None
        dist.init_process_group("gloo", Path(folder, "store").as_uri(), rank=rank, world_size=size)

    def attempt(_, run):
        run(world := Rank(rank, size, group))
        return world.bits.hexdigest()

    SCENARIOS.run(attempt, folder, rank)
    all_reduce({}, group)
    if rank == size - 1:
        os._exit(9)
    all_reduce(np.ones(3), group)
    Path(folder, "survived").touch()


if __name__ == "__main__":
    main(*sys.argv[1:])
