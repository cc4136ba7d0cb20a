import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from wire_samples import batch_of, frame_of, json_of, ones, refused

import gradarray as ga
from gradarray import wire

CHECKS = {
    "validate": lambda batch, limits: batch.validate(limits),
    "encode_json": wire.encode_json,
    "encode_binary": wire.encode_binary,
    "decode_json": lambda batch, limits: wire.decode_json(json_of(batch), limits),
    "decode_binary": lambda batch, limits: wire.decode_binary(frame_of(batch), limits),
}
each_check = pytest.mark.parametrize("check", CHECKS.values(), ids=CHECKS)


def utf8_bytes(size):
    return "é" * (size // 2) + "x" * (size % 2)


# The limit, its default in JSON, the path, and a batch of a given size.
CASES = [
    ("max_string_bytes", 1024, "session_id", lambda n: batch_of(session_id=utf8_bytes(n))),
    (
        "max_string_bytes",
        1024,
        "gradients[0].layer_id",
        lambda n: batch_of((utf8_bytes(n), ones(0))),
    ),
    (
        "max_gradients",
        65_536,
        "gradients",
        lambda n: batch_of(*[(str(i), ones(0)) for i in range(n)]),
    ),
    ("max_channel_values", 65_536, "gradients[0].gradients", lambda n: batch_of(("w", ones(n)))),
    (
        "max_channel_values",
        65_536,
        "gradients[0].eligibility_trace",
        lambda n: batch_of(("w", ones(1), ones(n))),
    ),
    (
        "max_aggregate_records",
        131_072,
        "aggregate",
        lambda n: batch_of(("w", ones(n // 2), ones(n - n // 2 - 1))),
    ),
]
each_case = pytest.mark.parametrize(("name", "default", "path", "make"), CASES, ids=range(6))


def assert_boundary(check, limits, limit, path, make):
    check(make(limit), limits)
    error = refused(check, make(limit + 1), limits, path=path, kind="limit_exceeded")
    assert (error.actual, error.limit) == (limit + 1, limit)


@each_check
@each_case
def test_a_chosen_limit_is_inclusive(check, name, default, path, make):
    assert_boundary(check, wire.Limits(**{name: 6}), 6, path, make)


@pytest.mark.parametrize("check", ["encode_json", "decode_json"])
@each_case
def test_the_protocols_limits_are_the_defaults_in_json(check, name, default, path, make):
    assert_boundary(CHECKS[check], None, default, path, make)


@each_case
def test_the_defaults_in_binary(name, default, path, make):
    batch = make(default + 1)
    if name in ("max_string_bytes", "max_gradients"):
        assert refused(wire.encode_binary, batch, path=path, kind="limit_exceeded").limit == default
    else:
        assert wire.decode_binary(wire.encode_binary(batch), wire.Limits(max_gradients=1)) == batch


def test_a_layer_over_the_binary_limit_is_refused_unread():
    batch = batch_of(("w", np.broadcast_to(np.float32(np.nan), 2**31 + 1)))
    error = refused(wire.encode_binary, batch, path="gradients[0].gradients", kind="limit_exceeded")
    assert error.limit == 2**31


@pytest.mark.parametrize("name", [name for name in CHECKS if name != "validate"])
def test_the_message_limit_is_inclusive(name):
    batch = batch_of(("é", ones(3)))
    size = len(json_of(batch) if "json" in name else frame_of(batch))
    CHECKS[name](batch, wire.Limits(max_message_bytes=size))
    limits = wire.Limits(max_message_bytes=size - 1)
    assert (
        refused(CHECKS[name], batch, limits, path="message", kind="limit_exceeded").actual == size
    )


@each_check
def test_faults_are_reported_in_the_protocols_order(check):
    limits = wire.Limits(max_gradients=3, max_aggregate_records=6, max_string_bytes=1)
    updates = [("a", ones(1)), ("a", ones(3)), ("long", ones(1)), ("b", ones(1))]

    def assert_first(path, kind, session_id="s"):
        refused(check, batch_of(*updates, session_id=session_id), limits, path=path, kind=kind)

    assert_first("session_id", "limit_exceeded", session_id="long")
    assert_first("gradients", "limit_exceeded")
    del updates[3]
    assert_first("aggregate", "limit_exceeded")
    updates[1] = ("a", ones(1))
    assert_first("gradients[2].layer_id", "limit_exceeded")
    del updates[2]
    assert_first("gradients[1]", "duplicate_identifier")


def test_escapes_count_as_the_bytes_they_stand_for():
    batch = batch_of(session_id="\0" * 1024)
    assert wire.decode_json(json_of(batch), wire.Limits(max_aggregate_records=0)) == batch


@pytest.mark.parametrize("value", [-1, 1.5, True, "8"])
def test_a_limit_is_a_count(value):
    with pytest.raises(ga.InvalidScalarError, match="max_gradients"):
        wire.Limits(max_gradients=value)


def test_a_frame_is_not_built_if_it_would_be_too_long():
    batch = batch_of(("w", np.broadcast_to(1.0, 4_000_000)))
    tracemalloc.start()
    try:
        limits = wire.Limits(max_message_bytes=1000)
        refused(wire.encode_binary, batch, limits, path="message", kind="limit_exceeded")
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space through /proc")
def test_the_largest_messages_are_handled_under_a_cap_on_memory_and_time(monkeypatch):
    script = Path(__file__).with_name("wire_under_caps.py")
    # AddressSanitizer would hold on to freed memory, which counts against the cap.
    monkeypatch.setenv("ASAN_OPTIONS", "quarantine_size_mb=0", prepend=":")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
