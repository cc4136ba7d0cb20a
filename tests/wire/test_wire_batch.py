import pickle

import numpy as np
import pytest
import torch
from libraries import FLOATS, NUMPY, TORCH, assert_equal, dtype_of
from wire_samples import batch_of, ones, refused

import gradarray as ga
from gradarray import wire

CODECS = {
    "json": (wire.encode_json, wire.decode_json),
    "binary": (wire.encode_binary, wire.decode_binary),
}
VALUES, TRACE = "gradients[0].gradients", "gradients[0].eligibility_trace"


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("sender", [NUMPY, TORCH], ids=str)
@pytest.mark.parametrize("dtype", FLOATS)
def test_gradients_arrive_in_the_receivers_library(any_lib, codec, sender, dtype):
    encode, decode = CODECS[codec]
    matrix = sender.array([[1, 2, 3], [4, 5, 6]], dtype)
    sent = {
        "w": matrix,
        "enc": [sender.array(7, dtype)],
        "t": ga.SparseRows([3, 3], matrix, (4, 3)),
    }
    params = {
        "w": any_lib.array(ones(2, 3)),
        "enc": [any_lib.array(0.0)],
        "t": any_lib.array(ones(4, 3)),
        "unused": any_lib.array(ones(1)),
    }
    batch = wire.GradientBatch.from_gradients({**sent, "unused": None}, "s", 1)
    received = decode(encode(batch)).to_gradients(params)
    received.validate_for(params)
    assert list(received) == ["w", "enc.0", "t"]
    for name, entry in ga.Gradients(sent).items():
        assert_equal(received[name], entry)
    assert isinstance(received["t"], ga.SparseRows) == (codec == "binary")
    kept = codec == "binary" and any_lib.has(dtype)
    assert dtype_of(received["w"]) == (dtype if kept else "float32")


def test_traces_are_matched_by_name():
    batch = wire.GradientBatch.from_gradients({"a": ones(2), "b": ones(1)}, "s", 1, {"b": ones(5)})
    assert batch == batch_of(("a", ones(2)), ("b", ones(1), ones(5)))
    with pytest.raises(ga.InvalidArgumentError, match="'c'"):
        wire.GradientBatch.from_gradients({"a": ones(2)}, "s", 1, {"c": ones(5)})


@pytest.mark.parametrize(
    ("updates", "error"),
    [
        ([("v", ones(6))], ga.UnknownParametersError),
        ([("w", ones(5))], ga.ParameterMismatchError),
        ([("w", ones(3, 2))], ga.ParameterMismatchError),
        ([("w", ga.SparseRows([0], ones(1), (6,)))], ga.ParameterMismatchError),
        ([("w", ga.SparseRows([2], ones(1, 3), (2, 3)))], ga.RowIndexError),
        ([("w", ones(6)), ("w", ones(6))], ga.ValidationError),
    ],
)
def test_a_batch_must_fit_the_parameters(updates, error):
    with pytest.raises(error):
        batch_of(*updates).to_gradients({"w": ones(2, 3)})


def test_lists_and_torchs_own_gradients_are_taken():
    tracked = torch.ones(2, requires_grad=True)
    sparse = torch.tensor([[0.0], [2.0]]).to_sparse(1)
    batch = batch_of(("a", [1, 0.5], []), ("b", tracked), ("c", sparse), batch_id=np.uint64(1))
    assert wire.decode_json(wire.encode_json(batch)) == batch_of(
        ("a", np.float32([1, 0.5]), ones(0)), ("b", ones(2)), ("c", np.float32([0, 2]))
    )


@pytest.mark.parametrize(
    "check", [wire.GradientBatch.validate, wire.encode_json, wire.encode_binary]
)
@pytest.mark.parametrize(
    ("batch", "path", "kind"),
    [
        (batch_of(session_id=b"s"), "session_id", "malformed"),
        (batch_of(session_id="\ud800"), "session_id", "malformed"),
        *[(batch_of(batch_id=bad), "batch_id", "malformed") for bad in (-1, 2**64, 1.0, True)],
        (wire.GradientBatch("s", 1, {"w": ones(1)}), "gradients", "malformed"),
        (wire.GradientBatch("s", 1, [ones(1)]), "gradients[0]", "malformed"),
        (batch_of((1, ones(1))), "gradients[0].layer_id", "malformed"),
        (batch_of(("w", None)), VALUES, "malformed"),
        (batch_of(("w", np.ones(1, int))), VALUES, "malformed"),
        (batch_of(("w", np.ones(1, complex))), VALUES, "malformed"),
        (batch_of(("w", [1.0, True])), f"{VALUES}[1]", "malformed"),
        (batch_of(("w", torch.tensor([0, np.nan]))), f"{VALUES}[1]", "non_finite"),
        (batch_of(("w", ga.SparseRows([2], ones(1), (2,)))), f"{VALUES}.indices", "malformed"),
        (batch_of(("w", [], [np.inf])), f"{TRACE}[0]", "non_finite"),
        (batch_of(("w", [], ga.SparseRows([0], ones(1), (2,)))), TRACE, "malformed"),
    ],
)
def test_a_bad_batch_is_not_sent(check, batch, path, kind):
    refused(check, batch, path=path, kind=kind)


def test_an_update_validates_alone():
    update = wire.GradientUpdate("w", ones(65_537))
    refused(update.validate, path="gradients", kind="limit_exceeded")
    update.validate(wire.Limits(max_channel_values=65_537))


@pytest.mark.parametrize(
    "call",
    [
        lambda: wire.encode_binary({"w": ones(1)}),
        lambda: wire.encode_json(batch_of(), {"max_gradients": 1}),
        lambda: wire.decode_binary("text"),
        lambda: wire.decode_json({"session_id": "s"}),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(call):
    with pytest.raises(ga.InvalidArgumentError, match=r"got (dict|str)"):
        call()


def test_updates_differ_in_any_part():
    updates = [
        ("a", ones(2)),
        ("b", ones(2)),
        ("a", ones(2) * 2),
        ("a", ones(2, 1)),
        ("a", np.ones(2)),
        ("a", ones(2), ones(0)),
        ("a", ga.SparseRows([0, 1], ones(2), (2,))),
        ("a", ga.SparseRows([0, 0], ones(2), (2,))),
    ]
    for first in updates:
        for second in updates:
            assert (batch_of(first) == batch_of(second)) == (first is second)


def test_the_error_crosses_process_boundaries_whole():
    limits = wire.Limits(max_string_bytes=0)
    error = refused(batch_of().validate, limits, path="session_id", kind="limit_exceeded")
    copy = pickle.loads(pickle.dumps(error))
    assert isinstance(copy, ga.GradArrayError)
    assert isinstance(copy, ValueError)
    assert (str(copy), vars(copy)) == (str(error), vars(error))
