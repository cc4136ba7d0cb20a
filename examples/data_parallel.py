"""Data-parallel training of an embedding model: each rank differentiates its share of a batch.

    torchrun --standalone --nproc-per-node 2 examples/data_parallel.py
    mpiexec -n 2 python -m mpi4py examples/data_parallel.py

Any number of ranks reaches the same loss. `-m mpi4py` stops all of them if one raises.
"""

import argparse
import importlib
import os

import numpy as np

import gradarray as ga
from gradarray.distributed import all_reduce

VOCABULARY, WIDTH, WORDS, BATCH = 1000, 16, 5, 240


def connect():
    """The group to pass to `all_reduce`, this process's rank in it, and its size."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        import torch.distributed as dist

        dist.init_process_group("gloo")
        return None, dist.get_rank(), dist.get_world_size()
    from mpi4py import MPI

    return MPI.COMM_WORLD, MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size


@ga.jit
def squared_error(params, words, targets):
    predictions = ga.embedding(params["emb"], words).sum(axis=1) @ params["w"]
    return ((predictions - targets) ** 2).sum() / BATCH


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--backend", choices=["numpy", "torch"], default="numpy")
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()
    xp = importlib.import_module(options.backend)
    group, rank, size = connect()

    # One seed gives every rank the same start, and all_reduce then keeps them bit-identical.
    rng = np.random.default_rng(0)
    word_scores = rng.standard_normal(VOCABULARY, "float32")
    params = {
        "emb": xp.asarray(0.01 * rng.standard_normal((VOCABULARY, WIDTH), "float32")),
        "w": xp.asarray(0.3 * rng.standard_normal(WIDTH, "float32")),
    }
    optimizer = ga.combine(
        ga.RowAdagrad({"emb": params["emb"]}, lr=0.1), ga.Adam({"w": params["w"]}, lr=0.01)
    )

    def examples(words):
        return xp.asarray(words), xp.asarray(word_scores[words].sum(axis=1))

    held_out = examples(rng.integers(VOCABULARY, size=(BATCH, WORDS)))
    for step in range(options.steps + 1):
        if rank == 0 and (step % 20 == 0 or step == options.steps):
            print(f"step {step}: loss {float(squared_error(params, *held_out)):.5f}")
        share = rng.integers(VOCABULARY, size=(BATCH, WORDS))[rank::size]
        grads = ga.grad(squared_error)(params, *examples(share))
        # The loss divides by the whole batch, so a sum is right even when the shares are uneven.
        optimizer.step(all_reduce(grads, group, mean=False), max_norm=10.0)

    if group is None:
        import torch.distributed as dist

        dist.destroy_process_group()


if __name__ == "__main__":
    main()
