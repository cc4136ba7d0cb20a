"""Seeded random programs give the same with and without `jit`, on inputs that were not recorded."""

import os
import warnings

import numpy as np
import pytest
import torch
from libraries import host

import gradarray as ga

pytestmark = pytest.mark.kernels
PROGRAMS = int(os.environ.get("GRADARRAY_RANDOM_PROGRAMS", 30))


class Program:
    """Each step makes an array from earlier ones, or writes to one. Its choices are seeded."""

    def __init__(self, seed, xp, writes_freely):
        self.seed, self.xp, self.writes_freely = seed, xp, writes_freely

    def __call__(self, floats, ids, scale):
        self.rng, self.ids, self.scale = np.random.default_rng(self.seed), ids, scale
        self.arrays, self.own = list(floats), []
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        for _ in range(self.rng.integers(4, 25)):
            result = self.pick(steps)(self.pick(self.arrays[-5:] + self.arrays[:1]))
            if result is not None and np.prod(result.shape) < 300_000 and result.ndim < 6:
                self.arrays.append(result)
        return self.arrays[-4:] + self.own[-2:]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def partner(self, x):
        """An earlier array that broadcasts to this one."""
        fits = [y for y in self.arrays if y.ndim <= x.ndim and broadcasts_to(y.shape, x.shape)]
        return self.pick(fits) if fits else x

    def index(self, x):
        def item(size):
            steps = [1, 2] if self.xp is torch else [1, 2, -1]
            parts = [slice(None), slice(None), slice(1, None), slice(None, -1)]
            parts += [slice(None, None, self.pick(steps)), slice(size // 2, None)]
            return self.pick(parts + ([int(self.rng.integers(-size, size))] if size else []))

        return (*map(item, x.shape), ...)

    def step_unary(self, x):
        xp = self.xp
        return self.pick([xp.tanh, xp.sin, xp.abs, ga.softplus, ga.relu, xp.square])(xp.tanh(x))

    def step_binary(self, x):
        y, xp = self.partner(x), self.xp
        return self.pick(
            [
                lambda: x + y,
                lambda: y - x,
                lambda: x * y,
                lambda: x / (2 + y * y),
                lambda: xp.maximum(x, 0.9 * y + 0.1),
            ]
        )()

    def step_scale(self, x):
        return self.pick([lambda: x * self.scale, lambda: 1.5 - x, lambda: x + self.scale**2])()

    def step_where(self, x):
        return self.xp.where(x > 0.123, self.partner(x), 0.5 * x)

    def step_cast(self, x):
        dtype = self.pick([self.xp.float32, self.xp.float64])
        return x.to(dtype) if self.xp is torch else x.astype(dtype)

    def step_slice(self, x):
        return x[self.index(x)]

    def step_new_axis(self, x):
        return x[(*[slice(None)] * self.rng.integers(x.ndim + 1), None)]

    def step_transpose(self, x):
        return self.xp.swapaxes(x, *map(int, self.rng.integers(x.ndim, size=2))) if x.ndim else None

    def step_reshape(self, x):
        size = int(np.prod(x.shape))
        part = self.pick([n for n in range(1, 40) if size % n == 0])
        return x.reshape(self.pick([(size,), (part, size // part), (size // part, part)]))

    def step_reduce(self, x):
        if not x.ndim or 0 in x.shape:
            return x.sum()
        function = self.pick([self.xp.mean, self.xp.amax, ga.logsumexp])
        return function(x, axis=int(self.rng.integers(x.ndim)), keepdims=bool(self.rng.integers(2)))

    def step_centre(self, x):
        return (
            x - x.mean(int(self.rng.integers(x.ndim)), keepdims=True)
            if x.ndim and 0 not in x.shape
            else None
        )

    def step_matmul(self, x):
        others = [z for y in self.arrays if y.ndim == 2 for z in (y, y.T)]
        others += [y for y in self.arrays if y.ndim == 1]
        fits = [y for y in others if x.ndim and y.shape[0] == x.shape[-1] and y.dtype == x.dtype]
        fits = [y for y in fits if np.prod(x.shape[:-1]) * np.prod(y.shape[1:]) < 300_000]
        return x @ self.pick(fits) / (1 + x.shape[-1]) if fits else None

    def step_join(self, x):
        same = self.pick([y for y in self.arrays if y.shape == x.shape])
        if x.ndim and self.rng.integers(2):
            return self.xp.concatenate([x, same], int(self.rng.integers(x.ndim)))
        return self.xp.stack([same, x], int(self.rng.integers(x.ndim + 1)))

    def step_gather(self, x):
        if not x.ndim or 0 in x.shape or np.prod(x.shape) // min(x.shape) * len(self.ids) > 10**6:
            return None
        axis = int(self.rng.integers(x.ndim))
        index = [*self.index(x)[:-1]]
        for a in {axis, int(self.rng.integers(x.ndim))}:
            index[a] = self.ids % x.shape[a] - self.pick([0, x.shape[a]])
        return x[tuple(index)]

    def step_write(self, x):
        if not x.ndim:
            return None
        target = self.pick(self.own) if self.own and self.rng.integers(2) else x * 1.0
        view = target[self.index(target)]
        index, how = self.index(view), self.rng.integers(4)
        values = self.partner(view[index]) * 0.5
        if how == 0:
            view[index] = values
        elif how == 1:
            view[index] += values
        elif how == 2:
            view *= 0.75
        elif self.writes_freely:
            view[view > 0.321] = 0.25
        self.own.append(target)
        return view

    def step_branch(self, x):
        chosen = self.rng.integers(8) == 0
        return (x * 2 if x.sum() > 0.0123 else x - 1) if chosen else None

    def step_mask(self, x):
        return x[x > 0.0123].sum() * x if self.rng.integers(8) == 0 and x.ndim else None


def broadcasts_to(shape, target):
    return all(a in (1, b) for a, b in zip(shape[::-1], target[::-1], strict=False))


def inputs(seed, call, xp):
    """Shapes and layouts depend on the seed alone. Some are large enough to be split into tiles."""
    shapes, values = np.random.default_rng(seed), np.random.default_rng([seed, call])
    rows, width = shapes.choice([0, 1, 5, 130, 1500, 5000]), shapes.choice([1, 3, 8, 20, 70])
    floats = []
    for shape in [(width, width), (width,), (rows, 1), (rows, width), (rows, 2, width)][
        : shapes.integers(4, 6)
    ]:
        wide = values.standard_normal([2 * size for size in shape])
        wide = wide.astype(
            shapes.choice(["f8", "f8", "f8", "f4"]), order=shapes.choice(["C", "C", "F"])
        )
        step = shapes.choice([1, 2])
        x = wide[tuple(slice(0, step * size, step) for size in shape)]
        floats.append(xp.asarray(x.copy("K") if shapes.integers(3) else x))
    ids = values.integers(10_000, size=shapes.choice([4, min(max(rows, 1), 130)]), dtype=np.int32)
    return floats[::-1], xp.asarray(ids), float(values.uniform(0.5, 1.5))


def assert_same(actual, expected):
    for x, y in zip(actual, expected, strict=True):
        assert type(x) is type(y)
        if y is not None:
            assert (x.dtype, x.shape) == (y.dtype, y.shape)
            scale = np.abs(host(y)).max(initial=1e-3)
            # A maximum or a comparison may fall the other way, for one element in many.
            assert np.sum(~(np.abs(host(x) - host(y)) <= 1e-3 * scale)) <= host(y).size // 2000


def check(seed, xp, differentiated):
    def results(floats, ids, scale):
        return Program(seed, xp, not differentiated)(floats, ids, scale)

    def loss(floats, ids, scale):
        return sum(xp.sin(y).sum() for y in results(floats, ids, scale))

    plain = ga.grad(loss) if differentiated else results
    fast = ga.jit(plain)
    for call in range(3):
        arguments = inputs(seed, call, xp)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Mean of empty|invalid value")
            assert_same(fast(*arguments), plain(*arguments))


@pytest.mark.parametrize("xp", [np, torch], ids=["numpy", "torch"])
@pytest.mark.parametrize("differentiated", [False, True], ids=["value", "gradient"])
@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_random_program(seed, differentiated, xp):
    check(seed, xp, differentiated)
