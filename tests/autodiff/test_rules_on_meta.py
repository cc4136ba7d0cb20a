"""Which backward passes wait for a device. A meta tensor has no values, so a read of it raises."""

import re

import numpy as np
import pytest
from device_counts import counting, needs_gpu
from libraries import Lib
from rule_cases import ALL

import gradarray as ga

META = Lib("torch", device="meta")
# Exactly these read: to check and merge the rows of a lookup, to choose the determinant's formula,
# to refuse a gradient for arbitrary vectors, or because the result's shape depends on the values.
READERS = re.compile(
    r"ga\.embedding|ga\.cross_entropy\(x, [^y]|xp\.take\(|xp\.repeat|linalg\.det|x\[x > 0\.5\]"
    r"|svd\(x\)\.U.* \((2, 4, 2|2, 4)\)$"
)


def gradients(case, lib):
    """A function that takes the case's gradient, and uploads nothing after its first call."""
    constants = {}

    def constant(values):
        dtype = "float32" if np.asarray(values).dtype.kind == "f" else None
        if repr(values) not in constants:
            constants[repr(values)] = lib.array(values, dtype)
        return constants[repr(values)]

    def loss(arrays):
        return sum(ga.array_namespace(*arrays).sum(y * 1.0) for y in case.run(arrays, constant))

    arrays = [lib.array(x, "float32") for x in case.inputs()]
    return lambda: ga.grad(loss)(arrays)


@pytest.mark.parametrize("case", ALL, ids=str)
def test_exactly_the_listed_rules_read_a_value(case):
    if READERS.search(str(case)):
        with pytest.raises((RuntimeError, NotImplementedError), match=r"meta|Meta|output_size"):
            gradients(case, META)()
    else:
        assert all(g is None or g.is_meta for g in gradients(case, META)())


# The libraries' own decompositions check their status on the host.
DECOMPOSES = re.compile(
    r"linalg\.(inv|cholesky|eig|matrix_power|solve|svd|qr|pinv)|ord=('nuc'|-?2)\)"
)
QUIET = [case for case in ALL if not (READERS.search(str(case)) or DECOMPOSES.search(str(case)))]


@needs_gpu
@pytest.mark.parametrize("case", QUIET, ids=str)
def test_the_others_never_wait_for_a_gpu(each_lib, case):
    run = gradients(case, each_lib)
    run()
    with counting() as seen:
        run()
    assert (seen.reads, seen.synchronizations) == (0, 0)


@needs_gpu
def test_large_plain_arrays_cost_one_read_unless_their_writes_are_counted(each_lib):
    data, w = (each_lib.array(np.ones(shape, "f4")) for shape in [(300, 300), 300])
    run = ga.grad(lambda w: ((data @ w) @ data).sum())
    run(w)
    with counting() as seen:
        run(w)
    assert seen.reads == (each_lib.name == "cupy")
