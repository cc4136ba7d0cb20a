"""What only a GPU can show: waits and streams. These need `--gpu`."""

import numpy as np
import pytest
import torch
from libraries import GPU_LIBS, assert_close
from optimizer_table import SETTINGS

import gradarray as ga

pytestmark = [
    pytest.mark.skipif("not config.getoption('gpu')", reason="needs a GPU and --gpu"),
    pytest.mark.parametrize("lib", GPU_LIBS, indirect=True, ids=str),
]


def test_dense_steps_are_queued_behind_earlier_work_without_waiting(lib):
    side = torch.cuda.Stream()
    if lib.name == "cupy":
        import cupy

        current = cupy.cuda.Stream.from_external(side)
    else:
        current = torch.cuda.stream(side)
    with current:
        params = {name: lib.array(np.zeros(1000), "float32") for name in SETTINGS}
        opt = ga.combine(*(getattr(ga, name)({name: p}, lr=1) for name, p in params.items()))
        grad = lib.array(np.full(1000, np.inf), "float32")
        grads = dict.fromkeys(params, grad)

        def two_steps():
            grad[...] = np.inf
            skipped = opt.step(grads, grad_scale=2, max_norm=100)
            grad[...] = 2
            return skipped, opt.step(grads, grad_scale=2, max_norm=100)

        two_steps()  # compiling and first allocations may wait
        with torch.cuda.stream(side):
            torch.cuda._sleep(4_000_000_000)
        infos = two_steps()
        assert not side.query()
        assert [info.skipped for info in infos] == [True, False]
        assert_close(params["SGD"], np.full(1000, -2))
