"""Saving and restoring a run. docs/checkpoints.md describes the file."""

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from .._arrays import HALVES, ITEMSIZES, Array, dtype_name, find_library, library_of
from .._containers.gradients import Gradients
from .._containers.parameters import Parameters, as_parameters
from .._containers.state import State, Stateful, commit
from .._containers.tree import Tree
from .._errors import CheckpointError, InvalidArgumentError
from . import container
from .atomic import replacing
from .sections import gradients_state, oldest_version, params_state, plan_gradients, plan_params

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
) -> None:
    """Write one safetensors file with a format version and a checksum.

    The file appears whole or not at all: if this is interrupted, an earlier one stays as it was.

    Args:
        params: The parameters, frozen ones included. They are not part of `optimizer`'s state.
        optimizer: Any of the library's optimizers.
        gradients: Gradients that are being accumulated.
        scaler: A `LossScaler`.
        extra: JSON data, such as the epoch, for `load` to return. A 0-d array counts as a number.
    """
    _check_path(path)
    sections: State = {}
    if params is not None:
        sections["params"] = params_state(as_parameters(params))
    for name, owner in _stateful(optimizer, scaler).items():
        sections[name] = owner._live_state()
    if gradients is not None:
        sections["gradients"] = gradients_state(Gradients(gradients))
    arrays: dict[str, Array] = {}
    metadata = {"contents": json.dumps(_outline(sections, "", arrays)), "extra": _json(extra)}
    with replacing(path) as file:
        container.write(file, arrays, metadata, oldest_version(sections))


def load(
    path: str | os.PathLike[str],
    *,
    params: Parameters | Tree = None,
    optimizer: "Optimizer | LBFGS | None" = None,
    gradients: Gradients | None = None,
    scaler: "LossScaler | None" = None,
) -> Any:
    """Restore what is given, in place, from a file that `save` wrote, and return its `extra`.

    Arrays keep their library, device and layout, whichever wrote the file. For immutable arrays
    (JAX), pass `params=optimizer.params` with the optimizer, and read `optimizer.params` after.

    Raises:
        CheckpointError: The file is damaged, is of a newer format, or does not fit what is
            given. Nothing has changed.
    """
    _check_path(path)
    owners = _stateful(optimizer, scaler)
    targets = None if params is None else as_parameters(params)
    if not (gradients is None or isinstance(gradients, Gradients)):
        raise InvalidArgumentError(
            f"gradients must be a Gradients to load into, got {type(gradients).__name__}"
        )
    with open(path, "rb") as file:
        try:
            arrays, metadata = container.read(file)
            sections, extra = _filled(json.loads(metadata["contents"]), arrays), metadata["extra"]
            extra = json.loads(extra)
            plans = _plans(sections, targets, owners, gradients)
        except CheckpointError as error:
            raise CheckpointError(f"cannot load {os.fspath(path)!r}: {error}") from None
        except (AttributeError, KeyError, RecursionError, TypeError, json.JSONDecodeError) as error:
            raise CheckpointError(
                f"cannot load {os.fspath(path)!r}: its contents are malformed ({error!r})"
            ) from error
        commit("load", plans)
    return extra


def _plans(
    sections: State,
    params: Parameters | None,
    owners: Mapping[str, Stateful],
    gradients: Gradients | None,
) -> list[Callable[[], None]]:
    def section(name: str) -> Any:
        if name not in sections:
            raise CheckpointError(
                f"it holds no {name}; it has {', '.join(sections) or 'only extra'}"
            )
        return sections[name]

    optimizer = owners.get("optimizer")
    held = optimizer._held_params() if optimizer is not None else {}
    plans = [owner._plan_restore(section(name)) for name, owner in owners.items()]
    if params is not None:
        for name, array in params.items():
            if not library_of(array).mutable and name not in held:
                raise InvalidArgumentError(
                    f"{name!r} is immutable, so it cannot be loaded in place; pass an optimizer "
                    "that holds it too, and read optimizer.params afterwards"
                )
        fill = plan_params(params, section("params"))

        def restore_params() -> None:
            if (replaced := fill()) and optimizer is not None:
                optimizer._adopt_params(replaced)

        plans.append(restore_params)
    if gradients is not None:
        plans.append(plan_gradients(gradients, section("gradients"), params or held))
    return plans


def _check_path(path: object) -> None:
    if not isinstance(path, str | bytes | os.PathLike):
        raise InvalidArgumentError(f"path must be a file's name, got {type(path).__name__}")


def _stateful(optimizer: Any, scaler: Any) -> dict[str, Stateful]:
    owners = {n: o for n, o in (("optimizer", optimizer), ("scaler", scaler)) if o is not None}
    for name, owner in owners.items():
        if not isinstance(owner, Stateful):
            raise InvalidArgumentError(
                f"{name} must be one of gradarray's own, got {type(owner).__module__}."
                f"{type(owner).__name__}; a torch.optim-style optimizer is saved with torch.save"
            )
    return owners


def _outline(state: State, prefix: str, arrays: dict[str, Array]) -> State:
    """The state as JSON data: each array moves to `arrays`, and leaves `[its key]` behind."""
    outline: State = {}
    for name, value in state.items():
        key = prefix + _escaped(name)
        if isinstance(value, dict):
            outline[name] = _outline(value, key + "/", arrays)
        elif find_library(value) is None:
            outline[name] = value
        else:
            outline[name], arrays[key] = [key], value
    return outline


def _escaped(name: str) -> str:
    """A name as part of a tensor's key. safetensors refuses a key that is not valid Unicode."""
    if re.search(r"[\ud800-\udbff][\udc00-\udfff]", name):
        raise InvalidArgumentError(
            f"the name {name!r} holds both halves of a surrogate pair, which JSON would read back "
            "as one character; rename it"
        )
    return re.sub(r"[%/\ud800-\udfff]", lambda c: quote(c[0], "", errors="surrogatepass"), name)


def _filled(outline: Any, arrays: Mapping[str, Any]) -> Any:
    if isinstance(outline, dict):
        return {name: _filled(value, arrays) for name, value in outline.items()}
    return arrays[outline[0]] if isinstance(outline, list) and outline else outline


def _json(extra: Any) -> str:
    try:
        text = json.dumps(extra, default=_as_number)
        _check_keys_are_text(extra)
    except (RecursionError, TypeError, ValueError) as error:
        raise InvalidArgumentError(f"extra must be JSON data: {error}") from None
    return text


def _as_number(value: Any) -> Any:
    library = find_library(value)
    if library is None or value.ndim or dtype_name(value) not in ITEMSIZES:
        raise TypeError(f"got {type(value).__name__}")
    is_half = dtype_name(value) in HALVES
    return library.to_host(library.widen(value) if is_half else value).tolist()


def _check_keys_are_text(value: Any) -> None:
    # json would turn the key 1 into "1" without a word.
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise TypeError(f"keys must be strings, got {key!r}")
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            _check_keys_are_text(item)
