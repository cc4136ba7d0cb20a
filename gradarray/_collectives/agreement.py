"""If one rank fails, all raise, so that none is left waiting and the group stays usable."""

import builtins
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np

from .. import _errors
from .._arrays.recorded import NotRecordable, recorder
from .engines import Engine, MeshEngine

T = TypeVar("T")

_FAILED = "failed:"
_CALLS = (
    "all_reduce",
    "a lookup in a ShardedTable",
    "ShardedTable.gather",
    "an optimizer's step",
    "a norm or all_finite of sharded gradients",
    "ga.save",
    "ga.load",
    "ga.warm_start",
    "a call that has failed",
)


def announce(engine: Engine, call: str, facts: bytes, numbers: Any) -> tuple[np.ndarray, bool]:
    """Start a call, by sending each rank one of a list of integers, or all the same number.

    Every call starts with this message, so ranks that are in different calls raise where they
    would have waited for ever. Returns each rank's number, and whether all have the same `facts`.
    """
    import hashlib

    if recorder.get() is not None:
        raise NotRecordable(f"every rank must take part in {call} at every call")
    numbers = np.asarray(numbers, np.float64 if isinstance(numbers, float) else np.int64)
    header = np.empty((engine.size, 2), np.int64)
    digest = int.from_bytes(hashlib.blake2b(facts, digest_size=7).digest(), "little")
    header[:, 0], header[:, 1] = numbers.view(np.int64), digest << 4 | _CALLS.index(call)
    if isinstance(engine, MeshEngine):
        received = engine.gather(header[0])
    else:
        received, counts = np.empty_like(header), [2] * engine.size
        engine.all_to_all(header.reshape(-1), counts, received.reshape(-1), counts)()
    labels = received[:, 1].tolist()
    for rank, label in enumerate(labels):
        if label & 15 != labels[0] & 15:
            raise _errors.InvalidArgumentError(
                f"rank 0 is in {_CALLS[labels[0] & 15]} while rank {rank} is in "
                f"{_CALLS[label & 15]}; every rank must make the same calls in the same order"
            )
    return received[:, 0].view(numbers.dtype), len(set(labels)) == 1


def on_every_rank(
    engine: Engine, work: Callable[[], tuple[T, Any]], call: str = "all_reduce"
) -> tuple[T, tuple[str, ...]]:
    """Run `work`, which gives a result and a report. If any rank raises, all do.

    Returns this rank's result, and every rank's report as JSON.
    """
    import json  # here, since every program with an optimizer imports this module

    try:
        result, report = work()
        message = json.dumps(report)
    except Exception as error:
        failure = (
            type(error).__name__,
            str(error),
            error.errno if isinstance(error, OSError) else None,
        )
        _exchange(engine, call, _FAILED + json.dumps(failure))
        raise
    messages = _exchange(engine, call, message)
    for rank, received in enumerate(messages):
        if received.startswith(_FAILED):
            name, text, number = json.loads(received.removeprefix(_FAILED))
            # A handler of a missing file or a full disk must run on all ranks or on none.
            kind: Any = getattr(_errors, name, None) or getattr(builtins, name, object)
            if not issubclass(kind, _errors.GradArrayError | OSError):
                raise _errors.InvalidArgumentError(f"on rank {rank}: {name}: {text}")
            relayed = kind(f"on rank {rank}: {text}")
            if number is not None:
                relayed.errno = number
            raise relayed
    return result, messages


def raise_on_every_rank(engine: Engine, error: Exception | None) -> NoReturn:
    """For ranks that all know that one has failed. Those that did give their `error`."""

    def report() -> tuple[None, None]:
        if error is not None:
            raise error
        return None, None

    on_every_rank(engine, report, "a call that has failed")
    raise _errors.InvalidArgumentError("the ranks are not making the same collective call")


def _exchange(engine: Engine, call: str, message: str) -> tuple[str, ...]:
    """Every rank's message. Usually all are the same, and only their digests travel."""
    data = message.encode()
    lengths, is_same = announce(engine, call, data, len(data))
    if is_same:
        return (message,) * engine.size
    padded = np.frombuffer(bytearray(data.ljust(lengths.max())), np.uint8)
    return tuple(row.tobytes().decode() for row in engine.gather(padded))
