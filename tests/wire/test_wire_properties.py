import json
import random

import numpy as np
from fuzz_binary import FIXTURE, check_frame
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from wire_samples import batch_of, json_of

import gradarray as ga
from gradarray import wire


def float_arrays(shapes, dtypes=("f2", "f4", "f8")):
    finite = {"allow_nan": False, "allow_infinity": False}
    return arrays(st.sampled_from(dtypes), shapes, elements=finite)


@st.composite
def sparse_rows(draw):
    shape = draw(array_shapes())
    indices = draw(st.lists(st.integers(0, shape[0] - 1), max_size=5))
    return ga.SparseRows(indices, draw(float_arrays((len(indices), *shape[1:]))), shape)


def batches(gradients, traces):
    update = st.builds(wire.GradientUpdate, st.text(max_size=9), gradients, st.none() | traces)
    updates = st.lists(update, max_size=4, unique_by=lambda update: update.layer_id)
    return st.builds(wire.GradientBatch, st.text(max_size=9), st.integers(0, 2**64 - 1), updates)


ANY_SHAPE = float_arrays(array_shapes(min_dims=0, min_side=0))
FLAT = float_arrays(st.integers(0, 9), ["f4"])


@given(batches(ANY_SHAPE | sparse_rows(), ANY_SHAPE))
def test_binary_round_trip(batch):
    message = wire.encode_binary(batch)
    assert wire.decode_binary(message) == batch
    check_frame(message)


@given(batches(FLAT, FLAT))
def test_json_round_trip_agrees_with_the_standard_library(batch):
    message = wire.encode_json(batch)
    assert json.loads(message) == json.loads(json_of(batch))
    assert wire.encode_binary(wire.decode_json(message)) == wire.encode_binary(batch)


def mutations(message, pieces, count):
    rng = random.Random(0)
    for _ in range(count):
        mutated = bytearray(message)
        for _ in range(rng.randint(1, 2)):
            start, piece = rng.randrange(len(mutated)), rng.choice(pieces)
            mutated[start : start + rng.choice([0, 1, len(piece), len(piece)])] = piece
        yield bytes(mutated)


def test_a_mutated_frame_is_refused_or_encodes_back_to_itself():
    pieces = [bytes([value]) for value in (0, 1, 2, 3, 4, 64, 127, 255)] + [b"\xff" * 8, bytes(8)]
    accepted = []
    for message in mutations(FIXTURE.read_bytes(), pieces, 4000):
        check_frame(message, accepted)
    assert 100 < len(accepted) < 3900


def outcome(message):
    try:
        return wire.decode_json(message)
    except wire.ValidationError as error:
        return error.path, error.kind


def test_mutated_json_is_refused_or_read_as_the_standard_library_reads_it(monkeypatch):
    batch = batch_of(("a", np.float32([0.1, -2e30, 7]), np.float32([0.3])), ("b", np.float32([])))
    pieces = [bytes([byte]) for byte in b'{}[],:"\\ -.e019a\xff'] + [b"null", b"true", b"e39", b""]
    messages = list(mutations(json_of(batch), pieces, 4000))
    outcomes = list(map(outcome, messages))
    accepted = [pair for pair in zip(messages, outcomes, strict=True) if type(pair[1]) is not tuple]
    assert len(accepted) > 100
    for message, decoded in accepted:
        decoded.validate()
        updates = json.loads(message.decode(errors="replace"))["payload"]["GradientUpdate"]
        expected = [np.float32(update["gradients"]).tolist() for update in updates["gradients"]]
        assert [update.gradients.tolist() for update in decoded.gradients] == expected
    monkeypatch.setattr("gradarray.wire._json._decode_in_one_pass", lambda *_: None)
    assert list(map(outcome, messages)) == outcomes
