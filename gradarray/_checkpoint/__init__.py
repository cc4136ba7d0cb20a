"""Saving and restoring a run. docs/checkpoints.md describes the files."""

import contextlib
import json
import os
import warnings
import zlib
from typing import TYPE_CHECKING, Any

from .._containers.gradients import Gradients
from .._containers.parameters import Parameters, as_parameters, listing
from .._containers.state import State, Stateful, check_keys
from .._containers.tree import Tree, settle
from .._errors import InvalidArgumentError
from .container import Handles, streamed
from .contents import extra_json, outline_of
from .placement import Placed, Ranks, mark_shards, place_of
from .reading import arrays_in, extra_of
from .restoring import Plans, Restore, local_params, local_state, plan_parameters
from .sections import gradients_state, oldest_version, param_names, params_state, plan_gradients
from .warm import WarmStart, start_warm
from .writing import Draft, write

if TYPE_CHECKING:
    from .._optim.base import Optimizer
    from .._optim.loss_scaler import LossScaler
    from .._solvers import LBFGS


def save(
    path: str | os.PathLike[str],
    *,
    params: Parameters | Tree = None,
    optimizer: "Optimizer | LBFGS | None" = None,
    gradients: Gradients | Tree = None,
    scaler: "LossScaler | None" = None,
    extra: Any = None,
    base: str | os.PathLike[str] | None = None,
) -> None:
    """Write one safetensors file with a format version and a checksum.

    With sharded parameters, every rank must call it, and `path` is a folder of such files. Either
    appears whole or not at all: if this is interrupted, an earlier one stays as it was.

    Args:
        params: The parameters, frozen ones included. They are not part of `optimizer`'s state.
        optimizer: Any of the library's optimizers.
        gradients: Gradients that are being accumulated.
        scaler: A `LossScaler`.
        extra: JSON data, such as the epoch, for `load` to return. A 0-d array counts as a number.
        base: An earlier checkpoint. Only the rows that differ from it are written, so it must be
            kept. If it is itself based on `path`, it is first rewritten to do without that.
    """
    params = settle(params)
    ranks = Ranks(params, optimizer, "ga.save")

    def gather() -> tuple[tuple[str, str | None, Draft], dict[str, Any]]:
        paths = _name("path", path), None if base is None else _name("base", base)
        owners, sections = _stateful(optimizer, scaler), {}
        _check_gradients(gradients, ranks)
        local = None if params is None else as_parameters(params)._local()
        if local is not None:
            sections["params"] = params_state(local)
        for name, owner in owners.items():
            sections[name] = owner._live_state()
        if gradients is not None:
            sections["gradients"] = gradients_state(Gradients(gradients))
        held = {} if optimizer is None else optimizer._held_shards()
        mark_shards(sections, {} if local is None else local._shards, held)
        draft, facts = _draft(sections, extra_json(extra), ranks)
        if optimizer is not None and (names := param_names(local or {}, optimizer._held_params())):
            draft.metadata["param_names"] = json.dumps(names)
        facts |= {"the folder's name": os.path.basename(os.path.abspath(paths[0]))}
        return (*paths, draft), {**facts, "base": base is None}

    target, earlier, draft = ranks.agree(gather)
    _, extras = ranks.together(lambda: (None, draft.metadata["extra"]))
    if len(set(extras)) > 1:
        draft.metadata["extra_by_rank"] = json.dumps(extras)
    write(target, draft, earlier, ranks)


def _draft(sections: State, extra: str, ranks: Ranks) -> tuple[Draft, dict[str, Any]]:
    """This rank's files, and the facts on which all ranks must agree."""
    arrays: dict[str, Any] = {}
    outline = outline_of(sections, "", arrays)
    main: dict[str, Placed] = {}
    own: dict[str, Placed] = {}
    facts: dict[str, Any] = {}
    for key, array in arrays.items():
        if isinstance(array, Placed):
            if array.array is not None:
                own[key] = array
            if key.startswith("params/"):
                facts[f"the shape of {key!r}"] = array.place.shape
            continue
        main[key] = Placed(array, place_of(array, None))
        if ranks.size > 1:
            (shape, dtype, pieces), checksum = streamed(array), 0
            for values in pieces():
                checksum = zlib.crc32(values.tobytes(), checksum)
            facts[f"{key!r}, which is not sharded,"] = shape, dtype, checksum
    facts["the names, step counts, seeds and loss scale"] = outline
    files: dict[int | None, dict[str, Placed]] = {} if ranks.rank else {None: main}
    if ranks.engine is not None:
        files[ranks.rank] = own
    metadata = {"contents": json.dumps(outline), "extra": extra}
    return Draft(metadata, files, ranks.engine is not None, oldest_version(sections)), facts


def load(
    path: str | os.PathLike[str],
    *,
    params: Parameters | Tree = None,
    optimizer: "Optimizer | LBFGS | None" = None,
    gradients: Gradients | None = None,
    scaler: "LossScaler | None" = None,
) -> Any:
    """Restore what is given, in place, from what `save` wrote, and return its `extra`.

    Arrays keep their library, device and layout, whichever wrote the file. For immutable arrays
    (JAX), pass `params=optimizer.params` with the optimizer, and read `optimizer.params` after.
    With sharded parameters, every rank must call it. They may have been split otherwise, or not
    at all, when they were saved.

    Raises:
        CheckpointError: The checkpoint or one of its bases is damaged, is of a newer format, or
            does not fit what is given. Nothing has changed.
    """
    params = settle(params)
    ranks = Ranks(params, optimizer, "ga.load")

    def check() -> tuple[tuple[str, Parameters | None, dict[str, Stateful]], None]:
        name, owners = _name("path", path), _stateful(optimizer, scaler)
        targets = None if params is None else as_parameters(params)._local()
        _check_gradients(gradients, ranks)
        if not (gradients is None or isinstance(gradients, Gradients)):
            raise InvalidArgumentError(
                f"gradients must be a Gradients to load into, got {type(gradients).__name__}"
            )
        return (name, targets, owners), None

    def plan() -> tuple[Plans, Any]:
        saved = {name: restore.section(name) for name in owners}
        if optimizer is not None:
            saved["optimizer"] = local_state(saved["optimizer"], optimizer)
        if targets is not None:
            saved["params"] = local_params(restore.section("params"), targets)
        if gradients is not None:
            saved["gradients"] = restore.section("gradients")
        restore.chain.verify(ranks, arrays_in(saved))
        plans = [owner._plan_restore(saved[name]) for name, owner in owners.items()]
        if targets is not None:
            check_keys("the saved set of parameters", saved["params"], targets)
            plans.append(plan_parameters(targets, saved["params"], optimizer))
        if gradients is not None:
            held = {} if optimizer is None else optimizer._held_params()
            plans.append(plan_gradients(gradients, saved["gradients"], targets or held))
        return plans, extra_of(restore.chain.links[0], ranks)

    (source, targets, owners), _ = ranks.together(check)
    with contextlib.closing(Handles()) as handles:
        restore = Restore(source, ranks, handles)
        return restore.commit(plan)


def warm_start(
    path: str | os.PathLike[str],
    params: Parameters | Tree,
    optimizer: "Optimizer | LBFGS | None" = None,
) -> WarmStart:
    """Load what fits from the checkpoint of a model that has since changed, and leave the rest.

    A saved array fits the parameter of its name if it has the same shape, or fewer rows, and the
    same dtype, or another float dtype. With sharded parameters, every rank must call it.

    Args:
        optimizer: It takes the saved state of the parameters that are loaded, and warns of any
            whose state does not fit.

    Returns:
        A named tuple of the names `loaded`, `missing` from the checkpoint, and `unused` in it.
        A name whose saved array does not fit is both missing and unused.

    Raises:
        CheckpointError: The checkpoint is damaged, or a value is too large for its new dtype.
            Nothing has changed.
    """
    params = settle(params)
    ranks = Ranks(params, optimizer, "ga.warm_start")

    def check() -> tuple[tuple[str, Parameters], None]:
        _stateful(optimizer, None)
        return (_name("path", path), as_parameters(params)._local()), None

    (source, targets), _ = ranks.together(check)
    with contextlib.closing(Handles()) as handles:
        result, stateless = start_warm(Restore(source, ranks, handles), targets, optimizer)
    if stateless:
        warnings.warn(
            f"{source!r} holds no optimizer state that fits {listing(stateless)}; the values "
            "were loaded, and the state was left as it is",
            stacklevel=2,
        )
    return result


def _name(argument: str, path: object) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise InvalidArgumentError(f"{argument} must be a file's name, got {type(path).__name__}")
    return os.fsdecode(path)


def _check_gradients(gradients: Any, ranks: Ranks) -> None:
    if gradients is not None and ranks.engine is not None:
        raise InvalidArgumentError(
            "gradients differ from rank to rank, so they cannot be in a checkpoint with sharded "
            "parameters; save between steps, or save each rank's gradients to a file of its own"
        )


def _stateful(optimizer: Any, scaler: Any) -> dict[str, Stateful]:
    owners = {n: o for n, o in (("optimizer", optimizer), ("scaler", scaler)) if o is not None}
    for name, owner in owners.items():
        if not isinstance(owner, Stateful):
            raise InvalidArgumentError(
                f"{name} must be one of gradarray's own, got {type(owner).__module__}."
                f"{type(owner).__name__}; a torch.optim-style optimizer is saved with torch.save"
            )
    return owners
