"""If one rank fails, all raise, so that none is left waiting and the group stays usable."""

import struct
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np

from .. import _errors
from .engines import Engine

T = TypeVar("T")

_FAILED = "failed:"


def on_every_rank(engine: Engine, work: Callable[[], tuple[T, Any]]) -> tuple[T, tuple[str, ...]]:
    """Run `work`, which gives a result and a report. If any rank raises, all do.

    Returns this rank's result, and every rank's report as JSON.
    """
    import json  # here, since every program with an optimizer imports this module

    try:
        result, report = work()
        message = json.dumps(report)
    except Exception as error:
        _exchange(engine, _FAILED + json.dumps([type(error).__name__, str(error)]))
        raise
    messages = _exchange(engine, message)
    for rank, received in enumerate(messages):
        if received.startswith(_FAILED):
            name, text = json.loads(received.removeprefix(_FAILED))
            kind = getattr(_errors, name, None)
            if kind is None:
                raise _errors.InvalidArgumentError(f"on rank {rank}: {name}: {text}")
            raise kind(f"on rank {rank}: {text}")
    return result, messages


def raise_on_every_rank(engine: Engine, error: Exception | None) -> NoReturn:
    """For ranks that all know that one has failed. Those that did give their `error`."""

    def report() -> tuple[None, None]:
        if error is not None:
            raise error
        return None, None

    on_every_rank(engine, report)
    raise _errors.InvalidArgumentError("the ranks are not making the same collective call")


def _exchange(engine: Engine, message: str) -> tuple[str, ...]:
    """Every rank's message. Usually all are the same, and only their digests travel."""
    import hashlib

    data = message.encode()
    digest = hashlib.blake2b(data, digest_size=16).digest()
    summaries = engine.gather(np.frombuffer(bytearray(struct.pack("q", len(data)) + digest), "i8"))
    if (summaries == summaries[0]).all():
        return (message,) * engine.size
    padded = np.frombuffer(bytearray(data.ljust(summaries[:, 0].max())), np.uint8)
    return tuple(row.tobytes().decode() for row in engine.gather(padded))
