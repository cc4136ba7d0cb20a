"""Functions that turn a function into its derivative."""

import functools
import types
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

from .._arrays import Array, describe, find_library, library_of, scalars
from .._containers.parameters import Parameters
from .._containers.sparse import SparseRows
from .._containers.tree import Tree, named_leaves, settle
from .._errors import InvalidArgumentError
from . import ops
from .backward import unit_seed
from .batching.core import unwrap
from .leaves import Arguments, densely
from .recording import Recording
from .traced import Traced, is_complex, map_traced, plain, snapshot
from .unchanged import Fingerprint
from .writes import is_written


def value_and_grad(
    f: Callable[..., Any], has_aux: bool = False, *, argnums: int | Sequence[int] = 0
) -> Callable[..., tuple[Any, Tree]]:
    """A function that returns the value of `f` and its gradient, by default in the first argument.

    The gradient has that argument's structure and dtypes, and its arrays share no memory. It
    holds None for unused and frozen leaves and for a tied group's later names (zeros, if the
    argument is one bare array), and `SparseRows` for a table that only `embedding` reads.

    Args:
        f: Takes a tree of arrays and Python floats, then any other arguments, and returns a
            scalar. For a `Parameters` it is given the `.tree`.
        has_aux: If true, `f` returns `(value, aux)` and the call `((value, aux), grads)`.
        argnums: The position of the argument to differentiate; or a tuple of positions, which
            gives a tuple of gradients.

    Example:
        >>> value, grads = ga.value_and_grad(lambda p: np.sum(p["w"] ** 2))({"w": np.ones(2)})
        >>> float(value), grads
        (2.0, {'w': array([2., 2.])})
    """
    check_callable(f)
    if type(has_aux) is int and has_aux:
        raise InvalidArgumentError(
            f"has_aux must be True or False, got {has_aux}; to choose the argument, "
            f"write argnums={has_aux}"
        )
    if compiled := derived(f, value_and_grad, has_aux, argnums=argnums):
        return compiled
    if type(argnums) is not int or argnums != 0:
        return _in_other_arguments(f, has_aux, argnums)

    @functools.wraps(f, updated=())
    def differentiated(x: Parameters | Tree, /, *args: Any, **kwargs: Any) -> tuple[Any, Tree]:
        recording = Recording(x)
        output = recording.call(f, args, kwargs, lock_free=True)
        value = _first_of_pair(output) if has_aux else output
        check_scalar("the function's value", value)
        traced = recording.own(value)
        seeds = [] if traced is None else [unit_seed(traced)]
        recording.settle_grad_mode([] if traced is None else [traced])
        output = recording.outside(output)
        return output, recording.gradients(seeds, release=True)

    return differentiated


def derived(f: Any, transform: Callable[..., Any], *options: Any, **named: Any) -> Any:
    """`transform(f, ...)` as one recording if `f` is jitted, and otherwise None."""
    named = {name: tuple(x) if type(x) is list else x for name, x in named.items()}
    if hasattr(type(f), "_derived"):
        return f._derived(transform, *options, **named)
    if type(f) is types.MethodType:
        f = functools.partial(f.__func__, f.__self__)
    if type(f) is not functools.partial or not hasattr(type(f.func), "_derived"):
        return None
    jitted: Any = f.func
    compiled = jitted._derived(_with_bound_arguments(transform), *options, **named)
    return functools.partial(compiled, f.args, f.keywords)


@functools.cache
def _with_bound_arguments(transform: Callable[..., Any]) -> Callable[..., Any]:
    """The same transform of a method or partial, whose bound arguments are passed first."""

    @functools.wraps(transform)
    def transformed(f: Callable[..., Any], *options: Any, **named: Any) -> Callable[..., Any]:
        def call(bound: Any, keywords: Any, /, *args: Any, **kwargs: Any) -> Any:
            partial = functools.partial(f, *bound, **keywords)
            return transform(partial, *options, **named)(*args, **kwargs)

        return call

    return transformed


def _in_other_arguments(f: Callable[..., Any], has_aux: bool, argnums: Any) -> Callable[..., Any]:
    choose = chosen_arguments(f, argnums)

    @functools.wraps(f, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Tree]:
        of_chosen, chosen = choose(args, kwargs)
        return value_and_grad(of_chosen, has_aux)(chosen)

    return differentiated


def chosen_arguments(f: Callable[..., Any], argnums: Any) -> Callable[[Any, Any], tuple[Any, Any]]:
    """Splits a call of `f` into a function of the chosen arguments alone, and those."""
    several = isinstance(argnums, tuple | list | range)
    numbers = [scalars.integer("argnums", n, -255) for n in (argnums if several else [argnums])]
    if not numbers:
        raise InvalidArgumentError("argnums must name at least one argument")

    def choose(args: Any, kwargs: Any) -> tuple[Any, Any]:
        if not all(-len(args) <= number < len(args) for number in numbers):
            raise InvalidArgumentError(
                f"argnums is {argnums}, but the call has {len(args)} positional arguments"
            )
        positions = [number % len(args) for number in numbers]
        if len(set(positions)) < len(positions):
            raise InvalidArgumentError(f"argnums {argnums} names an argument twice")

        def of_chosen(chosen: Any) -> Any:
            given = dict(zip(positions, chosen if several else [chosen], strict=True))
            return f(*(given.get(position, arg) for position, arg in enumerate(args)), **kwargs)

        return of_chosen, Arguments(args[p] for p in positions) if several else args[positions[0]]

    return choose


def grad(
    f: Callable[..., Any], has_aux: bool = False, *, argnums: int | Sequence[int] = 0
) -> Callable[..., Tree]:
    """Like `value_and_grad`, without the value: the call returns `grads`, or `(grads, aux)`.

    Example:
        >>> ga.grad(ga.grad(lambda x: x**3))(2.0)
        12.0
    """
    both = value_and_grad(f, has_aux, argnums=argnums)
    if compiled := derived(f, grad, has_aux, argnums=argnums):
        return compiled

    @functools.wraps(f, updated=())
    def differentiated(x: Parameters | Tree, /, *args: Any, **kwargs: Any) -> Tree:
        output, grads = both(x, *args, **kwargs)
        return (grads, output[1]) if has_aux else grads

    return differentiated


def vjp(f: Callable[[Tree], Tree], x: Parameters | Tree) -> tuple[Tree, Callable[[Tree], Tree]]:
    """The result of `f(x)`, an array or a tree, and a function that pulls gradients back to `x`.

    `pullback(cotangent)` takes a tree like the result, where None means zeros, and gives a tree
    like `x`. It may be called many times; the recording lives as long as it does.

    Example:
        >>> y, pullback = ga.vjp(lambda x: x**2, np.array([1.0, 2.0]))
        >>> pullback(np.array([1.0, 10.0]))
        array([ 2., 40.])
    """
    check_callable(f)
    recording = Recording(x)
    output = settle(recording.call(f, (), {}, lock_free=False))
    results = named_leaves(output)
    for y in results.values():
        if type(y) is not Traced and map_traced(plain, y) is not y:
            raise InvalidArgumentError(
                "the result must be an array, or lists, tuples and mappings of them, "
                f"got {type(y).__name__}"
            )
    outputs = {name: snapshot(recording.own(y)) for name, y in results.items()}
    recording.settle_grad_mode([y for y in outputs.values() if y is not None])

    def pullback(cotangent: Tree) -> Tree:
        seeds = []
        for name, seed in named_leaves(cotangent).items():
            if name not in outputs:
                raise InvalidArgumentError(
                    f"the cotangent must have the structure of the result, which lacks {name!r}"
                )
            if (traced := outputs[name]) is not None:
                seeds.append((traced._node, as_gradient(f"the cotangent {name!r}", seed, traced)))
        return recording.gradients(seeds, release=False)

    # A rule may have kept the result, which the caller is free to overwrite.
    copies = map_traced(
        lambda y: ops.astype(y, y.dtype) if recording.own(y) is not None else y, output
    )
    return recording.outside(copies), pullback


def stop_gradient(x: Any) -> Any:
    """The plain value of `x`, or a tree of them. No gradient passes through it.

    Example:
        >>> ga.grad(lambda x: x * ga.stop_gradient(x))(3.0)
        3.0
    """
    return map_traced(detached, x, check=_check_holds_nothing)


def detached(x: Traced) -> Array:
    """The plain value. Writing to it would bypass the tape, so the backward pass checks it."""
    owner = x if x._storage is None or is_written(x) else x._storage.original
    value, node = unwrap(plain(owner)), owner._node
    library = library_of(value) if node.kind.batches else node.kind.library
    counted, known = library.version(value) is not None, node.fingerprints or []
    writable = library.mutable and not library.is_scalar(value) and not library.is_mapped(value)
    label = "the result of stop_gradient or detach"
    is_new = node.edges is not None and all(other.label != label for other in known)
    if is_new and writable and (counted or library.on_host(value)):
        node.fingerprints = [*known, Fingerprint(value, label, shared=counted, weak=True)]
    return plain(x)


def _check_holds_nothing(value: Any) -> None:
    known = value is None or isinstance(value, Number | str | bytes | SparseRows)
    if not known and find_library(value) is None:
        raise InvalidArgumentError(
            f"stop_gradient cannot look inside a {type(value).__name__}; pass arrays, or lists, "
            "tuples, mappings and dataclasses of them"
        )


def as_gradient(label: str, gradient: Any, like: Array) -> Array:
    """A caller's gradient for `like` as a dense array, checked."""
    gradient = densely(gradient)
    if type(gradient) in (int, float, complex) or (
        type(gradient) is Traced and gradient._node.kind.weak
    ):
        gradient = ops.adopt(gradient, like)
    library = find_library(plain(gradient))
    if library is None or describe(plain(gradient)) != describe(plain(like)):
        came = type(gradient).__name__ if library is None else describe(plain(gradient))
        raise InvalidArgumentError(f"{label} must be {describe(plain(like))}, got {came}")
    if "complex" in (dtype := library.dtype_name(gradient.dtype)) and not is_complex(like):
        raise InvalidArgumentError(f"{label} must be real, got {dtype}")
    if tuple(gradient.shape) != tuple(like.shape):
        raise InvalidArgumentError(
            f"{label} must have shape {tuple(like.shape)}, got {tuple(gradient.shape)}"
        )
    return snapshot(gradient) if type(gradient) is Traced else library.detach(gradient)


def check_scalar(label: str, value: Any) -> None:
    if type(value) in (int, float):
        return
    if is_complex(value):
        raise InvalidArgumentError(
            f"{label} must be real, got a complex one; take its .real or abs, or use ga.vjp"
        )
    if find_library(plain(value)) is None:
        hint = "; pass has_aux=True to return more" if isinstance(value, tuple) else ""
        raise InvalidArgumentError(f"{label} must be a scalar, got {type(value).__name__}{hint}")
    if value.shape != ():
        raise InvalidArgumentError(
            f"{label} must be a scalar, got shape {tuple(value.shape)}; sum it, or use ga.vjp"
        )


def check_callable(f: Any) -> None:
    if not callable(f):
        raise InvalidArgumentError(f"f must be a function, got {type(f).__name__}")


def _first_of_pair(output: Any) -> Any:
    if not (isinstance(output, tuple | list) and len(output) == 2):
        raise InvalidArgumentError(
            f"with has_aux the function must return (value, aux), got {type(output).__name__}"
        )
    return output[0]
