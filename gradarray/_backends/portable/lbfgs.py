"""The vector operations of L-BFGS in Array API terms, and the reference for the compiled ones.

Vectors are flat, of one library, device and work dtype. Each operation reads back a few numbers
at most, in one transfer where it can. In the history, `steps` are the s and `changes` the y of
the usual notation, oldest first, and the initial inverse Hessian is `gamma * diagonal`. `free` is
1 for a variable that the direction may move and 0 for one held by a bound. None stands for ones.
"""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from ..._arrays import Array, dtype_name, library_of

# Short vectors are stacked, up to this many elements, so that one device launch serves them all.
_STACKED_ELEMENTS = 1 << 16
_PADDING = 16

_quiet = np.errstate(all="ignore")
_Method = TypeVar("_Method", bound=Callable[..., Any])


def _in_own_dtype(method: _Method) -> _Method:
    """For a method with matrix products, which the caller's `torch.autocast` would make 16-bit."""

    @functools.wraps(method)
    def wrapped(self: "PortableVectors", *args: Any) -> Any:
        if self.library.name != "torch":
            return method(self, *args)
        with sys.modules["torch"].autocast(self._device.type, enabled=False):
            return method(self, *args)

    return cast(_Method, wrapped)


class Box(NamedTuple):
    """Bounds on the variables. Each is a vector, or has one element that holds for all."""

    lower: Array
    upper: Array


class PortableVectors:
    """Another backend may write its results over `out`, and over arguments said to be used up."""

    def __init__(self, like: Array) -> None:
        self.library = library_of(like)
        self.xp = self.library.xp
        self._dtype, self._device = dtype_name(like), self.library.device(like)

    def readable(self, vector: Array) -> Array:
        """A caller's vector in a form that the other operations take, copied only if need be."""
        return vector

    def copy(self, vector: Array, out: Array | None) -> Array:
        return self.library.copy(vector)

    @_quiet
    def move(self, x: Array, direction: Array, length: float, box: Box | None) -> Array:
        """`x + length * direction`, clipped to the box, in new memory."""
        point = x + length * direction
        return point if box is None else self.clip(point, box)

    def clip(self, x: Array, box: Box) -> Array:
        return self.xp.minimum(self.xp.maximum(x, box.lower), box.upper)

    @_quiet
    def slope(
        self, x: Array, direction: Array, length: float, box: Box | None, gradient: Array
    ) -> float:
        """The derivative along the path of `move`. It is not finite if the gradient is not."""
        if box is not None:
            point = x + length * direction
            direction = self._zero_where((point < box.lower) | (point > box.upper), direction)
        return self.dot(gradient, direction)

    @_quiet
    def dot(self, first: Array, second: Array) -> float:
        return float(self.xp.sum(first * second))

    @_quiet
    def advance(
        self, x: Array, direction: Array, length: float, box: Box | None
    ) -> tuple[Array, Array, float, float]:
        """The point of `move`, the step to it, and the largest magnitude in the step and point.

        `x` and `direction` are used up.
        """
        return self.arrive(x, self.move(x, direction, length, box))

    @_quiet
    def arrive(self, x: Array, point: Array) -> tuple[Array, Array, float, float]:
        """Like `advance`, for a point that is already known."""
        step = point - x
        step_norm, x_norm = self._read(self._max_norm(step), self._max_norm(point))
        return point, step, step_norm, x_norm

    @_quiet
    @_in_own_dtype
    def difference(
        self,
        x: Array,
        step: Array,
        old_gradient: Array,
        gradient: Array,
        gamma: float,
        diagonal: Array | None,
        free: Array | None,
        out: Array | None,
    ) -> tuple[Array, Array, float, float, float]:
        """A copy of the gradient, its change y, s.y, y.H0.y and the sum of `abs(x * gradient)`.

        `old_gradient` is used up.
        """
        change = gradient - old_gradient
        masked = weighted(change, free)
        s_y, y_h_y, sensitivity = self._read(
            step @ masked,
            change @ (gamma * weighted(masked, diagonal)),
            self.xp.sum(self.xp.abs(x * gradient)),
        )
        return self.copy(gradient, out), change, s_y, y_h_y, sensitivity

    @_quiet
    def find_free(
        self, x: Array, gradient: Array, gamma: float, diagonal: Array | None, box: Box, free: Array
    ) -> tuple[Array, bool]:
        """Which variables a scaled gradient step leaves inside the box, and whether that changed.

        `free` is used up.
        """
        scaled = gamma * weighted(gradient, diagonal)
        held = (gradient >= 0) & (scaled >= x - box.lower)
        held = held | ((gradient <= 0) & (scaled <= x - box.upper)) | (box.lower == box.upper)
        now_free = self.library.astype(~held, self._dtype)
        return now_free, bool(self.xp.any(now_free != free))

    @_quiet
    @_in_own_dtype
    def confine(
        self, x: Array, direction: Array, gradient: Array, box: Box, free: Array
    ) -> tuple[Array, float, float]:
        """Send held variables to their bounds, and stop those that would leave the box at once.

        It returns what `direction` does, and uses up its argument of that name.
        """
        xp = self.xp
        target = xp.where(gradient > 0, box.lower, xp.where(gradient < 0, box.upper, x))
        direction = xp.where(free != 0, direction, target - x)
        leaving = ((direction < 0) & (x <= box.lower)) | ((direction > 0) & (x >= box.upper))
        return self._measured(self._zero_where(leaving, direction), gradient)

    @_quiet
    @_in_own_dtype
    def direction(
        self,
        steps: list[Array],
        changes: list[Array],
        products: np.ndarray,
        stale: int,
        gradient: Array,
        gamma: float,
        diagonal: Array | None,
        free: Array | None,
        out: Array | None,
    ) -> tuple[Array, float, float]:
        """The two-loop direction over the free variables, its slope and its largest magnitude.

        `products[j, i]` is s_i.y_j for i <= j. The last `stale` rows are filled in here.
        """
        pairs = len(steps)
        if not self.library.mutable:
            # Such a library compiles again for every shape, so the history grows in blocks.
            steps, changes = (rows + rows[-1:] * (-pairs % _PADDING) for rows in (steps, changes))
        fresh = range(pairs - stale, pairs)
        pending = self._dots(steps, weighted(gradient, free))
        for j in fresh:
            if free is None:
                pending += self._separate_dots(steps, changes[j])
            else:
                pending += self._dots(steps, changes[j] * free)
        along_steps, *rows = self._download(pending).reshape(stale + 1, len(steps))
        for j, row in zip(fresh, rows, strict=True):
            products[j, : j + 1] = row[: j + 1]
        curved = [j for j in range(pairs) if products[j, j] > 0]

        weights = np.zeros(len(steps))
        for j in reversed(curved):
            weights[j] = along_steps[j] / products[j, j]
            along_steps[:j] -= weights[j] * products[j, :j]
        middle = self._add_rows(self.library.copy(gradient), changes, -weights)
        middle = gamma * weighted(weighted(middle, diagonal), free)
        along_changes = self._download(self._dots(changes, middle))
        for j in curved:
            weights[j] -= (along_changes[j] + products[j, :j] @ weights[:j]) / products[j, j]
        return self._measured(-weighted(self._add_rows(middle, steps, weights), free), gradient)

    @_quiet
    def root_sum_of_squares(self, vectors: list[Array], weights: list[float]) -> Array:
        """The root of the sum of `(weight * vector) ** 2`, element by element."""
        total = self.xp.zeros_like(vectors[0])
        for vector, weight in zip(vectors, weights, strict=True):
            total += (weight * vector) ** 2
        return self.xp.sqrt(total)

    def _groups(self, rows: list[Array]) -> Iterator[tuple[slice, Array]]:
        count = max(1, _STACKED_ELEMENTS // rows[0].shape[0]) if rows else 1
        for start in range(0, len(rows), count):
            group = rows[start : start + count]
            stacked = self.xp.stack(group) if len(group) > 1 else group[0][None, :]
            yield slice(start, start + len(group)), stacked

    def _dots(self, rows: list[Array], vector: Array) -> list[Array]:
        return [stacked @ vector for _, stacked in self._groups(rows)]

    def _separate_dots(self, rows: list[Array], vector: Array) -> list[Array]:
        """One by one, so that a restored history gets the same bits whatever its length."""
        return [self.xp.stack([row @ vector for row in rows])]

    def _add_rows(self, total: Array, rows: list[Array], weights: np.ndarray) -> Array:
        on_device = self.library.asarray(weights, self._dtype, self._device)
        for place, stacked in self._groups(rows):
            if stacked.shape[0] == 1:
                total += on_device[place] * stacked[0, :]
            else:
                total += on_device[place] @ stacked
        return total

    def _zero_where(self, condition: Array, vector: Array) -> Array:
        return self.xp.where(condition, self.library.zeros((), self._dtype, self._device), vector)

    def _max_norm(self, vector: Array) -> Array:
        return self.library.largest(self.xp.abs(vector))

    def _measured(self, direction: Array, gradient: Array) -> tuple[Array, float, float]:
        slope, direction_norm = self._read(gradient @ direction, self._max_norm(direction))
        return direction, slope, direction_norm

    def _read(self, *scalars: Array) -> list[float]:
        return self.library.to_host(self.xp.stack(scalars)).tolist()

    def _download(self, parts: Sequence[Array]) -> np.ndarray:
        if not parts:
            return np.zeros(0)
        return self.library.to_host(self.xp.concat(parts)).astype(np.float64)


def weighted(vector: Array, weights: Array | None) -> Array:
    """The product, where None stands for ones."""
    return vector if weights is None else vector * weights
