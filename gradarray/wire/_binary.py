"""The binary frame. docs/wire.md specifies it, and version 1 must decode in every release."""

import functools
import math
import struct
from typing import Any, NamedTuple

import numpy as np

from .._arrays import ITEMSIZES, NUMPY, Array, dtype_name, library_of
from .._containers.entries import Entry, values_of
from .._containers.sparse import SparseRows
from .._errors import InvalidArgumentError
from ._batch import GradientBatch, GradientUpdate, read_batch
from ._buffer import filled_bytes
from ._limits import BINARY_LIMITS, CodecLimits, Limits
from ._objects import ObjectReader, check_shape, checked_entry
from ._rules import Reader, byte_view, check_version, malformed

_MAGIC = b"\x89GRD\r\n\x1a\n"
_VERSION = 1
_ALIGNMENT = 8
# The magic and the version keep their places in every version.
_PREAMBLE = struct.Struct("<8sI")
_HEADER = struct.Struct("<IQQ")  # updates, frame length, batch id
_ARRAY_HEADER = struct.Struct("<BBB5s")  # form, dtype, axes, reserved
_SIZE = struct.Struct("<Q")
_ABSENT, _DENSE, _ROWS = range(3)
_DTYPES = {1: "float16", 2: "bfloat16", 3: "float32", 4: "float64"}
_DTYPE_CODES = {name: code for code, name in _DTYPES.items()}


def encode_binary(batch: GradientBatch, limits: Limits | None = None) -> bytes:
    """A batch as a binary frame, which keeps dtypes, shapes and `SparseRows`.

    Arrays may be of any library and on any device.

    Raises:
        ValidationError: The batch breaks a rule or a limit.
    """
    reader = ObjectReader(BINARY_LIMITS.overridden(limits))
    session_id, batch_id, updates = read_batch(reader, batch)
    writer = _FrameWriter()
    writer.add_text(session_id)
    for layer_id, gradients, trace in updates:
        writer.add_text(layer_id)
        writer.add_entry(gradients)
        writer.add_entry(trace)
    reader.check_limit("message", writer.length, "max_message_bytes")
    return writer.finish(len(updates), batch_id)


def decode_binary(
    data: bytes | bytearray | memoryview, limits: Limits | None = None
) -> GradientBatch:
    """The batch in one binary frame, which may come from an untrusted source.

    Arrays are writable NumPy arrays in new memory; row indices are int64. bfloat16 needs
    the ml_dtypes package; without it such values come, exactly, as float32.

    Raises:
        ValidationError: The frame is malformed, of another version, or breaks a rule or a limit.
    """
    return _FrameReader(byte_view(data), BINARY_LIMITS.overridden(limits)).read_frame()


class _FrameWriter:
    """Lays a frame out first, so that nothing is copied until its length has been checked."""

    def __init__(self) -> None:
        self._parts: list[tuple[slice, Array, str]] = []
        self.length = _PREAMBLE.size + _HEADER.size

    def add_text(self, text: str) -> None:
        encoded = text.encode()
        self._add_bytes(_SIZE.pack(len(encoded)) + encoded)

    def add_entry(self, entry: Entry | None) -> None:
        if entry is None:
            self._add_bytes(bytes(_ARRAY_HEADER.size))
            return
        sparse, dtype = isinstance(entry, SparseRows), dtype_name(values_of(entry))
        form, axes = _ROWS if sparse else _DENSE, len(entry.shape)
        header = _ARRAY_HEADER.pack(form, _DTYPE_CODES[dtype], axes, b"")
        self._add_bytes(header + struct.pack(f"<{axes}Q", *entry.shape))
        if sparse:
            self._add_bytes(_SIZE.pack(entry.indices.shape[0]))
            self._add(entry.indices, "int64")
        self._add(values_of(entry), dtype)

    def finish(self, count: int, batch_id: int) -> bytes:
        def fill(frame: np.ndarray) -> None:
            _PREAMBLE.pack_into(frame.data, 0, _MAGIC, _VERSION)
            _HEADER.pack_into(frame.data, _PREAMBLE.size, count, self.length, batch_id)
            for span, array, dtype in self._parts:
                values = library_of(array).to_host(array)
                frame[span].view(_stored_dtype(dtype)).reshape(values.shape)[...] = values

        return filled_bytes(self.length, fill)

    def _add_bytes(self, part: bytes) -> None:
        self._add(np.frombuffer(part, np.uint8), "uint8")

    def _add(self, array: Array, dtype: str) -> None:
        stop = self.length + math.prod(array.shape) * ITEMSIZES[dtype]
        self._parts.append((slice(self.length, stop), array, dtype))
        self.length = stop + -stop % _ALIGNMENT


@functools.cache
def _stored_dtype(dtype: str) -> np.dtype[Any]:
    return np.dtype("uint16" if dtype == "bfloat16" else dtype).newbyteorder("<")


class _StoredEntry(NamedTuple):
    """An array's place in a frame, known to lie within it."""

    dtype: str
    shape: tuple[int, ...]
    values: slice
    values_shape: tuple[int, ...]
    indices: slice | None


class _FrameReader(Reader):
    def __init__(self, frame: memoryview, limits: CodecLimits) -> None:
        super().__init__(limits)
        self._frame, self._offset = frame, 0

    def read_frame(self) -> GradientBatch:
        received = self.check_limit("message", len(self._frame), "max_message_bytes")
        if not _MAGIC.startswith(self._frame[: len(_MAGIC)]):
            raise malformed("message", "not a binary gradient frame; JSON is read by decode_json")
        _, version = self._unpack("message", _PREAMBLE)
        check_version("version", version, _VERSION)
        count, length, batch_id = self._unpack("message", _HEADER)
        if length != received:
            problem = f"the header gives a length of {length:,} bytes, but {received:,} came"
            raise malformed("message", problem, received, length)
        session_id = self.load_text("session_id", self._find_text("session_id"))
        updates = self.read_updates(count, map(self._find_update, range(count)))
        if self._offset != length:
            raise malformed("message", f"{length - self._offset:,} bytes follow the last update")
        return GradientBatch(session_id, batch_id, [GradientUpdate(*fields) for fields in updates])

    def load_text(self, path: str, source: memoryview) -> str:
        try:
            return str(source, "utf-8")
        except UnicodeDecodeError as error:
            raise malformed(path, f"byte {error.start} is not valid UTF-8") from None

    def count_values(self, path: str, source: _StoredEntry) -> int:
        return math.prod(source.values_shape)

    def load_values(self, path: str, source: _StoredEntry) -> Entry:
        # The copies are what is checked, in case the caller's buffer is being written.
        entry: Entry = self._copied(source.values, source.dtype).reshape(source.values_shape)
        if source.indices is not None:
            entry = SparseRows(self._copied(source.indices, "int64"), entry, source.shape)
        return checked_entry(path, entry)

    def _find_update(self, position: int) -> tuple[memoryview, _StoredEntry, _StoredEntry | None]:
        prefix = f"gradients[{position}]."
        layer_id = self._find_text(prefix + "layer_id")
        gradients = self._find_entry(prefix + "gradients", (_DENSE, _ROWS))
        assert gradients is not None
        trace = self._find_entry(prefix + "eligibility_trace", (_ABSENT, _DENSE))
        return layer_id, gradients, trace

    def _find_text(self, path: str) -> memoryview:
        (length,) = self._unpack(path, _SIZE)
        self.check_limit(path, length, "max_string_bytes")
        return self._frame[self._take_padded(path, length)]

    def _find_entry(self, path: str, forms: tuple[int, int]) -> _StoredEntry | None:
        form, code, axes, reserved = self._unpack(path, _ARRAY_HEADER)
        if form not in forms:
            raise malformed(path, f"the array's form must be one of {forms}, got {form}", form)
        if any(reserved) or (form == _ABSENT and (code or axes)):
            raise malformed(path, "reserved bytes must be zero")
        if form == _ABSENT:
            return None
        if code not in _DTYPES:
            raise malformed(path, f"unknown dtype code {code}", code)
        shape = values_shape = self._unpack(f"{path}.shape", struct.Struct(f"<{axes}Q"))
        check_shape(path, shape)
        indices = None
        if form == _ROWS:
            if not shape:
                raise malformed(f"{path}.shape", "sparse rows need at least one axis")
            (rows,) = self._unpack(f"{path}.indices", _SIZE)
            indices = self._take_padded(f"{path}.indices", rows * ITEMSIZES["int64"])
            values_shape = (rows, *shape[1:])
            check_shape(path, values_shape)
        dtype = _DTYPES[code]
        values = self._take_padded(path, math.prod(values_shape) * ITEMSIZES[dtype])
        return _StoredEntry(dtype, shape, values, values_shape, indices)

    def _unpack(self, path: str, layout: struct.Struct) -> tuple[Any, ...]:
        return layout.unpack(self._frame[self._take(path, layout.size)])

    def _take_padded(self, path: str, length: int) -> slice:
        taken = self._take(path, length)
        if any(self._frame[self._take(path, -length % _ALIGNMENT)]):
            raise malformed(path, "padding must be zero")
        return taken

    def _take(self, path: str, length: int) -> slice:
        start, left = self._offset, len(self._frame) - self._offset
        if length > left:
            problem = f"needs {length:,} bytes at offset {start:,}, but the frame has {left:,} left"
            raise malformed(path, problem, length, left)
        self._offset += length
        return slice(start, self._offset)

    @functools.cached_property
    def _memory(self) -> np.ndarray:
        """Room for all arrays, at their offsets. One large block faults in faster than many."""
        return np.empty(len(self._frame), np.uint8)

    def _copied(self, span: slice, dtype: str) -> np.ndarray:
        stored = _stored_dtype(dtype)
        values = self._memory[span].view(stored.newbyteorder("=").str)
        values[...] = np.frombuffer(self._frame[span], stored)
        try:
            return values.view(NUMPY.dtype(dtype))
        except InvalidArgumentError:
            # Without ml_dtypes there is no bfloat16, whose bits are the top half of a float32's.
            return np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
