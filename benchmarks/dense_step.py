"""AdamW beside torch's fused step, optax under jit, and a bare C loop over the same bytes."""

import jax
import numpy as np
import optax
import torch
from memory_limit import bare_loop
from timing import AFTER_BLAS, medians, report

import gradarray as ga

rng = np.random.default_rng(0)
LARGE, SMALL = (50, 500_000), (200, 1_000)


def arrays(count, size, convert=np.asarray):
    return {f"p{i}": convert(rng.standard_normal(size, dtype=np.float32)) for i in range(count)}


def tensor(values):
    return torch.tensor(values)


def bfloat16(values):
    return torch.tensor(values).bfloat16()


def ours(shape, convert, settings=None, **options):
    opt, grads = ga.AdamW(arrays(*shape, convert), **settings or {}), arrays(*shape, convert)
    return lambda: opt.step(grads, **options)


def both(shape, **options):
    return {
        "gradarray, NumPy": ours(shape, np.asarray, **options),
        "gradarray, torch": ours(shape, tensor, **options),
    }


def fused_optimizer(shape, convert=tensor):
    params = list(arrays(*shape, convert).values())
    for param, grad in zip(params, arrays(*shape, convert).values(), strict=True):
        param.grad = grad
    return torch.optim.AdamW(params, fused=True), params


def fused_with_clipping(shape):
    opt, params = fused_optimizer(shape)
    # A scale of 1 costs the same as any other, and keeps the reused gradients from vanishing.
    scaler = torch.amp.GradScaler("cpu", init_scale=1)
    scaler.scale(torch.ones(()))

    def step():
        scaler.unscale_(opt)
        torch.nn.utils.clip_grad_norm_(params, 1.0)
        scaler.step(opt)
        scaler.update()

    return step


def optax_jit(shape):
    rule, grads = optax.adamw(1e-3), arrays(*shape, jax.numpy.array)
    params = arrays(*shape, jax.numpy.array)
    carried = [params, rule.init(params)]

    @jax.jit(donate_argnums=(0, 1))
    def update(params, state, grads):
        updates, state = rule.update(grads, state, params)
        return optax.apply_updates(params, updates), state

    def step():
        carried[:] = jax.block_until_ready(update(*carried, grads))

    return step


def late_in_a_run(shape):
    """Gradients that have long been zero, so that most moments have decayed to denormals."""
    opt, params = fused_optimizer(shape)
    mine = ga.AdamW([param.clone() for param in params])
    grads = [param.grad for param in params]
    for step in range(1200):
        opt.step()
        mine.step(grads)
        if step == 0:
            for grad in grads:
                grad *= torch.rand(grad.shape) < 0.05
    return {"gradarray, torch": lambda: mine.step(grads), "torch fused": opt.step}


def sparse_adam(height=1_000_000, width=64, batch=16_384):
    values, param, ids = torch.randn(batch, width), torch.ones(height, width), []
    mine, peer = ga.Adam(torch.ones(height, width)), torch.optim.SparseAdam([param])

    def refresh():
        ids[:] = [torch.randint(height, (batch,))]
        param.grad = torch.sparse_coo_tensor(
            ids[0][None], values, param.shape, check_invariants=False
        )

    contenders = {
        "gradarray, torch": lambda: mine.step(ga.SparseRows(ids[0], values, param.shape)),
        "torch SparseAdam": peer.step,
    }
    report(f"Sparse Adam, {height:,} x {width}, {batch:,} ids", medians(contenders, before=refresh))


def title(shape, note=""):
    return f"AdamW, {shape[0]} tensors x {shape[1]:,}{note}"


def large():
    peers = {"torch fused": fused_optimizer(LARGE)[0].step, "optax, jit": optax_jit(LARGE)}
    report(title(LARGE), medians(both(LARGE) | peers | {"bare C loop": bare_loop(LARGE, 2)}))
    clipped = both(LARGE, grad_scale=1024.0, max_norm=1.0)
    peers = {"torch unscale_, clip, fused": fused_with_clipping(LARGE)}
    report(title(LARGE, ", unscaled and clipped"), medians(clipped | peers))


def small():
    peers = {"torch fused": fused_optimizer(SMALL)[0].step, "optax, jit": optax_jit(SMALL)}
    report(title(SMALL), medians(both(SMALL) | peers, rounds=31, calls=15))


def growth():
    count, size = LARGE
    contenders = {f"{count * n:,} values": ours((count, n), np.asarray) for n in (size, size * 10)}
    report("AdamW at ten times the size", medians(contenders, rounds=3, calls=2))


def special_cases():
    contenders = {
        "gradarray, float32 state": ours(LARGE, bfloat16),
        "gradarray, with stochastic rounding": ours(LARGE, bfloat16, {"stochastic_rounding": True}),
        "torch fused, bfloat16 state": fused_optimizer(LARGE, bfloat16)[0].step,
    }
    report(title(LARGE, ", bfloat16"), medians(contenders))

    shape, matrix = (8, 500_000), rng.standard_normal((512, 512), dtype=np.float32)
    contenders = both(shape) | {"torch fused": fused_optimizer(shape)[0].step}
    twin = tensor(matrix)
    before = dict.fromkeys(contenders, lambda: twin @ twin)
    before["gradarray, NumPy"] = lambda: matrix @ matrix
    seconds = medians(contenders, before=before, pause=AFTER_BLAS)
    report(title(shape, ", right after a matrix product"), seconds)

    shape = (4, 250_000)
    report(title(shape, ", late in a run, 95% zeros"), medians(late_in_a_run(shape)))
    sparse_adam()


def main():
    large()
    small()
    special_cases()
    growth()


if __name__ == "__main__":
    main()
