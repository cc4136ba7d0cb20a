import contextlib
import os
from pathlib import Path

import absent
import cuda_on_host
import pytest
import threadpoolctl
from hypothesis import HealthCheck, settings
from libraries import CPU_LIBS, GPU_LIBS, JAX, NUMPY, TORCH

import gradarray as ga

# Files whose tests reach the kernels without the `lib` fixture.
KERNEL_TESTS = ("test_mixed_precision", "test_row_adagrad", "test_sparse", "test_softmax_kernels")
if "torch" in absent.ABSENT:
    collect_ignore = ["test_docs.py", "torch_adapter"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="set `lib` to CuPy and torch CUDA")


def pytest_configure(config):
    if absent.ABSENT:
        config.pluginmanager.register(absent.Plugin())
    config.addinivalue_line("markers", "device_backends: `lib` is only those that serve a GPU")


@pytest.fixture(scope="session", autouse=True)
def _one_thread_for_the_peers():
    # Their idle threads spin, which slows parallel test processes many times over.
    if "torch" not in absent.ABSENT:
        import torch

        torch.set_num_threads(1)
    with threadpoolctl.threadpool_limits(1):
        yield


def pytest_generate_tests(metafunc):
    """`lib` runs a test on every mutable library and backend; `any_lib` adds JAX."""
    choices = CPU_LIBS, [*CPU_LIBS, JAX]
    if metafunc.config.getoption("gpu"):
        choices = GPU_LIBS, GPU_LIBS
    elif metafunc.definition.get_closest_marker("device_backends"):
        choices = ([lib for lib in CPU_LIBS if lib.backend in ("torch", "cuda")],) * 2
    for fixture, libs in zip(("lib", "any_lib"), choices, strict=True):
        marks = metafunc.definition.iter_markers("parametrize")
        chosen_by_test = any(mark.args[0] == fixture for mark in marks)
        if fixture in metafunc.fixturenames and not chosen_by_test:
            metafunc.parametrize(fixture, libs, ids=str, indirect=True)


def pytest_collection_modifyitems(items):
    for item in items:
        arguments = item.callspec.params if hasattr(item, "callspec") else {}
        lib = arguments.get("lib") or arguments.get("any_lib")
        if lib in (NUMPY, TORCH) or (lib is None and item.path.stem in KERNEL_TESTS):
            item.add_marker("kernels")


def _selected(request):
    lib = request.param
    absent.skip_without(lib.name)
    simulated = lib.backend == "cuda" and not lib.on_gpu
    with cuda_on_host.installed(lib.name) if simulated else contextlib.nullcontext():
        ga.set_backend(lib.backend)
        yield lib
        ga.set_backend("auto")


lib = pytest.fixture(_selected, name="lib")
any_lib = pytest.fixture(_selected, name="any_lib")


@pytest.fixture
def restore_threads():
    before = ga.runtime_info().num_threads
    yield
    ga.set_num_threads(before)


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets."""
    if not os.environ.get("GRADARRAY_DATA"):
        pytest.skip("set GRADARRAY_DATA to the folder of public data sets to run this test")
    return Path(os.environ["GRADARRAY_DATA"]).resolve()
