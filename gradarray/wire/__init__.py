"""Gradients as bytes: corpus-ipc JSON for small layers, and a binary frame for real models.

Example:
    >>> from gradarray import wire
    >>> batch = wire.GradientBatch.from_gradients({"w": np.ones((2, 2))}, "run-1", 7)
    >>> wire.decode_binary(wire.encode_binary(batch)) == batch
    True
"""

from .._errors import ValidationError
from ._batch import GradientBatch, GradientUpdate
from ._binary import decode_binary, encode_binary
from ._json import decode_json, encode_json
from ._limits import Limits

__all__ = [
    "GradientBatch",
    "GradientUpdate",
    "Limits",
    "ValidationError",
    "decode_binary",
    "decode_json",
    "encode_binary",
    "encode_json",
]
