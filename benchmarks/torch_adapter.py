"""gradarray.torch beside torch.optim, stepped as a torch user steps them."""

import sys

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


def quadratic_step(optimizer_type, size, **options):
    """A step of ten iterations on an ill-conditioned bowl, differentiated by autograd."""
    curvatures = torch.logspace(0, 5, size)
    x = torch.nn.Parameter(torch.ones(size))
    opt = optimizer_type(
        [x], max_iter=10, max_eval=100, tolerance_grad=0, tolerance_change=0, **options
    )

    def closure():
        opt.zero_grad()
        loss = torch.dot(x * curvatures, x)
        loss.backward()
        return loss.detach()

    for _ in range(options["history_size"] // 10):
        opt.step(closure)

    def step():
        before = opt.state[x]["n_iter"]
        opt.step(closure)
        assert opt.state[x]["n_iter"] == before + 10, "the run ended early"

    return step


def lbfgs():
    for history_size, search in ((10, "strong_wolfe"), (10, None), (100, "strong_wolfe")):
        options = {"history_size": history_size, "line_search_fn": search}
        steps = {
            "gradarray.torch": quadratic_step(gat.LBFGS, 1_000_000, **options),
            "torch": quadratic_step(torch.optim.LBFGS, 1_000_000, **options),
        }
        title = f"LBFGS, 10 iterations on 1M variables, history {history_size}, search {search}"
        report(title, medians(steps, rounds=5 if history_size == 10 else 3, calls=1))


def main(*chosen):
    torch.manual_seed(0)
    for benchmark in (small, model, lbfgs):
        if not chosen or benchmark.__name__ in chosen:
            benchmark()


if __name__ == "__main__":
    main(*sys.argv[1:])
