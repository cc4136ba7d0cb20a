"""A step of an FSDP2 model's shards, beside torch's AdamW with `clip_grad_norm_`. Run it as:

torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 benchmarks/fsdp.py
"""

import torch
import torch.distributed as dist
from timing import medians, report
from torch.distributed.fsdp import fully_shard

import gradarray as ga
import gradarray.torch as gat


def sharded_model(width, layers):
    """With the gradients of one batch."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(layers)))
    for module in (*model, model):
        fully_shard(module)
    model(torch.randn(4, width)).square().sum().backward()
    # A deep stack's gradients vanish, and arithmetic on denormals is slow.
    for param in model.parameters():
        param.grad.to_local().normal_()
    return model


def adamw(title, model, **timing):
    # Each optimizer has its own state. They share parameters, to fit in a small machine.
    params = list(model.parameters())
    ours, own = gat.AdamW(params), ga.AdamW(model.named_parameters())
    theirs = {kind: torch.optim.AdamW(params, **{kind: True}) for kind in ("fused", "foreach")}

    def after_clipping(opt):
        return lambda: (torch.nn.utils.clip_grad_norm_(params, 1.0, foreach=True), opt.step())

    plain = {"gradarray.torch": ours.step, **{f"torch, {k}": o.step for k, o in theirs.items()}}
    clipped = {
        "gradarray.torch": lambda: ours.step(max_norm=1.0),
        "ga.AdamW": lambda: own.step(ga.Gradients.from_torch(model), max_norm=1.0),
        **{f"torch, clip_grad_norm_ and {k}": after_clipping(opt) for k, opt in theirs.items()},
    }
    for label, steps in ((title, plain), (f"{title}, clipped", clipped)):
        # The barrier makes each time that of the slowest rank.
        together = {
            name: lambda step=step: (step(), dist.barrier()) for name, step in steps.items()
        }
        seconds = medians(together, before=dist.barrier, **timing)
        if dist.get_rank() == 0:
            report(f"FSDP2 on {dist.get_world_size()} ranks, {label}", seconds)


def main():
    dist.init_process_group("gloo")
    adamw("AdamW, 100 layers of 32 x 32", sharded_model(32, 100), rounds=5, calls=10)
    adamw("AdamW, 24 layers of 1,024 x 1,024", sharded_model(1_024, 24), rounds=3, calls=3)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
