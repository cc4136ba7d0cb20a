"""What only a GPU can show: waits and streams. These need `--gpu`."""

import numpy as np
import torch
from device_counts import needs_gpu, on_gpu_libs
from libraries import NUMPY, assert_close, assert_equal, host
from optimizer_table import SETTINGS

import gradarray as ga

pytestmark = [needs_gpu, on_gpu_libs]


def selecting(lib, stream):
    if lib.name == "torch":
        return torch.cuda.stream(stream)
    import cupy

    return cupy.cuda.Stream.from_external(stream)


def test_dense_steps_are_queued_behind_earlier_work_without_waiting(lib):
    side = torch.cuda.Stream()
    with selecting(lib, side):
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
            torch.cuda._sleep(2_000_000_000)
        infos = two_steps()
        assert not side.query()
        assert [info.skipped for info in infos] == [True, False]
        assert_close(params["SGD"], np.full(1000, -2))


def test_work_stays_on_the_current_stream(lib):
    """Each input is made late on a side stream, so a kernel on another would read it too soon."""
    side, rng = torch.cuda.Stream(), np.random.default_rng(0)
    ids, values = rng.zipf(1.3, 5000) % 1000, rng.normal(size=(5000, 16))

    def run(lib):
        rows, given = lib.array(ids), lib.array(values)
        grads, long = [given * 0 for _ in range(3)], lib.array(np.tile(values[:, 0], 20))

        def late(target):
            with torch.cuda.stream(side):
                torch.cuda._sleep(50_000_000)
            target[...] = given
            return target

        def fun(x):
            late(grads[2])
            return ((x - long) ** 2).sum(), 2 * (x - long)

        opt = ga.RowAdagrad(lib.array(np.zeros((1000, 16))), lr=0.1)
        opt.step(ga.SparseRows(rows, late(grads[0]), (1000, 16)), max_norm=1)
        norm = ga.Gradients(late(grads[1])).norm()
        return host(opt.params), norm, host(ga.minimize(fun, long * 0, jac=True, max_iter=3).x)

    with selecting(lib, side):
        run(lib)  # compiling waits for the device
        values = values + 1
        actual = run(lib)
    ga.set_backend("auto")
    for found, expected in zip(actual, run(NUMPY), strict=True):
        assert_close(found, expected, 1e-9, 1e-9)


def test_a_sparse_step_gives_the_same_bits_every_time(lib):
    rng = np.random.default_rng(0)
    ids, values = rng.zipf(1.2, 50_000) % 1000, rng.normal(size=(50_000, 64))
    rows = ga.SparseRows(lib.array(ids), lib.array(values, "float32"), (1000, 64))
    first, *others = (ga.RowAdagrad(lib.array(np.zeros((1000, 64), "f4"))) for _ in range(5))
    for opt in (first, *others):
        opt.step(rows, max_norm=1)
        assert_equal(opt.params, first.params)
