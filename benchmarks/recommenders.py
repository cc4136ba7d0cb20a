"""Whole training steps of recommenders: lookups, loss, backward pass and row-wise Adagrad.

Each step gets fresh ids, which are drawn outside the timing.
"""

import ml_dtypes
import numpy as np
import scipy.sparse
import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    ComputeDevice,
    SplitTableBatchedEmbeddingBagsCodegen,
)
from timing import medians, report

import gradarray as ga

WIDTH, LR, EPS = 64, 0.1, 1e-10
TABLES, HEIGHT, BAGS, BAG_SIZE = 26, 100_000, 512, 20
USERS, ITEMS, TRIPLES = 1_000, 1_700, 1_024
DTYPES = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
rng = np.random.default_rng(0)


class Batch:
    def __init__(self, draw):
        self.draw, self.ids = draw, draw()

    def refresh(self):
        self.ids = self.draw()


def new_table(height, dtype=np.float32):
    return ((rng.random((height, WIDTH), np.float32) - 0.5) * 0.1).astype(dtype)


def training_step(loss, params, batch, *others):
    opt, gradient = ga.RowAdagrad(params, lr=LR, eps=EPS), ga.grad(loss)
    return lambda: opt.step(gradient(params, batch.ids, *others))


def bags_loss(tables, ids, head):
    """A linear score of all the bags, so that the dense part of the model costs little."""
    bags = [ga.embedding_bag(t, own, mode="sum") for t, own in zip(tables, ids, strict=True)]
    return np.sum(np.concatenate(bags, axis=1) @ head)


def bags_step(batch, head, dtype=np.float32, compile=ga.jit):
    return training_step(
        compile(bags_loss), [new_table(HEIGHT, dtype) for _ in range(TABLES)], batch, head
    )


def fbgemm_step(batch, head):
    """Its forward and backward passes alone: the loss's gradient is computed beforehand."""
    module = SplitTableBatchedEmbeddingBagsCodegen(
        [(HEIGHT, WIDTH, EmbeddingLocation.HOST, ComputeDevice.CPU)] * TABLES,
        optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=LR,
        eps=EPS,
    )
    offsets = torch.arange(TABLES * BAGS + 1) * BAG_SIZE
    gradient = torch.from_numpy(head).repeat(BAGS, 1)
    return lambda: module(torch.from_numpy(batch.ids).view(-1), offsets).backward(gradient)


def many_tables():
    batch = Batch(lambda: rng.integers(HEIGHT, size=(TABLES, BAGS, BAG_SIZE)))
    head = rng.standard_normal(TABLES * WIDTH, np.float32)
    contenders = {
        "gradarray": bags_step(batch, head),
        "gradarray without jit": bags_step(batch, head, compile=lambda loss: loss),
        "FBGEMM forward and backward": fbgemm_step(batch, head),
        "gradarray, float16 tables": bags_step(batch, head, np.float16),
        "gradarray, bfloat16 tables": bags_step(batch, head, ml_dtypes.bfloat16),
    }
    title = f"A step of {TABLES} tables of {HEIGHT:,} x {WIDTH}, {BAGS} bags of {BAG_SIZE}"
    report(title, medians(contenders, calls=9, before=batch.refresh, pause=0.2))


def bpr_loss(params, ids):
    """Bayesian personalised ranking: a user should score a liked item above another one."""
    user = ga.embedding(params["users"], ids[0])
    liked, other = ga.embedding(params["items"], ids[1]), ga.embedding(params["items"], ids[2])
    return np.mean(ga.softplus(np.sum(user * (other - liked), axis=1)))


def bpr_params():
    return {"users": new_table(USERS), "items": new_table(ITEMS)}


def bpr_batch():
    return Batch(lambda: rng.integers([[USERS], [ITEMS], [ITEMS]], size=(3, TRIPLES)))


def torch_bpr_step(batch):
    users, items = (torch.tensor(table, requires_grad=True) for table in bpr_params().values())
    opt, functional = torch.optim.Adagrad([users, items], lr=LR, eps=EPS), torch.nn.functional
    torch.sparse.check_sparse_tensor_invariants.disable()

    def step():
        ids = torch.from_numpy(batch.ids)
        user = functional.embedding(ids[0], users, sparse=True)
        liked, other = (functional.embedding(own, items, sparse=True) for own in ids[1:])
        opt.zero_grad()
        functional.softplus((user * (other - liked)).sum(1)).mean().backward()
        opt.step()

    return step


def implicit_bpr_seconds(triples=100 * TRIPLES, epochs=10):
    """The time that `implicit` takes for a batch's worth of triples, if it is installed.

    Its loop is lock-free SGD on one triple at a time, and draws the triples itself.
    """
    try:
        from implicit.cpu.bpr import BayesianPersonalizedRanking
    except ImportError:
        return {}
    places = np.divmod(rng.choice(USERS * ITEMS, triples, replace=False), ITEMS)
    liked = scipy.sparse.csr_matrix((np.ones(triples, np.float32), places), (USERS, ITEMS))
    # It adds a bias column to the factors.
    model = BayesianPersonalizedRanking(WIDTH - 1, iterations=epochs, verify_negative_samples=False)
    seconds = medians({"implicit": lambda: model.fit(liked, show_progress=False)}, 3, calls=1)
    return {"implicit, SGD by hand": seconds["implicit"] * TRIPLES / (triples * epochs)}


def bpr():
    batch = bpr_batch()
    contenders = {
        "gradarray": training_step(ga.jit(bpr_loss), bpr_params(), batch),
        "gradarray without jit": training_step(bpr_loss, bpr_params(), batch),
        "eager torch, sparse Adagrad": torch_bpr_step(batch),
    }
    seconds = medians(contenders, calls=50, before=batch.refresh) | implicit_bpr_seconds()
    report(f"A BPR step, {TRIPLES:,} triples, {USERS:,} and {ITEMS:,} x {WIDTH}", seconds)


def narrow_tables(height, count):
    """The optimizer's step alone, on the gradient of a lookup that was made just before it."""
    steps, before = {}, {}
    g = rng.standard_normal((count, WIDTH), np.float32)
    gradient = ga.grad(lambda table, ids: np.sum(ga.embedding(table, ids) * g))
    for name, dtype in DTYPES.items():
        table, pending = new_table(height, dtype), []
        opt = ga.RowAdagrad(table, lr=LR, eps=EPS)
        before[name] = lambda t=table, p=pending: p.append(
            gradient(t, rng.integers(height, size=count))
        )
        steps[name] = lambda opt=opt, pending=pending: opt.step(pending.pop())
    title = f"RowAdagrad.step by the table's dtype, {height:,} x {WIDTH}, {count:,} ids"
    report(title, medians(steps, calls=20, before=before))


def main():
    many_tables()
    bpr()
    narrow_tables(ITEMS, 2 * TRIPLES)
    narrow_tables(10 * HEIGHT, 16_384)


if __name__ == "__main__":
    main()
