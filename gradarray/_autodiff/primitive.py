"""An operation with derivative rules, and how a call to it is recorded."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from .._arrays import HALVES, INEXACT, NUMPY, Array, Library, find_library
from .._errors import InvalidArgumentError, NotDifferentiableError, TapeConsumedError
from .._ext.tape import Operation, Structured
from .._program.active import NotRecordable, example_of
from . import ops
from .batching.core import batches_of, spread_over
from .graph import Edges, Flow, Kind, Memory, Node, Pull, batched_kind, kind_for, weak_kind
from .pandas_operands import as_numpy, is_pandas
from .refusals import no_complex_rule
from .traced import Traced, holds_traced, is_complex, library_for, plain, snapshot
from .unchanged import Fingerprint, protected

DerivativeRule: TypeAlias = Callable[..., Pull]
"""`rule(result, *operands, **options)`. The tape keeps only what the returned pull refers to."""

Function = TypeVar("Function", bound=Callable[..., Any])

_NUMBERS = (float, int, bool, complex)


class Primitive(Operation):
    """Operands are passed by position, and options, which have no gradient, by keyword.

    Args:
        forward: The function on plain arrays, or its dotted name in the library's namespace.
        rules: One for each operand. It runs only if that operand is traced.
        memory: Whether the pulls return new arrays, which the backward pass may add to in place.
        flow: How the result depends on the operands.
        keeps: Whether a pull refers to a plain operand; by default, unless the flow is linear.
        moves: True if values are only moved, so that 16-bit ones need not be widened.
        on_complex: True if the rules are right for complex values too, or a function to call on
            those instead. By default they are refused, unless they are only moved.
    """

    def __init__(
        self,
        forward: str | Callable[..., Any],
        *rules: DerivativeRule,
        memory: Memory = Memory.FRESH,
        flow: Flow = Flow.MIXED,
        keeps: bool | None = None,
        moves: bool = False,
        on_complex: bool | Callable[..., Any] = False,
    ) -> None:
        super().__init__(forward)
        self.rules, self.memory, self.flow, self.moves = rules, memory, flow, moves
        self.keeps = flow in (Flow.MIXED, Flow.ELEMENTWISE) if keeps is None else keeps
        self.on_complex = on_complex or (moves and flow >= Flow.LINEAR)
        # The compiled path serves only this class itself, and caches each library's function.
        self.simple, self.forward_in = type(self) is Primitive, {}
        self._name_or_function = forward

    def _forward(self, library: Library) -> Callable[..., Any]:
        forward = self._name_or_function
        found = library.function(forward) if isinstance(forward, str) else forward
        found = library.recordable(found)
        return self.forward_in.setdefault(library, found)

    def _forward_for(self, *operands: Any) -> Callable[..., Any]:
        library = library_for(*operands)
        return self.forward_in.get(library) or self._forward(library)

    def _call_mixed(self, operands: Sequence[Any], options: dict[str, Any]) -> Any:
        """The general case: several levels or dtypes, 16-bit values and Python floats.

        A traced Python float is called weak, since it takes the dtype of the array that it meets.
        """
        weak = all(map(_is_weak, operands))
        kinds = {x._node.kind if type(x) is Traced else None for x in operands}
        if not weak and len(kinds) > 1:
            operands = in_one_library(operands)
        if self.on_complex is not True and any(map(is_complex, operands)):
            if self.on_complex is False:
                raise no_complex_rule(self._label())
            return self.on_complex(*operands, **options)
        if not self.moves and any(map(_is_half, operands)):
            return in_work_dtype(self)(*operands, **options)
        level = max(operand._node.level for operand in operands if type(operand) is Traced)
        values = [value_at(level, operand) for operand in operands]
        result = self(*values, **options)
        if type(result) is complex:
            # Python takes a NumPy scalar for a float, and computes `1j * x` itself.
            result, weak = np.complex128(result), True
        return self._record(level, result, operands, values, options, weak)

    def _record(
        self,
        level: float,
        result: Any,
        operands: Sequence[Any],
        values: Sequence[Any],
        options: dict[str, Any],
        weak: bool = False,
    ) -> Any:
        fingerprints: list[Fingerprint] = []
        if self.keeps:
            pairs = zip(operands, values, strict=True)
            values = [v if type(x) is Traced else protected(v, fingerprints) for x, v in pairs]
        if (batches := batches_of(result)) and not result._library.defers:
            values = [spread_over(batches, value) for value in values]
        edges = [
            (operand._node, self._pull(position, result, values, options))
            for position, operand in enumerate(operands)
            if type(operand) is Traced and operand._node.level == level
        ]
        traced = record(level, result, edges, self.memory, self.flow, weak)
        node = traced._last_node
        if node.kind.is_complex and self.on_complex is not True:
            raise no_complex_rule(self._label())
        node.fingerprints = fingerprints or None
        return traced

    def _label(self) -> str:
        forward = self._name_or_function
        name = forward if isinstance(forward, str) else getattr(forward, "__name__", "")
        return (
            name if re.fullmatch(r"[a-z][\w.]*", name) and name != "forward" else "this operation"
        )

    def _pull(self, position: int, result: Any, values: Any, options: dict[str, Any]) -> Pull:
        return self.rules[position](result, *values, **options)


class Variadic(Primitive):
    """Takes any number of operands, and one rule: `rule(position, result, operands, **options)`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.simple = self.variadic = True

    def _pull(self, position: int, result: Any, values: Any, options: dict[str, Any]) -> Pull:
        return self.rules[0](position, result, values, **options)


class Decomposition(Primitive):
    """Takes one operand and returns a named tuple, with one rule for each of its fields."""

    def _record(
        self,
        level: float,
        result: Any,
        operands: Sequence[Any],
        values: Sequence[Any],
        options: dict[str, Any],
        weak: bool = False,
    ) -> Any:
        parent = operands[0]._node
        if self.on_complex is not True and any(map(is_complex, result)):
            raise no_complex_rule(self._label())
        return like_tuple(
            result,
            [
                record(level, field, [(parent, rule(result, *values, **options))], self.memory)
                for field, rule in zip(result, self.rules, strict=True)
            ],
        )


def record(
    level: float,
    result: Array,
    edges: Edges,
    memory: int,
    flow: int = Flow.MIXED,
    weak: bool = False,
) -> Traced:
    """A traced array for a result that has been computed."""
    kind = kind_of(result, weak)
    if kind.nested and flow < Flow.LINEAR and not kind.library.defers:
        edges = [(parent, _on_traced(pull, result._node.level)) for parent, pull in edges]
    if kind.batches:
        edges = ops.across_batches(
            level, kind, edges, memory == Memory.FRESH and flow != Flow.LINEAR
        )
    return Traced(result, Node(level, kind, result.shape, edges, memory, flow))


def kind_of(value: Array, weak: bool = False) -> Kind:
    if type(value) is np.ndarray and not weak:
        return _numpy_kind(value.dtype)
    nested = type(value) is Traced
    library = value._node.kind.library if nested else find_library(value) or NUMPY
    name = library.dtype_name(value.dtype)
    if library.batches:
        return batched_kind(kind_for(library, name, nested), batches_of(plain(value)))
    if weak and library.real is NUMPY and name in ("float64", "complex128") and not value.shape:
        return weak_kind(library, nested, name)
    return kind_for(library, name, nested)


@functools.cache
def _numpy_kind(dtype: np.dtype[Any]) -> Kind:
    return kind_for(NUMPY, NUMPY.dtype_name(dtype), False)


def _on_traced(pull: Pull, level: float) -> Pull:
    """Trace the gradient first, for a library that refuses `plain * traced`."""
    if type(pull) is Structured:
        return Structured(_on_traced(pull.function, level), pull.spread, pull.informed)

    def on_traced(g: Array, *reached: Array) -> Array:
        return pull(g if type(g) is Traced else record(level, g, (), Memory.BORROWED), *reached)

    return on_traced


def value_at(level: float, operand: Any) -> Any:
    """An operand as the rules of the recording at `level` see it."""
    if type(operand) is not Traced:
        return operand
    if operand._node.level == level:
        return operand._value
    if operand._node.edges is None:
        raise kept_too_long()
    return snapshot(operand)


def kept_too_long() -> TapeConsumedError:
    return TapeConsumedError(
        "a traced array was kept from a recording that has ended; "
        "keep ga.stop_gradient(x) instead, or return it as aux"
    )


def refuse_matrix(value: Any) -> None:
    if isinstance(value, np.matrix):
        raise NotDifferentiableError(
            "np.matrix cannot be used in differentiation, since its * and ** are matrix "
            "products; convert it with np.asarray and write @"
        )


def in_one_library(operands: Sequence[Any]) -> list[Any]:
    """The operands as Python numbers and arrays of one library. Nothing leaves a device."""
    operands = [as_numpy(x, operands) if is_pandas(x) else x for x in operands]
    library = library_for(*operands)
    arrays = [x for x in operands if not _is_weak(x) and _belongs(x, library)]
    like = next((x for x in arrays if _dtype_name(x) in INEXACT), arrays[0] if arrays else None)
    if library.records and type(like) is not Traced and like is not None:
        like = library.admit(like)
    return [_adapted(operand, library, like) for operand in operands]


def _belongs(operand: Any, library: Library) -> bool:
    own = _library_if_array(operand)
    wraps = library.batches or library.records
    return own is library or (wraps and own is not None and own.real is library.real)


def _adapted(operand: Any, library: Library, like: Array) -> Any:
    if type(operand) in _NUMBERS:
        return operand
    if _is_weak(operand):
        return operand if like is None else ops.adopt(operand, like)
    own = _library_if_array(operand)
    if library.records and own is library.real:
        if type(operand) is Traced:
            raise NotRecordable("it uses a traced array that is not an argument")
        operand, own = library.admit(operand), library
    if own is not None and _belongs(operand, library):
        library = own
    if own is library:
        refuse_matrix(operand)
        return operand if type(operand) is Traced else library.detach(operand)
    if own is None and isinstance(operand, list | tuple | range):
        if holds_traced(operand):
            return ops.asarray(operand)
        return library.xp.asarray(operand, device=None if like is None else like.device)
    if own is not None and own.is_scalar(operand) and type(operand) is not Traced:
        return operand.item()
    came = type(operand).__name__ if own is None else f"a {own.name} array"
    sparse = type(operand).__module__.startswith("scipy.sparse")
    hint = "; write A @ x for the product with a sparse matrix" if sparse else ""
    raise InvalidArgumentError(f"expected a {library.name} array or a number, got {came}{hint}")


def in_work_dtype(function: Function) -> Function:
    """Compute on 16-bit positional arguments in float32, and round the result once."""

    @functools.wraps(function, updated=())
    def widened(*operands: Any, **options: Any) -> Any:
        if not any(map(_is_half, operands)):
            return function(*operands, **options)
        library = library_for(*operands)
        wide = [ops.astype(x, library.dtype("float32")) if _is_half(x) else x for x in operands]
        result = function(*wide, **options)
        floats = INEXACT.intersection(_dtype_name(x) for x in operands if not _is_weak(x))
        if len(floats) > 1:
            return result
        dtype = library.dtype(next(iter(floats)))
        if isinstance(result, tuple):
            return like_tuple(result, [_rounded(field, dtype) for field in result])
        return _rounded(result, dtype)

    return widened  # type: ignore[return-value]


def _rounded(x: Array, dtype: Any) -> Array:
    return x if is_complex(x) else ops.astype(x, dtype)


def like_tuple(original: tuple[Any, ...], fields: list[Any]) -> Any:
    return getattr(original, "_make", type(original))(fields)


def _library_if_array(value: Any) -> Library | None:
    if type(value) in _NUMBERS:
        return None
    return value._last_node.kind.library if type(value) is Traced else find_library(value)


def _dtype_name(value: Any) -> str | None:
    library = _library_if_array(value)
    return None if library is None else library.dtype_name(value.dtype)


def _is_half(value: Any) -> bool:
    return value._last_node.kind.half if type(value) is Traced else _dtype_name(value) in HALVES


def _is_weak(value: Any) -> bool:
    if type(value) is Traced:
        return value._last_node.kind.weak
    return type(example_of(value)) in _NUMBERS
