"""What every optimizer with parameters of its own has, L-BFGS included."""

from .. import _scalars
from .._parameters import Parameters, as_parameters
from .._tree import Tree


class ParameterOwner:
    def __init__(self, params: Parameters | Tree, lr: float) -> None:
        self.lr = lr
        self._params = as_parameters(params)
        self._params._check_updatable()

    @property
    def lr(self) -> float:
        """The learning rate. It may be set between steps."""
        return self._lr

    @lr.setter
    def lr(self, value: float) -> None:
        self._lr = _scalars.in_range("lr", value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self._params._trainable)} parameters, lr={self.lr:g})"

    def _rate(self, lr: float | None) -> float:
        return self._lr if lr is None else _scalars.in_range("lr", lr)
