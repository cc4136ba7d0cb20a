"""Which arrays hold a parameter's state under an elementwise rule, and making them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._arrays import HALVES, Array, dtype_name, library_of, scalars, work_dtype
from .._backends import Rule, Targets
from .._backends.small_state import scales_shape
from .._errors import InvalidArgumentError

MASTER = "master"


class Form(NamedTuple):
    """What one array of state must be like."""

    shape: tuple[int, ...]
    dtype: str
    # Otherwise it is laid out as its parameter, so that both can be walked together.
    in_c_order: bool = False


@dataclass(frozen=True)
class Storage:
    master_weights: bool = False
    state_dtype: str | None = None

    @staticmethod
    def checked(master_weights: bool, state_dtype: Any) -> "Storage":
        """`state_dtype` is a name, or a dtype of any library."""
        name = str(getattr(state_dtype, "__name__", state_dtype)).removeprefix("torch.")
        if state_dtype is not None and name not in ("float32", "bfloat16", "int8"):
            raise InvalidArgumentError(
                f"state_dtype must be 'bfloat16', 'int8' or None, got {state_dtype!r}"
            )
        small = name if name in ("bfloat16", "int8") else None
        return Storage(scalars.flag("master_weights", master_weights), small)

    def names(self, rule: Rule) -> tuple[Sequence[str], Sequence[str]]:
        """The names of the slots' arrays, and of their scales.

        Codes have names of their own, so that torch.optim cannot take them for the values.
        """
        if self.state_dtype != "int8":
            return rule.slots, ()
        return [f"{slot}_codes" for slot in rule.slots], [f"{slot}_scales" for slot in rule.slots]

    def forms(self, rule: Rule, param: Array) -> dict[str, Form]:
        shape, dtype = tuple(param.shape), dtype_name(param)
        values, scales = self.names(rule)
        if self.state_dtype is None:
            forms = dict.fromkeys(values, Form(shape, work_dtype(dtype)))
        elif self.state_dtype == "bfloat16":
            forms = dict.fromkeys(values, Form(shape, _bfloat16_beside(param), True))
        else:
            forms = {
                name: Form(shape, "uint8" if i else "int8", True) for i, name in enumerate(values)
            }
            forms |= dict.fromkeys(scales, Form(scales_shape(shape), "int16", True))
        forms |= dict.fromkeys(rule.number_slots, Form((), work_dtype(dtype), True))
        if self.master_weights and dtype in HALVES:
            forms[MASTER] = Form(shape, "float32")
        return forms

    def targets(
        self,
        rule: Rule,
        params: list[Array],
        records: Sequence[Mapping[str, Array]],
        steps: list[Array],
    ) -> Targets:
        """The records' arrays as parallel lists. `seed` adds the streams."""
        values, scales = self.names(rule)
        targets = Targets(params, [[record[name] for record in records] for name in values], steps)
        targets.scales = [[record[name] for record in records] for name in scales]
        targets.numbers = [[record[name] for record in records] for name in rule.number_slots]
        if self.master_weights and not HALVES.isdisjoint(map(dtype_name, params)):
            pairs = zip(params, records, strict=True)
            targets.masters = [r[MASTER] if dtype_name(p) in HALVES else None for p, r in pairs]
        return targets

    def seed(self, targets: Targets, streams: list[int], stochastic_rounding: bool) -> None:
        targets.streams = streams if stochastic_rounding else None
        targets.state_streams = streams if self.state_dtype else None

    def lists(self, rule: Rule, targets: Targets) -> dict[str, list[Array]]:
        """The inverse of `targets`: its live lists, by name."""
        values, scales = self.names(rule)
        lists = (*targets.states, *targets.scales, *targets.numbers)
        named = dict(zip((*values, *scales, *rule.number_slots), lists, strict=True))
        return named if targets.masters is None else {**named, MASTER: targets.masters}


def new_state(name: str, form: Form, param: Array, initial: float = 0.0) -> Array:
    library = library_of(param)
    if name == MASTER:
        return library.astype(param, form.dtype, copy=True)
    if form.in_c_order:
        state = library.zeros(form.shape, form.dtype, library.device(param))
    else:
        state = library.zeros_like(param, form.dtype)
    return library.assign(state, initial) if initial else state


def _bfloat16_beside(param: Array) -> str:
    """A library without bfloat16 keeps the bits. CuPy's is too partial to compute with."""
    library = library_of(param)
    has_it = library.name != "cupy" and library.has("bfloat16", library.device(param))
    return "bfloat16" if has_it else "uint16"
