"""Dense, sparse and L-BFGS steps on a GPU, beside torch. Each timing waits for the device.

`--device cpu --shrink 100` checks the script itself where there is no GPU.
"""

import argparse
import importlib.util
from functools import partial

import torch
from timing import medians, report

import gradarray as ga

LARGE, SMALL = (50, 2_000_000), (200, 1_000)
HEIGHT, WIDTH, BATCH, LR, EPS = 4_000_000, 128, 65_536, 0.1, 1e-10
VARIABLES, ITERATIONS, HISTORY = 10_000_000, 20, 10

# The profiler slows every later launch, so it runs once all else has been timed.
to_profile = []


def unchanged(tensor):
    return tensor


def variants(device):
    """Each way to run: its name, the backend, and how a tensor becomes one of its arrays."""
    found = [("gradarray, torch", "torch", unchanged)]
    if device == "cuda" and importlib.util.find_spec("cupy"):
        import cupy

        found.insert(0, ("gradarray, torch, fused", "cuda", unchanged))
        found.append(("gradarray, CuPy, fused", "cuda", cupy.from_dlpack))
        found.append(("gradarray, CuPy", "portable", cupy.from_dlpack))
    return found


def compare(title, device, ours, peers, queued=0, **timing):
    """Time `ours(convert)` for each variant, and the peers, from an idle device to an idle one.

    With `queued`, time that many calls in a row too. The host then prepares one call while the
    device works on the last, as in training.
    """
    wait = getattr(torch, device).synchronize

    def finished(step, count):
        for _ in range(count):
            step()
        wait()

    steps, before = {}, dict.fromkeys(peers, wait)
    for name, backend, convert in variants(device):
        steps[name], before[name] = ours(convert), partial(ga.set_backend, backend)
    steps |= peers
    turns = [(title, 1, timing)]
    if queued:
        turns.append(
            (f"The same, each of {queued} calls in a row", queued, {"rounds": 3, "calls": 2})
        )
    for heading, count, settings in turns:
        contenders = {name: partial(finished, step, count) for name, step in steps.items()}
        seconds = medians(contenders, before=before, pause=0, **settings)
        seconds = {name: value / count for name, value in seconds.items()}
        report(heading, seconds)
        if "copy" in seconds:
            name, first = next(iter(seconds.items()))
            print(f"  {name} has {seconds['copy'] / first:.0%} of the copy's bandwidth")
    name, step = next(iter(steps.items()))
    to_profile.append((title, before[name], step))


def busy_seconds(step, calls=5):
    """The time that a call's kernels and copies take, without the gaps between them."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(calls):
            step()
    on_device = (event for event in profile.events() if event.device_type.name == "CUDA")
    return sum(event.device_time for event in on_device) / calls / 1e6


def dense(device, count, size, queued=0):
    def tensors(convert=unchanged):
        return [convert(torch.randn(size, device=device)) for _ in range(count)]

    def ours(convert, **options):
        return partial(ga.AdamW(tensors(convert)).step, tensors(convert), **options)

    params = tensors()
    for param, grad in zip(params, tensors(), strict=True):
        param.grad = grad
    fused = torch.optim.AdamW(params, fused=True)
    # AdamW reads four values and writes three; this copy moves as many bytes.
    source, target = torch.zeros(2, count * size * 7 // 2, device=device)
    peers = {"torch, fused": fused.step, "copy": partial(target.copy_, source)}
    compare(f"AdamW, {count} x {size:,} float32", device, ours, peers, queued)

    # A scale of 1 costs the same as any other, and keeps the reused gradients from vanishing.
    scaler = torch.amp.GradScaler(device, init_scale=1)
    scaler.scale(torch.ones((), device=device))

    def sequence():
        scaler.unscale_(fused)
        torch.nn.utils.clip_grad_norm_(params, 1.0)
        scaler.step(fused)
        scaler.update()

    clipped = partial(ours, grad_scale=2, max_norm=1)
    compare("The same with unscale and clip", device, clipped, {"torch, fused": sequence}, queued)


def sparse(device, height, batch, ids, kind):
    values = torch.randn(batch, WIDTH, device=device)

    def ours(convert):
        opt = ga.RowAdagrad(convert(torch.ones(height, WIDTH, device=device)), lr=LR, eps=EPS)
        return partial(opt.step, ga.SparseRows(convert(ids), convert(values), (height, WIDTH)))

    table, sums = torch.ones(height, WIDTH, device=device), torch.zeros(height, device=device)

    def eager():
        rows, places = torch.unique(ids, return_inverse=True)
        merged = values.new_zeros(len(rows), WIDTH).index_add_(0, places, values)
        total = sums[rows] + torch.linalg.vector_norm(merged, dim=1).square_() / WIDTH
        sums[rows] = total
        table.index_add_(0, rows, merged.mul_((-LR / (total.sqrt() + EPS))[:, None]))

    title = f"Row-wise Adagrad, {height:,} x {WIDTH} float32, {batch:,} {kind} ids"
    compare(title, device, ours, {"eager torch": eager})


def lbfgs(device, size):
    curvatures = torch.logspace(0, 3, size, device=device)
    settings = {"max_iter": ITERATIONS, "history_size": HISTORY}
    settings |= {"tolerance_grad": 0, "tolerance_change": 0, "line_search_fn": "strong_wolfe"}

    def quadratic(weights, x):
        gradient = weights * x
        return (gradient @ x) / 2, gradient

    def ours(convert):
        closure = partial(quadratic, convert(curvatures))
        return lambda: ga.LBFGS(convert(torch.ones_like(curvatures)), **settings).step(closure)

    def torchs():
        x = torch.ones_like(curvatures)

        def closure():
            loss, x.grad = quadratic(curvatures, x)
            return loss

        torch.optim.LBFGS([x], **settings).step(closure)

    title = f"L-BFGS, {size:,} float32 variables, {ITERATIONS} iterations with their evaluations"
    compare(title, device, ours, {"torch": torchs}, rounds=3, calls=2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this")
    options = parser.parse_args()
    device, shrink = options.device, options.shrink
    if device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")
    print(torch.cuda.get_device_name() if device == "cuda" else "CPU", "torch", torch.__version__)
    torch.manual_seed(0)
    dense(device, LARGE[0], LARGE[1] // shrink, queued=10)
    dense(device, *SMALL)
    height, batch = HEIGHT // shrink, BATCH // shrink
    uniform = torch.rand(batch, device=device, dtype=torch.float64)
    # The multiplier scatters the frequent ids over the table.
    skewed = (height**uniform).long() * 7919 % height
    for kind, ids in (("uniform", (uniform * height).long()), ("Zipf", skewed)):
        sparse(device, height, batch, ids, kind)
    lbfgs(device, VARIABLES // shrink)
    if device == "cuda":
        print("\nThe first of each: time on the device, without the gaps between kernels")
        for title, prepare, step in to_profile:
            prepare()
            print(f"{busy_seconds(step) * 1e3:>11.4g} ms  {title}")


if __name__ == "__main__":
    main()
