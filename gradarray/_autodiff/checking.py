"""Comparing derivatives with finite differences."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays import HALVES, PRECISIONS, Array, dtype_name, library_of, scalars
from .._containers.parameters import Parameters
from .._containers.tree import Tree, map_leaves, named_leaves
from .._errors import GradientMismatchError, InvalidArgumentError
from .leaves import Argument, densely, refuse_table
from .traced import is_complex, is_float
from .transforms import vjp

Arrays = dict[str, Array]

_DIRECTIONS = 3
_DEFAULT_RTOL = {"float32": 1e-2, "float64": 1e-5, "complex64": 1e-2, "complex128": 1e-5}
_NUMBERS = float, complex


def check_grads(
    f: Callable[[Tree], Tree],
    x: Parameters | Tree,
    *,
    order: int = 1,
    rtol: float | None = None,
    step: float | None = None,
) -> None:
    """Compare the derivatives of `f` at `x` with central differences, and raise on a mismatch.

    Each trainable leaf is tested on its own, along a few seeded random directions. `x` is not
    changed. `f` must be deterministic, and smooth within a step of `x`.

    Args:
        f: Takes a tree like `x`, and returns an array or a tree.
        x: The point, in float64 or complex128; or, for a much looser check, in half those bits.
        order: The highest derivative to check.
        rtol: The relative tolerance: by default 1e-5 in float64 and 1e-2 in float32. The
            differences' own rounding and truncation errors are allowed for on top.
        step: The step as a fraction of each element's size; by default the cube root of the
            dtype's precision.

    Raises:
        GradientMismatchError: It names the leaf and gives both values.

    Example:
        >>> ga.check_grads(lambda x: np.sin(x) * x, np.array([0.5, 2.0]), order=2)
    """
    order = scalars.integer("order", order, 1)
    argument = Argument(x)
    sources = {name: argument.sources[name] for name in argument._params._trainable}
    for name, source in sources.items():
        refuse_table("check_grads", name, source)
    # A Python number stays one, so that it goes with arrays of any library.
    point = {n: a if type(a) in _NUMBERS else library_of(a).detach(a) for n, a in sources.items()}
    dtypes = {"float64" if type(a) in _NUMBERS else dtype_name(a) for a in point.values()}
    if not dtypes or dtypes & HALVES:
        came = ", ".join(sorted(dtypes)) or "none"
        raise InvalidArgumentError(f"check_grads needs float32 or float64 leaves, got {came}")
    rtol = None if rtol is None else scalars.in_range("rtol", rtol)
    step = None if step is None else scalars.positive("step", step)

    def function(leaves: Arrays) -> Arrays:
        tree = map_leaves(lambda n, leaf: leaves.get(argument.first_name[n], leaf), argument.tree)
        results = named_leaves(f(tree)).items()
        return {name: y for name, y in results if type(y) in _NUMBERS or is_float(y)}

    rng = np.random.default_rng(0)
    for reached in range(1, order + 1):
        outputs = function(point)
        if not outputs:
            raise InvalidArgumentError("f returned no floating-point array")
        weights = {name: _like(_normal(y, rng), y) for name, y in outputs.items()}
        gradient = _weighted_gradient(function, weights)
        coarsest = max(
            {*dtypes, *map(dtype_name, filter(is_float, outputs.values()))} & _DEFAULT_RTOL.keys(),
            key=PRECISIONS.__getitem__,
        )
        precision = PRECISIONS[coarsest]
        tolerance = _DEFAULT_RTOL[coarsest] if rtol is None else rtol
        gradients = gradient(point)
        for name in [*point] * _DIRECTIONS:
            shift = _random_shift(point[name], rng) * (step or precision ** (1 / 3))
            change, measured, size = _difference(function, weights, point, name, shift)
            # Twice the step has eight times the truncation error, which gives its size.
            truncation = _difference(function, weights, point, name, 2 * shift)[1] - 2 * measured
            terms = _dots(gradients[name], change) if name in gradients else np.zeros(())
            claimed = float(np.sum(terms))
            allowed = tolerance * max(abs(measured), float(np.linalg.norm(terms)))
            allowed += 16 * precision * size + abs(truncation) / 3
            if not (math.isfinite(allowed) and abs(claimed - measured) <= allowed):
                raise GradientMismatchError(
                    f"the derivative of order {reached} for {name!r} predicts a change of "
                    f"{claimed:.9g} over a small step, but finite differences give {measured:.9g}"
                )
        function = gradient  # type: ignore[assignment]


def _difference(
    function: Callable[[Arrays], Arrays], weights: Arrays, point: Arrays, name: str, shift: Array
) -> tuple[Array, float, float]:
    """From `-shift` to `shift`: the change in the leaf and in the weighted outputs; their size."""
    ends = [_like(_host(point[name]) + sign * shift, point[name]) for sign in (1, -1)]
    up, down = (function({**point, name: leaf}) for leaf in ends)
    measured = size = 0.0
    for key, weight in weights.items():
        measured += float(np.sum(_dots(weight, _host(up[key]) - _host(down[key]))))
        size += float(np.linalg.norm(_host(weight) * _host(up[key])))
    return _host(ends[0]) - _host(ends[1]), measured, size


def _weighted_gradient(
    function: Callable[[Arrays], Arrays], weights: Arrays
) -> Callable[[Arrays], Arrays]:
    def gradient(leaves: Arrays) -> Arrays:
        found = vjp(function, leaves)[1](weights)
        return {name: densely(g) for name, g in found.items() if g is not None} or {
            name: leaf * 0 for name, leaf in leaves.items()
        }

    return gradient


def _random_shift(leaf: Array, rng: "np.random.Generator") -> np.ndarray:
    """About as large as each element. Zeros move as an element of typical size does."""
    values = _host(leaf)
    typical = float(np.median(abs(values))) if values.size else 0.0
    sizes = np.where(values == 0, typical or 1.0, abs(values))
    shift = sizes * rng.uniform(0.5, 1, values.shape) * rng.choice([-1, 1], values.shape)
    return shift * np.exp(1j * rng.uniform(0, np.pi, values.shape)) if is_complex(leaf) else shift


def _normal(like: Array, rng: "np.random.Generator") -> np.ndarray:
    values = rng.standard_normal(np.shape(like))
    return values + 1j * rng.standard_normal(np.shape(like)) if is_complex(like) else values


def _dots(gradient: Array, change: np.ndarray) -> np.ndarray:
    """Element by element, with a complex number as a pair of reals."""
    return np.real(np.conj(_host(gradient)) * change)


def _host(array: Array) -> np.ndarray:
    if type(array) in _NUMBERS:
        return np.array(array)
    library = library_of(array)
    return library.to_host(library.widen(array)).astype(complex if is_complex(array) else float)


def _like(values: Any, like: Array) -> Array:
    if type(like) in _NUMBERS:
        return type(like)(values)
    library = library_of(like)
    return library.asarray(np.asarray(values), dtype_name(like), library.device(like))
