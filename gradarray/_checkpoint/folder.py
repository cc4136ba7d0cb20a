"""A sharded checkpoint's folder: a file for each rank, and an index that names them.

Each save gives its shards new names, and replaces the index last. That one rename is the moment
at which the new checkpoint takes the old one's place.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

from .._errors import CheckpointError, InvalidArgumentError
from .atomic import sync_folder
from .container import File, Handles

INDEX = "gradarray-index.safetensors"
SHARD = re.compile(r"gradarray-[0-9a-f]{16}-\d+\.safetensors")
# What `atomic.replacing` leaves of either if its process is killed.
_DRAFT = re.compile(r"\.gradarray-(index\.|[0-9a-f]{16}-\d+\.).*[0-9a-f]{12}\.tmp")


class Folder:
    """One save into a folder. Only the first rank calls the methods that change it."""

    def __init__(self, path: str) -> None:
        self._target = Path(os.path.realpath(path))
        self._replaced: list[str] = []
        if self._target.exists() and not self._target.is_dir():
            raise InvalidArgumentError(
                f"cannot save to {path!r}: it is a file, and sharded parameters need a folder"
            )
        if not self._target.parent.is_dir():
            raise FileNotFoundError(f"cannot save to {path!r}: its parent folder does not exist")

    def begin(self) -> tuple[str, str]:
        """Clear away what killed saves left. Returns the folder's name for now, and a new token."""
        # A new folder stays hidden until it is complete.
        name = self._target.name if self._target.exists() else f".{self._target.name}.tmp"
        folder = self._target.with_name(name)
        folder.mkdir(exist_ok=True)
        ours = [n for n in os.listdir(folder) if SHARD.fullmatch(n) or _DRAFT.fullmatch(n)]
        current = _indexed(folder)
        self._replaced = ours if current is None else [n for n in ours if n in current]
        _delete(folder, set(ours) - set(self._replaced))
        return name, os.urandom(8).hex()

    def join(self, name: str, token: str) -> None:
        self.path, self._token = self._target.with_name(name), token

    def shard(self, number: int) -> Path:
        return self.path / f"gradarray-{self._token}-{number}.safetensors"

    def check_visible(self, shards: Iterable[int] = ()) -> None:
        for path in (self.path, *map(self.shard, shards)):
            if not path.exists():
                raise CheckpointError(
                    f"a rank cannot see another's {os.fspath(path)!r}: all ranks must share the "
                    "folder, and nothing else may save to it at the same time"
                )

    def finish(self) -> None:
        """Call it once the index is written."""
        _delete(self.path, self._replaced)
        if self.path != self._target:
            self.path.rename(self._target)
            sync_folder(self._target.parent)

    def abandon(self) -> None:
        with contextlib.suppress(OSError):
            # The failure may have come after the new index was in place.
            own = {name for name in os.listdir(self.path) if self._token in name}
            _delete(self.path, own.difference(_indexed(self.path) or ()))
            if self.path != self._target:
                self.path.rmdir()


def _indexed(folder: Path) -> list[str] | None:
    """The shards of the folder's checkpoint, or None if its index cannot be read."""
    with contextlib.closing(Handles()) as handles:
        try:
            index = File(os.fspath(folder / INDEX), handles)
            return [name for name, _ in json.loads(index.metadata["shards"])]
        except FileNotFoundError:
            return []
        except (KeyError, TypeError, ValueError):
            return None


def _delete(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        # On Windows a file that is being read stays, until the next save.
        with contextlib.suppress(OSError):
            (folder / name).unlink()
