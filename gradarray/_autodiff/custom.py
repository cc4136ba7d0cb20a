"""Operations whose derivative the caller supplies."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from .._arrays import Array, library_of, scalars, work_dtype
from .._containers.shards import ShardedTable
from .._containers.sparse import SparseRows, check_float
from .._containers.tree import Tree, map_leaves, named_leaves
from .._errors import InvalidArgumentError, NotDifferentiableError
from .._ext.arguments import leaves
from .._ext.tape import Deferred
from . import ops
from .backward import Total
from .batching.core import holds_batched, union
from .batching.loops import looped
from .graph import Edges, Flow, Memory, Node, batched_kind
from .leaves import refuse_table
from .linearity import checked_linear
from .primitive import record, value_at
from .rules.lookup import Rows, checked_ids
from .traced import Traced, holds_traced, is_float, library_for, map_parts, map_traced, plain
from .transforms import as_gradient
from .unchanged import Fingerprint, Kept, protected


class _Bundle(Deferred):
    """Gradients by name. They collect at a node that stands for several arrays."""

    __slots__ = ("_parts",)

    def __init__(self, parts: dict[str, Array]) -> None:
        self._parts = parts

    def add_to(self, total: Total, owned: bool) -> None:
        total.value = (total.value or {}) | self._parts


class custom_vjp:
    """A decorator that gives a function its own backward pass, set with `defvjp`.

    The function and its two passes see plain arrays, so they may call any code. They must get
    traced arrays as arguments, not from an enclosing scope.

    Args:
        fun: Takes arrays or trees of them, and returns an array or a tree.
        nondiff_argnums: The positions of arguments that have no gradient. `bwd` gets them first.

    Example:
        >>> @ga.custom_vjp
        ... def straight_through(x):
        ...     return np.round(x)
        >>> straight_through.defvjp(lambda x: (np.round(x), None), lambda _, g: (g,))
        >>> ga.grad(lambda x: 3 * straight_through(x))(0.2)
        3.0
    """

    def __init__(self, fun: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, fun, updated=())
        self._fun, self._constant = fun, sorted(nondiff_argnums)
        self._name = getattr(fun, "__name__", repr(fun))
        self._sparse = False
        self._passes: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickles from the first release have no `_sparse`.
        vars(self).update({"_sparse": False} | state)

    def defvjp(
        self, fwd: Callable[..., Any], bwd: Callable[..., Any], sparse: bool = False
    ) -> None:
        """Set the two passes.

        Args:
            fwd: Takes the function's arguments and returns `(result, residuals)`.
            bwd: Takes `(residuals, g)`, where `g` is like the result and must not be written,
                and returns a tuple with a gradient, or None, for each argument.
            sparse: Whether a `SparseRows` that `bwd` returns stays sparse, as the gradient of
                `embedding` does. By default it is made dense.
        """
        self._sparse = scalars.flag("sparse", sparse)
        self._passes = fwd, bwd

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self._fun)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs or getattr(self._fun, "__defaults__", None):
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            if bound.kwargs.keys() & kwargs.keys():
                raise InvalidArgumentError(f"{self._name} cannot take keyword-only arguments")
            args = bound.args
        traced = {}
        for name, x in _by_position(args).items():
            if type(x) is Traced:
                traced[name] = x
            elif isinstance(x, ShardedTable) and type(x._token) is Traced:
                refuse_table(f"the custom_vjp {self._name}", x._name, x)
        if not traced:
            return _at_once_or_in_turn(self._fun, *args)
        if self._passes is None:
            raise NotDifferentiableError(f"{self._name} has no derivative rule; call its defvjp")
        if any(int(name.partition(".")[0]) in self._constant for name in traced):
            raise NotDifferentiableError(f"{self._name} got a traced array in nondiff_argnums")
        level = max(x._node.level for x in traced.values())
        nodes = {name: x._node for name, x in traced.items() if x._node.level == level}
        # An array inside a record is no leaf, so it stays traced and cannot lose its gradient.
        values = map_traced(functools.partial(value_at, level), args, records=False)
        return self._record(level, nodes, values)

    def _record(self, level: float, nodes: dict[str, Node], args: tuple[Any, ...]) -> Tree:
        assert self._passes is not None
        (fwd, bwd), sparse = self._passes, self._sparse
        fingerprints: list[Fingerprint] = []

        def lend(name: str, value: Any) -> Any:
            # Earlier rules may have kept this value, and `fwd` may work in place.
            kept = protected(value, fingerprints) if name in nodes else value
            return value if kept is value else library_of(value).copy(value)

        traced_in = {int(name.partition(".")[0]) for name in nodes}
        lent = map_leaves(lend, {position: args[position] for position in traced_in})
        returned = _at_once_or_in_turn(
            fwd, *(lent.get(position, arg) for position, arg in enumerate(args))
        )
        if not (isinstance(returned, tuple) and len(returned) == 2):
            raise InvalidArgumentError(f"the fwd of {self._name} must return (result, residuals)")
        result, residuals = returned
        if any(type(y) is Traced and y._node.level >= level for y in named_leaves(result).values()):
            raise NotDifferentiableError(
                f"{self._name} uses a traced array from an enclosing scope; pass it as an argument"
            )
        # Under vmap, bwd runs for each example, so each needs a result of its own.
        batches = union(map(plain, leaves((args, returned))))
        if batches:
            result = map_leaves(lambda _, y: ops.varying(y, batches) if is_float(y) else y, result)
        # The passes may use buffers of their own, and the caller may reuse its arrays.
        result = map_parts(lambda part: protected(part, fingerprints), result)
        kept = Kept(([args[position] for position in self._constant], residuals), fingerprints)
        varying = [position for position in range(len(args)) if position not in self._constant]
        inputs = _by_position(args)

        def through_bwd(parts: dict[str, Array]) -> dict[str, Any]:
            def cotangent(name: str, y: Any) -> Any:
                if not is_float(y):
                    return None
                if name not in parts:
                    return ops.zeros_like(y)
                return ops.astype(ops.conjugate(parts[name]), y.dtype)

            constants, residuals = kept.as_it_was()
            given = _at_once_or_in_turn(bwd, *constants, residuals, map_leaves(cotangent, result))
            if not (isinstance(given, tuple | list) and len(given) == len(varying)):
                raise InvalidArgumentError(
                    f"the bwd of {self._name} must return a tuple of {len(varying)} gradients"
                )
            gradients = named_leaves(dict(zip(varying, given, strict=True)))
            if unknown := gradients.keys() - inputs.keys():
                raise InvalidArgumentError(
                    f"the bwd of {self._name} returned a gradient for {min(unknown)!r}, "
                    "which is no leaf of its arguments"
                )
            label = f"the gradient from {self._name} for argument"
            return {
                name: _own(f"{label} {name}", gradients[name], inputs[name], sparse)
                for name in nodes.keys() & gradients.keys()
            }

        def pull_all(parts: dict[str, Array]) -> _Bundle:
            return _Bundle(checked_linear(self._name, through_bwd, parts))

        # The results' gradients gather at one node, and the arguments' fan out from another.
        kind, borrowed = next(iter(nodes.values())).kind, Memory.BORROWED
        edges: Edges = [(node, functools.partial(_part, name)) for name, node in nodes.items()]
        if batches:
            kind = batched_kind(kind, batches)
            edges = ops.across_batches(level, kind, edges)
        spokes = Node(level, kind, (), edges, borrowed, Flow.MIXED)
        hub = Node(level, kind, (), [(spokes, pull_all)], borrowed, Flow.MIXED)
        hub.fingerprints = fingerprints

        def output(name: str, y: Any) -> Any:
            edge = (hub, lambda g: _Bundle({name: g}))
            return record(level, y, [edge], borrowed) if is_float(y) else y

        result = map_leaves(
            lambda _, y: ops.positive(y) if type(y) in (float, complex) else y, result
        )
        return map_leaves(output, result)


def _at_once_or_in_turn(function: Callable[..., Any], *args: Any) -> Any:
    """The user's passes may call any code. Under vmap, what cannot take a batch gets a loop."""
    if not holds_batched(args) or holds_traced(leaves(args)):
        return function(*args)
    try:
        return function(*args)
    except Exception:
        # A true error is raised again by the first example.
        return looped(function, *args)


def _own(label: str, gradient: Any, like: Array, sparse: bool) -> Array | Rows:
    """A checked copy: `bwd` may write its next result to the same buffer before this is added."""
    if not (isinstance(gradient, SparseRows) and (sparse or type(gradient._values) is Traced)):
        gradient = ops.conjugate(as_gradient(label, gradient, like))
        return gradient if type(gradient) is Traced else library_of(gradient).copy(gradient)
    if gradient.shape != tuple(like.shape):
        raise InvalidArgumentError(
            f"{label} must have shape {tuple(like.shape)}, got {gradient.shape}"
        )
    ids = checked_ids(label, gradient.indices, like, like.shape[0], None)
    values = gradient._unrounded().values
    check_float(label, plain(values))
    library = library_for(like)
    return Rows(ids, ops.astype(values, library.dtype(work_dtype(library.dtype_name(like.dtype)))))


def _by_position(args: tuple[Any, ...]) -> dict[str, Any]:
    return named_leaves(dict(enumerate(args)))


def _part(name: str, parts: dict[str, Array]) -> Array | None:
    return parts.get(name)
