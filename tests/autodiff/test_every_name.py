"""Every function and method of NumPy and torch gives the plain value and its derivative, or raises.

Each name is called with seeded choices of traced and plain operands and of keywords. The result is
then written to, so that a view in place of a copy, or another layout, shows in the operands.
"""

import inspect
import itertools
import operator
import os
import random
import re
import warnings

import numpy as np
import pytest
import scipy.special
import torch
from libraries import NUMPY, TORCH, host
from science_cases import CASES

import gradarray as ga
from gradarray._autodiff.refusals import call_rule
from gradarray._autodiff.spellings import complex_names

# These act on files or on the whole process.
NOT_ARITHMETIC = re.compile(
    r"^(_|set|get|save|load|dump|tofile|from|genfrom|info|show|test|print|seed|manual_seed|use_|"
    r"init_|compile|fork|wait|share_memory|register|pin_memory|clear_|autocast_|backward|resize)"
)
RANDOM_CALLS = int(os.environ.get("GRADARRAY_SWEEP_CALLS", "50"))
COMPLEX_STRIDE = int(os.environ.get("GRADARRAY_SWEEP_STRIDE", "12"))
# The names that have cases of their own get a third of the calls, but for the most common ones.
CASED_STRIDE = max(COMPLEX_STRIDE // 4, 1)
COMMON = """array_split asarray average cholesky cumsum det diag full_like inv log_softmax
    logsumexp max mean min norm prod reduce select softmax solve split std sum var"""
CASED = {case.target.split(".")[-1] for case in CASES} - set(COMMON.split())

_rng = np.random.default_rng(0)
FLOATS = {
    "matrix": _rng.uniform(0.1, 0.3, (3, 3)) + 0.6 * np.eye(3),
    "transposed": _rng.uniform(0.1, 0.3, (3, 3)) + 0.6 * np.eye(3),
    "batch": _rng.uniform(0.1, 0.3, (3, 2, 3)) + 0.6 * np.eye(3)[:, None],
    "vector": _rng.uniform(0.1, 0.9, 3),
    "0-d": np.array(0.37),
}
# One operand stays real, so that the two kinds meet.
COMPLEXES = {
    name: x if name == "transposed" else x + 1j * _rng.uniform(0.05, 0.3, x.shape)
    for name, x in FLOATS.items()
}
OTHER_ARRAYS = {
    "bools": np.array([[1, 0, 1], [1, 1, 0], [1, 1, 1]], bool),
    "mask": np.array([True, False, True]),
    "int8": np.array([[100, 3, 2], [1, 90, 3], [2, 1, 120]], np.int8),
    "indices": np.array([2, 0, 2]),
    "grid": np.array([[2, 0, 2], [1, 1, 0], [0, 2, 1]]),
}
CONSTANTS = [0, 1, 2, -1, -2, 0.45, True, None, (1, 0), (9,), [0, 2], "ij,jk", "U", "nuc", "edge"]
TRACED = [("traced", name) for name in FLOATS]
OPERANDS = [
    *TRACED,
    *(("plain", name) for name in (*FLOATS, *OTHER_ARRAYS)),
    *(("constant", value) for value in CONSTANTS),
    *(("list", (a, b)) for a in TRACED[1:] for b in (a, ("plain", a[1]), ("plain", "bools"))),
]
TORCH_KEYWORDS = """
    A alpha approximate axis beta correction decimals descending diagonal dim dim0 dim1 dims
    eps exponent full_matrices index input keepdim keepdims max min mode n offset ord other out p
    reduction rounding_mode shape shifts stable unbiased UPLO upper value weight
"""


def callables(space, prefix):
    for name in dir(space):
        found = None if NOT_ARITHMETIC.match(name) else getattr(space, name, None)
        if callable(found) and not isinstance(found, type):
            yield f"{prefix}{name}", found


def methods(kind):
    operators = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "divmod"]
    special = [f"__{side}{name}__" for name in operators for side in ("", "i")]
    special += ["__getitem__", "__setitem__", "__neg__", "__pos__", "__abs__"]
    for name in operators[:-1]:
        yield f"operator.{name}", getattr(operator, name)
    for name in [*(name for name, _ in callables(kind, "")), *special]:
        if hasattr(kind, name):
            yield f".{name}", lambda x, *a, name=name, **k: getattr(x, name)(*a, **k)


def numpy_names():
    ufuncs = [(name, f) for name, f in callables(np, "") if isinstance(f, np.ufunc) and f.nin == 2]
    for name, ufunc in ufuncs:
        yield from ((f"{name}.{way}", getattr(ufunc, way)) for way in ("outer", "reduce", "at"))
    for space in (np, np.linalg, np.fft, scipy.special):
        yield from callables(space, f"{space.__name__}.")
    yield from methods(np.ndarray)


def torch_names():
    own = set(dir(torch._C._VariableFunctions)) | set(torch.functional.__all__)
    yield from ((name, f) for name, f in callables(torch, "") if name in own)
    for space in (torch.linalg, torch.special, torch.fft, torch.nn.functional):
        named = callables(space, f"{space.__name__}.")
        yield from ((name, f) for name, f in named if "torch" in str(f.__module__))
    yield from methods(torch.Tensor)


def keywords_of(lib, name, function):
    if lib is TORCH:
        return [], TORCH_KEYWORDS.split()
    try:
        names = list(inspect.signature(getattr(np, name[1:], None) or function).parameters)
    except (TypeError, ValueError):
        names = ["axis", "order"]
    return names, names


def calls(lib, name, function):
    """Pairs of positional operands and keywords. The first has one traced matrix."""
    rng = random.Random(name)
    yield from (([operand], {}) for operand in [*TRACED, *OPERANDS[-12:]])
    for pair in itertools.product(TRACED, rng.sample(OPERANDS, 14)):
        yield rng.sample(pair, 2), {}
    in_order, keywords = keywords_of(lib, name, function)
    for _ in range(RANDOM_CALLS):
        operands = rng.choices(OPERANDS[: rng.choice([15, 30, 30, 99])], k=rng.randint(0, 3))
        operands.insert(
            0 if rng.random() < 0.7 else rng.randint(0, len(operands)), rng.choice(TRACED)
        )
        named = {}
        if len(operands) <= len(in_order) and rng.random() < 0.4:
            cut = rng.randint(name.startswith("."), len(operands))
            operands, named = (
                operands[:cut],
                dict(zip(in_order[cut:], operands[cut:], strict=False)),
            )
        elif keywords and rng.random() < 0.6:
            operands, named = operands[:2], {rng.choice(keywords): rng.choice(OPERANDS[:30])}
        if "traced" in str((operands, named)):
            yield operands, named


def program(lib, function, operands, named, write, floats):
    def run(inputs):
        used, count = [], itertools.count()

        def make(kind, key):
            if kind == "constant":
                return key
            if kind == "list":
                return [make(*item) for item in key]
            # Operands differ, so that there are no ties.
            scale = 1 - 0.037 * next(count)
            if key in OTHER_ARRAYS:
                return lib.array(OTHER_ARRAYS[key])
            x = (inputs[key] if kind == "traced" else lib.array(floats[key])) * scale
            x = x.T if key == "transposed" else x.swapaxes(0, 1) if key == "batch" else x
            used.append(np.copy(x) if lib is NUMPY and key == "0-d" else x)
            return used[-1]

        result = function(*[make(*x) for x in operands], **{k: make(*x) for k, x in named.items()})
        if result is NotImplemented:
            raise TypeError
        results = result if isinstance(result, tuple | list) else [result]
        results = [y for y in results if hasattr(y, "dtype") and hasattr(y, "shape")]
        if write and results:
            results[0].reshape(-1)[0] = 0.0
        return results + used

    return run


def uniform(rng, low, like):
    values = rng.uniform(low, 1, like.shape)
    return values + 1j * rng.uniform(low, 1, like.shape) if like.dtype.kind == "c" else values


def weights_for(results, rng):
    return [uniform(rng, 0.5, y) if y.dtype.kind in "fc" else None for y in results]


def gradient_of(lib, run):
    """A program whose derivative is the second one of `run`."""

    def gradient(inputs):
        values, pullback = ga.vjp(run, inputs)
        weights = weights_for(map(host, ga.stop_gradient(values)), np.random.default_rng(2))
        grads = pullback([None if w is None else lib.array(w) for w in weights])
        return [g for g in grads.values() if g is not None]

    return gradient


def mismatch(lib, run, floats):
    """Why the traced program is wrong, or None. It raises whatever the traced program does."""
    values, pullback = ga.vjp(run, {key: lib.array(x) for key, x in floats.items()})
    rng = np.random.default_rng(1)
    direction = {key: uniform(rng, -1, x) for key, x in floats.items()}
    try:
        expected, up, down = (
            list(map(host, run({k: lib.array(x + h * direction[k]) for k, x in floats.items()})))
            for h in (0, 1e-6, -1e-6)
        )
    except Exception:
        return None
    if [y.shape for y in expected] != [tuple(y.shape) for y in values]:
        return "shapes"
    for y, wanted in zip(map(host, values), expected, strict=True):
        if y.dtype != wanted.dtype:
            return f"dtype {y.dtype} for {wanted.dtype}"
        if not np.allclose(y, wanted, 1e-6, 1e-9, equal_nan=True):
            return "values"
    inexact = [y for y in expected if y.dtype.kind in "fc"]
    if any(y.real.itemsize < 8 or not np.isfinite(y).all() for y in inexact):
        return None
    weights = weights_for(expected, rng)
    grads = pullback([None if w is None else lib.array(w) for w in weights])
    slope = sum(np.vdot(host(g), direction[key]).real for key, g in grads.items() if g is not None)
    pairs = [(w, a, b) for w, a, b in zip(weights, up, down, strict=True) if w is not None]
    measured = sum(np.vdot(w, a - b).real for w, a, b in pairs) / 2e-6
    # If a kink lies between the two points, the difference on its other side is the right one.
    above = (
        sum(
            np.vdot(w, a - y).real
            for w, a, y in zip(weights, up, expected, strict=True)
            if w is not None
        )
        / 1e-6
    )
    measured = min(measured, above, 2 * measured - above, key=lambda x: abs(x - slope))
    # A jump between the two points is no fault of the gradient.
    if any(
        np.abs(a - 2 * y + b).max(initial=0) > 1e-4 * (1 + np.abs(y).max(initial=0))
        for a, y, b in zip(up, expected, down, strict=True)
        if y.dtype.kind in "fc"
    ):
        return None
    noise = 1e-8 * sum(np.abs(a).sum() for _, a, _ in pairs)
    wrong = np.isfinite(slope) and abs(slope - measured) > 1e-5 * abs(measured) + noise
    return f"slope {slope} for {measured}" if wrong else None


def faults_of(lib, name, function, floats=FLOATS):
    """The wrong calls, and the number of calls that were accepted."""
    faults, accepted, refused = [], 0, 0
    # The many special functions all return the library's own new array.
    writes = [False] if "special." in name else [False, True]
    stride = CASED_STRIDE if name.split(".")[-1].rstrip("_") in CASED else 1
    # The sweep of complex values makes fewer calls, and takes some to second order.
    is_complex = floats is COMPLEXES
    for operands, named in [*calls(lib, name, function)][
        :: COMPLEX_STRIDE if is_complex else stride
    ]:
        for write in writes:
            try:
                run = program(lib, function, operands, named, write, floats)
                fault = mismatch(lib, run, floats)
                if is_complex and not (fault or write) and accepted < 36 // COMPLEX_STRIDE:
                    fault = mismatch(lib, gradient_of(lib, run), floats)
            except ga.NotDifferentiableError as error:
                refused += not re.search(r"with (these|\w+=)", str(error))
                break
            except Exception:
                break
            accepted += 1
            if fault:
                faults.append(f"{name} {operands} {named} {write=}: {fault}")
                break
        if len(faults) > 1 or (refused > 4 and not accepted):
            break
    return faults, accepted


# Their results are not determined by their operands, or they are meant to drop the gradient.
# np.bmat returns None for anything but NumPy's own arrays.
UNDETERMINED = re.compile(r"empty|rand|detach|requires_grad|dropout|bmat")
PARTS = 4


def may_take_complex(name):
    """Any other is refused by its name, whatever its rule."""
    return "__" in name or "operator" in name or complex_names.caller(name) is call_rule


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize(
    ("library", "names"), [(NUMPY, numpy_names), (TORCH, torch_names)], ids=["numpy", "torch"]
)
@pytest.mark.parametrize("floats", [FLOATS, COMPLEXES], ids=["real", "complex"])
def test_a_call_is_right_or_raises(library, names, floats, part):
    faults, working = [], 0
    with warnings.catch_warnings(action="ignore"):
        for name, function in list(names())[part::PARTS]:
            if not UNDETERMINED.search(name) and (floats is FLOATS or may_take_complex(name)):
                found, accepted = faults_of(library, name, function, floats)
                faults, working = faults + found, working + bool(accepted)
    assert not faults, "\n".join(faults)
    assert working > (45 if floats is FLOATS else 30)


@pytest.mark.parametrize(
    "fault", [lambda x: x * ga.stop_gradient(x), lambda x: x if type(x) is np.ndarray else x * 1]
)
def test_the_sweep_sees_a_lost_gradient_and_a_copy_for_a_view(fault):
    assert faults_of(NUMPY, "planted", fault)[0]
