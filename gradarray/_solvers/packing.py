"""Between a tree of parameters and the one flat vector that a solver works on."""

import itertools
import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._arrays import (
    FLOATS,
    NUMPY,
    PRECISIONS,
    Array,
    describe,
    dtype_name,
    find_library,
    is_integer,
    library_of,
    scalars,
    work_dtype,
)
from .._containers.entries import Entry, check_entry, summed
from .._containers.gradients import Gradients, leaves_of
from .._containers.norms import place_of
from .._containers.parameters import Parameters
from .._containers.sparse import SparseRows
from .._containers.tree import BARE_NAME, Tree, map_leaves, named_leaves, settle
from .._errors import InvalidArgumentError, InvalidScalarError


class Packing:
    """The trainable parameters end to end, each in C order, in their common work dtype."""

    def __init__(self, params: Parameters) -> None:
        params._check_whole("a solver")
        self.params = params
        arrays = params._trainable
        _check_one_place(arrays)
        first = next(iter(arrays.values())) if arrays else np.zeros(0)
        self.library = library_of(first)
        self.device = self.library.device(first)
        self.shapes = {name: tuple(array.shape) for name, array in arrays.items()}
        self.dtypes = {name: dtype_name(array) for name, array in arrays.items()}
        self.dtype = work_dtype(*self.dtypes.values())
        # Whether some parameter cannot hold every value that the vector can.
        self.rounds = any(dtype != self.dtype for dtype in self.dtypes.values())
        self.precision = max(PRECISIONS[dtype] for dtype in (self.dtype, *self.dtypes.values()))
        ends = [0, *itertools.accumulate(map(math.prod, self.shapes.values()))]
        self.size = ends[-1]
        self._places = dict(
            zip(arrays, itertools.starmap(slice, itertools.pairwise(ends)), strict=True)
        )
        self._is_bare = bool(arrays) and find_library(params.tree) is not None
        self._is_flat = self._is_bare and first.ndim == 1 and not self.rounds

    def zeros(self, size: int | None = None) -> Array:
        return self.library.zeros((self.size if size is None else size,), self.dtype, self.device)

    @np.errstate(all="ignore")
    def pack(self, arrays: Mapping[str, Array]) -> Array:
        """A new vector, with zeros for names that are missing."""
        library, xp = self.library, self.library.xp
        if self._is_flat and BARE_NAME in arrays:
            return library.astype(arrays[BARE_NAME], self.dtype, copy=True)
        parts = [
            xp.reshape(library.astype(arrays[name], self.dtype), (-1,))
            if name in arrays
            else self.zeros(place.stop - place.start)
            for name, place in self._places.items()
        ]
        return xp.concat(parts) if parts else self.zeros()

    def split(self, vector: Array) -> dict[str, Array]:
        """Views of a vector, of any library and dtype, in the parameters' shapes."""
        reshape = library_of(vector).xp.reshape
        return {n: reshape(vector[place], self.shapes[n]) for n, place in self._places.items()}

    def unpack(self, vector: Array) -> dict[str, Array]:
        """Arrays in the parameters' shapes and dtypes: views of the vector where possible."""
        parts = {BARE_NAME: vector} if self._is_flat else self.split(vector)
        if not self.rounds:
            return parts
        with np.errstate(all="ignore"):
            return {n: self.library.astype(part, self.dtypes[n]) for n, part in parts.items()}

    def point_tree(self, vector: Array) -> Tree:
        """The parameters' structure over the vector, with the frozen leaves as they are."""
        if self._is_flat:
            return vector
        parts = self.unpack(vector)
        return map_leaves(parts.get, self.params.tree)

    def gradient_tree(self, vector: Array) -> Tree:
        if self._is_flat:
            return vector
        parts = self.unpack(vector)
        return map_leaves(lambda name, _: parts.get(name), self.params.tree)

    def gradient(self, grads: Tree) -> Array:
        """Checked gradients as a vector, which may be the caller's own memory."""
        library = self.library
        like = self.params._tree
        if self._is_flat and type(grads) is type(like):
            fits = grads.dtype == like.dtype and grads.shape == like.shape
            if fits and type(grads) is np.ndarray:
                return grads
            if fits and library.device(grads) == self.device and not library.is_sparse(grads):
                return library.detach(grads)
        if self._is_bare and library is NUMPY and is_numbers(grads):
            grads = np.asarray(grads, self.dtype)
        given = Gradients({name: self._as_leaf(name, g) for name, g in leaves_of(grads).items()})
        given.validate_for(self.params)
        groups: dict[str, list[Entry]] = {}
        for name, entry in given.items():
            if (first := self.params._first_name[name]) in self._places:
                check_entry(name, entry)
                groups.setdefault(first, []).append(entry)
        dense = {name: self._dense(group) for name, group in groups.items()}
        if (
            self._is_bare
            and dense
            and not self.rounds
            and dtype_name(dense[BARE_NAME]) == self.dtype
        ):
            return library.xp.reshape(library.detach(dense[BARE_NAME]), (-1,))
        return self.pack(dense)

    def _as_leaf(self, name: str, gradient: Any) -> Any:
        """A plain number or a 0-d array will do as the gradient of a single variable."""
        if math.prod(self.shapes.get(name, (0,))) != 1:
            return gradient
        if is_number(gradient):
            gradient = self.library.asarray(float(gradient), self.dtype, self.device)
        elif find_library(gradient) is not self.library or gradient.ndim:
            return gradient
        return self.library.xp.reshape(gradient, self.shapes[name])

    def _dense(self, group: list[Entry]) -> Array:
        if len(group) == 1 and not isinstance(group[0], SparseRows):
            return group[0]
        total = summed(group, self.dtype)
        return total.to_dense() if isinstance(total, SparseRows) else total


def start_of(x0: Parameters | Tree) -> Parameters:
    """`x0` as float arrays. They are only read, and one that appears twice is two variables."""
    if isinstance(x0, Parameters):
        if len(x0._distinct()) < len(x0):
            raise InvalidArgumentError("x0 has tied parameters; LBFGS takes those, minimize not")
        return x0
    if type(x0) is np.ndarray and x0.dtype.kind == "f":
        return Parameters(x0)
    tree = np.array(x0, np.float64) if is_numbers(x0) else settle(x0)
    arrays = [v for v in named_leaves(tree).values() if not is_number(v) and find_library(v)]
    # Bare numbers join the arrays beside them.
    like = next((array for array in arrays if dtype_name(array) in FLOATS), np.zeros(()))

    def as_floats(name: str, leaf: Any) -> Any:
        library = find_library(leaf)
        if library is None:
            if not is_number(leaf):
                return leaf
            library = library_of(like)
            return library.asarray(float(leaf), dtype_name(like), library.device(like))
        if is_integer(dtype_name(leaf)):
            return library.astype(leaf, library.widest("float", library.device(leaf)))
        return leaf

    params = Parameters(map_leaves(as_floats, tree))
    if len(params._distinct()) == len(params):
        return params
    frozen = [name for name in params if not params._trains(name)]
    return Parameters(map_leaves(lambda _, a: library_of(a).copy(a), params.tree), frozen)


def split_pair(returned: Any, source: str) -> tuple[Any, Tree]:
    if not (isinstance(returned, tuple | list) and len(returned) == 2):
        raise InvalidArgumentError(
            f"{source} must return (loss, gradients), got {type(returned).__name__}"
        )
    return returned[0], returned[1]


def loss_as_float(loss: Any) -> float:
    if isinstance(loss, float):
        return float(loss)
    library = find_library(loss)
    if library is not None:
        if math.prod(loss.shape) != 1 or "complex" in dtype_name(loss):
            raise InvalidScalarError(
                f"the loss must be one real number, got {dtype_name(loss)} of shape "
                f"{tuple(loss.shape)}"
            )
        loss = library.detach(loss)
        loss = library.xp.reshape(loss, ()) if loss.ndim else loss
    return scalars.real("the loss", loss)


def count(name: str, value: Any, low: int = 0, truncate: bool = False) -> int:
    """A limit, which users of SciPy and torch also write as a float such as 5e4 or inf.

    One with a fractional part is refused, unless `truncate` is set.
    """
    is_float = isinstance(value, float | np.floating)
    if is_float and value >= 0 and (truncate or value == math.inf or value.is_integer()):
        value = int(min(float(value), sys.maxsize))
    return scalars.integer(name, value, low)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)


def is_numbers(values: Any) -> bool:
    return isinstance(values, list | tuple) and all(map(is_number, values))


def _check_one_place(arrays: Mapping[str, Array]) -> None:
    if len(arrays) < 2:
        return
    by_place = {place_of(array): name for name, array in arrays.items()}
    if len(by_place) > 1:
        first, second, *_ = by_place.values()
        raise InvalidArgumentError(
            f"the solver needs its parameters in one library and on one device, but {first!r} is "
            f"{describe(arrays[first])} and {second!r} is {describe(arrays[second])}"
        )
