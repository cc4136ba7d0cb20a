"""The compiled path: which memory it takes, threads and forks."""

import os
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from libraries import FLOATS, JAX, NUMPY, STRICT, TORCH, assert_close, assert_equal
from processes import python
from snapshots import assert_same, snapshot

import gradarray as ga
from gradarray._ext import views


def test_runtime_info():
    served = [
        np.ones(1),
        torch.nn.Parameter(torch.ones(1).bfloat16()),
        STRICT.array([1.0]),
        JAX.array([1.0]),
    ]
    assert [ga.runtime_info(a).backend for a in served] == ["cpu", "cpu", "portable", "portable"]
    ga.set_backend("portable")
    assert ga.runtime_info().backend == "portable"
    ga.set_backend("auto")
    with pytest.raises(ga.InvalidArgumentError, match="fastest"):
        ga.set_backend("fastest")
    with pytest.raises(ga.InvalidScalarError):
        ga.set_num_threads(0)


def test_environment_picks_instruction_set_and_threads():
    code = "import gradarray as ga; i = ga.runtime_info(); print(i.instruction_set, i.num_threads)"
    assert python(code, GRADARRAY_INSTRUCTION_SET="baseline", OMP_NUM_THREADS="1,4") == "baseline 1"
    if hasattr(os, "sched_setaffinity"):
        pinned = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);" + code
        assert python(pinned, OMP_NUM_THREADS="64").endswith(" 1")


@pytest.mark.parametrize("imports", ["torch, gradarray as ga", "gradarray as ga, torch"])
@pytest.mark.skipif(sys.platform == "win32", reason="forks")
def test_either_import_order_and_a_fork_after_threads(imports):
    code = f"""
        import os, {imports}, numpy as np
        ga.set_num_threads(3)
        torch.ones(500, 500) @ torch.ones(500, 500)
        w, grad = torch.zeros(1_000_000), torch.ones(1_000_000)
        opt = ga.SGD(w, lr=1)
        opt.step(grad)
        if (child := os.fork()) == 0:
            opt.step(grad)
            os._exit(0 if (w.numpy() == -2).all() else 1)
        opt.step(grad)
        print(os.waitpid(child, 0)[1], w.max().item())
    """
    assert python(code) == "0 -2.0"


@pytest.mark.skipif(sys.platform == "win32", reason="forks")
def test_a_child_that_is_first_to_import_can_step():
    code = """
        import os, signal, torch
        torch.set_num_threads(2)
        w, grad = torch.zeros(1_000_000), torch.ones(1_000_000).exp().log()
        if (child := os.fork()) == 0:
            signal.alarm(60)
            import gradarray as ga
            ga.set_num_threads(2)
            ga.SGD(w, lr=1).step(grad)
            os._exit(0 if (w.numpy() < 0).all() else 1)
        print(os.waitpid(child, 0)[1])
    """
    assert python(code) == "0"


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads through /proc")
def test_tensors_run_on_torchs_threads_and_other_arrays_on_the_pool():
    code = """
        import os, torch, gradarray as ga
        torch.set_num_threads(3)
        ga.set_num_threads(2)
        w, grad = torch.zeros(1_000_000), torch.ones(1_000_000).exp()
        before = len(os.listdir("/proc/self/task"))
        for arrays in ((w, grad), (w.numpy(), grad.numpy())):
            ga.SGD(arrays[0], lr=1).step(arrays[1])
            print(len(os.listdir("/proc/self/task")) - before)
        print(w.equal(-2 * grad))
    """
    assert python(code).split() == ["0", "1", "True"]


def train(seed=0, before_each_step=lambda: None):
    rng = np.random.default_rng(seed)
    shapes = {"t": (3000, 37), "u": (3000, 37), "w": (150_001,), "v": (333,)}
    params = {name: rng.normal(size=shape).astype("f4") for name, shape in shapes.items()}
    params["v"] = params["v"].astype("f2")
    opt = ga.combine(
        ga.RowAdagrad({"t": params.pop("t")}), ga.AdamW(params, stochastic_rounding=True)
    )
    norms = []
    for _ in range(3):
        grads = {name: rng.normal(size=shape).astype("f4") for name, shape in shapes.items()}
        for name in "tu":
            grads[name] = ga.SparseRows(
                rng.integers(0, 3000, 9000), np.tile(grads[name], (3, 1)), shapes[name]
            )
        before_each_step()
        norms.append(opt.step(grads, max_norm=1).grad_norm)
    return {**snapshot(opt), "norms": norms}


def test_results_do_not_depend_on_the_thread_count(restore_threads):
    ga.set_num_threads(1)
    expected = train()
    for count in (2, 7):
        ga.set_num_threads(count)
        assert_same(train(), expected)


def test_workers_follow_the_callers_denormal_mode(restore_threads):
    ga.set_num_threads(3)
    w, tiny = np.zeros(4_000_000, "f4"), np.full(4_000_000, 1e-40, "f4")
    opt = ga.SGD(w, lr=1)
    opt.step(w + 0)  # the workers exist before the mode changes
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush denormals")
    try:
        opt.step(tiny)
    finally:
        torch.set_flush_denormal(False)
    assert not w.any()


def test_separate_optimizers_in_separate_threads(restore_threads):
    ga.set_num_threads(3)
    together = threading.Barrier(4, timeout=60)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda seed: train(seed, together.wait), range(4))
    assert_same(dict(enumerate(results)), {seed: train(seed) for seed in range(4)})


@pytest.mark.parametrize("kind", ["norm", "dense", "rows"])
def test_kernels_release_the_gil(kind):
    w, grad = np.zeros((4000, 500), "f4"), np.ones((4000, 500), "f4")
    dense, rows, grads = ga.Adam(w), ga.RowAdagrad(w), ga.Gradients(grad)
    call = {"norm": grads.norm, "dense": lambda: dense.step(grad), "rows": lambda: rows.step(grad)}[
        kind
    ]
    go, ran = threading.Event(), []
    thread = threading.Thread(target=lambda: (go.wait(), ran.append(True)))
    interval = sys.getswitchinterval()
    thread.start()
    # The other thread can now run only if this one gives up the GIL by itself.
    sys.setswitchinterval(1000)
    try:
        go.set()
        for _ in range(2000):
            if ran:
                break
            call()
        assert ran
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_memory_stays_flat_over_100_000_steps():
    w, table = torch.zeros(3), np.zeros((4, 2))
    dense, rows = ga.Adam(w), ga.RowAdagrad(table)
    grad, sparse = torch.ones(3), ga.SparseRows([1, 1], np.ones((2, 2)), (4, 2))

    def run(steps):
        for step in range(steps):
            dense.step(grad, max_norm=1) if step % 10 else rows.step(sparse, max_norm=1)
        return tracemalloc.get_traced_memory()[0], sys.getrefcount(w), sys.getrefcount(table)

    tracemalloc.start()
    early, late = run(1000), run(100_000)
    tracemalloc.stop()
    assert late[0] - early[0] < 20_000
    assert late[1:] == early[1:]


@pytest.mark.parametrize("backend", ["auto", "portable"])
@pytest.mark.parametrize("name", ["Adam", "RowAdagrad"])
@pytest.mark.parametrize("sparse", [False, True])
def test_backward_through_a_stale_graph_raises(name, sparse, backend, monkeypatch):
    monkeypatch.setattr("gradarray._backends._preference", backend)
    params = {n: torch.nn.Parameter(torch.ones(2, 2)) for n in ("stepped", "absent")}
    losses = {n: (p * p).sum() for n, p in params.items()}
    grad = torch.ones(2, 2)
    getattr(ga, name)(params).step({"stepped": grad.to_sparse(1) if sparse else grad})
    losses["absent"].backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        losses["stepped"].backward()


@pytest.mark.parametrize("cls", [ga.Adam, ga.RowAdagrad])
def test_no_pointer_is_kept_between_steps(cls):
    w = torch.nn.Parameter(torch.zeros(2, 2))
    opt, old = cls(w, lr=1), w.data
    w.data = torch.full((2, 2), 5.0)
    opt.step(torch.ones(2, 2))
    assert_close(w, np.full((2, 2), 4), 1e-5)
    assert not old.any()
    w.data = torch.zeros(900, 2)
    with pytest.raises(ga.InvalidArgumentError, match="make a new optimizer"):
        opt.step(torch.ones(900, 2))


def unaligned(values):
    array = np.zeros(values.nbytes + 1, "u1")[1:].view(values.dtype).reshape(values.shape)
    array[...] = values
    return array


ODD_ARRAYS = {
    "negated": lambda v: torch._neg_view(torch.tensor(-v)),
    "big-endian": lambda v: v.astype(">f4"),
    "unaligned": unaligned,
    "nine axes": lambda v: v.reshape([2] * 9).copy(),
    "matrix": lambda v: v.reshape(2, -1).copy().view(np.matrix),
    "channels last": lambda v: (
        torch.tensor(v).reshape(2, 4, 8, 8).to(memory_format=torch.channels_last)
    ),
}


@pytest.mark.parametrize("kind", ODD_ARRAYS)
@pytest.mark.parametrize("cls", [ga.SGD, ga.Adam, ga.RowAdagrad])
def test_odd_memory_gives_the_plain_result(kind, cls):
    values = np.linspace(1, 2, 512, dtype="f4")
    param, grad = ODD_ARRAYS[kind](values), ODD_ARRAYS[kind](values[::-1].copy())
    plain = values.reshape(param.shape).copy()
    cls(param, lr=0.1).step(grad, max_norm=9)
    cls(plain, lr=0.1).step(values[::-1].reshape(param.shape), max_norm=9)
    assert_close(param, plain)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("cls", [ga.Adam, ga.RowAdagrad])
def test_unaligned_memory_takes_the_kernels(cls, dtype):
    values = NUMPY.array(np.linspace(1, 2, 3000).reshape(100, 30), dtype)
    param, expected, rows = unaligned(values), values.copy(), np.arange(100)[::-1] // 2
    assert ga.runtime_info(param).backend == "cpu"
    for table, place in ((param, unaligned), (expected, np.copy)):
        opt = cls(table, lr=0.1)
        opt.step(place(values), max_norm=9)
        opt.step(ga.SparseRows(place(rows), place(values), table.shape), max_norm=9)
    assert_close(param, expected)


def test_broadcast_gradients_and_memory_maps(tmp_path):
    w = torch.zeros(3, 2000)
    ga.SGD(w, lr=1).step(torch.arange(3.0)[:, None].expand(3, 2000))
    assert_equal(w, np.repeat([[0], [-1], [-2]], 2000, 1))
    mapped = np.lib.format.open_memmap(tmp_path / "w.npy", "w+", "f4", (2,))
    assert ga.runtime_info(mapped).backend == "cpu"
    ga.SGD(mapped, lr=1).step(np.broadcast_to(np.float32(2), (2,)))
    mapped.flush()
    assert_equal(np.load(tmp_path / "w.npy"), [-2, -2])


def test_wrapper_subclasses_never_reach_the_kernels():
    from torch.testing._internal.two_tensor import TwoTensor

    param, grad = TwoTensor(torch.zeros(3), torch.zeros(3)), TwoTensor(torch.ones(3), torch.ones(3))
    assert ga.runtime_info(param).backend == "portable"
    ga.SGD(param, lr=1).step(grad)
    assert_equal(param.b, [-1] * 3)


@pytest.mark.parametrize("dtype", FLOATS)
def test_torch_without_a_dlpack_exchange_table(dtype):
    class OldTensor:
        is_neg = torch.Tensor.is_neg

    table = TORCH.array(np.zeros((2, 3)), dtype).T
    opt = ga.RowAdagrad(table, lr=1)
    bump = torch.autograd.graph.increment_version
    views.register_tensor_type(torch.Tensor, OldTensor, bump)
    try:
        assert ga.runtime_info(table).backend == "cpu"
        opt.step(ga.SparseRows([2], TORCH.array([[3, 3]], dtype), (3, 2)))
    finally:
        views.register_tensor_type(torch.Tensor, torch.Tensor, bump)
    assert_close(table, [[0, 0], [0, 0], [-1, -1]])
