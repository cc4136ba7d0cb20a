"""The table "What waits for the device" in docs/gpu.md, row by row. These need `--gpu`."""

import math

import numpy as np
import pytest
from device_counts import counting, needs_gpu, on_gpu_libs
from libraries import FLOATS, assert_close
from optimizer_table import every_optimizer

import gradarray as ga
from gradarray._backends.cuda import vectors

pytestmark = [needs_gpu, on_gpu_libs]


def counted(work):
    work()
    with counting() as seen:
        work()
    return seen


def assert_never_waits(work):
    seen = counted(work)
    assert (seen.reads, seen.synchronizations) == (0, 0)


def model(lib):
    arrays = {dtype: lib.array(np.ones((6, 4)), dtype) for dtype in filter(lib.has, FLOATS)}
    return {**arrays, "gaps": lib.array(np.ones(8, "f4"))[::2], "0-d": lib.array(1.0)}


def is_fused(lib):
    return ga.runtime_info(lib.array([0.0])).backend == "cuda"


def test_the_counter_sees_launches_and_reads(lib):
    x = lib.array([1.0, 2.0])
    assert vars(counted(lambda: x + x)) == {"reads": 0, "synchronizations": 0, "launches": 1}
    seen = counted(lambda: float(x[0]))
    assert (seen.reads, seen.synchronizations > 0, seen.launches) == (1, True, 0)


@every_optimizer
def test_a_dense_step_never_waits(lib, name, settings):
    grads = model(lib)
    poisoned = {**grads, "0-d": lib.array(math.inf)}
    opt = getattr(ga, name)(model(lib), stochastic_rounding=True, **settings)

    def steps():
        opt.step(grads)
        opt.step(grads, max_norm=1)
        opt.step(grads, grad_scale=8, max_norm=1)
        opt.step(poisoned, grad_scale=8)

    assert_never_waits(steps)


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda grads, params: grads.accumulate(params), id="accumulate"),
        pytest.param(lambda grads, params: grads.zero(), id="zero"),
        pytest.param(lambda grads, params: grads.cast_for(params, "float64"), id="cast_for"),
        pytest.param(lambda grads, params: grads.scaled_for(params, 3, "float32"), id="scaled"),
        pytest.param(lambda grads, params: grads.unscaled_for(params, 3, "float32"), id="unscaled"),
        pytest.param(lambda grads, params: grads.clipped_by_norm(1), id="by_norm"),
        pytest.param(lambda grads, params: grads.clipped_by_value(1), id="by_value"),
    ],
)
def test_the_container_never_waits(lib, call):
    grads, params = ga.Gradients(model(lib)), model(lib)
    assert_never_waits(lambda: call(grads, params))


def test_asking_for_a_number_reads_one(lib):
    grads = ga.Gradients(model(lib))
    info = ga.SGD(model(lib)).step(grads, grad_scale=2)
    questions = {
        "skipped": lambda: info.skipped,
        "grad_norm": lambda: info.grad_norm,
        "LossScaler": lambda: ga.LossScaler().update(info),
        "norm": grads.norm,
        "all_finite": grads.all_finite,
    }
    reads = {name: counted(ask).reads for name, ask in questions.items()}
    assert reads == dict.fromkeys(questions, 1)


def test_row_sq_reads_whether_any_is_negative(lib):
    opt, grad = ga.RowAdagrad(lib.array(np.ones((3, 2)))), lib.array(np.ones((3, 2)))
    row_sq = {"x": lib.array([2.0, 2.0, 2.0])}
    assert counted(lambda: opt.step(grad, row_sq=row_sq)).reads == 1


@pytest.mark.parametrize("name", ["RowAdagrad", "Adam"])
def test_a_sparse_step_reads_as_little_however_often_an_id_repeats(lib, name):
    def reads(ids):
        opt = getattr(ga, name)(lib.array(np.zeros((1000, 4), "f4")))
        rows = ga.SparseRows(lib.array(ids), lib.array(np.ones((1000, 4), "f4")), (1000, 4))
        return counted(lambda: opt.step(rows, max_norm=1)).reads

    most = 3 if not is_fused(lib) else 1 if name == "RowAdagrad" else 2
    assert reads(np.full(1000, 7)) == reads(np.arange(1000)) <= most


def test_a_lookup_reads_whether_its_indices_are_in_range(lib):
    table, ids = lib.array(np.ones((5, 2))), lib.array([[4, 4], [0, 1]])
    assert counted(lambda: ga.embedding(table, ids)).reads == 1


@pytest.mark.parametrize("bounded", [False, True])
def test_an_lbfgs_iteration_reads_a_few_times(lib, bounded, monkeypatch):
    monkeypatch.setattr(vectors, "SHORTEST", 500)
    weights, results = lib.array(np.linspace(1, 50, 500)), []
    start, upper, xp = weights * 0, 0.99 * weights if bounded else None, lib.xp

    def fun(x):
        return xp.sum(weights * (x - 1) ** 2), 2 * weights * (x - 1)

    def run():
        results.append(ga.minimize(fun, start, jac=True, max_iter=12, upper=upper))

    assert counted(run).reads <= 15 * results[-1].nit == 15 * 12
    assert float(results[-1].fun) < 1e-3 * float(fun(start)[0])


def test_state_dict_reads_each_step_count(lib):
    params = model(lib)
    assert counted(ga.Adam(params).state_dict).reads == len(params)


def test_checkpoints_are_read_in_pieces(lib, tmp_path):
    values = np.arange(2.5 * 2**20, dtype="f4")
    saved, restored = lib.array(values), lib.array(np.zeros_like(values))
    assert counted(lambda: ga.save(tmp_path / "run", params=saved)).reads == 3
    assert counted(lambda: ga.load(tmp_path / "run", params=restored)).reads == 0
    assert_close(restored, values, 0)


def test_launches_in_a_clipped_step_over_many_arrays(lib, record_property):
    params, grads = ([lib.array([1.0, 2.0]) for _ in range(200)] for _ in range(2))
    opt = ga.AdamW(params)
    launches = counted(lambda: opt.step(grads, max_norm=1)).launches
    record_property("launches", launches)
    # CuPy has no multi-tensor operations of its own.
    assert 0 < launches <= (50 * 200 if lib.name == "cupy" and not is_fused(lib) else 50)
