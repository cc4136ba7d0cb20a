"""The vector operations of L-BFGS in fused passes. What involves bounds is left unfused."""

from collections.abc import Sequence

import numpy as np

from ..._arrays import Array
from .. import survey
from ..portable.lbfgs import Box, PortableVectors
from . import arguments, launcher
from .arguments import VECTOR_BLOCK, VECTORS, blocks_for
from .dense import contiguous_copy

# Shorter vectors are bound by launches, not by memory, and the portable code stacks them.
SHORTEST = 1 << 16


class CudaVectors(PortableVectors):
    def move(self, x: Array, direction: Array, length: float, box: Box | None) -> Array:
        if box is not None:
            return super().move(x, direction, length, box)
        point = self.xp.empty_like(x)
        self._combine([x, direction], [1, length], point)
        return point

    def dot(self, first: Array, second: Array) -> float:
        return self._fetch(self._combine([first], [1], None, [second]))[1]

    def arrive(self, x: Array, point: Array) -> tuple[Array, Array, float, float]:
        step = self.xp.empty_like(x)
        step_norm, x_norm = self._fetch(
            self._combine([point, x], [1, -1], step, []), self._combine([point], [1], None, [])
        )
        return point, step, step_norm, x_norm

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
        if diagonal is not None or free is not None:
            return super().difference(x, step, old_gradient, gradient, gamma, diagonal, free, out)
        change, copy = self.xp.empty_like(x), self.xp.empty_like(x)
        _, s_y, squares, _, sensitivity = self._fetch(
            self._combine([gradient, old_gradient], [1, -1], change, [step, change]),
            self._combine([gradient], [1], copy, [x], absolute=True),
        )
        # The squares of float64 values can leave its range, where `gamma` would bring them back.
        y_h_y = gamma * squares if 1e-280 < squares < 1e280 else self.dot(change, gamma * change)
        return copy, change, s_y, y_h_y, sensitivity

    def _dots(self, rows: list[Array], vector: Array) -> list[Array]:
        return [
            self._combine([vector], [1], None, rows[start : start + VECTORS])[1:]
            for start in range(0, len(rows), VECTORS)
        ]

    # A dot product here has the same bits whichever others share its pass.
    _separate_dots = _dots

    def _add_rows(self, total: Array, rows: list[Array], weights: np.ndarray) -> Array:
        (total,) = self._flat([total])
        for start in range(0, len(rows), VECTORS - 1):
            some = slice(start, start + VECTORS - 1)
            self._combine([total, *rows[some]], [1, *weights[some]], total)
        return total

    def _measured(self, direction: Array, gradient: Array) -> tuple[Array, float, float]:
        peak, slope = self._fetch(self._combine([direction], [1], None, [gradient]))
        return direction, slope, peak

    def _combine(
        self,
        terms: Sequence[Array],
        weights: Sequence[float],
        out: Array | None,
        factors: Sequence[Array] | None = None,
        absolute: bool = False,
    ) -> Array:
        """Form the weighted sum of the terms, in `out` if it is given.

        Given `factors`, this returns the sum's largest magnitude and then its dot product with
        each, as float64 on the device.
        """
        vectors = self._flat([*terms, *(factors or ())])
        addresses, size = survey.addresses(vectors), terms[0].shape[0]
        blocks = blocks_for(size, VECTOR_BLOCK)
        count = 0 if factors is None else 1 + len(factors)
        # The results, and after them each block's share of them.
        memory = self.library.empty((count * (1 + blocks),), "float64", self._device)
        results = arguments.address(memory)
        partials = results + 8 * count if count else 0
        fields = arguments.address(out), partials, size, len(terms), len(factors or ()), absolute
        lists = addresses[: len(terms)], addresses[len(terms) :], weights
        padded = ([*values, *[0] * (VECTORS - len(values))] for values in lists)
        with launcher.beside(terms[0]) as launch:
            job = np.array([(*fields, *padded)], arguments.COMBINE_JOB)
            launch(f"combine_{self._dtype}", blocks, job)
            job = np.array([(partials, results, blocks)], arguments.FINISH_JOB)
            launch("finish_measures", count, job)
        return memory[:count]

    def _flat(self, vectors: list[Array]) -> list[Array]:
        """The vectors as the kernel reads them. A caller's gradient may be a strided view."""
        described = zip(vectors, survey.orders(vectors), survey.dtype_names(vectors), strict=True)
        return [
            vector
            if order == survey.C_ORDER and dtype == self._dtype
            else contiguous_copy(self.library.astype(vector, self._dtype))
            for vector, order, dtype in described
        ]

    def _fetch(self, *parts: Array) -> list[float]:
        return self.library.to_host(self.xp.concat(parts) if parts[1:] else parts[0]).tolist()
