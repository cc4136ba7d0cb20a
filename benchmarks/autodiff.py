"""Differentiation beside torch's autograd, HIPS autograd and backward passes written by hand."""

from functools import partial

import autograd
import autograd.numpy as anp
import numpy as np
import torch
from timing import AFTER_BLAS, medians, report

import gradarray as ga


def torch_gradients(loss, *tensors):
    return torch.autograd.grad(loss(*tensors), tensors)


def chain(x, xp, rounds=250):
    for _ in range(rounds):
        x = xp.tanh(x * 0.9 + 0.1) * x
    return x.sum()


def small_operations():
    x = np.linspace(0.5, 8, 16)
    tensor = torch.tensor(x, requires_grad=True)
    contenders = {
        "gradarray, NumPy": lambda: ga.grad(chain)(x, np),
        "torch autograd": lambda: torch_gradients(lambda x: chain(x, torch), tensor),
        "HIPS autograd": lambda: autograd.grad(chain)(x, anp),
        "gradarray, torch": lambda: ga.grad(chain)(tensor, torch),
        "NumPy, forward only": lambda: chain(x, np),
    }
    seconds = medians(contenders, rounds=31)
    report("1,000 operations on 16 float64 values, forward and backward", seconds)


def growth():
    # Values this large stay put, where small ones would shrink into denormals.
    x = np.linspace(20, 30, 16)
    contenders = {f"{4 * n:,} operations": partial(ga.grad(chain), x, np, n) for n in (250, 2500)}
    report("The tape at ten times the length", medians(contenders, rounds=31))


def network():
    rng = np.random.default_rng(0)
    shapes = [(784, 256), (256,), (256, 10), (10,)]
    params = [0.05 * rng.standard_normal(shape, np.float32) for shape in shapes]
    x, labels = rng.standard_normal((128, 784), np.float32), rng.integers(10, size=128)
    rows = np.arange(128)

    def loss(params):
        w1, b1, w2, b2 = params
        return ga.cross_entropy(ga.relu(x @ w1 + b1) @ w2 + b2, labels)

    def by_hand():
        w1, b1, w2, b2 = params
        hidden = np.maximum(x @ w1 + b1, 0)
        logits = hidden @ w2 + b2
        logits -= logits.max(1, keepdims=True)
        g = np.exp(logits)
        total = g.sum(1, keepdims=True)
        value = np.mean(np.log(total[:, 0]) - logits[rows, labels])
        g /= total
        g[rows, labels] -= 1
        g /= len(x)
        g_hidden = (g @ w2.T) * (hidden > 0)
        return value, [x.T @ g_hidden, g_hidden.sum(0), hidden.T @ g, g.sum(0)]

    for ours, theirs in zip(ga.grad(loss)(params), by_hand()[1], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
    contenders = {
        "written out in NumPy": by_hand,
        "gradarray, NumPy": lambda: ga.value_and_grad(loss)(params),
    }
    report("A 784-256-10 network at batch 128, float32", medians(contenders, rounds=31, calls=30))


def sampled_softmax():
    """A ComplEx batch: lookups, column slices, products and a softmax over shared negatives."""
    rng = np.random.default_rng(0)
    table = 0.1 * rng.standard_normal((40_000, 100), np.float32)
    ids = [rng.integers(len(table), size=count) for count in (500, 500, 500, 1000)]
    labels = np.zeros(500, np.int64)

    def loss(table, ids, labels, xp, look_up, cross_entropy):
        head, relation, tail, negatives = (look_up(table, rows) for rows in ids)
        a, b, c, d = head[:, :50], head[:, 50:], relation[:, :50], relation[:, 50:]
        query = xp.concatenate([a * c - b * d, a * d + b * c], 1)
        logits = xp.concatenate([(query * tail).sum(1)[:, None], query @ negatives.T], 1)
        return cross_entropy(logits, labels) + 0.1 * ((a * a + b * b) ** 1.5).sum()

    functional = torch.nn.functional
    tensor = torch.tensor(table, requires_grad=True)
    on_torch = [torch.tensor(rows) for rows in ids], torch.tensor(labels), torch
    ours = ga.embedding, ga.cross_entropy
    theirs = lambda t, rows: functional.embedding(rows, t, sparse=True), functional.cross_entropy
    contenders = {
        "gradarray, NumPy": lambda: ga.grad(loss)(table, ids, labels, np, *ours),
        "gradarray, torch": lambda: ga.grad(loss)(tensor, *on_torch, *ours),
        "torch autograd": lambda: torch_gradients(lambda t: loss(t, *on_torch, *theirs), tensor),
    }
    report(
        "A ComplEx batch of 500 with 1,000 shared negatives", medians(contenders, pause=AFTER_BLAS)
    )


def main():
    small_operations()
    growth()
    network()
    sampled_softmax()


if __name__ == "__main__":
    main()
