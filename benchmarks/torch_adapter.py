"""gradarray.torch beside torch.optim, stepped as a torch user steps them."""

import statistics
import sys
import time

import torch
from timing import medians, report

import gradarray.torch as gat

WIDTH, LAYERS, VOCABULARY, POSITIONS = 768, 6, 50_257, 1_024


def distilgpt2_shapes():
    """The shapes of distilbert/distilgpt2: 76 tensors, 81,912,576 values."""
    norm = [(WIDTH,)] * 2

    def linear(inputs, outputs):
        return [(inputs * WIDTH, outputs * WIDTH), (outputs * WIDTH,)]

    block = [*norm, *linear(1, 3), *linear(1, 1), *norm, *linear(1, 4), *linear(4, 1)]
    return [(VOCABULARY, WIDTH), (POSITIONS, WIDTH), *block * LAYERS, *norm]


def parameters(shapes):
    params = [torch.nn.Parameter(torch.randn(shape)) for shape in shapes]
    for param in params:
        param.grad = torch.randn_like(param)
    return params


def adamw(title, shapes, **timing):
    # Each optimizer has its own state. They share parameters, to fit in a small machine.
    params = parameters(shapes)
    ours, fused = gat.AdamW(params), torch.optim.AdamW(params, fused=True)

    def clip_then_step():
        torch.nn.utils.clip_grad_norm_(params, 1.0, foreach=True)
        fused.step()

    report(title, medians({"gradarray.torch": ours.step, "torch, fused": fused.step}, **timing))
    clipped = {
        "gradarray.torch": lambda: ours.step(max_norm=1.0),
        "torch, clip_grad_norm_ and fused": clip_then_step,
    }
    report(f"{title}, clipped", medians(clipped, **timing))


def small():
    adamw("AdamW, 200 tensors of 1,000 values", [(1_000,)] * 200, rounds=15, calls=50)


def model():
    adamw("AdamW, the parameters of distilgpt2", distilgpt2_shapes(), rounds=5, calls=3)


class Descent:
    """Steps of ten iterations, with a full history, on an ill-conditioned bowl under autograd."""

    def __init__(self, optimizer_type, dtype, history_size):
        self.curvatures = torch.logspace(0, 5, 1_000_000, dtype=dtype)
        self.x = torch.nn.Parameter(torch.ones_like(self.curvatures))
        self.opt = optimizer_type(
            [self.x],
            max_iter=10,
            max_eval=100,
            tolerance_grad=0,
            tolerance_change=0,
            history_size=history_size,
            line_search_fn="strong_wolfe",
        )
        self.seconds_outside_closure = []
        for _ in range(history_size // 10):
            self.step()
        self.seconds_outside_closure.clear()

    def closure(self):
        start = time.perf_counter()
        self.opt.zero_grad()
        loss = torch.dot(self.x * self.curvatures, self.x)
        loss.backward()
        self.in_closure += time.perf_counter() - start
        return loss.detach()

    def step(self):
        before = self.opt.state[self.x].get("n_iter", 0)
        self.in_closure, start = 0.0, time.perf_counter()
        self.opt.step(self.closure)
        self.seconds_outside_closure.append(time.perf_counter() - start - self.in_closure)
        assert self.opt.state[self.x]["n_iter"] == before + 10, "the run ended early"


def lbfgs():
    for dtype, history_size in ((torch.float32, 10), (torch.float64, 10), (torch.float32, 100)):
        runs = {
            "gradarray.torch": Descent(gat.LBFGS, dtype, history_size),
            "torch": Descent(torch.optim.LBFGS, dtype, history_size),
        }
        title = f"LBFGS, 10 iterations on 1M variables, {dtype}, history {history_size}"
        steps = {name: run.step for name, run in runs.items()}
        report(title, medians(steps, rounds=5 if history_size == 10 else 2, calls=1))
        outside = {name: statistics.median(r.seconds_outside_closure) for name, r in runs.items()}
        report(f"{title}, outside the closure", outside)


def main(*chosen):
    torch.manual_seed(0)
    for benchmark in (small, model, lbfgs):
        if not chosen or benchmark.__name__ in chosen:
            benchmark()


if __name__ == "__main__":
    main(*sys.argv[1:])
