"""Replacing a file so that a crash or a full disk leaves the old one whole."""

import contextlib
import errno
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from .._errors import InvalidArgumentError

# Seconds between attempts to replace a file that is open elsewhere, which Windows refuses.
_WAITS = (0.01, 0.04, 0.15, 0.3, 0.5, 1, 1, 2)


def _sync(descriptor: int) -> None:
    """Wait until the disk itself has the data. On macOS, fsync stops at the disk's cache."""
    if sys.platform == "darwin":
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            # Network file systems may offer only fsync.
            if error.errno not in (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, errno.EINVAL):
                raise
        else:
            return
    os.fsync(descriptor)


def _replace_on_windows(draft: Path, target: Path) -> None:
    """A reader, a virus scanner or a backup may have either file open for a moment."""
    for wait in _WAITS:
        with contextlib.suppress(PermissionError):
            return os.replace(draft, target)
        time.sleep(wait)
    try:
        os.replace(draft, target)
    except PermissionError as error:
        reason = "cannot replace a file that is read-only, or that a program has open or mapped"
        raise PermissionError(error.errno, reason, str(target)) from error


@contextlib.contextmanager
def replacing(path: str | Path, follow_links: bool) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once it is complete and on disk."""
    # Following links replaces the file that they point to, and keeps the links.
    target = Path(os.path.realpath(path) if follow_links else path)
    if target.exists() and not target.is_file():
        note = "; only sharded parameters are saved as a folder" if target.is_dir() else ""
        raise InvalidArgumentError(
            f"cannot save to {os.fspath(path)!r}: it is not a regular file{note}"
        )
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {os.fspath(path)!r}: its folder does not exist")
    draft = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
    on_windows = sys.platform == "win32"
    try:
        with draft.open("xb") as file:
            # All that Windows would copy is a read-only flag, which forbids deleting the draft.
            if target.exists() and not on_windows:
                shutil.copymode(target, draft)
            yield file
            file.flush()
            _sync(file.fileno())
        if on_windows:
            _replace_on_windows(draft, target)
        else:
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(target.parent)


def sync_folder(path: Path) -> None:
    """Make a rename in it outlast a power cut."""
    # Windows and some file systems cannot sync a folder; the file is in place either way.
    with contextlib.suppress(OSError):
        folder = os.open(path, os.O_RDONLY)
        try:
            _sync(folder)
        finally:
            os.close(folder)
