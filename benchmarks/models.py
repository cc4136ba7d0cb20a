"""The value and gradient of nine models, with and without `jit`, beside eager torch and `jax.jit`.

Each loss is written once, as `loss(xp, params, *data)` for NumPy, torch and `jax.numpy`.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
import torch
from timing import AFTER_BLAS, medians, report

import gradarray as ga

jax.config.update("jax_enable_x64", True)

LOGSUMEXP = {np: ga.logsumexp, torch: torch.logsumexp, jnp: jax.nn.logsumexp}
TIME_STEP = 0.05


class Model(NamedTuple):
    title: str
    loss: Callable
    params: dict
    data: tuple
    jax_loss: Callable | None = None  # where JAX's users would write it another way


def weibull_loss(xp, params, features, times, observed):
    """The negative log-likelihood of lifetimes, some of them right-censored."""
    shape = xp.exp(params["log_shape"])
    z = shape * (xp.log(times) - features @ params["w"] - params["b"])
    log_hazard = params["log_shape"] + z - xp.log(times)
    return -xp.mean(observed * log_hazard - xp.exp(z))


def weibull(rows):
    rng = np.random.default_rng(0)
    features, w = rng.standard_normal((rows, 10)), 0.2 * rng.standard_normal(10)
    lives, ends = np.exp(features @ w) * rng.weibull(1.5, rows), rng.exponential(3, rows)
    params = {"w": 0.5 * w, "b": np.array(0.1), "log_shape": np.array(0.2)}
    data = features, np.minimum(lives, ends), (lives <= ends).astype(float)
    return Model(f"Censored Weibull regression, {rows:,} x 10", weibull_loss, params, data)


def mixture_loss(xp, params, points):
    logsumexp = LOGSUMEXP[xp]
    z = (points[:, None, :] - params["means"]) / xp.exp(params["log_scales"])
    log_density = -0.5 * xp.sum(z**2, axis=-1) - xp.sum(params["log_scales"], axis=-1)
    log_weights = params["logits"] - logsumexp(params["logits"], axis=0)
    return -xp.mean(logsumexp(log_density + log_weights, axis=1))


def mixture(rows=20_000):
    rng = np.random.default_rng(0)
    means = 2 * rng.standard_normal((8, 4))
    points = means[rng.integers(8, size=rows)] + rng.standard_normal((rows, 4))
    params = {
        "means": means + 0.3 * rng.standard_normal((8, 4)),
        "log_scales": 0.1 * rng.standard_normal((8, 4)),
        "logits": 0.1 * rng.standard_normal(8),
    }
    return Model(f"Diagonal Gaussian mixture, {rows:,} x 8 x 4", mixture_loss, params, (points,))


def denoising_loss(xp, params, noisy):
    image = params["image"]
    down, across = image[1:, :-1] - image[:-1, :-1], image[:-1, 1:] - image[:-1, :-1]
    variation = xp.sum(xp.sqrt(down**2 + across**2 + 1e-4))
    return 0.5 * xp.sum((image - noisy) ** 2) + 0.1 * variation


def denoising(side=512):
    rng = np.random.default_rng(0)
    squares = np.kron(rng.random((8, 8), np.float32), np.ones((side // 8, side // 8), np.float32))
    noisy, start = squares + 0.1 * rng.standard_normal((2, side, side), np.float32)
    title = f"Total-variation denoising, {side} x {side}, float32"
    return Model(title, denoising_loss, {"image": start}, (noisy,))


def runge_kutta_step(xp, y, rates):
    """One classical fourth-order step of the Lotka-Volterra equations."""

    def slope(y):
        prey = rates[0] * y[0] - rates[1] * y[0] * y[1]
        predators = rates[2] * y[0] * y[1] - rates[3] * y[1]
        return xp.stack([prey, predators])

    k1 = slope(y)
    k2 = slope(y + TIME_STEP / 2 * k1)
    k3 = slope(y + TIME_STEP / 2 * k2)
    k4 = slope(y + TIME_STEP * k3)
    return y + TIME_STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def trajectory(xp, params, steps):
    y, states = params["start"], []
    for _ in range(steps):
        y = runge_kutta_step(xp, y, params["rates"])
        states.append(y)
    return xp.stack(states)


def predator_prey_loss(xp, params, counts):
    return xp.mean((trajectory(xp, params, len(counts)) - counts) ** 2)


def predator_prey_by_scan(params, counts):
    def advance(y, _):
        y = runge_kutta_step(jnp, y, params["rates"])
        return y, y

    _, states = jax.lax.scan(advance, params["start"], length=len(counts))
    return jnp.mean((states - counts) ** 2)


def predator_prey(steps=200, error=0.05):
    rng = np.random.default_rng(0)
    truth = {"start": np.array([2.0, 1.0]), "rates": np.array([1.1, 0.4, 0.1, 0.4])}
    counts = trajectory(np, truth, steps) + 0.05 * rng.standard_normal((steps, 2))
    params = {name: x * (1 + error * rng.standard_normal(x.shape)) for name, x in truth.items()}
    title = f"Predator-prey fit, {steps:,} RK4 steps"
    return Model(title, predator_prey_loss, params, (counts,), predator_prey_by_scan)


def network_loss(xp, params, x, y):
    hidden = xp.tanh(x @ params["w1"] + params["b1"])
    hidden = xp.tanh(hidden @ params["w2"] + params["b2"])
    return xp.mean((hidden @ params["w3"] + params["b3"] - y) ** 2)


def network():
    rng, params = np.random.default_rng(0), {}
    for layer, (inputs, outputs) in enumerate([(16, 64), (64, 64), (64, 1)], 1):
        params[f"w{layer}"] = rng.standard_normal((inputs, outputs), np.float32) * inputs**-0.5
        params[f"b{layer}"] = 0.1 * rng.standard_normal(outputs, np.float32)
    data = rng.standard_normal((32, 16), np.float32), rng.standard_normal((32, 1), np.float32)
    return Model("Tanh network 16-64-64-1, batch 32, float32", network_loss, params, data)


def models():
    return [weibull(100_000), weibull(200), mixture(), denoising(), predator_prey(), network()]


def softmax_regression_loss(xp, params, features, targets):
    scores = features @ params["w"] + params["b"]
    losses = LOGSUMEXP[xp](scores, axis=1) - xp.sum(scores * targets, axis=1)
    return xp.mean(losses) + 1e-3 * xp.sum(params["w"] ** 2)


def softmax_regression(rows=20_000):
    rng = np.random.default_rng(0)
    params = {"w": 0.1 * rng.standard_normal((50, 10)), "b": np.zeros(10)}
    data = rng.standard_normal((rows, 50)), np.eye(10)[rng.integers(10, size=rows)]
    return Model(f"Softmax regression, {rows:,} x 50 x 10", softmax_regression_loss, params, data)


def lennard_jones_energy(xp, params, identity):
    offsets = params["positions"][:, None, :] - params["positions"][None, :, :]
    inverse_sixth = (1 - identity) / (xp.sum(offsets**2, axis=-1) + identity) ** 3
    return 2 * xp.sum(inverse_sixth**2 - inverse_sixth)


def lennard_jones(side=8):
    lattice = 1.1 * np.indices((side,) * 3).reshape(3, -1).T
    positions = lattice + 0.03 * np.random.default_rng(0).standard_normal(lattice.shape)
    title = f"Lennard-Jones energy, {side**3} atoms"
    return Model(title, lennard_jones_energy, {"positions": positions.copy()}, (np.eye(side**3),))


def recurrent_step(xp, params, state, x):
    gate = 0.5 + 0.5 * xp.tanh(x @ params["gate_in"] + state @ params["gate"])
    return gate * state + (1 - gate) * xp.tanh(x @ params["in"] + state @ params["mix"])


def recurrent_loss(xp, params, inputs, state):
    for x in inputs:
        state = recurrent_step(xp, params, state, x)
    return xp.mean(state**2)


def recurrent_by_scan(params, inputs, state):
    state, _ = jax.lax.scan(lambda h, x: (recurrent_step(jnp, params, h, x), None), state, inputs)
    return jnp.mean(state**2)


def recurrent():
    rng = np.random.default_rng(0)
    heights = {"gate_in": 16, "gate": 64, "in": 16, "mix": 64}
    params = {k: rng.standard_normal((n, 64), np.float32) * n**-0.5 for k, n in heights.items()}
    data = rng.standard_normal((50, 32, 16), np.float32), np.zeros((32, 64), np.float32)
    title = "Gated recurrent network, 50 steps of 32 x 64, float32"
    return Model(title, recurrent_loss, params, data, recurrent_by_scan)


def further_models():
    return [softmax_regression(), lennard_jones(), recurrent()]


def with_jit(model):
    return partial(ga.value_and_grad(ga.jit(partial(model.loss, np))), model.params, *model.data)


def with_gradarray(model):
    return partial(ga.value_and_grad(partial(model.loss, np)), model.params, *model.data)


def with_torch(model):
    params = {name: torch.tensor(x, requires_grad=True) for name, x in model.params.items()}
    data = [torch.tensor(x) for x in model.data]

    def call():
        value = model.loss(torch, params, *data)
        grads = torch.autograd.grad(value, list(params.values()))
        return value.detach(), dict(zip(params, grads, strict=True))

    return call


def with_jax(model):
    loss = partial(model.jax_loss) if model.jax_loss else partial(model.loss, jnp)
    compiled = jax.jit(jax.value_and_grad(loss))
    params, data = jax.device_put((model.params, model.data))
    return lambda: jax.block_until_ready(compiled(params, *data))


CONTENDERS = {
    "ga.jit": with_jit,
    "gradarray": with_gradarray,
    "eager torch": with_torch,
    "jax.jit": with_jax,
}


def check_agreement(calls):
    (value, grads), *others = (call() for call in calls)
    tolerance = 1e-4 if value.dtype == np.float32 else 1e-10
    for other_value, other_grads in others:
        np.testing.assert_allclose(other_value, value, rtol=tolerance)
        for name, grad in grads.items():
            np.testing.assert_allclose(
                other_grads[name], grad, rtol=0, atol=tolerance * np.abs(grad).max()
            )


def first_call_seconds(prepare, model, repeats=3):
    """Recording or compiling, and one evaluation. JAX's caches are cleared each time."""
    samples = []
    for _ in range(repeats):
        jax.clear_caches()
        call = prepare(model)
        time.sleep(AFTER_BLAS)
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def compare(title, chosen):
    timings = []
    for model in chosen:
        calls = {name: prepare(model) for name, prepare in CONTENDERS.items()}
        check_agreement(calls.values())
        timings.append(medians(calls, rounds=7, calls=9, pause=AFTER_BLAS))
        report(model.title, timings[-1])
        first = {
            name: first_call_seconds(CONTENDERS[name], model) for name in ("ga.jit", "jax.jit")
        }
        report("  its first call", first)
    means = {name: statistics.geometric_mean(t[name] for t in timings) for name in CONTENDERS}
    report(f"Geometric mean of {title}", means)


def long_fit(steps=2000):
    """From a cold start to the minimum. The rates begin near enough for the phases to agree."""
    model, found = predator_prey(steps, error=0.005), {}

    def ours():
        step = ga.jit(partial(runge_kutta_step, np))

        @ga.jit
        def loss(params, counts):
            y, states = params["start"], []
            for _ in range(len(counts)):
                y = step(y, params["rates"])
                states.append(y)
            return np.mean((np.stack(states) - counts) ** 2)

        found["gradarray"] = ga.minimize(loss, model.params, args=model.data)

    def theirs():
        def loss(x, counts):
            return predator_prey_by_scan({"start": x[:2], "rates": x[2:]}, counts)

        both, counts = jax.jit(jax.value_and_grad(loss)), jnp.asarray(model.data[0])
        start = np.concatenate([model.params["start"], model.params["rates"]])
        found["SciPy"] = scipy.optimize.minimize(both, start, (counts,), "L-BFGS-B", jac=True)

    contenders = {"ga.jit and ga.minimize": ours, "jax.jit, scan and SciPy": theirs}
    seconds = medians(contenders, rounds=3, calls=1, before=jax.clear_caches)
    report(f"A whole predator-prey fit, {steps:,} RK4 steps, recording included", seconds)
    for name, result in found.items():
        print(f"  {name}: loss {result.fun:.9f} after {result.nfev} evaluations")


def growth():
    for small, large in (
        (weibull(100_000), weibull(1_000_000)),
        (predator_prey(100), predator_prey(1000)),
    ):
        report("Ten times the size", medians({m.title: with_jit(m) for m in (small, large)}))
        report(
            "  first calls", {m.title: first_call_seconds(with_jit, m, 1) for m in (small, large)}
        )


def main():
    compare("the six models", models())
    compare("the three further models", further_models())
    long_fit()
    growth()


if __name__ == "__main__":
    main()
