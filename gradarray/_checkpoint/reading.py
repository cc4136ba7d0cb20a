"""Opening a checkpoint of any format, with the chain of its bases, as arrays made of parts."""

import contextlib
import functools
import json
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._errors import CheckpointError, GradArrayError
from .changes import TENSORS, Changes
from .container import File, Handles
from .folder import INDEX, SHARD
from .placement import Ranks
from .regions import Region, Source, as_index, overlap, shape_of, whole, within

# How a part is stored: all of it, the rows that differ from the base's, or nothing as none does.
FULL, CHANGES, SAME = "full", "changes", "same"


class Part(NamedTuple):
    """What one file holds of one array."""

    link: "Link"
    shard: int | None  # None for the link's main file
    region: Region
    form: str


class Assembled(Source):
    """A region of a saved array. Its parts are laid over each other, from the oldest."""

    def __init__(self, key: str, dtype: str, region: Region, parts: Iterable[Part]) -> None:
        self._key, self.dtype_name, self._region = key, dtype, region
        self.shape, self.parts = shape_of(region), [p for p in parts if overlap(region, p.region)]

    def window(self, region: Region) -> "Assembled":
        return Assembled(self._key, self.dtype_name, within(self._region, region), self.parts)

    def fill(self, out: np.ndarray, region: Region) -> None:
        region = within(self._region, region)
        for part, source in zip(self.parts, self.sources, strict=True):
            if shared := overlap(region, part.region):
                source.fill(out[as_index(shared[0])], shared[1])

    @functools.cached_property
    def sources(self) -> list[Source]:
        return list(map(self._source, self.parts))

    def _source(self, part: Part) -> Source:
        tensors, shape = part.link.file(part.shard).tensors, shape_of(part.region)
        source: Source
        if part.form == FULL:
            source = tensors[self._key]
        else:
            source = Changes(shape, {name: tensors[f"{self._key}/{name}"] for name in TENSORS})
        if (source.shape, source.dtype_name) != (shape, self.dtype_name):
            raise CheckpointError(f"a part of {self._key!r} does not match its description")
        return source


class Saved(NamedTuple):
    """An array as one link describes it."""

    dtype: str
    shape: tuple[int, ...]
    parts: list[Part]


class Link:
    """One checkpoint of a chain: a file, or a folder."""

    def __init__(self, path: str, handles: Handles, is_base: bool) -> None:
        self.path, self._handles = os.path.realpath(path), handles
        self._label = f"its base {self.path!r}" if is_base else None
        self._files: dict[int | None, File] = {}
        self.is_folder = os.path.isdir(path)
        main_path = os.path.join(self.path, INDEX) if self.is_folder else self.path
        if self.is_folder and not os.path.exists(main_path):
            raise CheckpointError(f"{self._label or 'it'} is a folder without {INDEX}")
        with self._blaming(None):
            self._files[None] = main = File(main_path, handles)
            try:
                self._describe(main)
                self._find_base(path)
            except Exception:
                main.verify()  # damage is the likelier cause
                raise

    def _describe(self, main: File) -> None:
        self.metadata = metadata = main.metadata
        if not self.is_folder and ("shards" in metadata or "shard" in metadata):
            raise CheckpointError("it is one file of a sharded checkpoint; give the folder")
        self.shards: list[tuple[str, str]] = json.loads(metadata.get("shards", "[]"))
        if not all(SHARD.fullmatch(name) for name, _ in self.shards):
            raise ValueError("the name of a shard")
        self.arrays = {
            key: Saved(t.dtype_name, t.shape, [Part(self, None, whole(t.shape), FULL)])
            for key, t in ({} if "arrays" in metadata else main.tensors).items()
        }
        for key, array in json.loads(metadata.get("arrays", "{}")).items():
            parts = [
                Part(self, shard, tuple(range(*axis) for axis in region), form)
                for shard, region, form in array["parts"]
            ]
            self.arrays[key] = Saved(array["dtype"], tuple(array["shape"]), parts)
            if not covers([part.region for part in parts], array["shape"]):
                raise ValueError(f"the parts of {key!r} do not make up the whole")

    def _find_base(self, given: str) -> None:
        self.base_path: str | None = None
        self.base_id = self.metadata.get("base_id")
        if (name := self.metadata.get("base")) is None:
            return
        # Download caches keep files under their hashes, and give them their names by symlinks.
        # The base is then beside the symlink, so later saves must refer to the symlink too.
        alias = Path(os.path.realpath(Path(given).parent), Path(given).name)
        if not (Path(self.path).parent / name).exists() and (alias.parent / name).exists():
            self.path = str(alias)
        self.base_path = os.path.join(os.path.dirname(self.path), name)

    def file(self, shard: int | None) -> File:
        if shard is not None and shard not in self._files:
            name, checksum = self.shards[shard]
            with self._blaming(shard):
                file = File(os.path.join(self.path, name), self._handles)
                if file.checksum != checksum:
                    raise CheckpointError("it is not the file that was saved")
            self._files[shard] = file
        return self._files[shard]

    def verify(self, shard: int | None) -> str:
        file = self.file(shard)
        with self._blaming(shard):
            return file.verify()

    def identity(self) -> str:
        """What a checkpoint that is based on this one knows it by."""
        digest = self.verify(None)
        return self.metadata.get("id", digest)

    @contextlib.contextmanager
    def _blaming(self, shard: int | None) -> Iterator[None]:
        label = self._label
        if shard is not None:
            label = f"the shard {self.shards[shard][0]!r}" + (f" of {label}" if label else "")
        try:
            yield
        except (CheckpointError, FileNotFoundError, NotADirectoryError) as error:
            if label is None:
                raise
            fault = f"is unusable: {error}" if isinstance(error, CheckpointError) else "is missing"
            raise CheckpointError(f"{label} {fault}") from None


def covers(regions: Iterable[Region], shape: Iterable[int]) -> bool:
    """Whether regions add up to a whole array. Shards that differ never overlap."""
    regions, bounds = [region for region in regions if all(region)], whole(tuple(shape))
    return (
        len(set(regions)) == len(regions)
        and all(within(bounds, region) == region for region in regions)
        and sum(math.prod(shape_of(region)) for region in regions) == math.prod(shape_of(bounds))
    )


class Chain:
    """A checkpoint and its bases, newest first. Only headers are read until `verify`."""

    def __init__(self, links: list[Link]) -> None:
        self.links = links
        self.arrays: dict[str, Assembled] = {}
        for key, saved in links[0].arrays.items():
            parts = reversed(list(self._parts(key)))
            self.arrays[key] = Assembled(key, saved.dtype, whole(saved.shape), parts)

    @classmethod
    def open(cls, path: str, handles: Handles) -> "Chain":
        links = [Link(path, handles, is_base=False)]
        seen = {links[0].path}
        while (base := links[-1].base_path) is not None:
            try:
                links.append(Link(base, handles, is_base=True))
            except CheckpointError:
                links[-1].verify(None)  # the base's name may be what is damaged
                raise
            if links[-1].path in seen:
                raise CheckpointError(f"its base {links[-1].path!r} has changed since it was saved")
            seen.add(links[-1].path)
        return cls(links)

    def _parts(self, key: str) -> Iterator[Part]:
        """From the newest, without those that a newer one hides."""
        hidden: set[Region] = set()
        for link in self.links:
            saved = link.arrays.get(key)
            if saved is None or len(saved.shape) != len(self.links[0].arrays[key].shape):
                return  # the base has changed, which `verify` refuses
            parts = saved.parts
            yield from (p for p in parts if p.form != SAME and p.region not in hidden)
            hidden |= {part.region for part in parts if part.form == FULL}
            if all(part.form == FULL for part in parts):
                return

    def verify(self, ranks: Ranks, arrays: Iterable[Assembled]) -> None:
        """Check the main files, the shards that hold `arrays`, and this rank's share of all."""
        for link, base in zip(self.links, [*self.links[1:], None], strict=True):
            link.verify(None)
            if base is not None and base.identity() != link.base_id:
                raise CheckpointError(
                    f"its base {base.path!r} has changed since {link.path!r} was saved"
                )
        for link in self.links:
            for shard in range(ranks.rank, len(link.shards), ranks.size):
                link.verify(shard)
        for array in arrays:
            for part in array.parts:
                part.link.verify(part.shard)
            array.sources  # noqa: B018


@contextlib.contextmanager
def explained(failure: str) -> Iterator[None]:
    """Say what could not be done, and make a header that makes no sense a `CheckpointError`."""
    try:
        yield
    except CheckpointError as error:
        raise CheckpointError(f"{failure}: {error}") from None
    except GradArrayError:
        raise
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise CheckpointError(f"{failure}: its contents are malformed ({error!r})") from error


def extra_of(link: Link, ranks: Ranks) -> Any:
    by_rank = json.loads(link.metadata.get("extra_by_rank", "[]"))
    return json.loads(by_rank[ranks.rank] if len(by_rank) == ranks.size else link.metadata["extra"])


def arrays_in(state: Any) -> Iterator[Assembled]:
    if isinstance(state, Assembled):
        yield state
    for value in state.values() if isinstance(state, dict) else ():
        yield from arrays_in(value)
