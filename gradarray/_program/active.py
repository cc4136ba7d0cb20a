"""The little that the tape has to know about a recording in progress."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from .._arrays import recorded
from .._arrays.recorded import NotRecordable as NotRecordable

if TYPE_CHECKING:
    from .recorder import Recorder
    from .storage import Geometry, Storage

Function = TypeVar("Function", bound=Callable[..., Any])

active: ContextVar["Recorder | None"] = recorded.recorder
# Whether a recording waits for the code that runs now, which works on its examples.
_paused: ContextVar[bool] = ContextVar("paused", default=False)


class Wrapper:
    """The base of vmap's arrays, which hold stand-ins rather than being recorded themselves."""

    __slots__ = ()

    def _read_from(self, x: Any, index: Any) -> Any:
        """`x[index]`, for an index that this is a part of."""
        raise NotImplementedError


class StandInBase:
    """The fields of a stand-in for an array or a Python float."""

    __slots__ = ("__weakref__", "_example", "_geometry", "_recorder", "_storage")

    def __init__(
        self, recorder: "Recorder", storage: "Storage", geometry: "Geometry", example: Any
    ) -> None:
        self._recorder, self._storage = recorder, storage
        self._geometry, self._example = geometry, example


def example_of(value: Any) -> Any:
    return value._example if isinstance(value, StandInBase) else value


@contextmanager
def unrecorded() -> Iterator[None]:
    """For code that a recording runs on its examples."""
    tokens = _paused.set(True), active.set(None)
    try:
        yield
    finally:
        _paused.reset(tokens[0])
        active.reset(tokens[1])


def opaque(unsized: bool = False) -> Callable[[Function], Function]:
    """A recording calls this function of plain arrays as a whole, and does not look inside.

    It gets the recording's own inputs as they come, whatever their lengths. With `unsized`, the
    lengths of its results may differ between calls too.
    """

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def wrapper(*args: Any) -> Any:
            recorder = active.get()
            return (
                function(*args)
                if recorder is None
                else recorder.call_whole(function, args, unsized)
            )

        return wrapper  # type: ignore[return-value]

    return decorate


def is_nested() -> bool:
    return _paused.get() or active.get() is not None


def is_python_float(value: Any) -> bool:
    """Whether this is one, or stands in for one."""
    return type(value) is float or (
        isinstance(value, StandInBase) and type(value._example) is float
    )


def is_sparse_product(caller: Any) -> bool:
    """SciPy leaves `matrix @ x` to x only if x converts to a 0-d array of objects."""
    in_scipy = caller.f_globals.get("__name__", "").startswith("scipy.sparse")
    return bool(in_scipy and caller.f_code.co_name == "_matmul_dispatch")
