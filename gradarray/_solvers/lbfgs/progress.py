"""What `LBFGS` carries from one call to the next, and its form in a checkpoint."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..._arrays import Array, scalars
from ..._containers.state import State, check_keys, check_kind, check_source, copy_into
from ..._errors import CheckpointError, InvalidScalarError
from ..packing import Packing
from .history import History


@dataclass
class Progress:
    history: History
    iterations: int = 0
    loss: float | None = None
    # A factor on the next first trial. After a line search has used a whole call's evaluations in
    # vain, it lets the next call go on from the length that the search had come to.
    backoff: float = 1.0
    # The last step and the gradient before it, until the gradient after it makes them a pair.
    last_step: Array | None = None
    last_gradient: Array | None = None

    def state(self, packing: Packing) -> State:
        pairs = zip(self.history.steps, self.history.changes, strict=True)
        return {
            "kind": "LBFGS",
            "layout": _layout(packing),
            "iterations": self.iterations,
            "loss": self.loss,
            "gamma": self.history.gamma,
            "backoff": self.backoff,
            "last_step": self.last_step,
            "last_gradient": self.last_gradient,
            "history": {str(age): {"s": s, "y": y} for age, (s, y) in enumerate(pairs)},
        }


def plan_progress(
    state: Mapping[str, Any], packing: Packing, history_size: int
) -> Callable[[], Progress]:
    """Check a saved state, and return the function that copies it into new vectors."""
    progress = Progress(History(history_size))
    check_kind(state, "LBFGS")
    check_keys("the state of LBFGS", state, progress.state(packing))
    _check_layout(state["layout"], _layout(packing))
    try:
        progress.iterations = scalars.integer("iterations", state["iterations"])
        gamma = scalars.positive("gamma", state["gamma"])
        progress.backoff = scalars.in_range("backoff", state["backoff"])
        progress.loss = None if state["loss"] is None else scalars.real("loss", state["loss"])
    except InvalidScalarError as error:
        raise CheckpointError(f"in the state of LBFGS, {error}") from None
    stored = state["history"]
    ages = tuple(map(str, range(len(stored)))) if isinstance(stored, Mapping) else ()
    check_keys("the history", stored, ages)
    for age in ages:
        check_keys(f"pair {age} of the history", stored[age], ("s", "y"))
        for key in "sy":
            check_source(f"{key} of pair {age}", stored[age][key], (packing.size,), packing.dtype)
    pending = {key: state[key] for key in ("last_step", "last_gradient")}
    if all(source is None for source in pending.values()):
        pending = {}
    for key, source in pending.items():
        check_source(key, source, (packing.size,), packing.dtype)

    def load() -> Progress:
        for age in ages[max(0, len(ages) - history_size) :]:
            progress.history.push(*(copy_into(packing.zeros(), stored[age][key]) for key in "sy"))
        if history_size:
            progress.history.gamma = gamma
        for key, source in pending.items():
            setattr(progress, key, copy_into(packing.zeros(), source))
        return progress

    return load


def _layout(packing: Packing) -> State:
    """Where each parameter lies in the vectors, so that they cannot be loaded scrambled."""
    shapes = packing.shapes.items()
    return {name: f"{place}:{list(shape)}" for place, (name, shape) in enumerate(shapes)}


def _check_layout(saved: Any, layout: State) -> None:
    check_keys("the state's parameters", saved, layout)
    for name, expected in layout.items():
        if saved[name] != expected:
            raise CheckpointError(
                f"the position and shape of {name!r} must be {expected}, got {saved[name]}"
            )
