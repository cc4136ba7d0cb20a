"""CuPy arrays on a device that is not the current one. These need `--gpu` and two devices."""

import numpy as np
import pytest
from device_counts import needs_gpu, on_cupy
from libraries import NUMPY, assert_close, host
from optimizer_table import every_optimizer

import gradarray as ga

pytestmark = [
    needs_gpu,
    on_cupy,
    pytest.mark.parametrize("devices", [(0, 1), (1, 0), (1, 1)], ids=str),
]


@pytest.fixture
def both(lib, devices):
    """Runs `work(make)` here and on NumPy, where `make()` gives gradients on the two devices."""
    import cupy

    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two devices")

    def run(lib, work):
        rng = np.random.default_rng(0)

        def make(sparse=False):
            made = {}
            for name, device in zip("ab", devices, strict=True):
                with cupy.cuda.Device(device):
                    values = lib.array(rng.normal(size=(4, 6)), "float32")
                    made[name] = values[:, ::2] if name == "b" else values
                    if sparse:
                        made[name] = ga.SparseRows([3, 0, 3, 1], made[name], made[name].shape)
            return made

        return work(make)

    def compare(work):
        for actual, expected in zip(run(lib, work), run(NUMPY, work), strict=True):
            for name, device in zip("ab", devices, strict=True):
                assert getattr(actual[name], "values", actual[name]).device.id == device
                assert_close(actual[name], expected[name], 1e-5, 1e-6)
        assert cupy.cuda.Device().id == 0

    return compare


@every_optimizer
@pytest.mark.parametrize("sparse", [False, True])
def test_each_parameter_is_stepped_on_its_own_device(both, name, settings, sparse, tmp_path):
    def work(make):
        opt, twin = (getattr(ga, name)(make(), **settings) for _ in range(2))
        opt.step(make(sparse))
        ga.save(tmp_path / "run", params=opt.params, optimizer=opt)
        ga.load(tmp_path / "run", params=twin.params, optimizer=twin)
        twin.step(make(sparse), grad_scale=2, max_norm=1)
        opt.load_state_dict(twin.state_dict())
        opt.step(make(sparse), max_norm=1)
        return opt.params, twin.params

    both(work)


def test_options_for_rows(both):
    def work(make):
        opt = ga.RowAdagrad(make())
        opt.step(make(sparse=True), row_mask={n: a[:, 0] for n, a in make().items()}, max_norm=1)
        squares = {n: ga.Gradients.zeros_like(a[:, 0])["x"] for n, a in make().items()}
        opt.step(make(), row_sq=squares)
        return [opt.params]

    both(work)


@pytest.mark.parametrize("sparse", [False, True])
def test_the_container(both, sparse):
    def work(make):
        params, grads = make(), ga.Gradients(make(sparse))
        for _ in range(3):
            grads += make(sparse)
        dense = ga.Gradients.zeros_like(params)
        dense += grads
        assert grads.all_finite()
        assert grads.norm(1) == pytest.approx(sum(abs(host(g)).sum() for g in grads.values()))
        return (
            dense,
            grads.clipped_by_norm(1),
            grads.clipped_by_value(0.5),
            grads.scaled_for(params, 3, "float64"),
            grads.unscaled_for(params, 3, "float32"),
        )

    both(work)
