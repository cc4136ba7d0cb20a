import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from libraries import CPU_LIBS, JAX

import gradarray as ga

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_generate_tests(metafunc):
    """`lib` runs a test on every mutable library and backend; `any_lib` adds JAX."""
    for fixture, libs in (("lib", CPU_LIBS), ("any_lib", [*CPU_LIBS, JAX])):
        marks = metafunc.definition.iter_markers("parametrize")
        chosen_by_test = any(mark.args[0] == fixture for mark in marks)
        if fixture in metafunc.fixturenames and not chosen_by_test:
            metafunc.parametrize(fixture, libs, ids=str, indirect=True)


def _selected(request):
    ga.set_backend(request.param.backend)
    yield request.param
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
