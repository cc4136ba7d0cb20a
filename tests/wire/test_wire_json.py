import json

import numpy as np
import pytest
from wire_samples import batch_of, json_of, ones, refused

import gradarray as ga
from gradarray import wire

BATCH = batch_of(
    ("wé€😀", np.float32([0.01, -0.0, 3]), np.float32([0.5])),
    ("", np.float32([])),
    batch_id=2**64 - 1,
)
MESSAGE = json_of(BATCH)
PARSED = json.loads(MESSAGE)


def with_update(update, batch_id="1"):
    return f'{{"session_id":"s","batch_id":{batch_id},"gradients":[{update}]}}'


def with_values(values):
    return with_update(f'{{"layer_id":"w","gradients":{values}}}')


def with_version(version):
    return json.dumps({**PARSED, "wire_version": version})


def test_the_protocols_own_vector_comes_back_byte_for_byte(data):
    message = (data / "wire" / "gradient_update.json").read_bytes()
    batch = wire.decode_json(message)
    assert batch == batch_of(
        ("layer-0", np.float32([0.01, -0.02]), np.float32([0.5, 0.25])),
        ("layer-1", np.float32([0.5])),
        session_id="sess-1",
        batch_id=21,
    )
    assert wire.encode_json(batch) == message


def test_encoding_is_compact_sorted_and_keeps_negative_zero():
    assert wire.encode_json(BATCH) == MESSAGE
    assert b"[0.009999999776482582,-0.0,3.0]" in MESSAGE
    assert np.signbit(wire.decode_json(MESSAGE).gradients[0].gradients[1])


INDENTED = json.dumps(PARSED, indent=2)
FORMS = {
    "str": MESSAGE.decode(),
    "bytearray": bytearray(MESSAGE),
    "memoryview": memoryview(MESSAGE),
    "indented": INDENTED,
    "crlf": INDENTED.replace("\n", "\r\n").encode() + b"\r\n",
    "mark": MESSAGE.decode().encode("utf-8-sig"),
    "mark in str": "\ufeff" + INDENTED,
    "utf-16": INDENTED.encode("utf-16"),
    "payload": json.dumps(PARSED["payload"]),
    "bare": json.dumps(PARSED["payload"]["GradientUpdate"]),
    "version first": json.dumps(dict(reversed(PARSED.items()))),
    "integers": MESSAGE.replace(b"3.0", b"3"),
    "no trace": MESSAGE.replace(b'"eligibility_trace":null,', b""),
    "spaced empty list": MESSAGE.replace(b"[]", b"[ \r\n]"),
    "unknown fields": MESSAGE.replace(b'{"', b'{"note":[{"a":1e999},null],"'),
    "known name at another level": json.dumps({**PARSED, "session_id": 5}),
    "a long unknown field": json.dumps({**PARSED, "log": [0] * 600_000}),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("limits", [None, wire.Limits(max_aggregate_records=6)])
def test_every_way_of_writing_a_message_decodes_the_same(form, limits):
    assert wire.decode_json(FORMS[form], limits) == BATCH


VALUES, TRACE = "gradients[0].gradients", "gradients[0].eligibility_trace"
BAD = [
    (with_values("[0,1e39]"), f"{VALUES}[1]", "non_finite"),
    (with_values("[-1e999]"), f"{VALUES}[0]", "non_finite"),
    (with_values(f"[{10**400}]"), f"{VALUES}[0]", "non_finite"),
    (with_values("[1,true]"), f"{VALUES}[1]", "malformed"),
    (with_values("[null]"), f"{VALUES}[0]", "malformed"),
    (with_values('["1"]'), f"{VALUES}[0]", "malformed"),
    (with_values("[[1]]"), f"{VALUES}[0]", "malformed"),
    (with_values("1"), VALUES, "malformed"),
    (with_values("null"), VALUES, "malformed"),
    (with_values("[NaN]"), "message", "malformed"),
    (with_values("[" * 100_000 + "]" * 100_000), "message", "malformed"),
    ('{"x":' * 100_000, "message", "malformed"),
    ('{"payload":' * 100_000, "message", "malformed"),
    (with_values('[],"eligibility_trace":[1e39]'), f"{TRACE}[0]", "non_finite"),
    (with_values('[],"eligibility_trace":false'), TRACE, "malformed"),
    (with_update('{"layer_id":"w"}'), VALUES, "malformed"),
    (with_update('{"layer_id":7,"gradients":[]}'), "gradients[0].layer_id", "malformed"),
    (with_update("7"), "gradients[0]", "malformed"),
    *[(with_update("", bad), "batch_id", "malformed") for bad in (2**64, -1, 1.5, "true", '"1"')],
    (with_update("", "9" * 5000), "batch_id", "malformed"),
    (with_update("").encode().replace(b'"s"', b'"\xff"'), "session_id", "malformed"),
    (with_update("").replace('"s"', '"\ud800"'), "message", "malformed"),
    (with_version(2), "wire_version", "unsupported_version"),
    ('{"payload":[1],"wire_version":0}', "wire_version", "unsupported_version"),
    (with_version(True), "wire_version", "malformed"),
    (MESSAGE.replace(b',"wire_version":1', b""), "wire_version", "malformed"),
    (MESSAGE.replace(b"GradientUpdate", b"Spikes"), "payload", "malformed"),
    (MESSAGE + b"{}", "message", "malformed"),
    (INDENTED.encode("utf-16")[:-1], "message", "malformed"),
    ("{}", "session_id", "malformed"),
    ("[]", "message", "malformed"),
    (wire.encode_binary(BATCH), "message", "malformed"),
]


@pytest.mark.parametrize(("message", "path", "kind"), BAD, ids=range(len(BAD)))
def test_a_bad_message_is_refused_with_its_place(message, path, kind):
    refused(wire.decode_json, message, path=path, kind=kind)


def test_a_syntax_error_shows_the_text_at_fault():
    with pytest.raises(wire.ValidationError, match="NaN"):
        wire.decode_json(with_values(json.dumps([1.0, float("nan")])))


def test_every_truncation_is_malformed():
    for length in range(len(MESSAGE)):
        refused(wire.decode_json, MESSAGE[:length], path="message", kind="malformed")


def test_the_largest_and_smallest_float32_values_survive():
    info = np.finfo(np.float32)
    batch = batch_of(("w", np.float32([info.max, info.min, info.smallest_subnormal])))
    assert wire.decode_json(wire.encode_json(batch)) == batch
    assert wire.decode_json(with_values("[3.4028235e38]")).gradients[0].gradients[0] == info.max


def test_values_are_flattened_in_c_order_and_sparse_rows_go_as_dense(any_lib):
    transposed = any_lib.array([[1.0, 2.0], [3.0, 4.0]]).T
    rows = ga.SparseRows([2, 0, 2], any_lib.array([[1.0], [5.0], [2.0]]), (4, 1))
    decoded = wire.decode_json(wire.encode_json(batch_of(("w", transposed), ("t", rows))))
    assert decoded == batch_of(("w", np.float32([1, 3, 2, 4])), ("t", np.float32([5, 0, 3, 0])))


def test_values_must_be_finite_as_float32():
    batch = batch_of(("w", np.array([1.0, 1e39])))
    assert refused(wire.encode_json, batch, path=f"{VALUES}[1]", kind="non_finite").actual == 1e39
    repeats = ga.SparseRows([3, 3], np.float32([[0, 3e38], [0, 3e38]]), (5, 2))
    refused(wire.encode_json, batch_of(("t", repeats)), path=f"{VALUES}[7]", kind="non_finite")


def test_a_large_table_is_refused_before_it_is_made_dense_and_the_error_points_to_binary():
    batch = batch_of(("t", ga.SparseRows([0], ones(1, 64), (10**12, 64))))
    error = refused(wire.encode_json, batch, path=VALUES, kind="limit_exceeded")
    assert error.actual == 64 * 10**12
    assert "encode_binary" in str(error)
