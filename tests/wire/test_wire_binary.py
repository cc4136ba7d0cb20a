import sys

import numpy as np
import pytest
from fuzz_binary import FIXTURE
from libraries import FLOATS, assert_equal, dtype_of, numpy_dtype
from wire_samples import ABSENT, array_header, batch_of, dense, frame, ones, refused, rows, text

import gradarray as ga
from gradarray import wire

TABLE = np.float32([[1, 2], [3, 4], [5, 6]])
STORED = batch_of(
    ("half", np.float16([0.5, -2, 65504]), np.float32([0.25])),
    ("brain", np.array([[1.5], [-(2.0**100)]], numpy_dtype("bfloat16"))),
    ("scalar", np.array(1e300)),
    ("", np.zeros((0, 3), np.float32), np.zeros(0)),
    ("table", ga.SparseRows([2**40 - 1, 0, 0], TABLE, (2**40, 2)), np.float16([[1, 2]])),
    session_id="séance",
    batch_id=2**64 - 2,
)


def test_the_stored_version_1_frame_decodes():
    """Never regenerate the file: it stands for every frame that has been written."""
    assert wire.decode_binary(FIXTURE.read_bytes()) == STORED
    assert wire.encode_binary(STORED) == FIXTURE.read_bytes()


def test_frames_follow_the_specification():
    half, brain, scalar, empty, table = STORED.gradients
    assert wire.encode_binary(STORED) == frame(
        text("half") + dense(half.gradients) + dense(half.eligibility_trace),
        text("brain") + dense(brain.gradients) + ABSENT,
        text("scalar") + dense(scalar.gradients) + ABSENT,
        text("") + dense(empty.gradients) + dense(empty.eligibility_trace),
        text("table") + rows([2**40 - 1, 0, 0], TABLE, (2**40, 2)) + dense(table.eligibility_trace),
        session=text("séance"),
        batch_id=2**64 - 2,
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_library_keeps_dtype_shape_and_rows(any_lib, dtype):
    values = any_lib.array(TABLE, dtype)
    sparse = ga.SparseRows(any_lib.array([4, 1, 4], "uint8"), values, (9, 2))
    batch = batch_of(("w", values.T, values), ("t", sparse))
    decoded = wire.decode_binary(wire.encode_binary(batch))
    assert decoded == batch
    first, second = decoded.gradients
    assert type(first.gradients) is np.ndarray
    assert dtype_of(first.gradients) == dtype_of(second.gradients.values) == dtype
    assert_equal(first.gradients, TABLE.T)
    assert second.gradients.indices.tolist() == [4, 1, 4]


@pytest.mark.parametrize(
    "values",
    [TABLE[::-1, ::2], TABLE.astype(">f4"), np.broadcast_to(TABLE[0], (4, 2)), np.float32(2)],
)
def test_any_layout_is_written_in_c_order(values):
    expected = frame(text("w") + dense(np.array(values, "<f4", order="C")) + ABSENT)
    assert wire.encode_binary(batch_of(("w", values))) == expected


def test_a_frame_of_many_pages_is_complete():
    values = np.arange(3_000_001, dtype=np.float32)
    message = wire.encode_binary(batch_of(("w", values)))
    assert type(message) is bytes
    assert message == frame(text("w") + dense(values) + ABSENT)


def test_decoded_arrays_are_writable_aligned_and_outlive_the_buffer():
    buffer = bytearray(b"?" + FIXTURE.read_bytes())
    decoded = wire.decode_binary(memoryview(buffer)[1:])
    buffer.clear()
    assert decoded == STORED
    flags = decoded.gradients[2].gradients.flags
    assert flags.writeable
    assert flags.aligned


def test_without_ml_dtypes_bfloat16_comes_exactly_as_float32(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    brain = wire.decode_binary(FIXTURE.read_bytes()).gradients[1]
    assert brain == wire.GradientUpdate("brain", np.float32([[1.5], [-(2.0**100)]]))


def holding(gradients, trace=ABSENT):
    return frame(text("w") + gradients + trace)


VALUES, TRACE = "gradients[0].gradients", "gradients[0].eligibility_trace"
GOOD = text("w") + dense(ones(1)) + ABSENT
BAD = [
    (b'{"payload":{}}', "message", "malformed"),
    (frame(GOOD).replace(b"\r\n", b"\n"), "message", "malformed"),
    (frame(GOOD, version=2)[:12], "version", "unsupported_version"),
    (frame(GOOD) + bytes(8), "message", "malformed"),
    (frame(GOOD, count=0), "message", "malformed"),
    (frame(GOOD, count=2), "gradients[1].layer_id", "malformed"),
    (frame(GOOD, count=2**32 - 1), "gradients", "limit_exceeded"),
    (frame(session=text("s", 2**64 - 1)), "session_id", "limit_exceeded"),
    (frame(session=text("s", 1000)), "session_id", "malformed"),
    (frame(session=text("ab", 1)), "session_id", "malformed"),
    (frame(session=text(b"\xff")), "session_id", "malformed"),
    (holding(ABSENT), VALUES, "malformed"),
    (holding(array_header(3, 3, (0,))), VALUES, "malformed"),
    (holding(array_header(1, 5, (0,))), VALUES, "malformed"),
    (holding(b"\1\3\0\0\0\0\0\1" + bytes(8)), VALUES, "malformed"),
    (holding(dense(ones(2), (1,))), VALUES, "malformed"),
    (holding(dense(ones(2), (2**30,))), VALUES, "malformed"),
    (holding(dense(ones(0), (2**32, 2**32))), f"{VALUES}.shape", "malformed"),
    (holding(dense(ones(0), (0, 2**63))), f"{VALUES}.shape", "malformed"),
    (holding(dense(ones(1), (1,) * 65)), f"{VALUES}.shape", "malformed"),
    (holding(rows([0], ones(1), ())), f"{VALUES}.shape", "malformed"),
    (holding(rows([0] * 64, ones(0), (1, 0, 2**59))), f"{VALUES}.shape", "malformed"),
    (holding(rows([0], ones(1), (5,), count=2**61)), f"{VALUES}.indices", "malformed"),
    (holding(rows([5], ones(1), (5,))), f"{VALUES}.indices", "malformed"),
    (holding(rows([-1], ones(1), (5,))), f"{VALUES}.indices", "malformed"),
    (holding(rows([0, 1], np.float32([0, np.inf]), (5,))), f"{VALUES}[1]", "non_finite"),
    (holding(dense(ones(1)), rows([0], ones(1), (1,))), TRACE, "malformed"),
    (holding(dense(ones(1)), array_header(0, 3, ())), TRACE, "malformed"),
]


@pytest.mark.parametrize(("message", "path", "kind"), BAD, ids=range(len(BAD)))
def test_a_bad_frame_is_refused_with_its_place(message, path, kind):
    refused(wire.decode_binary, message, path=path, kind=kind)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_non_finite_values_are_refused_both_ways(dtype, bad):
    values = np.array([[0, 0], [bad, bad]], numpy_dtype(dtype))
    refused(wire.decode_binary, holding(dense(values)), path=f"{VALUES}[2]", kind="non_finite")
    refused(wire.encode_binary, batch_of(("w", values.T)), path=f"{VALUES}[1]", kind="non_finite")


def test_every_truncation_is_malformed():
    message = FIXTURE.read_bytes()
    for length in range(len(message)):
        refused(wire.decode_binary, message[:length], path="message", kind="malformed")
