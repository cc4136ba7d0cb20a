"""A checksummed safetensors file, written and read in small pieces.

The safetensors package needs whole C-contiguous arrays in host memory and checks no contents, so
the container (an 8-byte length, a JSON header, the data) is streamed here.
"""

import contextlib
import hashlib
import json
import math
import os
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from .._arrays import ITEMSIZES, Array, dtype_name
from .._containers.state import StoredArray, host_pieces
from .._errors import CheckpointError
from .regions import Region, Source, short_spans, span

FORMAT_VERSION = 3
MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit

_CODES = {
    name: "BOOL"
    if name == "bool"
    else "BF16"
    if name == "bfloat16"
    else f"{name[0].upper()}{8 * size}"
    for name, size in ITEMSIZES.items()
}
_DTYPES = {code: name for name, code in _CODES.items()}
_BLANK_CHECKSUM = "00000000"
# The checksum opens the header, so it has a fixed place in the file.
_CHECKSUM_AT = 8 + len('{"__metadata__":{"crc32":"')
_READ_BYTES = 1 << 20
# Some systems allow a process 256. Any more files of a checkpoint are opened for each read.
_MOST_OPEN_FILES = 100


class Stream(NamedTuple):
    """A tensor whose values are fetched as they are written."""

    shape: tuple[int, ...]
    dtype_name: str
    pieces: Callable[[], Iterator[np.ndarray]]


def streamed(array: Array | StoredArray) -> Stream:
    dtype = array.dtype_name if isinstance(array, StoredArray) else dtype_name(array)
    return Stream(tuple(array.shape), dtype, lambda: (values for _, values in host_pieces(array)))


def write(
    file: BinaryIO, tensors: Mapping[str, Stream], metadata: Mapping[str, str], version: int
) -> str:
    """Returns the checksum."""
    # Wider dtypes go first, which keeps every array aligned for readers that map the file.
    keys = sorted(tensors, key=lambda key: -ITEMSIZES[tensors[key].dtype_name])
    header: dict[str, Any] = {
        "__metadata__": {"crc32": _BLANK_CHECKSUM, "gradarray": str(version), **metadata}
    }
    end = 0
    for key in keys:
        shape, dtype, _ = tensors[key]
        start, end = end, end + math.prod(shape) * ITEMSIZES[dtype]
        header[key] = {"dtype": _CODES[dtype], "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_HEADER_BYTES:
        raise CheckpointError(
            f"names and extra data take {len(text):,} bytes; the limit is {MAX_HEADER_BYTES:,}"
        )
    head = len(text).to_bytes(8, "little") + text
    file.write(head)
    checksum = zlib.crc32(head)
    for key in keys:
        for values in tensors[key].pieces():
            data = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).ravel().data
            file.write(data)
            checksum = zlib.crc32(data, checksum)
    file.seek(_CHECKSUM_AT)
    file.write(b"%08x" % checksum)
    return f"{checksum:08x}"


class Handles:
    """Open files. One that is kept open can be read to the end, even if a save replaces it."""

    def __init__(self) -> None:
        self._kept: dict[str, BinaryIO] = {}
        self._prefixes: dict[str, bytes] = {}
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def using(self, path: str) -> Iterator[BinaryIO]:
        with self._lock, contextlib.ExitStack() as stack:
            if (file := self._kept.get(path)) is None:
                file = stack.enter_context(open(path, "rb"))
                prefix = file.read(_CHECKSUM_AT + 8)
                if self._prefixes.setdefault(path, prefix) != prefix:
                    raise CheckpointError(f"{path!r} was replaced while it was being read")
                if len(self._kept) < _MOST_OPEN_FILES:
                    self._kept[path] = file
                    stack.pop_all()
            yield file

    def close(self) -> None:
        while self._kept:
            self._kept.popitem()[1].close()


class File:
    """A file whose header has been read. Nothing in it is to be trusted before `verify`."""

    def __init__(self, path: str, handles: Handles) -> None:
        self.path, self._handles = path, handles
        with handles.using(path) as file:
            self._size = size = os.fstat(file.fileno()).st_size
            file.seek(0)
            prefix = file.read(8)
            length = int.from_bytes(prefix, "little")
            if not 0 < length <= min(size - 8, MAX_HEADER_BYTES):
                raise CheckpointError("it is truncated, or is not a safetensors file")
            self._head = head = prefix + file.read(length)
        try:
            header = json.loads(head[8:])
            self.metadata: dict[str, str] = header.pop("__metadata__", {})
            _check_version(self.metadata.get("gradarray"))
            self.tensors, data_bytes = _tensors(self, header, len(head))
        except CheckpointError:
            raise
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
            raise CheckpointError(f"its header is damaged ({error})") from error
        if len(head) + data_bytes != size:
            raise CheckpointError(
                f"it is {'truncated' if size < len(head) + data_bytes else 'too long'}: "
                f"expected {len(head) + data_bytes:,} bytes, found {size:,}"
            )
        self.checksum = head[_CHECKSUM_AT : _CHECKSUM_AT + 8].decode("latin-1")
        self._digest: str | None = None

    def verify(self) -> str:
        """Check every byte, once, and return a digest that tells this file from others."""
        if self._digest is None:
            head, buffer = self._head, np.empty(min(_READ_BYTES, self._size), np.uint8)
            blank = head[:_CHECKSUM_AT] + _BLANK_CHECKSUM.encode() + head[_CHECKSUM_AT + 8 :]
            checksum, digest = zlib.crc32(blank), hashlib.sha256(head)
            for start in range(len(head), self._size, _READ_BYTES):
                data = buffer[: self._size - start]
                self.read_into(data, start)
                checksum = zlib.crc32(data.data, checksum)
                # The header's 32-bit checksum alone could match by chance, and hashing all the
                # data would take longer than a save.
                words = np.pad(data, (0, -len(data) % 8)) if len(data) % 8 else data
                digest.update(int(words.view("<u8").sum()).to_bytes(8, "little"))
            if self.checksum != f"{checksum:08x}":
                raise CheckpointError(
                    "its checksum does not match: the file is damaged or was edited"
                )
            self._digest = digest.hexdigest()
        return self._digest

    def read_into(self, out: np.ndarray, offset: int) -> None:
        with self._handles.using(self.path) as file:
            file.seek(offset)
            if file.readinto(out.data) != out.nbytes:  # type: ignore[attr-defined]
                raise CheckpointError("the file was cut short while it was being read")


class Tensor(Source):
    def __init__(self, file: File, offset: int, shape: tuple[int, ...], dtype: str) -> None:
        self._file, self._offset, self.shape, self.dtype_name = file, offset, shape, dtype

    def fill(self, out: np.ndarray, region: Region) -> None:
        dtype, shape = out.dtype.newbyteorder("<"), self.shape
        for target, part in short_spans(out, region, shape):
            run = span(part, shape)
            offset = self._offset + run.start * dtype.itemsize
            if len(run) == target.size and target.flags.c_contiguous and dtype == out.dtype:
                self._file.read_into(target, offset)
                continue
            self._file.read_into(values := np.empty(len(run), dtype), offset)
            steps = [axis.step * math.prod(shape[i + 1 :]) for i, axis in enumerate(part)]
            strides = [step * dtype.itemsize for step in steps]
            target[...] = np.ndarray(target.shape, dtype, values, 0, strides)


def _check_version(version: str | None) -> None:
    if version is None:
        raise CheckpointError("it is a safetensors file, but not a gradarray checkpoint")
    if version not in map(str, range(1, FORMAT_VERSION + 1)):
        raise CheckpointError(
            f"it has format version {version}, and this release reads up to version "
            f"{FORMAT_VERSION}; a newer file needs a newer gradarray"
        )


def _tensors(file: File, header: Any, data_at: int) -> tuple[dict[str, Tensor], int]:
    tensors, end = {}, 0
    for key, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        shape, dtype = tuple(entry["shape"]), _DTYPES[entry["dtype"]]
        if not all(type(size) is int and size >= 0 for size in shape):
            raise ValueError(f"{key!r} has shape {shape}")
        start, end = end, end + math.prod(shape) * ITEMSIZES[dtype]
        if entry["data_offsets"] != [start, end]:
            raise ValueError(f"the size of {key!r} does not match its shape")
        tensors[key] = Tensor(file, data_at + start, shape, dtype)
    return tensors, end
