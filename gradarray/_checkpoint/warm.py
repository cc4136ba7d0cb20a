"""A warm start: which saved arrays fit the live ones, and reading them in the live form."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._arrays import FLOATS, ITEMSIZES, Array
from .._backends.small_state import blocks_cross_rows
from .._containers.parameters import Parameters
from .._containers.shards import Shard
from .._containers.state import State, Stateful, host_pieces
from .._errors import CheckpointError
from .placement import Place, place_of, state_places
from .reading import Assembled, arrays_in
from .regions import InMemory, Region, Source, as_index, clipped, overlap, whole
from .restoring import Plans, Restore, of_shard, plan_parameters, untied
from .sections import param_names


class WarmStart(NamedTuple):
    """The names of parameters that `warm_start` loaded, found nothing for, and did not use."""

    loaded: tuple[str, ...]
    missing: tuple[str, ...]
    unused: tuple[str, ...]


class Fitted(Source):
    """A live array with saved values, in its own dtype, in place of its first rows."""

    def __init__(self, label: str, live: InMemory, saved: Assembled, dtypes: tuple[str, str]):
        self._label, self._live, self.saved, self._dtypes = label, live, saved, dtypes
        self.shape, self.dtype_name = live.shape, live.dtype_name

    def fill(self, out: np.ndarray, region: Region) -> None:
        shared = overlap(region, whole(self.saved.shape))
        if shared is None or shared[0] != whole(out.shape):
            self._live.fill(out, region)
        if shared is not None:
            out[as_index(shared[0])] = self._converted(self.saved.at(shared[1]))

    def check_range(self) -> None:
        saved, own = self._dtypes
        if saved != own and ITEMSIZES[own] <= ITEMSIZES[saved]:
            for _, values in host_pieces(self.saved):
                rounded = _as_floats(self._converted(values), own)
                if (np.isinf(rounded) & np.isfinite(_as_floats(values, saved))).any():
                    raise CheckpointError(f"{self._label} has values too large for {own}")

    def _converted(self, values: np.ndarray) -> np.ndarray:
        saved, own = self._dtypes
        if saved == own:
            return values
        with np.errstate(all="ignore"):
            values = _as_floats(values, saved).astype("float32" if own == "bfloat16" else own)
            if own != "bfloat16":
                return values
            # To nearest, with ties to even.
            bits = values.view(np.uint32)
            rounded = (bits + (0x7FFF + ((bits >> 16) & 1))) >> 16
            return np.where(np.isnan(values), 0x7FC0, rounded).astype(np.uint16)


def _as_floats(values: np.ndarray, dtype: str) -> np.ndarray:
    return (values.astype(np.uint32) << 16).view(np.float32) if dtype == "bfloat16" else values


class Fitting:
    """Pairs live arrays with saved ones, and keeps the pairs to be checked."""

    def __init__(self) -> None:
        self.pairs: list[Fitted] = []

    def fit(
        self, label: str, array: Array, place: Place, saved: Any, is_state: bool = False
    ) -> Fitted | None:
        live, shape = InMemory(array), place.shape
        if not isinstance(saved, Assembled) or len(saved.shape) != len(shape):
            return None
        # A library without bfloat16 keeps such state as its bits.
        old, new = (
            "bfloat16" if is_state and dtype == "uint16" else dtype
            for dtype in (saved.dtype_name, live.dtype_name)
        )
        if saved.shape[1:] != shape[1:] or saved.shape[:1] > shape[:1]:
            return None
        if old != new and not {old, new} <= FLOATS:
            return None
        window = saved.window(clipped(place.region, saved.shape))
        self.pairs.append(Fitted(label, live, window, (old, new)))
        return self.pairs[-1]

    def params(self, params: Parameters, saved: State) -> tuple[dict[str, Fitted], set[str]]:
        """The source of each parameter that has one, and the saved names that are used."""
        sources: dict[str, Fitted] = {}
        used: list[str] = []
        for first, names in params._tied(params).items():
            place = place_of(params[first], params._shards.get(first))
            for name in (name for name in names if name in saved):
                if first in sources and saved[name] is saved[used[-1]]:
                    used.append(name)
                elif source := self.fit(f"parameter {name!r}", params[name], place, saved[name]):
                    if first in sources:
                        raise CheckpointError(
                            f"{used[-1]!r} and {name!r} are tied here, but were saved apart"
                        )
                    sources |= dict.fromkeys(names, source)
                    used.append(name)
        return sources, set(used)

    def record(
        self, name: str, own: State, saved: Mapping[str, Any], param: Any, shard: Shard | None
    ) -> State | None:
        """A parameter's saved state in the form of its `own`, or None unless all of that fits."""
        if saved.get("rule") != own["rule"]:
            return None
        record = {**own, "step": saved["step"], "seed": saved["seed"]}
        if "schedule_step" in own:
            record["schedule_step"] = saved.get("schedule_step", saved["step"])
        # A parameter that was saved without a master copy is its own.
        saved = {"master": param, **saved}
        for slot, place in state_places(own, shard).items():
            if place.suffix and 0 in place.shape:
                continue
            label, array = f"{slot} in the state of {name!r}", of_shard(saved.get(slot), place)
            if (source := self.fit(label, own[slot], place, array, is_state=True)) is None:
                return None
            record[slot], grew = source, array.shape != place.shape
            # New rows would share the last block, whose saved scale suits them only if they are 0.
            if slot.endswith("_codes") and grew and own["step"] and blocks_cross_rows(place.shape):
                return None
        return record


def _params_of(names: Iterable[str], renamed: Mapping[str, str]) -> dict[str, Any]:
    """The parameter behind each of an optimizer's names; None if another array has the name."""
    taken = set(renamed.values())
    return {name: renamed.get(name, None if name in taken else name) for name in names}


def start_warm(
    restore: Restore, params: Parameters, optimizer: Stateful | None
) -> tuple[WarmStart, list[str]]:
    """The result, and the names that were loaded without their state."""
    fitting, live = Fitting(), {} if optimizer is None else optimizer._live_state()
    saved_state = restore.sections.get("optimizer", {})
    held = {} if optimizer is None else optimizer._held_params()
    param_of = _params_of(held, param_names(params, held))

    def match() -> tuple[tuple[dict[str, Fitted], State, list[str]], list[str]]:
        saved = untied(restore.section("params"))
        renamed = json.loads(restore.chain.links[0].metadata.get("param_names", "{}"))
        # A record goes by its parameter's saved array, or by its name if that was not saved.
        saved_records = {
            saved.get(param, name): saved_state["state"][name]
            for name, param in _params_of(saved_state.get("state", {}), renamed).items()
        }
        sources, used = fitting.params(params, saved)
        records, groups = {}, params._tied(params)
        shards = {} if optimizer is None else optimizer._held_shards()
        for name, own in live.get("state", {}).items():
            if (param := param_of[name]) in sources:
                old = next(saved[n] for n in groups[params._first_name[param]] if n in used)
                record = saved_records.get(old, saved_records.get(name, {}))
                records[name] = fitting.record(name, own, record, old, shards.get(name))
        unfit = [name for name, record in records.items() if record is None]
        return (sources, records, [name for name in saved if name not in used]), unfit

    (sources, records, unused), reports = restore.together(match)
    # int8 state may fit on some ranks only.
    unfit = {name for report in reports for name in report}

    def plan() -> tuple[Plans, list[str]]:
        # The vectors of LBFGS run through all its parameters, so they fit as a whole or not at all.
        is_lbfgs = bool(live) and "state" not in live
        state = saved_state if is_lbfgs else live
        if is_lbfgs and any(param not in sources for param in param_of.values()):
            state = {}
        state.get("state", {}).update({n: r for n, r in records.items() if n not in unfit})
        restore.chain.verify(restore.ranks, [*(p.saved for p in fitting.pairs), *arrays_in(state)])
        for pair in fitting.pairs:
            pair.check_range()
        plans = []
        if optimizer is not None:
            try:
                plans.append(optimizer._plan_restore(state))
            except CheckpointError:
                if not is_lbfgs:
                    raise
                unfit.update(held)
        plans.append(plan_parameters(params, sources, optimizer))
        stateless = {param_of[name] for name in unfit}
        return plans, [name for name in sources if name in stateless]

    stateless = restore.commit(plan)
    loaded = tuple(name for name in params if name in sources)
    missing = tuple(name for name in params if name not in sources)
    return WarmStart(loaded, missing, tuple(unused)), stateless
