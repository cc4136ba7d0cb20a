"""Regress overdispersed counts with a negative binomial likelihood, and give standard errors.

python examples/count_regression.py --plot count_regression.png
"""

import argparse

import numpy as np

import gradarray as ga
from gradarray.scipy import stats

TRUTH = {"intercept": 1.0, "dose": 0.8, "treated": -0.6, "log_size": 1.2}


def counts_at(p, dose, treated):
    """The distribution of a count. Its variance is mean + mean² / size."""
    mean = np.exp(p["intercept"] + p["dose"] * dose + p["treated"] * treated)
    size = np.exp(p["log_size"])
    return stats.nbinom(size, size / (size + mean))


def make_data(rng, rows=400):
    dose, treated = rng.uniform(0, 3, rows), rng.integers(0, 2, rows)
    return dose, treated, counts_at(TRUTH, dose, treated).rvs(random_state=rng)


def negative_log_likelihood(p, dose, treated, counts):
    return -counts_at(p, dose, treated).logpmf(counts).sum()


def fit(data):
    """The estimates, and their standard errors from the curvature of the likelihood."""
    result = ga.minimize(negative_log_likelihood, dict.fromkeys(TRUTH, 0.0), args=data)
    if not result.success:
        raise SystemExit(result.message)
    return result.x, ga.standard_errors(negative_log_likelihood, result.x, args=data)


def plot(path, estimates, dose, treated, counts):
    from matplotlib.figure import Figure

    figure, grid = Figure(figsize=(7, 4), layout="constrained"), np.linspace(0, 3, 200)
    axes = figure.subplots()
    for group, label in enumerate(["control", "treated"]):
        fitted, color = counts_at(estimates, grid, group), f"C{group}"
        axes.plot(dose[treated == group], counts[treated == group], ".", color=color, alpha=0.5)
        axes.plot(grid, fitted.mean(), color=color, label=f"{label}: mean and 90% of counts")
        axes.fill_between(grid, *fitted.interval(0.9), color=color, alpha=0.15, linewidth=0)
    axes.set(xlabel="dose", ylabel="count")
    axes.legend()
    figure.savefig(path, dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plot", help="a file for the picture; needs matplotlib")
    path, data = parser.parse_args().plot, make_data(np.random.default_rng(0))
    estimates, errors = fit(data)
    for name, true in TRUTH.items():
        print(f"{name:10}{estimates[name]:7.3f} ± {errors[name]:.3f}   (true value {true})")
    if path:
        plot(path, estimates, *data)


if __name__ == "__main__":
    main()
