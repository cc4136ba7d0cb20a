"""Whether `jit` is recording, for code beneath `_program` that must run at every call."""

from contextvars import ContextVar
from typing import Any

recorder: ContextVar[Any] = ContextVar("recorder", default=None)


class NotRecordable(BaseException):
    """The function has to run plainly. It is no `Exception`, so that its code cannot swallow it."""
