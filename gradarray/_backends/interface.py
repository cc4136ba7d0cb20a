"""The bulk operations that a backend provides, and the data that they take."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

from .._libraries import Array
from .portable_lbfgs import PortableVectors

Number: TypeAlias = Any
"""A float, or a 0-d array on a device that should not be waited for."""


class Scaling(NamedTuple):
    """What the norm pass decided about a step."""

    factor: Number = 1.0
    # A 0-d boolean on the device, where false skips the update; None if it is known to go ahead.
    finite: Array | None = None


class GroupedRows(NamedTuple):
    """A gradient by rows, its indices checked. Only the backend that made it can read it."""

    backend: "Backend"
    values: Array
    # The distinct rows in increasing order; None for a dense gradient.
    indices: Array | None = None
    # Where each row's repeats are, if `values` has not been summed yet.
    starts: Array | None = None
    order: Array | None = None


class Rule(abc.ABC):
    """An elementwise update. Subclasses are dataclasses of hyperparameters, which they check."""

    kernel: ClassVar[str]
    maximize: bool

    @property
    @abc.abstractmethod
    def slots(self) -> tuple[str, ...]:
        """The names of the state arrays, each shaped like the parameter."""

    @property
    @abc.abstractmethod
    def constants(self) -> tuple[float, ...]:
        """The hyperparameters, in the order of the kernel's struct."""

    def initial_value(self, slot: str) -> float:
        return 0.0

    @abc.abstractmethod
    def update(
        self, xp: Any, lr: float, step: Array, param: Array, grad: Array, state: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        """The new parameter and state, in Array API terms and without writing to an argument.

        All arrays are in the work dtype. `step` is 0-d and counts from 1. `grad` is already
        scaled, and negated if `maximize` is set.
        """


@dataclass(slots=True)
class Targets:
    """Parameters of one library and device, with their state, as parallel lists.

    A backend replaces the lists' items where arrays are immutable.
    """

    params: list[Array]
    states: list[list[Array]]  # one list for each of the rule's slots
    steps: list[Array]  # 0-d counts
    streams: list[int] | None = None  # seeds for stochastic rounding


@dataclass(slots=True)
class RowAdagradWork:
    """One table's step. A backend replaces the written fields where arrays are immutable."""

    table: Array
    accumulator: Array
    step: Array  # a 0-d count
    gradient: GroupedRows
    lr: float
    eps: float
    decay: float = 1.0
    bias: Array | None = None  # given exactly when it has a gradient
    bias_gradient: GroupedRows | None = None
    mask: Array | None = None
    row_sq: Array | None = None
    streams: tuple[int, int] | None = None  # the table's and the bias's, to round stochastically


class DenseBatch(Protocol):
    """Targets and their dense gradients, for one step."""

    def norm(self) -> Number: ...

    def update(self, rule: Rule, lr: float, scaling: Scaling) -> None: ...


class Backend(Protocol):
    """Arguments are of one library and device, and have been checked unless a method says not."""

    name: str

    def norm(self, arrays: Sequence[Array], order: float) -> Number:
        """The norm, of order 1, 2 or inf, of one or more float arrays as one vector."""

    def group_rows(self, indices: Array, values: Array, height: int, label: str) -> GroupedRows:
        """Find the repeats among unchecked indices, or raise `RowIndexError` about `label`."""

    def merge_rows(self, rows: GroupedRows) -> tuple[Array, Array]:
        """The distinct indices and their sums, in new arrays; sums are in the work dtype."""

    def rows_norm(self, rows: GroupedRows, mask: Array | None) -> Number:
        """The Euclidean norm of the rows where the mask is not zero."""

    def bind(self, targets: Targets, grads: Sequence[Array | None]) -> DenseBatch:
        """Pair each target with its gradient. Those with None are left alone."""

    def update_rows(
        self,
        rule: Rule,
        lr: float,
        scaling: Scaling,
        targets: Targets,
        index: int,
        rows: GroupedRows,
    ) -> None:
        """Apply a rule to some rows of the target at `index`."""

    def row_adagrad(self, work: RowAdagradWork, scaling: Scaling) -> None: ...

    def vectors(self, like: Array) -> PortableVectors:
        """The vector operations of L-BFGS, for flat arrays like this one."""

    def relu(self, x: Array) -> Array: ...

    def where_nonzero(self, x: Array, y: Array) -> Array:
        """`x` where `y` is not 0, and exactly 0 elsewhere: the backward pass of `relu`."""

    def exponentials(self, x: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
        """exp(x - peak), its sum over the axes and the finite peak, with the axes kept."""

    def cross_entropy(self, scores: Array, labels: object) -> tuple[float, Array] | None:
        """The summed loss of rows and its gradient in one pass, for unchecked labels.

        None if the backend has no such pass, a label is out of range or the loss is not finite.
        """
