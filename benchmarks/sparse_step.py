"""Row-wise Adagrad on a large table, beside FBGEMM and the same rule in eager torch.

Each step gets fresh ids. Checking them and merging their repeats is part of every timing.
"""

import tracemalloc

import numpy as np
import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    ComputeDevice,
    SplitTableBatchedEmbeddingBagsCodegen,
)
from timing import medians, report

import gradarray as ga

HEIGHT, WIDTH, BATCH, LR, EPS = 1_000_000, 128, 16_384, 0.1, 1e-10
rng = np.random.default_rng(0)


def uniform_ids(height):
    return rng.integers(0, height, BATCH)


def zipf_ids(height):
    # The multiplier scatters the frequent ids over the table.
    return rng.zipf(1.1, BATCH) % height * 7919 % height


class Batch:
    """The ids of the next step, which `refresh` draws outside the timing."""

    def __init__(self, draw):
        self.draw = draw
        self.values = rng.standard_normal((BATCH, WIDTH), dtype=np.float32)

    def refresh(self):
        self.ids = self.draw(HEIGHT)


def ours(table, batch, convert, spread=1):
    opt, values = ga.RowAdagrad(table, lr=LR, eps=EPS), convert(batch.values)
    return lambda: opt.step(ga.SparseRows(convert(batch.ids * spread), values, table.shape))


def eager_torch(table, batch):
    accumulator, values = torch.zeros(HEIGHT), torch.from_numpy(batch.values)

    def step():
        rows, places = torch.unique(torch.from_numpy(batch.ids), return_inverse=True)
        merged = torch.zeros(len(rows), WIDTH).index_add_(0, places, values)
        total = accumulator[rows] + torch.linalg.vector_norm(merged, dim=1).square_() / WIDTH
        accumulator[rows] = total
        table.index_add_(0, rows, merged.mul_((-LR / (total.sqrt() + EPS))[:, None]))

    return step


def fbgemm(batch):
    """`(forward, backward)`. The update is the backward pass, so only that is timed."""
    module = SplitTableBatchedEmbeddingBagsCodegen(
        [(HEIGHT, WIDTH, EmbeddingLocation.HOST, ComputeDevice.CPU)],
        optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=LR,
        eps=EPS,
    )
    offsets, values, outputs = torch.arange(BATCH + 1), torch.from_numpy(batch.values), []

    def forward():
        batch.refresh()
        outputs.append(module(torch.from_numpy(batch.ids), offsets))

    return forward, lambda: outputs.pop().backward(values)


def against_peers():
    batch = Batch(uniform_ids)
    forward, backward = fbgemm(batch)
    contenders = {
        "gradarray, NumPy": ours(np.ones((HEIGHT, WIDTH), "f4"), batch, np.asarray),
        "gradarray, torch": ours(torch.ones(HEIGHT, WIDTH), batch, torch.from_numpy),
        "FBGEMM backward": backward,
        "eager torch": eager_torch(torch.ones(HEIGHT, WIDTH), batch),
    }
    before = dict.fromkeys(contenders, batch.refresh) | {"FBGEMM backward": forward}
    for batch.draw in (uniform_ids, zipf_ids):
        title = f"Sparse step, {HEIGHT:,} x {WIDTH} float32, {BATCH:,} {batch.draw.__name__}"
        report(title, medians(contenders, rounds=5, calls=30, before=before))
        report(f"{title}, cold caches", medians(contenders, calls=5, before=before))


def growth():
    batch = Batch(uniform_ids)
    contenders = {
        f"{HEIGHT * n:,} rows": ours(np.ones((HEIGHT * n, WIDTH), "f4"), batch, np.asarray, n)
        for n in (1, 10)
    }
    report(
        "The same step as the table grows",
        medians(contenders, rounds=5, calls=30, before=batch.refresh),
    )
    for name, step in contenders.items():
        tracemalloc.start()
        step()
        print(f"  {name}: {tracemalloc.get_traced_memory()[1] / 1e6:.2f} MB allocated in a step")
        tracemalloc.stop()


def main():
    against_peers()
    growth()


if __name__ == "__main__":
    main()
