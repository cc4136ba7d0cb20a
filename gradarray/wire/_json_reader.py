"""Reading JSON one level at a time, so that sizes are known before anything is built.

`msgspec.Raw` is a span of the message whose syntax has been checked, and takes no memory of its
own. This reader decides what is valid, and finds the path of whatever is not.
"""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

from ._batch import GradientBatch, GradientUpdate
from ._rules import Reader, check_batch_id, check_version, finite_float32, malformed, non_finite

VERSION = 1

_MISSING = Raw()
_EMPTY_LIST = re.compile(rb"\[\s*\]")
_LONGEST_ESCAPE = len(r"\u0000")
_COUNTING_BLOCK = 1 << 18


class _Level(msgspec.Struct, rename={"batch": "GradientUpdate"}):
    """The envelope, the payload or the batch."""

    wire_version: Raw = _MISSING
    payload: Raw = _MISSING
    batch: Raw = _MISSING
    session_id: Raw = _MISSING
    batch_id: Raw = _MISSING
    gradients: Raw = _MISSING


class _Update(msgspec.Struct, gc=False):
    layer_id: Raw = _MISSING
    gradients: Raw = _MISSING
    eligibility_trace: Raw = _MISSING


class _TooManyUpdatesError(Exception):
    pass


class JsonReader(Reader):
    def read_message(self, text: memoryview) -> GradientBatch:
        batch = _unwrapped(_parse("message", text, _Level))
        session_id = self.load_text("session_id", batch.session_id)
        batch_id = check_batch_id(_parse("batch_id", batch.batch_id, int))
        updates = self._split_updates(batch.gradients)
        fields = self.read_updates(len(updates), _sources(updates))
        return GradientBatch(session_id, batch_id, list(itertools.starmap(GradientUpdate, fields)))

    def _split_updates(self, source: Raw) -> list[_Update]:
        most, seen = self.limits.max_gradients, itertools.count(1)

        # msgspec checks a list's length only after it has built the whole list.
        class CountedUpdate(_Update):
            def __post_init__(self) -> None:
                if next(seen) > most:
                    raise _TooManyUpdatesError

        try:
            return _parse("gradients", source, list[CountedUpdate])
        except _TooManyUpdatesError:
            raise self.over_limit("gradients", most + 1, "max_gradients") from None

    def load_text(self, path: str, source: Raw) -> str:
        written = len(source) - len('""')
        if written > _LONGEST_ESCAPE * self.limits.max_string_bytes and _starts(source, b'"'):
            raise self.over_limit(path, written, "max_string_bytes")
        return self.check_text(path, _parse(path, source, str))

    def count_values(self, path: str, source: Raw) -> int:
        # Commas are miscounted only in what is no list of numbers, and is refused either way.
        text = memoryview(source)
        return (
            count_commas(text) + 1 if _starts(source, b"[") and not _EMPTY_LIST.match(text) else 0
        )

    def load_values(self, path: str, source: Raw) -> np.ndarray:
        return finite_float32(path, np.array(_parse(path, source, list[float]), np.float64))


def count_commas(text: memoryview) -> int:
    codes = np.frombuffer(text, np.uint8)
    starts = range(0, len(codes), _COUNTING_BLOCK)
    return sum(int(np.count_nonzero(codes[i : i + _COUNTING_BLOCK] == ord(","))) for i in starts)


def _starts(source: Raw, prefix: bytes) -> bool:
    return memoryview(source)[: len(prefix)] == prefix


def _unwrapped(level: _Level) -> _Level:
    if level.wire_version or (level.payload and not (level.batch or level.session_id)):
        check_version("wire_version", _parse("wire_version", level.wire_version, int), VERSION)
        level = _parse("payload", level.payload, _Level)
        if not level.batch:
            raise malformed("payload", 'expected a "GradientUpdate" message')
    return _parse("GradientUpdate", level.batch, _Level) if level.batch else level


def _sources(updates: list[_Update]) -> Iterator[tuple[Raw, Raw, Raw | None]]:
    for update in updates:
        trace = update.eligibility_trace
        absent = not trace or _starts(trace, b"null")
        yield update.layer_id, update.gradients, None if absent else trace


def _parse(path: str, source: Raw | memoryview, kind: Any) -> Any:
    if not source:
        raise malformed(path, "empty" if isinstance(source, memoryview) else "missing")
    try:
        return msgspec.json.decode(source, type=kind)
    except RecursionError:
        raise malformed(path, "nested too deeply") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        # msgspec gives the place only in its text, as in "Expected `float` - at `$[7]`".
        problem, _, place = str(error).partition(" - at `$")
        path += place.removesuffix("`")
        if problem == "Number out of range" and kind == list[float]:
            raise non_finite(path, math.inf, "float32") from None
        if offset := re.search(r"\(byte (\d+)\)", problem):
            problem += f", at {bytes(memoryview(source)[int(offset[1]) :][:12])!r}"
        raise malformed(path, problem) from None
