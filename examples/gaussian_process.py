"""Fit a Gaussian process's kernel by maximising its marginal likelihood within bounds.

python examples/gaussian_process.py --backend torch
"""

import argparse
import importlib
import math

import numpy as np

import gradarray as ga

START = {"amplitude": 1.0, "lengths": [1.0, 1.0], "noise": 0.1}
LOWER, UPPER = 1e-4, 1e3


def make_data(count=80):
    """Noisy samples of a function that varies faster along its first input."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, (count, 2))
    return x, np.sin(2 * x[:, 0]) + 0.3 * x[:, 1] + 0.1 * rng.standard_normal(count)


def negative_log_likelihood(logs, x, y):
    """For a squared-exponential kernel with a length for each input, plus white noise."""
    xp = ga.array_namespace(x, *logs.values())
    count = x.shape[0]
    scaled = x / xp.exp(logs["lengths"])
    distances = xp.sum((scaled[:, None, :] - scaled[None, :, :]) ** 2, axis=-1)
    noise = xp.exp(logs["noise"]) * xp.eye(count, dtype=x.dtype, device=x.device)
    lower = xp.linalg.cholesky(xp.exp(logs["amplitude"] - distances / 2) + noise)
    whitened = xp.linalg.solve(lower, y)
    log_determinant = 2 * xp.sum(xp.log(xp.linalg.diagonal(lower)))
    return (whitened @ whitened + log_determinant + count * math.log(2 * math.pi)) / 2


def fit(xp, x, y):
    """The hyperparameters, and the log marginal likelihood that they reach."""
    start = {name: xp.asarray(np.log(value)) for name, value in START.items()}
    result = ga.minimize(
        negative_log_likelihood,
        start,
        args=(xp.asarray(x), xp.asarray(y)),
        lower=math.log(LOWER),
        upper=math.log(UPPER),
    )
    if not result.success:
        raise SystemExit(result.message)
    return {name: xp.exp(log).tolist() for name, log in result.x.items()}, -result.fun


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backend", choices=["numpy", "torch"], default="numpy")
    kernel, likelihood = fit(importlib.import_module(parser.parse_args().backend), *make_data())
    for name, value in kernel.items():
        print(f"{name}: {np.round(value, 4)}")
    print(f"log marginal likelihood: {likelihood:.6f}")


if __name__ == "__main__":
    main()
