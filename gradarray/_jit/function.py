"""`jit`: choosing the recording for a call, and deciding when to make one."""

import functools
import sys
import threading
import types
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._autodiff.repeats import MustInline, Repeats, refusing_lookups, rewind
from .._autodiff.transforms import check_callable
from .._containers.shards import ShardedTable
from .._ext.arguments import Flat, filled, leaves
from .._program.active import NotRecordable, is_nested
from . import nesting
from .recordings import Call, Recording, Source, summary
from .trees import describe, taken_apart
from .watch import Watch

MOST_SELECTIONS = 64
MOST_BRANCHES = 8
# A recording costs as much as some dozens of calls. So after the first few, each has to be earned.
_FREE_RECORDINGS = 16
_CALLS_FOR_A_RECORDING = 100
_ARRAYS = (np.ndarray, np.memmap)


class Refusal(NamedTuple):
    """Why a call has to run plainly. With a `key`, so have the later ones of that selection."""

    cause: str
    key: Any = None
    arguments: str = ""


def jit(f: Callable[..., Any], *, check: bool = False) -> Any:
    """`f`, recorded on its first call and from then on run in compiled code.

    The results are those of `f`, to rounding. Arrays and floats among the arguments are the
    recording's inputs. Their shapes and dtypes, and all other arguments, select it. `grad`,
    `minimize` and the other transforms of the result are compiled too. Where `f` cannot be
    recorded it runs plainly, and warns once with the cause.

    Args:
        f: A function of NumPy arrays or torch CPU tensors. Other arrays go to `f` itself.
        check: Whether to run `f` beside every call, and compare the results.

    Raises:
        ImpureFunctionError: On a call, if the result depends on random numbers or a counter.

    Example:
        >>> fast = ga.jit(lambda w, x: np.sum(np.tanh(x @ w) ** 2))
        >>> ga.grad(fast)(np.zeros(2), np.ones((3, 2)))
        array([0., 0.])
    """
    check_callable(f)
    if type(f) is Jitted:
        return Jitted(f._function, _Family(f._family.source, check or f._family.check))
    source = Source(f)
    return Jitted(source, _Family(source, check))


class _Family:
    """What a jitted function shares with its derivatives."""

    def __init__(self, source: Source, check: bool) -> None:
        self.source, self.check, self.lock = source, check, threading.Lock()
        self.tables: list[dict[Any, list[Recording]]] = []
        self.warning: str | None = None
        self.is_collective = False

    def running(self, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """What the function itself changes, such as a log, does not make its recordings stale."""
        tables = (list(table.values()) for table in self.tables)
        fresh = [r for table in tables for found in table for r in found if not r.watch.changed()]
        try:
            return run(*args, **kwargs)
        finally:
            for recording in fresh:
                if recording.watch.changed():
                    recording.watch = Watch(self.source.function, recording.objects)

    def warn(self, cause: str) -> None:
        # Inside another recording, the function is simply recorded as a part of that.
        if self.warning is None and not is_nested():
            self.warning = f"jit runs {self.source.name} plainly, because {cause}"
            frame, level = sys._getframe(), 1
            while frame.f_back and frame.f_globals.get("__name__", "").startswith("gradarray."):
                frame, level = frame.f_back, level + 1
            warnings.warn(self.warning, RuntimeWarning, stacklevel=level)


class Jitted:
    """What `jit` returns. `function` is the family's source, or a transform of it."""

    def __init__(self, function: Callable[..., Any], family: _Family) -> None:
        functools.update_wrapper(self, family.source.function, updated=())
        self._function, self._family = function, family
        # For each selection, its recordings with the last used first, or why it runs plainly.
        self._recordings: dict[Any, list[Recording]] = {}
        self._refusals: dict[Any, str] = {}
        # The sets of inputs whose lengths some selection leaves open.
        self._unsized: tuple[frozenset[int], ...] = ()
        self._derivatives: dict[Any, Jitted] = {}
        self._calls, self._made = 0, 0
        family.tables.append(self._recordings)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"jit({self._family.source.function!r})"

    def __reduce__(self) -> Any:
        source = self._family.source
        if self._function is not source:
            raise TypeError("a derivative cannot be pickled; pickle the jitted function itself")
        # A decorated function is found by its name, which is no longer that of the plain one.
        if getattr(sys.modules.get(self.__module__), source.name, None) is self:
            return source.name
        return functools.partial(jit, check=self._family.check), (source.function,)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not ShardedTable._in_use:
            return self._call(args, kwargs)
        with Repeats(self._family.source).run():
            return self._call(args, kwargs)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        flat = Flat((args, kwargs), describe)
        is_inner = ShardedTable._in_use and (is_nested() or flat.has_foreign)
        attempt = self._attempt_inside if is_inner else self._attempt
        result, recording = attempt((args, kwargs), flat)
        if recording is not None:
            return result
        rewind(self._family.source)
        # An error in the plain function is the caller's answer, and says nothing of later calls.
        refusal, result = result, self._family.running(self._function, *args, **kwargs)
        if refusal is not None:
            self._remember(refusal)
        return result

    def _attempt_inside(self, arguments: Any, flat: Flat) -> tuple[Any, Recording | None]:
        """`_attempt` within another transform, which has to see any collective lookups itself."""
        if not self._family.is_collective:
            try:
                with refusing_lookups():
                    return self._attempt(arguments, flat)
            except MustInline:
                self._family.is_collective = True
        return None, None

    def _attempt(self, arguments: Any, flat: Flat | None = None) -> tuple[Any, Recording | None]:
        """The result and the recording that gave it; or else a `Refusal` or None, and None."""
        flat = Flat(arguments, describe) if flat is None else flat
        if flat.has_foreign:
            if any(isinstance(x, np.ndarray) and type(x) not in _ARRAYS for x in flat.leaves):
                return Refusal("it is given a subclass of NumPy's array"), None
            return nesting.nested_call(self, arguments)
        self._calls += 1
        key, reason = flat.key, None
        recordings = self._recordings.get(key)
        for unsized in self._unsized if recordings is None else ():
            loose = Flat(arguments, describe, unsized).key
            if loose in self._recordings:
                key, recordings = loose, self._recordings.get(loose)
        for position, recording in enumerate(recordings or ()):
            if (reason := recording.watch.changed()) is not None:
                self._recordings.pop(key, None)
                break
            outputs = recording.run(flat.leaves, flat.addresses)
            if outputs is not None:
                if position:
                    self._recordings[key] = sorted(
                        recordings or (), key=lambda r: r is not recording
                    )
                result = filled(recording.template, outputs)
                if self._family.check:
                    self._family.running(recording.check, self._call_on(arguments), result)
                return result, recording
            rewind(self._family.source)
        if recordings and reason is None:
            reason = "the data took another branch"
            if len(recordings) >= MOST_BRANCHES:
                cause = f"the data have taken more than {MOST_BRANCHES} branches"
                return Refusal(cause, key, summary(flat.leaves)), None
        return self._record(flat, arguments, reason)

    def _call_on(self, arguments: Any) -> Call:
        template, examples, statics = taken_apart(arguments)
        # The key also has the containers' classes and the dicts' keys, which the function may use.
        statics += leaves(Flat(arguments, describe).key[1:])
        objects = list({id(x): x for x in statics if not isinstance(x, int | str | None)}.values())
        return Call(self._family.source, self._function, template, examples, objects)

    def _record(self, flat: Flat, arguments: Any, reason: str | None) -> tuple[Any, Any]:
        key = flat.key
        if key in self._refusals:
            return None, None
        reason = reason or (
            "the arguments were of a new kind" if self._made else "it was the first call"
        )
        if self._made >= _FREE_RECORDINGS + self._calls // _CALLS_FOR_A_RECORDING:
            return Refusal(f"it had to be recorded again and again, last because {reason}"), None
        try:
            recording = self._family.running(Recording, self._call_on(arguments), reason)
        except NotRecordable as error:
            return Refusal(str(error), key, summary(flat.leaves)), None
        with self._family.lock:
            self._made += 1
            if recording.unsized:
                key = Flat(arguments, describe, recording.unsized).key
                self._unsized = tuple({*self._unsized, recording.unsized})
            _add(self._recordings, key, [recording, *self._recordings.pop(key, ())])
        rewind(self._family.source)
        outputs = recording.run(flat.leaves, flat.addresses)
        # A guard can fail even now, if rounding tips a comparison.
        return (None, None) if outputs is None else (filled(recording.template, outputs), recording)

    def _remember(self, refusal: Refusal) -> None:
        if refusal.key is not None:
            with self._family.lock:
                self._made += 1
                self._recordings.pop(refusal.key, None)
                text = f"{refusal.arguments}\n  runs plainly, because {refusal.cause}"
                _add(self._refusals, refusal.key, text)
        self._family.warn(refusal.cause)

    def _derived(self, transform: Callable[..., Any], *options: Any, **named: Any) -> "Jitted":
        """`transform(f, ...)` as one recording. It is kept, since a loop asks on every step."""
        key = transform, options, *named.items()
        found = self._derivatives.get(key)
        if found is None:
            derived = Jitted(transform(self._function, *options, **named), self._family)
            found = self._derivatives.setdefault(key, derived)
        return found

    def explain(self) -> str:
        """The recordings that are held, why each was made, and what in it falls back to Python."""
        name, warning = self._family.source.name, self._family.warning
        lines = [*self._explained(name), *([warning] if warning else [])]
        return "\n".join(lines) or f"{name} has not been recorded"

    def _explained(self, label: str) -> list[str]:
        held = [r.description for recordings in list(self._recordings.values()) for r in recordings]
        lines = [label + text for text in (*held, *self._refusals.values())]
        for (transform, *_), derived in list(self._derivatives.items()):
            lines += derived._explained(f"{transform.__name__.lstrip('_')}({label})")
        return lines


def _add(table: dict[Any, Any], key: Any, value: Any) -> None:
    table[key] = value
    if len(table) > MOST_SELECTIONS:
        del table[next(iter(table))]
