"""What `load` and `warm_start` share: all is checked on every rank before anything is written."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar

from .._arrays import Array, library_of
from .._containers.parameters import Parameters
from .._containers.state import State, Stateful, commit
from .._errors import CheckpointError, InvalidArgumentError
from .container import Handles
from .contents import filled
from .placement import Place, Ranks, place_of, state_places
from .reading import Assembled, Chain, explained
from .regions import InMemory, Source
from .sections import plan_params

T = TypeVar("T")
Plans: TypeAlias = list[Callable[[], None]]


class Restore:
    """An open checkpoint. All ranks make the same calls on it, and if one raises, all do."""

    def __init__(self, path: str, ranks: Ranks, handles: Handles) -> None:
        self.ranks, self._explained = ranks, explained(f"cannot load {path!r}")

        def read() -> tuple[tuple[Chain, State], dict[str, str]]:
            chain = Chain.open(path, handles)
            identity, contents = chain.links[0].identity(), chain.links[0].metadata["contents"]
            return (chain, filled(json.loads(contents), chain.arrays)), {"the checkpoint": identity}

        self.chain, self.sections = ranks.agree(self._explained(read))

    def section(self, name: str) -> Any:
        if name not in self.sections:
            raise CheckpointError(
                f"it holds no {name}; it has {', '.join(self.sections) or 'only extra'}"
            )
        return self.sections[name]

    def together(self, work: Callable[[], tuple[T, Any]]) -> tuple[T, list[Any]]:
        return self.ranks.together(self._explained(work))

    def commit(self, plan: Callable[[], tuple[Plans, T]]) -> T:
        """`plan` verifies the chain and checks the targets, and gives the writes and a result."""
        (plans, result), _ = self.together(lambda: (plan(), None))
        is_written = False

        def write() -> tuple[None, None]:
            nonlocal is_written
            commit("load", plans)
            is_written = True
            return None, None

        try:
            self.ranks.together(write)
        except Exception as error:
            if is_written:
                error.add_note("the load is half done: this rank has loaded, and another has not")
            raise
        return result


def untied(saved: State) -> State:
    """The saved parameters, with the same array under each name of a tied group."""
    return {name: saved[a] if isinstance(a, str) else a for name, a in saved.items()}


def plan_parameters(
    params: Parameters, sources: Mapping[str, Any], optimizer: Stateful | None
) -> Callable[[], None]:
    held = optimizer._held_params() if optimizer is not None else {}
    for name in sources:
        if not (library_of(params[name]).mutable or _is_like(params[name], held.get(name))):
            raise InvalidArgumentError(
                f"{name!r} is immutable, so it cannot be loaded in place; pass an optimizer "
                "that holds it too, and read optimizer.params afterwards"
            )
    fill = plan_params(params, sources)

    def restore_params() -> None:
        if (replaced := fill()) and optimizer is not None:
            optimizer._adopt_params(replaced)

    return restore_params


def _is_like(array: Array, held: Array | None) -> bool:
    """Whether it could be an earlier value of the optimizer's array of the same name."""
    return (
        held is not None
        and library_of(held) is library_of(array)
        and (held.shape, held.dtype) == (array.shape, array.dtype)
    )


def local_params(saved: State, params: Parameters) -> State:
    """What this rank loads of each parameter."""
    sources, windows = {}, {}
    for name, array in untied(saved).items():
        if name in params._shards:
            place = place_of(params[name], params._shards[name])
            if (array, place) not in windows:
                windows[array, place] = _window(f"parameter {name!r}", array, place, params[name])
            array = windows[array, place]
        sources[name] = array
    return sources


def local_state(saved: State, optimizer: Stateful) -> State:
    """What this rank loads of an optimizer's state. What does not fit is left to the optimizer."""
    live, shards = optimizer._live_state(), optimizer._held_shards()
    if not saved["kind"] == live["kind"] == "Optimizer":
        return saved
    records = {name: dict(record) for name, record in saved["state"].items()}
    for name in records.keys() & live["state"].keys():
        record, own = records[name], live["state"][name]
        for slot, place in state_places(own, shards.get(name)).items():
            label = f"{slot} in the state of {name!r}"
            if slot not in record or record["rule"] != own["rule"]:
                continue
            if place.suffix and 0 in place.shape:
                record[slot] = own[slot]
            elif (array := of_shard(record[slot], place)) is None:
                raise CheckpointError(
                    f"the int8 state of {name!r} is in blocks that run across its rows or are cut "
                    "by its shards, so it loads only where the parameter is split as it was; "
                    "ga.warm_start loads all the rest"
                )
            else:
                record[slot] = _window(label, array, place, own[slot]) if name in shards else array
    return {**saved, "state": records}


def of_shard(saved: Any, place: Place) -> Any:
    """The saved array that a place is in, or None if only other splits' blocks were saved."""
    by_suffix = saved if isinstance(saved, dict) else {"": saved}
    return by_suffix.get(place.suffix)


def _window(label: str, saved: Assembled, place: Place, own: Array) -> Source:
    if saved.shape != place.shape:
        raise CheckpointError(f"{label} must have shape {place.shape}, got {saved.shape}")
    return InMemory(own) if 0 in own.shape else saved.window(place.region)
