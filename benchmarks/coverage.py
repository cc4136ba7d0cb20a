"""Counts the functions of NumPy and SciPy that gradarray, HIPS autograd and JAX differentiate.

python benchmarks/coverage.py [--missing]

Each public name is tried on NumPy or SciPy itself with the calls below, and with those of
tests/autodiff/science_cases.py. A library covers a function if, for some call that has a nonzero
slope, its form of the function gives the value and the central difference. The total is of the
functions that at least one of the three covers.
"""

import argparse
import contextlib
import importlib
import io
import re
import sys
import warnings
from collections import defaultdict
from pathlib import Path

import autograd
import jax
import numpy as np

import gradarray as ga

sys.path.append(str(Path(__file__).parents[1] / "tests" / "autodiff"))
from science_cases import CASES, find

jax.config.update("jax_enable_x64", True)

MODULES = "numpy numpy.linalg numpy.fft scipy.special scipy.linalg scipy.signal scipy.stats"
METHODS = "logpdf pdf logpmf pmf cdf sf logcdf logsf ppf isf entropy"
# These act on files or on the process, or their results are not determined.
SKIPPED = re.compile(r"_|set[^dx]|get|save|load|from|genfrom|info|show|test|print|empty")

rng = np.random.default_rng(0)
V, W = rng.uniform(0.1, 0.9, (2, 4))
A, B = (m @ m.T + np.eye(4) for m in rng.uniform(0.1, 0.9, (2, 4, 4)))
INDICES, MASK = np.array([2, 0, 1, 2]), np.array([True, False, True, True])
INDICES.flags.writeable = MASK.flags.writeable = False

# The inputs, and a call of f on them.
CALLS = [
    *(([x], lambda f, x: f(x)) for x in (V, V + 1.5, A, B[:2, :3])),
    ([V, W], lambda f, x, y: f(x, y)),
    ([V[:3], W[:3]], lambda f, x, y: f(x, y)),
    ([A, B], lambda f, x, y: f(x, y)),
    ([V, A], lambda f, x, y: f(x, y)),
    ([V, W], lambda f, x, y: f([x, y])),
    ([A, B], lambda f, x, y: f([x, y])),
    ([V, W], lambda f, x, y: f(MASK, x, y)),
    ([V, W], lambda f, x, y: f("i,j", x, y)),
    ([V[0], W[0]], lambda f, x, y: f(x, y, 5)),
    *(([V], lambda f, x, c=c: f(x, c)) for c in (2, 0, 0.5, (1, 4), INDICES, float)),
    *(([V], lambda f, x, c=c: f(c, x)) for c in (2, 1.5)),
    *(([V], lambda f, x, c=c: f(*c, x)) for c in ((2, 3), (1.5, 2.5, 3.5))),
    *(([V], lambda f, x, c=c: f(x, *c)) for c in ((0.2, 0.6), (1, "constant"), (INDICES, 0))),
    *(([A], lambda f, x, c=c: f(x, *c)) for c in ((1,), (0, 1), (False,), (0, -1, -2))),
    ([V], lambda f, x: f(x[None, :, None])),
    ([V], lambda f, x: f(x * (1 + 2j) + 1j)),
    ([V], lambda f, x: f(x[None], (2, 4))),
    ([V], lambda f, x: f(np.arange(1, 5) / 10, x)),
    ([V[0]], lambda f, x: f((2,), x)),
    ([V, W, A], lambda f, *operands: f(*operands)),
]


def functions():
    for module in MODULES.split():
        for name in dir(importlib.import_module(module)):
            found = None if SKIPPED.match(name) else find(f"{module}.{name}")
            if module == "scipy.stats":
                is_distribution = type(found).__name__.endswith("_gen")
                methods = [m for m in METHODS.split() if is_distribution and hasattr(found, m)]
                yield from (f"{module}.{name}.{method}" for method in methods)
            elif (callable(found) and not isinstance(found, type)) or name in ("r_", "c_"):
                yield f"{module}.{name}"


def total(result, real):
    """A weighted sum of the real and imaginary parts of all that a function returned."""
    if not hasattr(result, "dtype") and hasattr(result, "__len__"):
        return sum(total(part, real) for part in result)
    if not re.match("float|complex", str(getattr(result, "dtype", None))):
        return result if isinstance(result, float) else 0.0
    weights = np.cos(np.arange(np.prod(result.shape, dtype=int)) + 1.0).reshape(result.shape)
    is_complex = "complex" in str(result.dtype)
    return (real(result * (weights * (1 + 2j))) if is_complex else result * weights).sum()


def direction(x):
    """Symmetric for a square matrix, where conventions for the gradient differ."""
    along = np.sin(np.arange(x.size) + 2.0).reshape(x.shape)
    return along + along.T if x.ndim == 2 and len(x) == len(x.T) else along


def expected(name, inputs, call):
    """The value and the slope in the library itself, or None if the call is of no use."""
    try:
        down, value, up = (
            total(call(find(name), *(x + step * direction(x) for x in inputs)), np.real)
            for step in (-1e-6, 0, 1e-6)
        )
        slope = (up - down) / 2e-6
        is_smooth = abs(up - 2 * value + down) < 1e-8 * (abs(value) + abs(slope))
        return (value, slope) if is_smooth and abs(slope) > 1e-6 * (1 + abs(value)) else None
    except Exception:
        return None


def is_right(library, name, inputs, call, wanted):
    value_and_grad = LIBRARIES[library].value_and_grad
    # Some calls write into an operand.
    copies = [x.copy() for x in inputs]
    try:
        f, real = (find(target, f"{library}.") for target in (name, "numpy.real"))
        value, grads = value_and_grad(lambda inputs: total(call(f, *inputs), real))(copies)
        pairs = zip(grads, inputs, strict=True)
        slope = sum(np.sum(np.asarray(g) * direction(x)) for g, x in pairs if g is not None)
        return np.allclose([value, slope], wanted, 1e-5, 0)
    except Exception:
        return False


LIBRARIES = {"gradarray": ga, "autograd": autograd, "jax": jax}


def is_in_a_peer(name):
    for library in ("autograd", "jax"):
        with contextlib.suppress(AttributeError):
            return bool(find(name, f"{library}."))
    return False


def measured():
    """For each function that any library covers, those that do."""
    cases, covering = defaultdict(list), {}
    for case in CASES:
        cases[case.target].append((case.inputs, case.call))
    for name in functions():
        # No library has a rule for the rest of SciPy, and some of its calls are slow.
        if name.startswith("scipy") and not (cases[name] or is_in_a_peer(name)):
            continue
        tried = ((*pair, expected(name, *pair)) for pair in CALLS + cases[name])
        useful = [row for row in tried if row[2]]
        found = [lib for lib in LIBRARIES if any(is_right(lib, name, *row) for row in useful)]
        if found:
            covering[name] = found
    return covering


def module_of(name):
    return next(m for m in reversed(MODULES.split()) if name.startswith(f"{m}."))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--missing", action="store_true", help="also list what only JAX covers")
    listed = ["autograd", "jax"] if parser.parse_args().missing else ["autograd"]
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        covering = measured()
    print(f"\n{'functions covered':20}{'of':>6}", *(f"{lib:>10}" for lib in LIBRARIES))
    for module in [*MODULES.split(), "all"]:
        rows = [found for name, found in covering.items() if module in ("all", module_of(name))]
        counts = (sum(lib in found for found in rows) for lib in LIBRARIES)
        print(f"{module:20}{len(rows):6}", *(f"{count:10}" for count in counts))
    for peer in listed:
        missing = [n for n, found in covering.items() if peer in found and "gradarray" not in found]
        print(f"\nCovered by {peer} but not by gradarray: {', '.join(missing) or 'none'}")


if __name__ == "__main__":
    main()
