"""More elementwise optimizers, with the signatures of their namesakes in torch.optim."""

from typing import Any

from torch import Tensor
from torch.optim.optimizer import ParamsT

from .._optim.adadelta import AdadeltaRule
from .._optim.asgd import AsgdRule
from .._optim.rprop import RpropRule
from ._base import arguments
from ._elementwise import Elementwise


class Adadelta(Elementwise):
    """A replacement for `torch.optim.Adadelta`. See `Adam` for the arguments that torch lacks."""

    _rule_type, _own_option = AdadeltaRule, "rho"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
        max_norm: float | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
        norm_group: Any = None,
    ) -> None:
        super().__init__(**arguments(locals()))


class ASGD(Elementwise):
    """A replacement for `torch.optim.ASGD`. See `Adam` for the arguments that torch lacks."""

    _rule_type, _own_option = AsgdRule, "lambd"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
        *,
        max_norm: float | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
        norm_group: Any = None,
    ) -> None:
        super().__init__(**arguments(locals()))


class Rprop(Elementwise):
    """A replacement for `torch.optim.Rprop`. See `Adam` for the arguments that torch lacks."""

    _rule_type, _own_option = RpropRule, "etas"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        max_norm: float | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
        norm_group: Any = None,
    ) -> None:
        super().__init__(**arguments(locals()))
