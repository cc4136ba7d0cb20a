"""Arrays with the same values in different memory layouts."""

import numpy as np
from libraries import host

LAYOUTS = ("contiguous", "transposed", "strided", "reversed")
GUARD = 77.0


def laid_out(lib, values, layout, dtype):
    """`(array, check)`: `check()` asserts that no memory around the array has been written."""
    values, xp = np.asarray(values), lib.xp
    if values.ndim == 0 or values.size == 0 or layout == "contiguous" or not lib.mutable:
        return lib.array(values, dtype), lambda: None
    if layout == "transposed":
        axes = (*range(1, values.ndim), 0)
        stored = lib.array(values.transpose(axes), dtype)
        return xp.permute_dims(stored, tuple(np.argsort(axes).tolist())), lambda: None
    # torch has no negative strides.
    backwards = layout == "reversed" and lib.name != "torch"
    index = tuple(
        slice(2 * n - 1, 0, -2) if backwards else slice(1, 2 * n, 2) for n in values.shape
    )
    padded = np.full([2 * n + 1 for n in values.shape], GUARD)
    padded[index] = values
    base = lib.array(padded, dtype)

    def check():
        around = host(base)
        around[index] = GUARD
        assert (around == GUARD).all()

    return base[index], check
