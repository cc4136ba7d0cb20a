"""vmap and jacobian, beside Python loops and JAX."""

import jax
import jax.numpy as jnp
import numpy as np
from timing import AFTER_BLAS, medians, report

import gradarray as ga

jax.config.update("jax_enable_x64", True)


def compare(title, contenders):
    """Check that all give the first one's result, and time them."""
    expected, *others = (jax.tree.leaves(contender()) for contender in contenders.values())
    for found in others:
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5)
    report(title, medians(contenders, rounds=5, calls=3, pause=AFTER_BLAS))


def per_example_gradients():
    rng = np.random.default_rng(0)
    shapes = [(16, 32), (32,), (32, 4), (4,)]
    params = [0.3 * rng.standard_normal(shape, np.float32) for shape in shapes]
    rows, labels = rng.standard_normal((1000, 16), np.float32), rng.integers(4, size=1000)

    def loss_in(xp, log_softmax):
        def loss(params, x, label):
            w1, b1, w2, b2 = params
            return -log_softmax(xp.tanh(x @ w1 + b1) @ w2 + b2)[label]

        return loss

    one = ga.grad(loss_in(np, ga.log_softmax))
    mapped = ga.vmap(one, (None, 0, 0))
    compiled = ga.jit(mapped)
    by_jax = jax.jit(jax.vmap(jax.grad(loss_in(jnp, jax.nn.log_softmax)), (None, 0, 0)))
    on_jax = jax.device_put((params, rows, labels))

    def loop():
        each = [one(params, x, label) for x, label in zip(rows, labels, strict=True)]
        return list(map(np.stack, zip(*each, strict=True)))

    compare(
        "Per-example gradients of a 16-32-4 network over 1,000 rows, float32",
        {
            "gradarray, jit(vmap(grad))": lambda: compiled(params, rows, labels),
            "JAX, jit(vmap(grad))": lambda: jax.block_until_ready(by_jax(*on_jax)),
            "gradarray, vmap(grad)": lambda: mapped(params, rows, labels),
            "gradarray, a loop of grad": loop,
        },
    )
    return compiled


def tall_jacobian():
    # NIST's Gauss1: two peaks on a decaying baseline.
    start = np.array([97.0, 0.009, 100.0, 65.0, 20.0, 70.0, 178.0, 16.5])
    times = np.linspace(1, 250, 1000)

    def model_in(xp):
        def model(b, t):
            first, second = (t - b[3]) / b[4], (t - b[6]) / b[7]
            return (
                b[0] * xp.exp(-b[1] * t) + b[2] * xp.exp(-(first**2)) + b[5] * xp.exp(-(second**2))
            )

        return model

    model = model_in(np)
    whole = ga.jacobian(model)
    compiled, by_jax = ga.jit(whole), jax.jit(jax.jacfwd(model_in(jnp)))
    on_jax = jax.device_put((start, times))

    def by_rows():
        pullback = ga.vjp(lambda b: model(b, times), start)[1]
        return np.stack([pullback(row) for row in np.eye(1000)])

    def by_columns():
        return np.stack([ga.jvp(lambda b: model(b, times), start, v)[1] for v in np.eye(8)], 1)

    compare(
        "A 1,000 x 8 Jacobian, float64",
        {
            "gradarray, jit(jacobian)": lambda: compiled(start, times),
            "JAX, jit(jacfwd)": lambda: by_jax(*on_jax).block_until_ready(),
            "gradarray, jacobian": lambda: whole(start, times),
            "gradarray, a loop of pullbacks over the rows": by_rows,
            "gradarray, a loop of jvp over the columns": by_columns,
        },
    )
    return compiled


if __name__ == "__main__":
    for benchmark in (per_example_gradients, tall_jacobian):
        print(benchmark().explain())
