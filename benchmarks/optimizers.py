"""Users' rules, the other optimizers, small state and master weights, each beside its peers.

bitsandbytes and DeepSpeed are timed if they can be imported. DeepSpeed needs a C++ compiler.
"""

import argparse
import importlib
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from memory_limit import bare_loop
from timing import medians, report

import gradarray as ga
import gradarray.torch as gat

PEAK_OF_A_LOAD = """
import sys, torch, gradarray.torch

def kilobytes(field):
    return int(open("/proc/self/status").read().split(field)[1].split()[0])

module, path, count, size = sys.modules[sys.argv[1]], sys.argv[2], *map(int, sys.argv[3:])
opt = module.AdamW([torch.ones(size) for _ in range(count)])
opt.load_state_dict(opt.state_dict())
before = kilobytes("VmRSS:")
opt.load_state_dict(torch.load(path))
print((kilobytes("VmHWM:") - before) * 1024 / (count * size))
"""


def adamw(xp, step, param, grad, m, v, *, lr=1e-3, betas=(0.9, 0.999), eps=1e-8, decay=1e-2):
    m = betas[0] * m + (1 - betas[0]) * grad
    v = betas[1] * v + (1 - betas[1]) * grad * grad
    m_hat, v_hat = m / (1 - betas[0] ** step), v / (1 - betas[1] ** step)
    return param - lr * (m_hat / (xp.sqrt(v_hat) + eps) + decay * param), m, v


def eager_adamw(params):
    """The function above, called on tensors."""
    state, steps = [(torch.zeros_like(p), torch.zeros_like(p)) for p in params], [0]

    def step():
        steps[0] += 1
        for k, param in enumerate(params):
            new, *state[k] = adamw(torch, steps[0], param, param.grad, *state[k])
            param.copy_(new)

    return step


def usual_lion(params, lr=1e-4, betas=(0.9, 0.99), decay=0.0):
    """torch has no Lion. This makes the passes that the lion-pytorch package makes."""
    means = [torch.zeros_like(param) for param in params]

    def step():
        for param, mean in zip(params, means, strict=True):
            param.mul_(1 - lr * decay)
            blend = mean.clone().mul_(betas[0]).add(param.grad, alpha=1 - betas[0])
            param.add_(blend.sign_(), alpha=-lr)
            mean.mul_(betas[1]).add_(param.grad, alpha=1 - betas[1])

    return step


def tuned_lion(params):
    """The same step in the fewest eager passes."""
    means = [torch.zeros_like(param) for param in params]

    def step():
        for param, mean in zip(params, means, strict=True):
            param.add_(mean.lerp(param.grad, 0.1).sign_(), alpha=-1e-4)
            mean.lerp_(param.grad, 0.01)

    return step


def offloaded(params, make):
    """Widen the gradients, clip them, step float32 copies, and write those back."""
    masters = [param.float() for param in params]
    for master in masters:
        master.grad = torch.empty_like(master)
    opt, wide, narrow = make(masters), [m.grad for m in masters], [p.grad for p in params]

    def step():
        torch._foreach_copy_(wide, narrow)
        torch.nn.utils.clip_grad_norm_(masters, 1.0, foreach=True)
        opt.step()
        torch._foreach_copy_(params, masters)

    return step


def if_available(label, module, make):
    """A peer's step under its label, or nothing, with the reason printed."""
    try:
        step = make(importlib.import_module(module))
        step()
    except Exception as error:
        print(f"\n{label} is left out: {type(error).__name__}: {error}")
        return {}
    return {label: step}


def time_steps(shape, rounds):
    def tensors(dtype=torch.float32):
        params = [torch.randn(shape[1]).to(dtype) for _ in range(shape[0])]
        for param in params:
            param.grad = torch.randn_like(param)
        return params

    def fused(params):
        return torch.optim.AdamW(params, fused=True)

    def compare(title, contenders):
        report(f"{title}, {shape[0]} x {shape[1]:,}", medians(contenders, rounds, calls=3))

    half, defined = torch.bfloat16, ga.define_optimizer(state=["m", "v"])(adamw)
    compare(
        "AdamW as a user's rule",
        {
            "gradarray": gat.adapt(defined)(tensors()).step,
            "torch, fused": fused(tensors()).step,
            "the same rule in eager torch": eager_adamw(tensors()),
        },
    )
    compare(
        "Lion",
        {
            "gradarray": gat.Lion(tensors()).step,
            "eager torch, as in lion-pytorch": usual_lion(tensors()),
            "eager torch, tuned": tuned_lion(tensors()),
            "bare C loop": bare_loop(shape, states=1),
        },
    )
    for name in ("NAdam", "RAdam", "Adamax"):
        compare(
            name,
            {
                "gradarray": getattr(gat, name)(tensors()).step,
                "torch, foreach": getattr(torch.optim, name)(tensors(), foreach=True).step,
                "bare C loop": bare_loop(shape, states=2),
            },
        )
    compare(
        "AdamW with int8 state",
        {
            "gradarray": gat.AdamW(tensors(), state_dtype="int8").step,
            "torch, fused, float32 state": fused(tensors()).step,
            **if_available(
                "bitsandbytes", "bitsandbytes.optim", lambda m: m.AdamW8bit(tensors()).step
            ),
        },
    )
    compare(
        "AdamW with bfloat16 parameters and state",
        {
            "gradarray": gat.AdamW(tensors(half), state_dtype="bfloat16").step,
            "torch, fused": fused(tensors(half)).step,
        },
    )
    compare(
        "An offloaded step: bfloat16, clipping, float32 master weights",
        {
            "gradarray": gat.AdamW(tensors(half), max_norm=1.0, master_weights=True).step,
            "torch, fused": offloaded(tensors(half), fused),
            **if_available(
                "DeepSpeed's CPUAdam",
                "deepspeed.ops.adam",
                lambda module: offloaded(tensors(half), module.DeepSpeedCPUAdam),
            ),
        },
    )


def measure_loads(shape):
    params = [torch.ones(shape[1]) for _ in range(shape[0])]
    for param in params:
        param.grad = param.clone()
    opt = torch.optim.AdamW(params)
    opt.step()
    print("\nThe peak of load_state_dict(torch.load(path))")
    with tempfile.TemporaryDirectory() as folder:
        torch.save(opt.state_dict(), path := Path(folder, "state.pt"))
        for module in ("gradarray.torch", "torch.optim"):
            command = [sys.executable, "-c", PEAK_OF_A_LOAD, module, path, *map(str, shape)]
            peak = float(subprocess.run(command, capture_output=True, check=True).stdout)
            print(f"  {module:<44}{peak:>11.1f} bytes a value")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tensors", type=int, default=50, help="of 500,000 values each")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    shape = args.tensors, 500_000
    time_steps(shape, args.rounds)
    if sys.platform == "linux":
        measure_loads(shape)


if __name__ == "__main__":
    main()
