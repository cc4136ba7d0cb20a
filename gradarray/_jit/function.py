"""`jit`: choosing the recording for a call, and deciding when to make one."""

import contextlib
import functools
import gc
import sys
import threading
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._autodiff.transforms import check_callable
from .._errors import ImpureFunctionError
from .._ext.arguments import Flat, filled
from .._program.active import NotRecordable, is_nested
from . import nesting
from .recordings import Recording, difference, signature, summary, trace
from .trees import describe, taken_apart
from .watch import Watch

MOST_SELECTIONS = 64
MOST_BRANCHES = 8
# A recording costs as much as some dozens of calls. So after the first few, each has to be earned.
_FREE_RECORDINGS = 16
_CALLS_FOR_A_RECORDING = 100


class Outcome(NamedTuple):
    """A call's result, and the recording that holds for its arguments if there is one."""

    result: Any
    recording: Recording | None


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
        return Jitted(f._function, check or f._check, source=f._source)
    return Jitted(f, check)


class Jitted:
    """What `jit` returns.

    Args:
        function: What is recorded.
        check: As for `jit`.
        source: The user's function, if `function` is a transform of it.
        root: The jitted function from which this one was derived.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        check: bool,
        source: Any = None,
        root: "Jitted | None" = None,
    ) -> None:
        self._function, self._check = function, check
        self._source = function if source is None else source
        functools.update_wrapper(self, self._source, updated=())
        self._name = getattr(self._source, "__name__", type(self._source).__name__)
        # For each selection, its recordings with the last used first, or why it runs plainly.
        self._recordings: dict[Any, list[Recording]] = {}
        self._refusals: dict[Any, str] = {}
        # The sets of inputs whose lengths some selection leaves open.
        self._unsized: tuple[frozenset[int], ...] = ()
        self._derivatives: dict[Any, Jitted] = {}
        self._family: _Family = _Family() if root is None else root._family
        self._family.tables.append(self._recordings)
        self._calls, self._made = 0, 0

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"jit({self._source!r})"

    def __reduce__(self) -> Any:
        # A decorated function is found by its name, which is no longer that of the plain one.
        module = sys.modules.get(getattr(self, "__module__", ""))
        if getattr(module, self._name, None) is self:
            return self._name
        return functools.partial(jit, check=self._check), (self._function,)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        flat = Flat((args, kwargs), describe)
        if flat.has_foreign:
            return self._call_foreign(flat, args, kwargs)
        return self._call(flat, args, kwargs)[0]

    def _call(
        self, flat: Flat, args: Any, kwargs: Any, protect: bool = False
    ) -> tuple[Any, Recording | None]:
        """A call on plain arrays. With `protect`, one that cannot be compiled is not made."""
        self._calls += 1
        key, reason = flat.key, None
        recordings = self._recordings.get(key)
        for unsized in self._unsized if recordings is None else ():
            loose = Flat((args, kwargs), describe, unsized).key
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
                if self._check:
                    self._compare(result, recording, args, kwargs)
                return result, recording
        if recordings and reason is None:
            reason = "the data took another branch"
            if len(recordings) >= MOST_BRANCHES:
                self._recordings.pop(key, None)
                self._refuse(flat, f"the data have taken more than {MOST_BRANCHES} branches")
        reason = reason or (
            "the arguments were of a new kind" if self._made else "it was the first call"
        )
        return self._miss(flat, args, kwargs, reason, protect)

    def _call_foreign(self, flat: Flat, args: Any, kwargs: Any) -> Any:
        result, recording = nesting.nested_call(self, flat, args, kwargs)
        if recording is not None:
            return result
        if any(
            isinstance(x, np.ndarray) and type(x) not in (np.ndarray, np.memmap)
            for x in flat.leaves
        ):
            self._warn("it is given a subclass of NumPy's array")
        return self._function(*args, **kwargs)

    def _miss(self, flat: Flat, args: Any, kwargs: Any, reason: str, protect: bool) -> Outcome:
        key = flat.key
        earned = _FREE_RECORDINGS + self._calls // _CALLS_FOR_A_RECORDING
        if key in self._refusals or self._made >= earned:
            if key not in self._refusals:
                self._warn(f"it had to be recorded again and again, last because {reason}")
            return Outcome(None if protect else self._function(*args, **kwargs), None)
        template, examples, statics = taken_apart((args, kwargs))
        if protect:
            args, kwargs = filled(template, list(map(nesting.protected, examples)))
        unchanged = self._family.unchanged()
        try:
            result = self._function(*args, **kwargs)
        except (Exception, NotRecordable) as error:
            if not protect or isinstance(error, ImpureFunctionError):
                raise
            return Outcome(None, None)
        try:
            with _without_collector():
                recording = self._record(template, examples, statics, result, reason)
        except NotRecordable as error:
            self._refuse(flat, str(error), quietly=is_nested())
            return Outcome(result, None)
        finally:
            self._family.accept_side_effects(unchanged, self._source)
        if recording.unsized:
            key = Flat(filled(template, examples), describe, recording.unsized).key
        with self._family.lock:
            self._made += 1
            if recording.unsized and recording.unsized not in self._unsized:
                self._unsized += (recording.unsized,)
            self._recordings[key] = [recording, *self._recordings.pop(key, ())]
            if len(self._recordings) > MOST_SELECTIONS:
                del self._recordings[next(iter(self._recordings))]
        # Only a compiled result is sure to share no memory with the arguments.
        outputs = recording.run(flat.leaves, flat.addresses)
        return (
            Outcome(result, None)
            if outputs is None
            else Outcome(filled(recording.template, outputs), recording)
        )

    def _record(
        self, template: Any, examples: list[Any], statics: list[Any], plain: Any, reason: str
    ) -> Recording:
        """Record twice, and compare. `plain` is the result of the function itself."""
        objects = [x for x in statics if not isinstance(x, int | str | None)]
        watch = Watch(self._source, objects)
        if watch.incomplete:
            raise NotRecordable(f"it reaches too many objects to watch, such as {watch.incomplete}")
        before = watch.random_states()
        first = trace(self._function, template, examples)
        for (label, old), (_, new) in zip(before, watch.random_states(), strict=True):
            if old != new:
                raise self._impure(f"it draws from {label}")
        expected, mismatch = signature(first.program), difference(plain, first.result, first.program)
        second = trace(self._function, template, examples)
        if watch.changed():
            watch = Watch(self._source, objects)
        if signature(second.program) != expected or (
            mismatch and difference(first.result, second.result)
        ):
            raise self._impure("two runs on the same arguments computed different things")
        if mismatch:
            raise NotRecordable(f"its plain and its recorded result differ {mismatch}")
        return Recording(second, expected, examples, objects, watch, reason)

    def _compare(self, result: Any, recording: Recording, args: Any, kwargs: Any) -> None:
        unchanged = self._family.unchanged()
        plain = self._function(*args, **kwargs)
        if mismatch := difference(plain, result):
            # Rounding can grow in an ill-conditioned function. Then a new recording is the same.
            try:
                again = trace(self._function, *taken_apart((args, kwargs))[:2])
            except NotRecordable:
                again = None
            if (
                not again
                or signature(again.program) != recording.signature
                or difference(plain, again.result, again.program)
            ):
                raise self._impure(f"its plain and its compiled result differ {mismatch}")
        self._family.accept_side_effects(unchanged, self._source)

    def _impure(self, cause: str) -> ImpureFunctionError:
        return ImpureFunctionError(
            f"jit cannot compile {self._name}: {cause}. Draw random numbers and keep counters "
            "outside the function, and pass them in as arrays or floats"
        )

    def _refuse(self, flat: Flat, cause: str, quietly: bool = False) -> None:
        with self._family.lock:
            self._made += 1
            self._refusals[flat.key] = f"{summary(flat.leaves)}\n  runs plainly, because {cause}"
            if len(self._refusals) > MOST_SELECTIONS:
                del self._refusals[next(iter(self._refusals))]
        if not quietly:
            self._warn(cause)

    def _warn(self, cause: str) -> None:
        if self._family.warning is None:
            self._family.warning = f"jit runs {self._name} plainly, because {cause}"
            warnings.warn(self._family.warning, RuntimeWarning, stacklevel=nesting.users_level())

    def _derived(self, transform: Callable[..., Any], *options: Any, **named: Any) -> "Jitted":
        """`transform(f, ...)` as one recording. It is kept, since a loop asks on every step."""
        key = transform, options, *named.items()
        found = self._derivatives.get(key)
        if found is None:
            derived = Jitted(
                transform(self._function, *options, **named), self._check, self._source, self
            )
            found = self._derivatives.setdefault(key, derived)
        return found

    def explain(self) -> str:
        """The recordings that are held, why each was made, and what in it falls back to Python."""
        lines = self._explained(self._name)
        warning = [self._family.warning] if self._family.warning else []
        return "\n".join(lines + warning) or f"{self._name} has not been recorded"

    def _explained(self, label: str) -> list[str]:
        held = [r.description for recordings in list(self._recordings.values()) for r in recordings]
        lines = [label + text for text in (*held, *self._refusals.values())]
        for (transform, *_), derived in list(self._derivatives.items()):
            lines += derived._explained(f"{transform.__name__.lstrip('_')}({label})")
        return lines


@contextlib.contextmanager
def _without_collector() -> Iterator[None]:
    """A recording makes many small objects and no cycles, so collecting would only slow it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Family:
    """What a jitted function shares with its derivatives."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.tables: list[dict[Any, list[Recording]]] = []
        self.warning: str | None = None

    def unchanged(self) -> list[Recording]:
        held = [
            r for table in self.tables for recordings in list(table.values()) for r in recordings
        ]
        return [recording for recording in held if recording.watch.changed() is None]

    def accept_side_effects(self, recordings: list[Recording], source: Any) -> None:
        """What the function itself changes, such as a log, does not make its recordings stale."""
        for recording in recordings:
            if recording.watch.changed() is not None:
                recording.watch = Watch(source, recording.objects)
