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


def unchanged(tensor):
    return tensor


def variants(device):
    """Each way to run: its name, the backend, and how a tensor becomes one of its arrays."""
    found = [("gradarray, torch", "torch", unchanged)]
    if device == "cuda" and importlib.util.find_spec("cupy"):
        import cupy

        found.insert(0, ("gradarray, torch, fused", "cuda", unchanged))
        found.append(("gradarray, CuPy, fused", "cuda", cupy.from_dlpack))
        found.append(("gradarray, CuPy", "auto", cupy.from_dlpack))
    return found


def compare(title, device, ours, peers, **timing):
    """Time `ours(convert)` for each variant, and the peers."""
    wait = getattr(torch, device).synchronize

    def finished(step):
        step()
        wait()

    contenders, before = {}, dict.fromkeys(peers, wait)
    for name, backend, convert in variants(device):
        contenders[name], before[name] = ours(convert), partial(ga.set_backend, backend)
    contenders = {name: partial(finished, step) for name, step in (contenders | peers).items()}
    seconds = medians(contenders, before=before, **timing)
    report(title, seconds)
    return seconds


def dense(device, count, size):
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
    seconds = compare(f"AdamW, {count} x {size:,} float32", device, ours, peers)
    name, ours_seconds = next(iter(seconds.items()))
    print(f"  {name} has {seconds['copy'] / ours_seconds:.0%} of the copy's bandwidth")

    # A scale of 1 costs the same as any other, and keeps the reused gradients from vanishing.
    scaler = torch.amp.GradScaler(device, init_scale=1)
    scaler.scale(torch.ones((), device=device))

    def sequence():
        scaler.unscale_(fused)
        torch.nn.utils.clip_grad_norm_(params, 1.0)
        scaler.step(fused)
        scaler.update()

    clipped = partial(ours, grad_scale=2, max_norm=1)
    compare("The same with unscale and clip", device, clipped, {"torch, fused": sequence})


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
    dense(device, LARGE[0], LARGE[1] // shrink)
    dense(device, *SMALL)
    height, batch = HEIGHT // shrink, BATCH // shrink
    uniform = torch.rand(batch, device=device, dtype=torch.float64)
    # The multiplier scatters the frequent ids over the table.
    skewed = (height**uniform).long() * 7919 % height
    for kind, ids in (("uniform", (uniform * height).long()), ("Zipf", skewed)):
        sparse(device, height, batch, ids, kind)
    lbfgs(device, VARIABLES // shrink)


if __name__ == "__main__":
    main()
