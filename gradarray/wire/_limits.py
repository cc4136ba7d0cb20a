"""How large a message may be."""

from dataclasses import dataclass, fields
from typing import NamedTuple

from .._arrays import scalars
from .._errors import InvalidArgumentError


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The largest sizes that a message may have. One left as None takes the codec's default.

    Attributes:
        max_gradients: Updates in a batch. 65,536 by default.
        max_channel_values: Values in one update, and in its trace. 65,536 in JSON, 2³¹ in binary.
        max_aggregate_records: Updates + values + trace values. 131,072 in JSON, 2³¹ in binary.
        max_string_bytes: UTF-8 bytes in the session id or a layer id. 1,024 by default.
        max_message_bytes: The encoded message. 96 MiB in JSON, 4 GiB in binary.
    """

    max_gradients: int | None = None
    max_channel_values: int | None = None
    max_aggregate_records: int | None = None
    max_string_bytes: int | None = None
    max_message_bytes: int | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            if (value := getattr(self, field.name)) is not None:
                object.__setattr__(self, field.name, scalars.integer(field.name, value))


class CodecLimits(NamedTuple):
    """Limits with every field set, and what to tell someone whose values exceed them."""

    max_gradients: int
    max_channel_values: int
    max_aggregate_records: int
    max_string_bytes: int
    max_message_bytes: int
    advice: str = ""

    def overridden(self, limits: Limits | None) -> "CodecLimits":
        if limits is None:
            return self
        if not isinstance(limits, Limits):
            raise InvalidArgumentError(f"limits must be a Limits, got {type(limits).__name__}")
        return self._replace(**{n: v for n, v in vars(limits).items() if v is not None})


JSON_LIMITS = CodecLimits(
    max_gradients=1 << 16,
    max_channel_values=1 << 16,
    max_aggregate_records=1 << 17,
    max_string_bytes=1024,
    max_message_bytes=96 << 20,
    advice="; JSON is for small layers: use encode_binary and decode_binary for larger ones",
)
BINARY_LIMITS = CodecLimits(
    max_gradients=1 << 16,
    max_channel_values=1 << 31,
    max_aggregate_records=1 << 31,
    max_string_bytes=1024,
    max_message_bytes=4 << 30,
)
