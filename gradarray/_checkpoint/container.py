"""A checksummed safetensors file, written and read in small pieces.

The safetensors package needs whole C-contiguous arrays in host memory and checks no contents, so
the container (an 8-byte length, a JSON header, the data) is streamed here.
"""

import json
import math
import os
import zlib
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from .._arrays import ITEMSIZES, Array, dtype_name
from .._containers.state import StoredArray, host_pieces
from .._errors import CheckpointError

FORMAT_VERSION = 2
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
_READ_BYTES = 1 << 22


class FileArray(StoredArray):
    def __init__(self, file: BinaryIO, offset: int, shape: tuple[int, ...], dtype: str) -> None:
        self._file, self._offset, self.shape, self.dtype_name = file, offset, shape, dtype

    def read(self, start: int, count: int) -> np.ndarray:
        dtype = np.dtype("uint16" if self.dtype_name == "bfloat16" else self.dtype_name)
        self._file.seek(self._offset + start * dtype.itemsize)
        values = np.fromfile(self._file, dtype.newbyteorder("<"), count)
        if values.size != count:
            raise CheckpointError("the file was cut short while it was being loaded")
        return values.astype(dtype, copy=False)


def write(
    file: BinaryIO, arrays: Mapping[str, Array], metadata: Mapping[str, str], version: int = 1
) -> None:
    # Wider dtypes go first, which keeps every array aligned for readers that map the file.
    keys = sorted(arrays, key=lambda key: -ITEMSIZES[dtype_name(arrays[key])])
    header: dict[str, Any] = {
        "__metadata__": {"crc32": _BLANK_CHECKSUM, "gradarray": str(version), **metadata}
    }
    end = 0
    for key in keys:
        shape, dtype = list(arrays[key].shape), dtype_name(arrays[key])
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
        for _, values in host_pieces(arrays[key]):
            data = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).ravel().data
            file.write(data)
            checksum = zlib.crc32(data, checksum)
    file.seek(_CHECKSUM_AT)
    file.write(b"%08x" % checksum)


def read(file: BinaryIO) -> tuple[dict[str, FileArray], dict[str, str]]:
    """The arrays, still on disk, and the metadata of a file whose every byte has been checked."""
    size = os.fstat(file.fileno()).st_size
    prefix = file.read(8)
    length = int.from_bytes(prefix, "little")
    if not 0 < length <= min(size - 8, MAX_HEADER_BYTES):
        raise CheckpointError("it is truncated, or is not a safetensors file")
    head = prefix + file.read(length)
    try:
        header = json.loads(head[8:])
        metadata = header.pop("__metadata__", {})
        _check_version(metadata.get("gradarray"))
        arrays, data_bytes = _arrays(file, header, len(head))
    except CheckpointError:
        raise
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise CheckpointError(f"its header is damaged ({error})") from error
    if len(head) + data_bytes != size:
        raise CheckpointError(
            f"it is {'truncated' if size < len(head) + data_bytes else 'too long'}: "
            f"expected {len(head) + data_bytes:,} bytes, found {size:,}"
        )
    stored = head[_CHECKSUM_AT : _CHECKSUM_AT + 8]
    checksum = zlib.crc32(head[:_CHECKSUM_AT] + _BLANK_CHECKSUM.encode() + head[_CHECKSUM_AT + 8 :])
    while data := file.read(_READ_BYTES):
        checksum = zlib.crc32(data, checksum)
    if stored != b"%08x" % checksum:
        raise CheckpointError("its checksum does not match: the file is damaged or was edited")
    return arrays, metadata


def _check_version(version: str | None) -> None:
    if version is None:
        raise CheckpointError("it is a safetensors file, but not a gradarray checkpoint")
    if version not in map(str, range(1, FORMAT_VERSION + 1)):
        raise CheckpointError(
            f"it has format version {version}, and this release reads up to version "
            f"{FORMAT_VERSION}; a newer file needs a newer gradarray"
        )


def _arrays(file: BinaryIO, header: Any, data_at: int) -> tuple[dict[str, FileArray], int]:
    arrays, end = {}, 0
    for key, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        shape, dtype = tuple(entry["shape"]), _DTYPES[entry["dtype"]]
        if not all(type(size) is int and size >= 0 for size in shape):
            raise ValueError(f"{key!r} has shape {shape}")
        start, end = end, end + math.prod(shape) * ITEMSIZES[dtype]
        if entry["data_offsets"] != [start, end]:
            raise ValueError(f"the size of {key!r} does not match its shape")
        arrays[key] = FileArray(file, data_at + start, shape, dtype)
    return arrays, end
