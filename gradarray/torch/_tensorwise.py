"""The optimizers whose rule needs a whole parameter at once."""

from typing import Any

from torch import Tensor
from torch.optim.optimizer import ParamsT

from .._optim.adafactor import AdafactorRule
from .._optim.muon import MuonRule
from .._optim.step import Update, unaliased
from .._optim.storage import Form
from .._optim.tensorwise import Tensorwise
from ._base import arguments, rate_of
from ._elementwise import WithRule
from ._first_order import Batch
from ._state import Pending
from ._tensors import Group, can_have_state, names_by_id


class WithTensorRule(WithRule):
    def _check_trainable(self, groups: list[Group]) -> None:
        super()._check_trainable(groups)
        names = names_by_id(self.param_groups)
        for group in groups:
            for param in filter(can_have_state, group["params"]):
                self._rule(group).check(names[id(param)], param)

    def _forms(self, group: Group, param: Tensor) -> dict[str, Form]:
        forms: dict[str, Form] = self._rule(group).forms(param)
        return forms

    def _plan(self, batch: Batch, pending: Pending) -> list[Update]:
        rule, lr, updates = self._rule(batch.group), rate_of(batch.group), []
        entries = unaliased(self._named_gradients(batch), batch.params)
        records = self._fitted_records(batch.group, batch.params, pending)
        for param, record, (name, grad) in zip(batch.params, records, entries.items(), strict=True):
            rule.check(name, param)
            tensor = Tensorwise(param, record)
            tensor.stream = self._streams.get(id(param))
            updates.append(tensor.plan(rule, lr, name, grad))
        return updates


class Adafactor(WithTensorRule):
    """A replacement for `torch.optim.Adafactor`. See `Adam` for the arguments torch lacks."""

    _rule_type, _own_option = AdafactorRule, "beta2_decay"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        max_norm: float | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
        norm_group: Any = None,
    ) -> None:
        super().__init__(**arguments(locals()))


class Muon(WithTensorRule):
    """A replacement for `torch.optim.Muon`. See `Adam` for the arguments that torch lacks."""

    _rule_type, _own_option = MuonRule, "ns_steps"
    _saves_count = False

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
        *,
        max_norm: float | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
        norm_group: Any = None,
    ) -> None:
        super().__init__(**arguments(locals()))
