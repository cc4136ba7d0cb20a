"""One WN18RR epoch of examples/knowledge_graph.py, beside the same model in eager torch."""

import os
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from timing import medians, report

import gradarray as ga

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import knowledge_graph as kg

RANK, LR, N3 = 50, 0.3, 0.1


def torch_loss(tables, batch, negatives):
    heads, tails, others = (
        F.embedding(ids, tables["entities"], sparse=True)
        for ids in (batch[:, 0], batch[:, 2], negatives)
    )
    relations = F.embedding(batch[:, 1], tables["relations"], sparse=True)
    halves = [rows.chunk(2, 1) for rows in (heads, relations, tails)]
    (a, b), (c, d), _ = halves
    queries = torch.cat([a * c - b * d, a * d + b * c], 1)
    total = F.softplus((queries @ others.T).logsumexp(1) - (queries * tails).sum(1)).sum()
    for real, imaginary in halves:
        squares = real * real + imaginary * imaginary
        total = total + N3 * (squares**1.5).sum()
    return total / len(batch)


def torch_epoch(tables, accumulators, triples, rng):
    values = []
    for batch in kg.batches(triples, len(tables["entities"]), rng):
        value = torch_loss(tables, *map(torch.from_numpy, batch))
        value.backward()
        for name, table in tables.items():
            grad, table.grad = table.grad.coalesce(), None
            rows, merged = grad.indices()[0], grad.values()
            total = accumulators[name][rows] + merged.square().mean(1)
            accumulators[name][rows] = total
            table.data.index_add_(0, rows, merged.mul_((-LR / (total.sqrt() + 1e-10))[:, None]))
        values.append(value.item())
    return np.mean(values)


def main():
    splits, entities, relations = kg.load(Path(os.environ["GRADARRAY_DATA"], "wn18rr"))
    losses = {}

    def contender(name, xp):
        rng = np.random.default_rng(0)
        start = kg.new_tables(entities, relations, RANK, rng)
        tables = {key: xp.asarray(table) for key, table in start.items()}
        if name == "eager torch":
            tables = {key: table.requires_grad_() for key, table in tables.items()}
            state = {key: torch.zeros(len(table)) for key, table in tables.items()}
            return lambda: losses.update({name: torch_epoch(tables, state, splits["train"], rng)})
        opt = ga.RowAdagrad(tables, lr=LR)
        return lambda: losses.update({name: kg.train_epoch(opt, splits["train"], N3, rng, xp)})

    libraries = {"gradarray, NumPy": np, "gradarray, torch": torch, "eager torch": torch}
    contenders = {name: contender(name, xp) for name, xp in libraries.items()}
    report(f"WN18RR epoch, ComplEx rank {RANK}", medians(contenders, rounds=3, calls=1))
    print("  last epoch's loss:", ", ".join(f"{value:.3f}" for value in losses.values()))


if __name__ == "__main__":
    main()
