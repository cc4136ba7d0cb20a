"""Which backward passes read from the device. A meta tensor has no values, so a read raises."""

import traceback

import array_api_compat.torch
import numpy as np
import pytest
from libraries import Lib
from rule_cases import ALL

import gradarray as ga

META = Lib("torch", device="meta")
# The files that may read one flag: an index out of range, a singular matrix, a full SVD's extra
# columns. array-api-compat's `sign` assigns through a mask, which meta tensors lack.
READERS = ("row_indices.py", "linalg.py", "decompositions.py", "torch/_aliases.py")


def constant(values):
    return META.array(values, "float32" if np.asarray(values).dtype.kind == "f" else None)


@pytest.mark.parametrize("case", ALL, ids=str)
def test_gradients_stay_on_the_device_unread(case):
    arrays = list(map(constant, case.inputs()))
    try:
        case.run(arrays, constant, array_api_compat.torch, case.in_torch)
    except (RuntimeError, NotImplementedError):
        pytest.skip("the function itself needs values")

    def loss(arrays):
        return sum(ga.array_namespace(*arrays).sum(y * 1.0) for y in case.run(arrays, constant))

    try:
        grads = ga.grad(loss)(arrays)
    except RuntimeError as error:
        files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
        if "meta" in str(error) and any(file.endswith(READERS) for file in files[-3:]):
            pytest.skip("the rule chooses its formula by the values")
        raise
    for grad in grads:
        assert grad is None or (grad.values if isinstance(grad, ga.SparseRows) else grad).is_meta
