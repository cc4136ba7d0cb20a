"""The optimizer gets the float32 values of a 16-bit table's row gradients."""

import numpy as np
import pytest
from libraries import assert_equal, dtype_of, host

import gradarray as ga


@pytest.mark.parametrize("lookups", [1, 2])
def test_a_float16_table_trains_on_gradients_that_float16_cannot_hold(each_lib, lookups):
    lib = each_lib
    rng = np.random.default_rng(0)
    ids, weights = lib.array(np.arange(8192)), rng.normal(0, 1e-4, (8192, 4)).astype("f4")

    def loss(table):
        xp = ga.array_namespace(table)
        rows = [xp.astype(ga.embedding(table, ids), xp.float32) for _ in range(lookups)]
        return sum(xp.mean(part * lib.array(weights)) for part in rows)

    table = lib.array(np.zeros((8192, 4)), "float16")
    rows = ga.grad(loss)(table)
    assert dtype_of(rows.values) == "float16"
    assert not host(rows.values).any()
    ga.RowAdagrad(table, lr=1).step(rows)
    assert_equal(np.sign(host(table)), -np.sign(weights))
