"""A recommender's whole step with a sharded table, beside a copy of the table on every rank.

    torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 benchmarks/sharded_tables.py
    mpiexec -n 2 python benchmarks/sharded_tables.py

Each example pools a history of 20 items, passes that through a dense layer, and scores 5
candidates. Under torchrun, TorchRec's row-wise sharding runs beside them if it is installed.
"""

import importlib.util
import itertools
import resource

import numpy as np
from distributed import connect
from timing import medians, report

import gradarray as ga
from gradarray._collectives import engine_for
from gradarray.distributed import ShardedTable, all_reduce

HEIGHTS, WIDTH, BATCH, HISTORY, CANDIDATES = (10**6, 10**7), 64, 1024, 20, 5


@ga.jit
def loss(params, history, candidates, labels):
    user = np.tanh(ga.embedding_bag(params["items"], history) @ params["w"])
    return ga.cross_entropy(ga.embedding_dot(params["items"], candidates, user), labels)


def batches(rank, height, skewed):
    """Ids that are uniform, or of which the k-th most popular has a frequency of about 1 / k."""
    rng = np.random.default_rng(rank)

    def ids(count):
        draws = rng.random((BATCH, count))
        return (height**draws - 1 if skewed else height * draws).astype("i8") * 7919 % height

    labels = np.zeros(BATCH, "i8")
    return itertools.cycle([(ids(HISTORY), ids(CANDIDATES), labels) for _ in range(32)])


def rows(count):
    table = np.empty((count, WIDTH), "f4")
    table[:] = np.linspace(-0.1, 0.1, WIDTH)
    return table


def trainer(table, group):
    params = {"items": table, "w": np.eye(WIDTH, dtype="f4")}
    opt = ga.combine(ga.RowAdagrad({"items": table}), ga.AdamW({"w": params["w"]}))
    gradient = ga.grad(loss)
    return lambda batch: opt.step(all_reduce(gradient(params, *batch), group, params=params))


def bytes_sent(engine, step):
    """What this rank gives to the others by all-to-all."""
    kind, sent = type(engine), []
    original = kind.all_to_all

    def counting(self, mine, counts, *rest):
        sent.append((sum(counts) - counts[self.rank]) * mine.itemsize)
        return original(self, mine, counts, *rest)

    kind.all_to_all = counting
    step()
    kind.all_to_all = original
    return sum(sent)


def formula(ranks, batch):
    """That of docs/scaling.md, for two lookups in one float32 table, all_reduce and a step."""
    distinct = [np.unique(ids).size for ids in (*batch[:2], np.hstack(batch[:2]))]
    return round((ranks - 1) / ranks * sum(distinct) * (8 + 4 * WIDTH) + (ranks - 1) * 72)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def main():
    group, rank, barrier, *_ = connect()
    engine, sharded = engine_for(group), {}
    say = print if rank == 0 else lambda _: None
    before = peak_megabytes()
    for height in HEIGHTS:
        table = ShardedTable(rows(len(range(rank, height, engine.size))), height, group)
        sharded[height], batch = trainer(table, group), next(batches(rank, height, False))
        sent = bytes_sent(engine, lambda: sharded[height](batch))  # noqa: B023
        say(f"{height:,} rows: {sent:,} bytes sent; by the formula {formula(engine.size, batch):,}")
    share = sum(HEIGHTS) / engine.size * (WIDTH + 1) * 4 / 1e6
    say(f"peak memory grew by {peak_megabytes() - before:.0f} MB for shards of {share:.0f} MB")

    contenders = {}
    for height in HEIGHTS:
        contenders[height, "sharded"] = sharded[height]
        contenders[height, "replicated"] = trainer(rows(height), group)
        if group is None and importlib.util.find_spec("torchrec"):
            from torchrec_peer import torchrec_trainer

            contenders[height, "TorchRec"] = torchrec_trainer(height, WIDTH, CANDIDATES)
    for skewed in False, True:

        def turn(step, source):
            return lambda: step(next(source))

        steps = {
            f"{kind}, {height:,} rows": turn(step, batches(rank, height, skewed))
            for (height, kind), step in contenders.items()
        }
        seconds = medians(steps, before=barrier)
        if rank == 0:
            report(
                f"{'MPI' if group else 'gloo'}, {'skewed' if skewed else 'uniform'} ids", seconds
            )


if __name__ == "__main__":
    main()
