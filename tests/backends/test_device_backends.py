"""The torch and CUDA backends against the CPU kernels, at sizes that cross their inner limits.

Without `--gpu` they run on CPU tensors, the CUDA kernels as a host build.
"""

import math

import cuda_on_host
import numpy as np
import pytest
import torch
from libraries import FLOATS, NUMPY, TOLERANCE, Lib, assert_close, assert_equal, host
from optimizer_table import every_option
from snapshots import on_host, snapshot

import gradarray as ga
from gradarray._backends import Scaling
from gradarray._backends.cuda.arguments import BLOCK_ELEMENTS
from gradarray._backends.cuda.vectors import CudaVectors
from gradarray._backends.portable.lbfgs import PortableVectors
from gradarray._backends.torch import dense

pytestmark = pytest.mark.device_backends

on_simulated_kernels = pytest.mark.parametrize(
    "lib", [Lib("torch", "cuda"), Lib("numpy", "cuda")], indirect=True, ids=str
)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(dense, "CHUNK_ELEMENTS", 5000)


def on_both(lib, run):
    """`run(lib)`, and the same on the CPU kernels."""
    actual = run(lib)
    ga.set_backend("auto")
    return actual, run(NUMPY)


def assert_trees_close(actual, expected, tolerance):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected:
            assert_trees_close(actual[key], expected[key], tolerance)
    elif isinstance(expected, str):
        assert actual == expected
    else:
        assert_close(actual, expected, tolerance, tolerance)


@every_option
@pytest.mark.parametrize("dtype", FLOATS)
def test_rules_over_blocks_tails_and_unaligned_views(lib, name, settings, dtype):
    places = [slice(8, 8 + 2 * BLOCK_ELEMENTS + 3), slice(16401, 16401 + BLOCK_ELEMENTS + 1)]

    def run(lib):
        rng = np.random.default_rng(0)
        memory = lib.array(rng.normal(size=25_000), dtype)
        opt = getattr(ga, name)([memory[place] for place in places], lr=0.01, **settings)
        norms = {}
        for step, poison in enumerate((1, math.inf, 1)):
            grads = [lib.array(rng.uniform(2, 4, len(p)) * poison, dtype) for p in opt.params]
            norms[step] = opt.step(grads, grad_scale=2, max_norm=200).grad_norm
        return {"memory": host(memory), "norms": norms, **snapshot(opt)}

    assert_trees_close(*on_both(lib, run), 3 * TOLERANCE[dtype])


def test_more_tensors_than_one_launch_takes_in_every_pair_of_dtypes(lib):
    dtypes = list(filter(lib.has, FLOATS))

    def run(lib):
        rng = np.random.default_rng(0)
        sizes, pairs = rng.integers(0, 9, 300), rng.choice(dtypes, (2, 300)).tolist()
        params, grads = (
            [lib.array(rng.normal(size=n), dtype) for n, dtype in zip(sizes, chosen, strict=True)]
            for chosen in pairs
        )
        opt = ga.AdamW(params, lr=0.5)
        opt.step([grad if i % 3 else None for i, grad in enumerate(grads)])
        return opt.step(grads, max_norm=1).grad_norm, snapshot(opt)

    (norm, actual), (expected_norm, expected) = on_both(lib, run)
    assert norm == pytest.approx(expected_norm, rel=1e-12)
    assert_trees_close(actual["state"], expected["state"], 1e-6)
    assert_trees_close(actual["params"], expected["params"], TOLERANCE["bfloat16"])


@every_option
def test_many_tensors_with_different_step_counts_and_layouts(lib, name, settings):
    def run(lib):
        rng = np.random.default_rng(0)

        def arrays(poison=1):
            made = [
                lib.array(rng.normal(size=(i % 3 + 1, 4)) * poison, "float32") for i in range(30)
            ]
            return [(array, array.T, array[:, ::2])[i // 10] for i, array in enumerate(made)]

        opt = getattr(ga, name)(arrays(), lr=0.01, **settings)
        opt.step([grad if i % 2 else None for i, grad in enumerate(arrays())])
        for poison in (1, math.nan, 1):
            opt.step(arrays(poison), grad_scale=2)
        return snapshot(opt)

    assert_trees_close(*on_both(lib, run), 3 * TOLERANCE["float32"])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("magnitude", [1, 2.0**-16])
def test_stochastic_rounding_draws_the_cpus_numbers(lib, dtype, transposed, magnitude):
    def run(lib):
        rng = np.random.default_rng(0)
        param = lib.array(rng.normal(size=(130, 130)) * magnitude, dtype)
        # A rate that is a power of two leaves no room for a fused multiply-add to differ.
        opt = ga.SGD(param.T if transposed else param, 2.0**-9, stochastic_rounding=True, seed=5)
        for poison in (1, math.nan, 1):
            grad = lib.array(rng.normal(size=(130, 130)) * magnitude * poison, "float32")
            opt.step(grad.T if transposed else grad, grad_scale=1)
        return host(param)

    assert_equal(*on_both(lib, run))


@pytest.mark.parametrize("order", [1, 2, math.inf])
@pytest.mark.parametrize(
    ("dtype", "magnitude"),
    [("float32", 1e20), ("float32", 1e-30), ("float64", 1e200), ("float64", 1e-200)],
)
def test_norms_of_extreme_values(lib, order, dtype, magnitude):
    rng = np.random.default_rng(0)
    arrays = [(rng.normal(size=n) * magnitude).astype(dtype) for n in (3 * BLOCK_ELEMENTS, 0, 7)]
    relative = np.concatenate([arrays[0][1:], arrays[2][::2]]).astype("f8") / magnitude
    long, empty, short = map(lib.array, arrays)
    grads = ga.Gradients([long[1:], empty, short[::2]])
    assert grads.norm(order) / magnitude == pytest.approx(np.linalg.norm(relative, order), 1e-12)
    for place, bad in ((BLOCK_ELEMENTS + 5, math.inf), (-1, math.nan)):
        long[place] = bad
        assert_equal(grads.norm(order), bad)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [3, 70])
@pytest.mark.parametrize("sparse", [(True, True), (True, False), (False, True), (False, False)])
def test_row_adagrad_with_every_option(lib, dtype, width, sparse):
    def run(lib):
        rng = np.random.default_rng(0)
        # The bias is a column of the table's own memory.
        memory = lib.array(rng.normal(size=(40, width + 2)), dtype)
        params = {"table": memory[:, :width], "bias": memory[:, width]}
        opt = ga.RowAdagrad(params, 0.1, decay=0.9, biases={"table": "bias"})
        for poison, mask_dtype in ((1, "bool"), (math.nan, "float32"), (1, "int64")):
            grads = {}
            for (name, param), is_sparse in zip(params.items(), sparse, strict=True):
                values = lib.array(rng.normal(size=(50, *param.shape[1:])) * poison, dtype)
                rows = ga.SparseRows(lib.array(rng.zipf(1.3, 50) % 40), values, param.shape)
                grads[name] = rows if is_sparse else lib.array(host(rows), dtype)
            mask = lib.array(rng.integers(0, 4, 40), mask_dtype)
            opt.step(grads, grad_scale=4, max_norm=3, row_mask={"table": mask})
        return {"memory": host(memory), **on_host(opt.state_dict())}

    assert_trees_close(*on_both(lib, run), TOLERANCE[dtype])


@pytest.mark.parametrize("name", ["AdamW", "SGD", "RowAdagrad"])
def test_a_step_invalidates_a_pending_backward_pass(lib, name):
    if lib.name != "torch":
        pytest.skip("only torch has version counters")
    param = torch.nn.Parameter(lib.array([1.0, 2.0]))
    loss = (param * param).sum()
    getattr(ga, name)(param).step(lib.array([1.0, 1.0]))
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()
    params = [torch.nn.Parameter(lib.array([1.0, 2.0])) for _ in range(20)]
    loss = (params[-1] * params[-1]).sum()
    getattr(ga, name)(params).step([lib.array([1.0, 1.0])] * 20, grad_scale=2)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


@pytest.mark.parametrize("name", ["SGD", "Adam", "RowAdagrad"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_float32_factor_on_the_device_as_grad_scaler_has_it(lib, name, dtype):
    settings = {} if name == "SGD" else {"eps": 1}
    opt, twin = (getattr(ga, name)(lib.array([1, 2], dtype), 1, **settings) for _ in range(2))
    for finite in (False, True):
        (update,) = opt._plan({"x": lib.array([4, 8], dtype)}, opt.lr)
        update.apply(Scaling(lib.array(0.25, "float32"), lib.array(finite)))
    twin.step(lib.array([1, 2], dtype))
    assert_trees_close(snapshot(opt), snapshot(twin), 1e-7)


def test_odd_tensors(lib):
    if lib.name != "torch":
        pytest.skip("these are torch's")
    values = lib.array(np.arange(1, 25).reshape(1, 2, 3, 4), "float32")
    negated, expanded = torch._neg_view(-values), values[0, 0, 0, 0].expand(values.shape)
    last = values.contiguous(memory_format=torch.channels_last)
    for param, grad in [(last, last), (last, values), (values, negated), (values, expanded)]:
        opt = ga.Adam(torch.zeros_like(param), lr=1, eps=1)
        assert opt.step(grad, grad_scale=1).grad_norm == pytest.approx(float(grad.norm()))
        assert_close(opt.params, -grad / (grad + 1), 1e-5)
    opt.params.data = opt.params.data.double()
    opt.step(expanded, grad_scale=1)
    assert_close(opt.params, -expanded, 1e-4)


@pytest.mark.parametrize("combined", [False, True])
def test_gradients_that_overlap_parameters_are_read_first(lib, combined):
    memory = lib.array([1.0, 2.0, 4.0, 8.0])
    params = {"a": memory[:2], "b": memory[2:]}
    members = [ga.Adam({name: param}, lr=1, eps=1) for name, param in params.items()]
    opt = ga.combine(*members) if combined else ga.Adam(params, lr=1, eps=1)
    opt.step({"a": memory[1:3], "b": memory[:2]})
    assert_close(memory, [1 - 2 / 3, 2 - 4 / 5, 4 - 1 / 2, 8 - 2 / 3], 1e-5)


@on_simulated_kernels
def test_the_kernels_do_the_work_in_few_launches(lib):
    params = [lib.array(np.ones((3, 2)), "float32").T for _ in range(50)]
    assert ga.runtime_info(params[0]).backend == "cuda"
    ga.SGD(params, lr=0.25, momentum=0.9).step([param + 1 for param in params])
    assert cuda_on_host.launches == {"dense_step": 2, "count_steps": 1}
    assert ga.Gradients(params).norm(1) == 150
    table = lib.array(np.zeros((3, 2)), "float32")
    ga.RowAdagrad(table, lr=1).step(ga.SparseRows([2, 2], params[0].T[:2], (3, 2)))
    assert_equal(table, [[0, 0], [0, 0], [-1, -1]])
    assert cuda_on_host.launches == {
        "dense_step": 2,
        "count_steps": 2,
        "block_norms": 2,
        "sum_repeats": 1,
        "row_adagrad_float32": 1,
    }


@pytest.mark.parametrize("lib", [Lib("numpy", "cuda")], indirect=True, ids=str)
def test_negative_strides_as_cupy_has_them(lib):
    memory, grad = np.zeros((3, 2)), np.array([[1.0, 1.0], [2.0, 2.0], [0.0, 0.0]])
    ga.SGD(memory[::-1], lr=1).step(grad)
    ga.RowAdagrad(memory[::-1], lr=1).step(ga.SparseRows([0, 1, 2], grad[::-1], (3, 2)))
    assert_close(memory, [[-1, -1], [-3, -3], [-1, -1]])


@pytest.mark.parametrize("count", [0, 1, 32, 33, 1000])
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_sums_of_repeats_within_and_across_spans(lib, count, dtype):
    rng = np.random.default_rng(0)
    # Runs that end on a span's edge, fill a span, and cross several. Whole numbers sum exactly.
    runs = np.repeat(np.arange(8), [32, 32, 31, 2, 95, 1, 64, 300])
    indices = rng.permutation(np.concatenate([runs, 8 + rng.zipf(1.5, 443) % 40])[:count])
    rows = rng.integers(-3, 4, (count, 35)).astype(dtype)
    expected, given = np.zeros((50, 35)), lib.array(rows)
    np.add.at(expected, indices, rows)
    gradient = ga.SparseRows(lib.array(indices), given, (50, 35))
    merged = gradient.coalesce()
    assert_equal(merged.indices, np.unique(indices))
    assert_equal(merged.values, expected[np.unique(indices)])
    assert_equal(given, rows)
    info = ga.RowAdagrad(lib.array(expected)).step(gradient, max_norm=1)
    assert info.grad_norm == pytest.approx(np.linalg.norm(expected), 1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fused_lbfgs_vectors_match_the_portable_ones(lib, dtype):
    if ga.runtime_info(lib.array([0.0])).backend != "cuda":
        pytest.skip("these are fused kernels")
    size, pairs = BLOCK_ELEMENTS + 300, 35  # more pairs than one launch takes

    def run(lib, kind):
        rng = np.random.default_rng(0)
        x, old, *steps = (lib.array(row, dtype) for row in rng.normal(size=(pairs + 2, size)))
        gradient = lib.array(rng.normal(size=2 * size), dtype)[::2]
        curvatures = lib.array(rng.uniform(1, 2, size), dtype)
        vectors, changes = kind(x), [step * curvatures for step in steps]
        products = np.triu(
            np.stack(list(map(host, steps))) @ np.stack(list(map(host, changes))).T
        ).T
        found = vectors.direction(
            steps, changes, products.astype("f8"), 2, gradient, 0.7, *[None] * 3
        )
        moved = vectors.advance(x, found[0], 0.5, None)
        learnt = vectors.difference(x, moved[1], old, gradient, 0.7, None, None, None)
        slope = vectors.slope(x, found[0], 0.5, None, gradient)
        gradient[-1] = math.nan
        _, _, *poisoned = vectors.arrive(x, gradient)
        return dict(enumerate((*found, *moved, *learnt, slope, *poisoned)))

    assert_trees_close(run(lib, CudaVectors), run(NUMPY, PortableVectors), 10 * TOLERANCE[dtype])
