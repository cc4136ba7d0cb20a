"""Whole default fits of 10-parameter likelihoods, beside SciPy with a hand-written gradient.

`minimize` is given only the loss, under `jit`. A first fit includes its recording, and a later one
is of other data of the same shape. SciPy's default tolerances are the looser, so each row also
shows how far its estimates end from the minimum.
"""

import argparse

import numpy as np
import scipy.optimize
from scipy.special import digamma, expit, gammaln
from timing import AFTER_BLAS, medians, report

import gradarray as ga


def design(rng: np.random.Generator, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """An intercept and correlated covariates, and their true linear predictor."""
    x = rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1))
    x[:, 0] = 1
    return x, x @ np.resize([0.5, -0.3, 0.2], columns)


class Logistic:
    start = np.zeros(10)

    @staticmethod
    def draw(rng, rows):
        x, eta = design(rng, rows, 10)
        return x, (rng.random(rows) < expit(eta)).astype(float)

    @staticmethod
    def loss(w, data):
        x, y = data
        eta = x @ w
        return np.sum(np.logaddexp(0, eta) - y * eta)

    @staticmethod
    def by_hand(w, data):
        x, y = data
        eta = x @ w
        return np.logaddexp(0, eta).sum() - y @ eta, (expit(eta) - y) @ x


class Weibull:
    """Proportional hazards, with censoring."""

    start = np.zeros(10)

    @staticmethod
    def draw(rng, rows):
        x, eta = design(rng, rows, 9)
        times, ends = rng.weibull(1.5, rows) * np.exp(-eta / 1.5), rng.exponential(2, rows)
        return x, np.log(np.minimum(times, ends)), (times < ends).astype(float)

    @staticmethod
    def loss(p, data):
        x, log_time, event = data
        log_hazard = np.exp(p[9]) * log_time + x @ p[:9]
        return np.sum(np.exp(log_hazard) - event * (p[9] + log_hazard))

    @staticmethod
    def by_hand(p, data):
        x, log_time, event = data
        shape, events = np.exp(p[9]), event.sum()
        log_hazard = shape * log_time + x @ p[:9]
        hazard = np.exp(log_hazard)
        excess = hazard - event
        loss = hazard.sum() - events * p[9] - event @ log_hazard
        return loss, np.append(excess @ x, shape * (excess @ log_time) - events)


class Student:
    """Regression with heavy tails, of unknown scale and degrees of freedom."""

    start = np.zeros(10)

    @staticmethod
    def draw(rng, rows):
        x, eta = design(rng, rows, 8)
        return x, eta + 0.7 * rng.standard_t(4, rows)

    @staticmethod
    def loss(p, data):
        x, y = data
        nu, z = np.exp(p[9]), (y - x @ p[:8]) / np.exp(p[8])
        constant = p[8] + p[9] / 2 + gammaln(nu / 2) - gammaln((nu + 1) / 2)
        return len(y) * constant + (nu + 1) / 2 * np.sum(np.log1p(z**2 / nu))

    @staticmethod
    def by_hand(p, data):
        x, y = data
        scale, nu, rows = np.exp(p[8]), np.exp(p[9]), len(y)
        z = (y - x @ p[:8]) / scale
        ratio = z * z / nu
        logs, pull = np.log1p(ratio).sum(), (nu + 1) / nu * z / (1 + ratio)
        constant, spread = p[8] + p[9] / 2 + gammaln(nu / 2) - gammaln((nu + 1) / 2), pull @ z
        by_nu = rows * (1 + nu * (digamma(nu / 2) - digamma((nu + 1) / 2))) + nu * logs - spread
        gradient = np.append(pull @ x / -scale, [rows - spread, by_nu / 2])
        return rows * constant + (nu + 1) / 2 * logs, gradient


class Mixture:
    """Three normal components on a flat background."""

    start = np.array([-2.0, 0, 2, 0, 0, 0, 0, 0, 0, 0])

    @staticmethod
    def draw(rng, rows):
        part = rng.choice(4, rows, p=[0.3, 0.4, 0.2, 0.1])
        values = rng.normal(np.take([-3, 0, 4, 0], part), np.take([0.5, 1, 0.7, 1], part))
        return np.where(part == 3, rng.uniform(-10, 10, rows), values)

    @staticmethod
    def loss(p, y):
        weights, widths = np.exp(p[6:]) / np.sum(np.exp(p[6:])), np.exp(p[3:6])
        bumps = np.exp(-(((y[:, None] - p[:3]) / widths) ** 2) / 2) / (widths * np.sqrt(2 * np.pi))
        return p[6] ** 2 / 2 - np.sum(np.log(bumps @ weights[:3] + weights[3] / 20))

    @staticmethod
    def by_hand(p, y):
        weights, widths = np.exp(p[6:]) / np.sum(np.exp(p[6:])), np.exp(p[3:6])
        z = (y - p[:3, None]) / widths[:, None]
        squares = z * z
        parts = np.exp(squares / -2) * (weights[:3] / (widths * np.sqrt(2 * np.pi)))[:, None]
        density = parts.sum(axis=0) + weights[3] / 20
        parts /= density
        counts = parts.sum(axis=1)
        by_weights = len(y) * weights - np.append(counts, len(y) - counts.sum())
        by_weights[0] += p[6]
        by_means = np.einsum("kn,kn->k", parts, z) / -widths
        gradient = [by_means, counts - np.einsum("kn,kn->k", parts, squares), by_weights]
        return p[6] ** 2 / 2 - np.log(density).sum(), np.concatenate(gradient)


MODELS = {model.__name__.lower(): model for model in (Logistic, Weibull, Student, Mixture)}


def compare(name: str, rows: int) -> None:
    model, rng = MODELS[name], np.random.default_rng(0)
    earlier, data, compiled = model.draw(rng, rows), model.draw(rng, rows), ga.jit(model.loss)
    ga.minimize(compiled, model.start, args=(earlier,))
    fits = {
        "later fit": lambda: ga.minimize(compiled, model.start, args=(data,)),
        "first fit": lambda: ga.minimize(ga.jit(model.loss), model.start, args=(data,)),
        "SciPy L-BFGS-B": lambda: scipy.optimize.minimize(
            model.by_hand, model.start, args=(data,), jac=True, method="L-BFGS-B"
        ),
    }
    results = {label: fit() for label, fit in fits.items()}
    assert all(result.success for result in results.values())
    exact = scipy.optimize.root(lambda p: model.by_hand(p, data)[1], results["later fit"].x).x
    contenders = {
        f"{label} ({r.nfev} calls, off by {np.abs(r.x - exact).max():.0e})": fits[label]
        for label, r in results.items()
    }
    seconds = medians(contenders, rounds=5, calls=3, pause=AFTER_BLAS if rows > 10_000 else 0.05)
    report(f"{name}: {rows:,} observations", seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="model", help=", ".join(MODELS))
    parser.add_argument("--rows", nargs="+", type=int, default=[1_000, 100_000])
    options = parser.parse_args()
    for rows in options.rows:
        for name in options.models or MODELS:
            compare(name, rows)


if __name__ == "__main__":
    main()
