"""A portable step needs little scratch memory, and says so if it is left half done."""

import os
import sys
import tracemalloc

import numpy as np
import pytest
from optimizer_table import every_optimizer
from processes import python
from snapshots import assert_same, snapshot

import gradarray as ga
from gradarray._backends import portable, scratch


@pytest.fixture
def portable_backend():
    ga.set_backend("portable")
    yield
    ga.set_backend("auto")


@every_optimizer
@pytest.mark.parametrize("sparse", [False, True])
def test_blocks_give_the_same_bits(lib, monkeypatch, name, settings, sparse):
    def run():
        rng, dtype = np.random.default_rng(0), "float16" if lib.has("float16") else "float32"
        table = lib.array(rng.normal(size=(7, 3)), dtype)
        opt = getattr(ga, name)(table, lr=0.01, stochastic_rounding=True, **settings)
        for scale in (1, np.inf, 1):
            grad = lib.array(rng.normal(size=(7, 3)) * scale, "float32")
            rows = ga.SparseRows([6, 0, 2, 6, 3, 5, 0], grad, (7, 3))
            opt.step(rows if sparse else grad, grad_scale=2)
        return snapshot(opt)

    whole = run()
    monkeypatch.setattr(scratch, "HOST_BLOCK", 6)
    monkeypatch.setattr(scratch, "DEVICE_BLOCK", 6)
    assert_same(run(), whole)


@every_optimizer
@pytest.mark.usefixtures("portable_backend")
def test_the_reserve_covers_the_temporaries(monkeypatch, name, settings):
    table = np.ones((1 << 14, 64), "f2")
    opt, grad = getattr(ga, name)(table, stochastic_rounding=True, **settings), table.copy()
    monkeypatch.setattr(portable, "reserve", lambda _: None)
    tracemalloc.start()
    opt.step(grad)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < scratch._TEMPORARIES * scratch.HOST_BLOCK * 4


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space through /proc")
@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer holds freed memory back")
def test_a_step_is_whole_or_not_begun_under_a_memory_limit():
    code = """
        import resource, numpy as np, gradarray as ga

        ga.set_backend("portable")
        params = {"small": np.zeros(4, "f4"), "large": np.zeros(1 << 23, "f4")}
        grads = {name: np.ones_like(param) for name, param in params.items()}
        opt = ga.combine(*(ga.Adam({name: param}) for name, param in params.items()))
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        for megabytes in (1, 24):
            resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), -1))
            try:
                opt.step(grads)
            except MemoryError:
                print("refused")
            print(params["small"][0] < 0, params["large"][-1] < 0)
    """
    assert python(code).split() == ["refused", "False", "False", "True", "True"]


@pytest.mark.parametrize("kind", [MemoryError, RuntimeError])
@pytest.mark.usefixtures("portable_backend")
def test_an_error_while_writing_says_what_it_has_left(monkeypatch, kind):
    def fail(*_):
        raise kind("out of memory")

    monkeypatch.setattr(portable.elementwise, "write_rows", fail)
    with pytest.raises(kind, match="the step is half done"):
        ga.SGD(np.zeros(1)).step(np.ones(1))
