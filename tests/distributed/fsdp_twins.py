"""A small model twice: spread over the ranks, and whole under torch.optim in each process."""

import copy
import math
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor

CASES = []
LIMIT = 0.05


def on(*sizes):
    """Run a case on each of these numbers of ranks."""

    def register(function):
        CASES.extend((size, function) for size in sizes)
        return function

    return register


@dataclass
class World:
    rank: int
    size: int
    folder: Path

    def __post_init__(self):
        self.last, self.mesh = self.rank == self.size - 1, init_device_mesh("cpu", (self.size,))

    def fsdp2(self, model=None, mesh=None):
        """The first layer's bias stays a plain tensor."""
        model = new_model() if model is None else model
        fully_shard(model[2], mesh=mesh or self.mesh)
        return fully_shard(model, mesh=mesh or self.mesh, ignored_params={model[0].bias})

    def spread(self, whole, *placements, mesh=None):
        mesh, placements = mesh or self.mesh, placements or [Shard(0)]
        return distribute_tensor(whole.clone(), mesh, placements, src_data_rank=None)

    def from_all(self, value):
        values = [None] * self.size
        dist.all_gather_object(values, value)
        return values


def new_model(dtype=torch.float64, hidden=7):
    """No number of ranks divides its layers, and the last has a row for one rank only."""
    torch.manual_seed(0)
    layers = torch.nn.Linear(5, hidden), torch.nn.Tanh(), torch.nn.Linear(hidden, 1)
    return torch.nn.Sequential(*layers).to(dtype)


def loss_of(model, step, rank=0, size=1):
    """The mean loss of one rank's part of a batch."""
    batch = torch.randn(12, 6, generator=torch.Generator().manual_seed(step))[rank::size]
    batch = batch.to(next(model.parameters()).dtype)
    return (model(batch[:, :5]) - batch[:, 5:]).square().mean()


def backward(model, step, world, scale=lambda loss: loss):
    """Gradients of the whole batch. Those that no wrapper averages are averaged here."""
    model.zero_grad()
    scale(loss_of(model, step, world.rank, world.size)).backward()
    for param in model.parameters():
        if not (isinstance(param, DTensor) or hasattr(param, "_fsdp_flattened")):
            dist.all_reduce(param.grad.div_(world.size))


class Reference:
    def __init__(self, kind=torch.optim.AdamW, model=None, **options):
        self.model = new_model() if model is None else copy.deepcopy(model)
        self.opt = kind(self.model.parameters(), **{"lr": 0.05, **options})

    def step(self, step):
        """Returns the norm before clipping."""
        self.model.zero_grad()
        loss_of(self.model, step).backward()
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), LIMIT)
        self.opt.step()
        assert norm > LIMIT
        return float(norm)

    def check(self, model):
        ours = dict(model.named_parameters())
        for name, theirs in self.model.named_parameters():
            assert_close(ours[name], theirs)


def whole(tensor):
    tensor = tensor.detach()
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor.clone()


def assert_close(ours, theirs):
    # clip_grad_norm_ adds 1e-6 to the norm.
    torch.testing.assert_close(whole(ours), whole(theirs), rtol=1e-5, atol=1e-6)


def train_both(world, model, opt, reference, steps=range(3), info=lambda opt: opt.step_info):
    for step in steps:
        backward(model, step, world)
        opt.step()
        assert math.isclose(info(opt).grad_norm, reference.step(step), rel_tol=1e-5)
