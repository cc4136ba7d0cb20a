"""A next-item recommender whose item table is split over the ranks, with checkpoints.

    torchrun --standalone --nproc-per-node 2 examples/recommender.py
    mpiexec -n 2 python -m mpi4py examples/recommender.py

No rank ever holds the whole table. With `--checkpoint FOLDER`, a later run goes on from the last
one, on any number of ranks. The clicks are made up: each user keeps to one genre of items.
"""

import argparse
import os

import numpy as np

import gradarray as ga
from gradarray.distributed import ShardedTable, all_reduce

WIDTH, GENRES, HISTORY, CANDIDATES, BATCH = 32, 50, 10, 10, 600


def connect():
    """The group, this process's rank in it, and its size."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        import torch.distributed as dist

        dist.init_process_group("gloo")
        return None, dist.get_rank(), dist.get_world_size()
    from mpi4py import MPI

    return MPI.COMM_WORLD, MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size


def clicks(step, items):
    """Each user's history, and candidates of which the first is the item that they chose next."""
    rng = np.random.default_rng(step)
    genres = rng.integers(GENRES, size=(BATCH, 1))
    liked = rng.integers(items // GENRES, size=(BATCH, HISTORY + 1)) * GENRES + genres
    others = rng.integers(items, size=(BATCH, CANDIDATES - 1))
    return liked[:, 1:], np.hstack([liked[:, :1], others])


def initial_rows(ids):
    """Small values that depend on the item alone, and so not on the number of ranks."""
    return (0.1 * np.sin(np.outer(ids + 1, np.sqrt(np.arange(WIDTH) + 2.5)) * 1e3)).astype("f4")


@ga.jit
def loss(params, history, candidates):
    # Both lookups fetch rows from their owners, so every rank calls this function together.
    user = ga.embedding_bag(params["items"], history) @ params["w"]
    scores = ga.embedding_dot(params["items"], candidates, user)
    hits = np.sum(np.argmax(scores, axis=1) == 0)
    return -ga.log_softmax(scores)[:, 0].sum() / BATCH, hits / BATCH


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--items", type=int, default=20_000)
    parser.add_argument("--steps", type=int, default=200, help="the step to stop at")
    parser.add_argument("--checkpoint", help="a folder that all ranks can reach")
    options = parser.parse_args()
    group, rank, size = connect()

    my_rows = initial_rows(np.arange(rank, options.items, size))
    params = {"items": ShardedTable(my_rows, options.items, group), "w": np.eye(WIDTH, dtype="f4")}
    optimizer = ga.combine(
        ga.RowAdagrad({"items": params["items"]}, lr=0.2), ga.AdamW({"w": params["w"]})
    )
    done = 0
    if options.checkpoint and os.path.exists(options.checkpoint):
        done = ga.load(options.checkpoint, params=params, optimizer=optimizer)["done"]

    for step in range(done, options.steps):
        share = (ids[rank::size] for ids in clicks(step, options.items))
        (value, hits), grads = ga.value_and_grad(loss, has_aux=True)(params, *share)
        # The loss divides by the whole batch, so the ranks' gradients are summed.
        optimizer.step(all_reduce(grads, mean=False, params=params), max_norm=1.0)
        if (step + 1) % 20 == 0:
            totals = all_reduce({"loss": value, "hits": hits}, group, mean=False)
            if rank == 0:
                print(f"step {step + 1}: loss {totals['loss']:.4f}, top-1 {totals['hits']:.1%}")

    if options.checkpoint:
        done = max(done, options.steps)
        ga.save(options.checkpoint, params=params, optimizer=optimizer, extra={"done": done})
    if group is None:
        import torch.distributed as dist

        dist.destroy_process_group()


if __name__ == "__main__":
    main()
