"""Writing a checkpoint: as one file or a folder of shards, in full or as changes to a base."""

import contextlib
import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .._errors import InvalidArgumentError
from . import container
from .atomic import replacing
from .changes import changes_of
from .container import Handles, Stream, streamed
from .folder import INDEX, Folder
from .placement import Place, Placed, Ranks
from .reading import CHANGES, FULL, SAME, Assembled, Chain, arrays_in, covers, explained
from .regions import as_source, clipped


class Draft(NamedTuple):
    """What this rank has to write."""

    metadata: dict[str, str]
    # The arrays of each file, by the number of its shard, or None for the main file.
    files: dict[int | None, dict[str, Placed]]
    is_folder: bool
    # The format of a single file that has no base.
    version: int = container.FORMAT_VERSION


class Encoded(NamedTuple):
    """One file's tensors, and for each array its dtype, whole shape, region and form."""

    tensors: dict[str, Stream]
    parts: dict[str, tuple[str, tuple[int, ...], list[tuple[int, int, int]], str]]


def write(path: str, draft: Draft, base: str | None, ranks: Ranks) -> None:
    """`base` may be `path`, or be based on it."""
    with contextlib.closing(Handles()) as handles:
        chain, at = _open_base(path, base, handles, ranks)
        if chain is None or at is None:
            return _write(path, draft, chain, handles, ranks)
        beneath = Chain(chain.links[at + 1 :]) if at + 1 < len(chain.links) else None
        if at == 0:
            return _write(path, draft, beneath, handles, ranks)
        # The next link is rewritten to do without `path`. It keeps its contents and its identity,
        # so every checkpoint in the chain can be loaded at every moment.
        dependent = Chain(chain.links[at - 1 :])
        copy, _ = ranks.together(lambda: (_copy_of(dependent, ranks), None))
        _write(dependent.links[0].path, copy, beneath, handles, ranks)
    with contextlib.closing(Handles()) as handles:
        _write(path, draft, _open_base(path, base, handles, ranks)[0], handles, ranks)


def _open_base(
    path: str, base: str | None, handles: Handles, ranks: Ranks
) -> tuple[Chain | None, int | None]:
    """The base's chain, and the place of `path` in it."""
    if base is None:
        return None, None

    def work() -> tuple[tuple[Chain, int | None], dict[str, Any]]:
        with explained(f"cannot use {base!r} as a base"):
            chain = Chain.open(base, handles)
        same = (os.path.exists(path) and os.path.samefile(path, k.path) for k in chain.links)
        at = next((at for at, is_same in enumerate(same) if is_same), None)
        return (chain, at), {"base": [at, [link.file(None).checksum for link in chain.links]]}

    return ranks.agree(work)


def _copy_of(chain: Chain, ranks: Ranks) -> Draft:
    """This rank's share of the files of a saved checkpoint."""
    link = chain.links[0]
    files: dict[int | None, dict[str, Placed]] = {} if ranks.rank else {None: {}}
    files |= {shard: {} for shard in range(ranks.rank, len(link.shards), ranks.size)}
    with explained(f"cannot use {link.path!r} as a base"):
        for key, saved in link.arrays.items():
            for _, shard, region, _ in saved.parts:
                if shard in files:
                    array = chain.arrays[key].window(region)
                    files[shard][key] = Placed(array, Place(saved.shape, region))
        chain.verify(ranks, (a.array for arrays in files.values() for a in arrays.values()))
    keys = ("contents", "extra", "extra_by_rank", "param_names")
    kept = {key: link.metadata[key] for key in keys if key in link.metadata}
    return Draft({**kept, "id": link.identity()}, files, link.is_folder)


def _write(path: str, draft: Draft, base: Chain | None, handles: Handles, ranks: Ranks) -> None:
    def write_file(
        to: str | Path, tensors: Mapping[str, Stream], metadata: dict[str, str], version: int
    ) -> str:
        # If an index is a symlink, the file behind it belongs with the shards of another folder.
        with replacing(to, follow_links=not draft.is_folder) as file:
            checksum = container.write(file, tensors, metadata, version)
            handles.close()  # Windows cannot replace a file that is open
        return checksum

    def write_main(to: str | Path, shards: list[tuple[int, str, str, Any]]) -> None:
        metadata, version = dict(draft.metadata), draft.version
        if base is not None:
            metadata |= {"base": _relative(base.links[0].path, path)}
            metadata |= {"base_id": base.links[0].identity()}
        if draft.is_folder:
            metadata["shards"] = json.dumps([(name, checksum) for _, name, checksum, _ in shards])
        if base is not None or draft.is_folder:
            parts = {None: files[None].parts} | {number: parts for number, _, _, parts in shards}
            metadata["arrays"], version = _described(parts), container.FORMAT_VERSION
        write_file(to, files[None].tensors, metadata, version)

    def prepare() -> tuple[tuple[Folder | None, dict[int | None, Encoded]], None]:
        prepared = Folder(path) if draft.is_folder else None, _encoded(draft, base, ranks)
        handles.close()
        return prepared, None

    (folder, files), _ = ranks.together(prepare)
    if folder is None:
        return ranks.on_first(lambda: write_main(path, []))

    def write_shards() -> tuple[None, list[tuple[int, str, str, Any]]]:
        folder.check_visible()
        written = []
        for number, (tensors, parts) in files.items():
            if number is not None:
                to, metadata = folder.shard(number), {"shard": str(number)}
                checksum = write_file(to, tensors, metadata, container.FORMAT_VERSION)
                written.append((number, to.name, checksum, parts))
        handles.close()
        return None, written

    def write_index(shards: list[tuple[int, str, str, Any]]) -> None:
        folder.check_visible(range(len(shards)))
        write_main(folder.path / INDEX, shards)
        folder.finish()

    folder.join(*ranks.on_first(folder.begin))
    try:
        _, reports = ranks.together(write_shards)
        shards = sorted(shard for report in reports for shard in report)
        ranks.on_first(lambda: write_index(shards))
    except BaseException:
        if not ranks.rank:
            folder.abandon()
        raise


def _encoded(draft: Draft, base: Chain | None, ranks: Ranks) -> dict[int | None, Encoded]:
    if base is None:
        return {shard: _encoded_file(arrays, {}) for shard, arrays in draft.files.items()}
    with explained(f"cannot use {base.links[0].path!r} as a base"):
        earlier = {shard: _earlier(arrays, base) for shard, arrays in draft.files.items()}
        # Changes to a damaged base could never be loaded. It is checked during the comparison.
        with _meanwhile(lambda: base.verify(ranks, arrays_in(earlier))):
            return {s: _encoded_file(arrays, earlier[s]) for s, arrays in draft.files.items()}


@contextlib.contextmanager
def _meanwhile(work: Callable[[], None]) -> Iterator[None]:
    """Do `work` beside the block. `concurrent.futures` would refuse once the program is ending."""
    errors: list[Exception] = []

    def run() -> None:
        try:
            work()
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run)
    try:
        thread.start()
    except RuntimeError:  # from Python 3.12, no thread may start at exit either
        run()
    try:
        yield
    finally:
        if thread.ident is not None:
            thread.join()
        if errors:
            raise errors[0]


def _earlier(arrays: Mapping[str, Placed], base: Chain) -> dict[str, Assembled]:
    """What the base holds of each array, if it has the dtype and at most another height."""
    found = {}
    for key, (array, (shape, region, _)) in arrays.items():
        old = base.arrays.get(key)
        if old is None or old.dtype_name != streamed(array).dtype_name:
            continue
        if old.shape and shape and old.shape[1:] == shape[1:]:
            found[key] = old.window(clipped(region, old.shape))
    return found


def _encoded_file(arrays: Mapping[str, Placed], earlier: Mapping[str, Assembled]) -> Encoded:
    encoded = Encoded({}, {})
    for key, (array, (shape, region, _)) in arrays.items():
        full = streamed(array)
        changes = changes_of(as_source(array), earlier[key]) if key in earlier else None
        if changes is None:
            form, encoded.tensors[key] = FULL, full
        else:
            form = CHANGES if changes else SAME
            encoded.tensors.update({f"{key}/{name}": tensor for name, tensor in changes.items()})
        axes = [(axis.start, axis.stop, axis.step) for axis in region]
        encoded.parts[key] = full.dtype_name, shape, axes, form
    return encoded


def _described(files: Mapping[int | None, Mapping[str, Any]]) -> str:
    arrays: dict[str, Any] = {}
    for shard, parts in files.items():
        for key, (dtype, shape, region, form) in parts.items():
            array = arrays.setdefault(key, {"dtype": dtype, "shape": shape, "parts": []})
            array["parts"].append((shard, region, form))
            if dtype != array["dtype"]:
                raise InvalidArgumentError(f"{key!r} is {array['dtype']} and {dtype} on two ranks")
    for key, array in arrays.items():
        regions = [tuple(range(*axis) for axis in region) for _, region, _ in array["parts"]]
        if not covers(regions, array["shape"]):
            raise InvalidArgumentError(
                f"the ranks' shards of {key!r} do not make up the whole once; the leaves of one "
                "checkpoint must all be sharded over the same processes"
            )
    return json.dumps(arrays, separators=(",", ":"))


def _relative(base: str, path: str) -> str:
    """The way to the base from the folder that holds `path`, so that both can be moved."""
    try:
        return Path(os.path.relpath(base, os.path.dirname(os.path.realpath(path)))).as_posix()
    except ValueError:  # on Windows, another drive
        return Path(base).as_posix()
