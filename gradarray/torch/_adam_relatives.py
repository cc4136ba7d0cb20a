"""Adam's relatives, with the signatures of their namesakes in torch.optim."""

from typing import Any

from torch import Tensor
from torch.optim.optimizer import ParamsT

from .._backends import Scaling
from .._containers.entries import label_for
from .._containers.sparse import SparseRows
from .._errors import InvalidArgumentError
from .._optim.adam import SparseAdamRule
from .._optim.adamax import AdamaxRule
from .._optim.lion import LionRule
from .._optim.nadam import NAdamRule
from .._optim.radam import RAdamRule
from .._optim.step import Update
from ._base import arguments
from ._elementwise import Elementwise
from ._first_order import Batch
from ._state import Pending


class Adamax(Elementwise):
    """A replacement for `torch.optim.Adamax`. See `Adam` for the arguments that torch lacks."""

    _rule_type, _own_option = AdamaxRule, "betas"
    _foreign_options = ("amsgrad", "decoupled_weight_decay")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
        max_norm: float | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
        norm_group: Any = None,
    ) -> None:
        super().__init__(**arguments(locals()))


class NAdam(Elementwise):
    """A replacement for `torch.optim.NAdam`. See `Adam` for the arguments that torch lacks."""

    _rule_type, _own_option = NAdamRule, "momentum_decay"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        max_norm: float | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
        norm_group: Any = None,
    ) -> None:
        super().__init__(**arguments(locals()))


class RAdam(Elementwise):
    """A replacement for `torch.optim.RAdam`. See `Adam` for the arguments that torch lacks."""

    _rule_type, _own_option = RAdamRule, "decoupled_weight_decay"
    _foreign_options = ("amsgrad", "momentum_decay")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        max_norm: float | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
        norm_group: Any = None,
    ) -> None:
        super().__init__(**arguments(locals()))


class Lion(Elementwise):
    """`gradarray.Lion` for torch. See `Adam` for the arguments from `max_norm` on."""

    _rule_type, _own_option = LionRule, "betas"
    _foreign_options = ("eps", "amsgrad")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-4,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        max_norm: float | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
        state_dtype: str | None = None,
        norm_group: Any = None,
    ) -> None:
        super().__init__(**arguments(locals()))


class SparseAdam(Elementwise):
    """A replacement for `torch.optim.SparseAdam`, which takes sparse gradients only.

    See `Adam` for the arguments that torch lacks.
    """

    _rule_type, _own_option = SparseAdamRule, "eps"
    _foreign_options = ("weight_decay", "amsgrad")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
        *,
        max_norm: float | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
        norm_group: Any = None,
    ) -> None:
        super().__init__(**arguments(locals()))

    def state_dict(self) -> dict[str, Any]:
        """The state in the layout of torch's `SparseAdam`, whose step counts are integers."""
        saved = super().state_dict()
        saved["state"] = {
            key: {**r, "step": int(r["step"])} if isinstance(r, dict) and "step" in r else r
            for key, r in saved["state"].items()
        }
        return saved

    def _plan(self, batch: Batch, pending: Pending) -> list[Update]:
        empty, rest = [], Batch(batch.group, [], [])
        for param, (name, grad) in zip(
            batch.params, self._named_gradients(batch).items(), strict=True
        ):
            if isinstance(grad, Tensor) and not grad.is_sparse:
                raise InvalidArgumentError(
                    f"{label_for(name)} is dense, and SparseAdam needs sparse gradients; use Adam"
                )
            if len(grad.indices) if isinstance(grad, SparseRows) else grad._nnz():
                rest.params.append(param)
                rest.grads.append(grad)
            else:
                empty.append(param)
        records = list(self._fitted_records(batch.group, empty, pending))

        # torch counts a step whose gradient lists no rows.
        def count(scaling: Scaling) -> None:
            for record in records:
                record["step"] += 1 if scaling.finite is None else scaling.finite

        updates = super()._plan(rest, pending) if rest.params else []
        return [*updates, Update(float, count)] if empty else updates
