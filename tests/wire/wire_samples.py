"""Messages made without the encoders: JSON by the standard library, frames from docs/wire.md."""

import json
import struct

import numpy as np
import pytest

from gradarray import wire

DTYPE_CODES = {"float16": 1, "bfloat16": 2, "float32": 3, "float64": 4}
ABSENT = bytes(8)


def refused(call, *args, path, kind):
    with pytest.raises(wire.ValidationError) as caught:
        call(*args)
    assert (caught.value.path, caught.value.kind) == (path, kind)
    assert str(caught.value).startswith(path)
    return caught.value


def batch_of(*updates, session_id="s", batch_id=1):
    return wire.GradientBatch(session_id, batch_id, [wire.GradientUpdate(*u) for u in updates])


def json_of(batch):
    updates = [
        {"layer_id": u.layer_id, "gradients": u.gradients, "eligibility_trace": u.eligibility_trace}
        for u in batch.gradients
    ]
    body = {"session_id": batch.session_id, "batch_id": batch.batch_id, "gradients": updates}
    message = {"wire_version": 1, "payload": {"GradientUpdate": body}}
    compact = {"separators": (",", ":"), "sort_keys": True, "ensure_ascii": False}
    return json.dumps(message, default=np.ndarray.tolist, **compact).encode()


def padded(data):
    return data + bytes(-len(data) % 8)


def text(value, length=None):
    data = value if isinstance(value, bytes) else value.encode()
    return struct.pack("<Q", len(data) if length is None else length) + padded(data)


def array_header(form, code, shape):
    return struct.pack(f"<BBB5x{len(shape)}Q", form, code, len(shape), *shape)


def dense(values, shape=None):
    header = array_header(1, DTYPE_CODES[values.dtype.name], shape or values.shape)
    return header + padded(values.tobytes())


def rows(indices, values, shape, count=None):
    header = array_header(2, DTYPE_CODES[values.dtype.name], shape)
    listed = struct.pack(f"<Q{len(indices)}q", len(indices) if count is None else count, *indices)
    return header + listed + padded(values.tobytes())


def frame(*updates, session=None, batch_id=1, count=None, version=1):
    body = (session or text("s")) + b"".join(updates)
    count = len(updates) if count is None else count
    header = struct.pack("<IIQQ", version, count, 32 + len(body), batch_id)
    return bytes.fromhex("894752440d0a1a0a") + header + body


def frame_of(batch):
    updates = [
        text(u.layer_id)
        + dense(u.gradients)
        + (ABSENT if u.eligibility_trace is None else dense(u.eligibility_trace))
        for u in batch.gradients
    ]
    return frame(*updates, session=text(batch.session_id), batch_id=batch.batch_id)


def ones(*shape):
    return np.ones(shape, np.float32)
