"""JAX, whose arrays are immutable. This module does not import it."""

from typing import Any

import numpy as np

from .base import Array, Layout
from .numpy_like import NumPyDTypes


class JaxLibrary(NumPyDTypes):
    mutable = False

    def widest(self, kind: str, device: Any) -> str:
        import jax

        return f"{kind}64" if jax.config.read("jax_enable_x64") else f"{kind}32"

    def on_host(self, array: Array) -> bool:
        return all(device.platform == "cpu" for device in array.devices())

    def is_sharded(self, array: Array) -> bool:
        return len(array.devices()) > 1

    def layout(self, array: Array) -> Layout | None:
        return None

    def assign(self, target: Array, value: Any, index: Any = ...) -> Array:
        return target.at[index].set(value)

    def largest(self, array: Array) -> Array:
        # XLA's maximum of a few thousand values or more passes over NaN.
        return self.xp.where(self.xp.isnan(array).any(), np.nan, array.max())

    def add_rows(self, table: Array, indices: Array, rows: Array) -> Array:
        return table.at[indices].add(rows)

    def from_host(self, values: np.ndarray, dtype: str, device: Any) -> Array:
        # JAX may adopt the memory, and its arrays must never change.
        return super().from_host(values.copy(), dtype, device)

    def add_at(self, target: Array, coordinates: tuple[Array, ...], values: Array) -> Array:
        return target.at[coordinates].add(values)

    def add_at_distinct(self, target: Array, index: Any, values: Array) -> Array:
        return self.add_at(target, index, values)
