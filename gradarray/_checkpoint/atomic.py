"""Replacing a file so that a crash or a full disk leaves the old one whole."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from .._errors import InvalidArgumentError


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once it is complete and on disk."""
    # Following links replaces the file that they point to, and keeps the links.
    target = Path(os.path.realpath(os.fsdecode(path)))
    if target.exists() and not target.is_file():
        raise InvalidArgumentError(f"cannot save to {os.fspath(path)!r}: it is not a regular file")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {os.fspath(path)!r}: its folder does not exist")
    draft = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    # Some file systems cannot sync a folder; the file is in place either way.
    with contextlib.suppress(OSError):
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
