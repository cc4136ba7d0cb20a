"""Version 1 of the corpus-ipc JSON protocol."""

import codecs
import itertools
import json
from typing import Any

import msgspec
import numpy as np

from .._containers.entries import Entry
from .._containers.sparse import SparseRows
from ._batch import GradientBatch, GradientUpdate, read_batch
from ._json_reader import VERSION, JsonReader, count_commas
from ._limits import JSON_LIMITS, CodecLimits, Limits
from ._objects import Float32Reader
from ._rules import MAX_BATCH_ID, byte_view, malformed, utf8


def encode_json(batch: GradientBatch, limits: Limits | None = None) -> bytes:
    """A batch as a corpus-ipc version 1 message: compact UTF-8 JSON with sorted keys.

    Values are flattened in C order to float32, and sparse rows go as dense. For all but small
    layers, use `encode_binary`.

    Raises:
        ValidationError: The batch breaks a rule or a limit.
    """
    reader = Float32Reader(JSON_LIMITS.overridden(limits))
    session_id, batch_id, fields = read_batch(reader, batch)
    updates = [
        {"eligibility_trace": _listed(trace), "gradients": _listed(values), "layer_id": layer_id}
        for layer_id, values, trace in fields
    ]
    body = {"batch_id": batch_id, "gradients": updates, "session_id": session_id}
    message = msgspec.json.encode({"payload": {"GradientUpdate": body}, "wire_version": VERSION})
    reader.check_limit("message", len(message), "max_message_bytes")
    return message


def decode_json(
    data: str | bytes | bytearray | memoryview, limits: Limits | None = None
) -> GradientBatch:
    """The batch in a corpus-ipc version 1 message, which may come from an untrusted source.

    It also takes the payload without its envelope, and the bare batch. Unknown fields are
    ignored. Values come as flat float32 NumPy arrays.

    Raises:
        ValidationError: The message is malformed, of another version, or breaks a rule or a limit.

    Example:
        >>> from gradarray import wire
        >>> update = '{"layer_id": "w", "gradients": [1, 0.5]}'
        >>> text = '{"session_id": "s", "batch_id": 3, "gradients": [%s]}' % update
        >>> wire.decode_json(text).gradients[0].gradients
        array([1. , 0.5], dtype=float32)
    """
    reader = JsonReader(JSON_LIMITS.overridden(limits))
    if isinstance(data, str):
        reader.check_limit("message", len(data), "max_message_bytes")
        data = utf8("message", data)
    text = byte_view(data)
    reader.check_limit("message", len(text), "max_message_bytes")
    encoding = json.detect_encoding(bytes(text[:4]))
    if encoding == "utf-8-sig":
        text = text[len(codecs.BOM_UTF8) :]
    elif encoding != "utf-8":
        try:
            text = memoryview(str(text, encoding).encode())
        except UnicodeDecodeError as error:
            raise malformed("message", str(error)) from None
    return _decode_in_one_pass(text, reader.limits) or reader.read_message(text)


def _listed(entry: Entry | None) -> list[float] | None:
    if isinstance(entry, SparseRows):
        entry = entry.to_dense()
    return None if entry is None else entry.reshape(-1).tolist()


class _Update(msgspec.Struct, gc=False):
    layer_id: str
    gradients: list[float]
    eligibility_trace: list[float] | None = None


class _Batch(msgspec.Struct):
    session_id: str
    batch_id: int
    gradients: list[_Update]


class _Message(msgspec.Struct, rename={"batch": "GradientUpdate"}):
    """The envelope, the payload or the bare batch."""

    wire_version: int | msgspec.UnsetType = msgspec.UNSET
    payload: "_Message | msgspec.UnsetType" = msgspec.UNSET
    batch: _Batch | msgspec.UnsetType = msgspec.UNSET
    session_id: str | msgspec.UnsetType = msgspec.UNSET
    batch_id: int | msgspec.UnsetType = msgspec.UNSET
    gradients: list[_Update] | msgspec.UnsetType = msgspec.UNSET


_DECODER = msgspec.json.Decoder(_Message)


def _decode_in_one_pass(text: memoryview, limits: CodecLimits) -> GradientBatch | None:
    """The batch if the message is plainly valid. Otherwise `JsonReader` has the last word.

    Checking each size before its values are parsed costs several passes. A message that is short
    and has few commas cannot outgrow the limits by much, so it is parsed first and checked after.
    """
    records = limits.max_aggregate_records
    if len(text) > 128 * records or count_commas(text) > 4 * records:
        return None
    try:
        batch = _find_batch(_DECODER.decode(text))
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        return None
    if batch is None:
        return None
    updates = batch.gradients
    layer_ids = [update.layer_id for update in updates]
    traces = [u.eligibility_trace for u in updates if u.eligibility_trace is not None]
    channels = [update.gradients for update in updates] + traces
    sizes = list(map(len, channels))
    if (
        not 0 <= batch.batch_id <= MAX_BATCH_ID
        or max(map(len, map(str.encode, [batch.session_id, *layer_ids]))) > limits.max_string_bytes
        or len(updates) > limits.max_gradients
        or max(sizes, default=0) > limits.max_channel_values
        or len(updates) + sum(sizes) > records
        or len(set(layer_ids)) < len(updates)
    ):
        return None
    with np.errstate(all="ignore"):
        values = np.fromiter(itertools.chain.from_iterable(channels), np.float32, sum(sizes))
    if not np.isfinite(values).all():
        return None
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    arrays = [values[start:stop] for start, stop in bounds]
    next_trace = iter(arrays[len(updates) :]).__next__
    found = [None if update.eligibility_trace is None else next_trace() for update in updates]
    decoded = list(map(GradientUpdate, layer_ids, arrays, found))
    return GradientBatch(batch.session_id, batch.batch_id, decoded)


def _find_batch(message: _Message) -> _Batch | None:
    found: Any = message.batch
    if message.wire_version is not msgspec.UNSET:
        found = message.wire_version == VERSION and message.payload and message.payload.batch
    elif found is msgspec.UNSET:
        fields: Any = message.session_id, message.batch_id, message.gradients
        found = msgspec.UNSET not in fields and _Batch(*fields)
    return found or None
