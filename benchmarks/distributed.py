"""`all_reduce` beside one bare, in-place all-reduce of the same bytes. Run it as either of:

torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 benchmarks/distributed.py
mpiexec -n 2 python benchmarks/distributed.py
"""

import os

import numpy as np
from timing import medians, report

import gradarray as ga
from gradarray.distributed import all_reduce

RNG = np.random.default_rng(os.getpid())


def connect():
    """The group, this rank, a barrier, the bare operation, and the engine's usual array type."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        import torch
        import torch.distributed as dist

        dist.init_process_group("gloo")
        return None, dist.get_rank(), dist.barrier, dist.all_reduce, torch.from_numpy
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    return world, world.rank, world.Barrier, lambda x: world.Allreduce(MPI.IN_PLACE, x), np.asarray


def main():
    group, rank, barrier, bare, convert = connect()

    def compare(title, contenders):
        seconds = medians(contenders, rounds=5, calls=2, before=barrier)
        if rank == 0:
            report(f"{'MPI' if group else 'gloo'}, {title}", seconds)

    def time_dense(count, size):
        grads = {f"w{i}": convert(RNG.standard_normal(size, "float32")) for i in range(count)}
        flat = convert(RNG.standard_normal(count * size, "float32"))
        compare(
            f"{count * size * 4 / 1e6:.0f} MB in {count} arrays",
            {
                "one bare all-reduce": lambda: bare(flat),
                "all_reduce": lambda: all_reduce(grads, group),
            },
        )

    def sparse(height):
        indices, values = (
            RNG.integers(height, size=4096),
            RNG.standard_normal((4096, 64), "float32"),
        )
        grads = {"table": ga.SparseRows(convert(indices), convert(values), (height, 64))}
        return lambda: all_reduce(grads, group)

    for count, size in ((1, 25_000_000), (200, 125_000), (50, 125_000), (20, 50_000)):
        time_dense(count, size)
    compare("4,096 rows of 64", {f"table of {h:,} rows": sparse(h) for h in (10**5, 10**7, 10**9)})


if __name__ == "__main__":
    main()
