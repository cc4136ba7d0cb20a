"""Lock-free training: worker processes step one set of tables in shared memory.

    python examples/shared_tables.py FOLDER --workers 2

FOLDER and the model are those of knowledge_graph.py. The method is Hogwild! (Niu et al. 2011).
"""

import argparse
import ctypes
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

import knowledge_graph
import numpy as np

import gradarray as ga

SPAWN = multiprocessing.get_context("spawn")
_inherited = {}


def share(values):
    """A float32 array in shared memory, in a form that a starting process can be given."""
    shared = SPAWN.RawArray(ctypes.c_float, values.size), values.shape
    view(shared)[...] = values
    return shared


def view(shared):
    memory, shape = shared
    return np.frombuffer(memory, np.float32).reshape(shape)


def start_worker(tables, accumulators, ready):
    _inherited["ready"] = ready
    _inherited["optimizer"] = ga.RowAdagrad(
        {name: view(table) for name, table in tables.items()},
        lr=0.1,
        accumulators={name: view(accumulator) for name, accumulator in accumulators.items()},
    )


def work(triples, epochs, worker, workers):
    """Returns the seconds spent training."""
    _inherited["ready"].wait(timeout=120)
    start = time.perf_counter()
    for epoch in range(epochs):
        # Shares change each epoch, or the last worker to finish would pull towards its own.
        rng = np.random.default_rng(epoch)
        mine = rng.permutation(triples)[worker::workers]
        knowledge_graph.train_epoch(_inherited["optimizer"], mine, 0.01, rng)
    return time.perf_counter() - start


def train(folder, workers, epochs, rank=100):
    """The filtered MRR on the test split, and the seconds that the slowest worker took."""
    splits, entities, relations = knowledge_graph.load(folder)
    rng = np.random.default_rng(0)
    initial = knowledge_graph.new_tables(entities, relations, rank, rng)
    tables = {name: share(table) for name, table in initial.items()}
    accumulators = {name: share(np.zeros(len(table))) for name, table in initial.items()}
    inherited = tables, accumulators, SPAWN.Barrier(workers)
    with ProcessPoolExecutor(workers, SPAWN, start_worker, inherited) as pool:
        jobs = [pool.submit(work, splits["train"], epochs, i, workers) for i in range(workers)]
        seconds = max(job.result() for job in jobs)
    trained = {name: view(table) for name, table in tables.items()}
    return knowledge_graph.filtered_mrr(trained, splits, "test"), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="holds train.txt, valid.txt and test.txt")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=50)
    args = parser.parse_args()
    # The workers inherit this, and so do not compete for cores with threads of their own.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    mrr, seconds = train(args.folder, args.workers, args.epochs)
    print(f"test filtered MRR: {mrr:.4f} after {seconds:.1f} s")


if __name__ == "__main__":
    main()
