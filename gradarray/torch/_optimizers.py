"""The elementwise optimizers, with the signatures of their namesakes in torch.optim."""

from typing import Any

from torch import Tensor
from torch.optim.optimizer import ParamsT

from .._optim.adagrad import AdagradRule
from .._optim.adam import AdamRule
from .._optim.rmsprop import RmsPropRule
from .._optim.sgd import SgdRule
from ._base import arguments
from ._elementwise import Elementwise
from ._tensors import Group


class SGD(Elementwise):
    """A replacement for `torch.optim.SGD`. See `Adam` for the arguments that torch lacks.

    As in torch, momentum keeps moving the rows that a sparse gradient leaves out, so such a step
    costs as much as a dense one. Without momentum, only the listed rows are touched.
    """

    _rule_type, _own_option = SgdRule, "dampening"
    _saves_count = False

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float | Tensor = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
        max_norm: float | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
        norm_group: Any = None,
    ) -> None:
        super().__init__(**arguments(locals()))

    def _gradients(self, group: Group, params: list[Tensor]) -> list[Any]:
        grads, has_momentum = super()._gradients(group, params), self._rule(group).slots
        return [g.to_dense() if g.is_sparse else g for g in grads] if has_momentum else grads


class Adam(Elementwise):
    """A replacement for `torch.optim.Adam`.

    A sparse gradient updates only its own rows and their state. `foreach` and `fused` are ignored;
    `capturable` and `differentiable` must be false.

    Args:
        max_norm: Clip the gradients of all groups, as one vector, to this norm inside the step.
            The norm before clipping is then in `step_info.grad_norm`.
        stochastic_rounding: Round 16-bit parameters at random, so that small updates count.
        seed: The seed of that rounding.
        master_weights: Keep a float32 copy of each 16-bit parameter, and update that.
        state_dtype: "bfloat16" or "int8", to keep the state in a half or a quarter of the memory.
        norm_group: The process group over which FSDP1, `ZeroRedundancyOptimizer` or a pipeline
            has spread the parameters. The norm and the decision to skip then cover all its ranks,
            which must all step. `DTensor`s need none.

    Example:
        >>> import torch
        >>> from gradarray.torch import Adam
        >>> w = torch.zeros(2, requires_grad=True)
        >>> opt = Adam([w], max_norm=1.0)
        >>> w.grad = torch.tensor([30.0, -40.0])
        >>> opt.step()
        >>> opt.step_info
        StepInfo(skipped=False, grad_norm=50.0)
    """

    _rule_type, _own_option = AdamRule, "amsgrad"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
        max_norm: float | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
        state_dtype: str | None = None,
        norm_group: Any = None,
    ) -> None:
        super().__init__(**arguments(locals()))


class AdamW(Adam):
    """A replacement for `torch.optim.AdamW`. See `Adam` for the arguments that torch lacks."""

    _fixed = (*Adam._fixed, "decoupled_weight_decay")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        max_norm: float | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
        state_dtype: str | None = None,
        norm_group: Any = None,
    ) -> None:
        super().__init__(**arguments(locals()), decoupled_weight_decay=True)


class Adagrad(Elementwise):
    """A replacement for `torch.optim.Adagrad`. See `Adam` for the arguments that torch lacks."""

    _rule_type, _own_option = AdagradRule, "lr_decay"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        max_norm: float | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
        norm_group: Any = None,
    ) -> None:
        super().__init__(**arguments(locals()))
        self._make_state()

    def share_memory(self) -> None:
        """Move the sums to shared memory, for lock-free training in several processes."""
        for array in self._make_state():
            array.share_memory_()


class RMSprop(Elementwise):
    """A replacement for `torch.optim.RMSprop`. See `Adam` for the arguments that torch lacks."""

    _rule_type, _own_option = RmsPropRule, "centered"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        *,
        fused: bool | None = None,
        max_norm: float | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
        norm_group: Any = None,
    ) -> None:
        del fused  # torch's RMSprop has no such option in its groups
        super().__init__(**arguments(locals()))
