"""Making each collective lookup once, though `jit` and `remat` may run a function several times.

Ranks differ in when they record, so a second lookup on one of them would find no partner. The first
run of a call keeps what each lookup fetched, and later runs are given that, in the same order.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from .._program.active import active

_current: ContextVar["Repeats | None"] = ContextVar("repeats", default=None)


class MustInline(BaseException):
    """A jitted function inside another transform makes a lookup, so it has to join that one."""


class Repeats:
    """The lookups of one call of `owner`. Inside a recording, they are kept as stand-ins."""

    def __init__(self, owner: object = None) -> None:
        self._owner, self._recorder = owner, active.get()
        self._outer: Repeats | None = None
        self._outcomes: list[tuple[Any, Exception | None]] = []
        self._position = 0

    @contextmanager
    def run(self) -> Iterator[None]:
        self._outer, self._position = _current.get(), 0
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def _next(self, work: Callable[[], Any]) -> Any:
        if self._position == len(self._outcomes):
            # What is new to this call may be a repeat to one around it.
            token = _current.set(self._outer)
            try:
                self._outcomes.append((once(work), None))
            except Exception as error:
                self._outcomes.append((None, error))
            finally:
                _current.reset(token)
        result, failure = self._outcomes[self._position]
        self._position += 1
        if failure is not None:
            raise failure
        return result


def refusing_lookups() -> Any:
    """A context in which a lookup raises `MustInline`, before it has sent anything."""
    return Repeats(MustInline).run()


def rewind(owner: object) -> None:
    """Start another run of the call of `owner` that is in progress."""
    if (repeats := _current.get()) is not None and repeats._owner is owner:
        repeats._position = 0


def once(work: Callable[[], Any]) -> Any:
    """`work()`, or what it gave or raised at this point of an earlier run."""
    repeats, recorder = _current.get(), active.get()
    while repeats is not None:
        if repeats._owner is MustInline:
            raise MustInline
        if repeats._recorder is recorder:
            return repeats._next(work)
        repeats = repeats._outer
    return work()
