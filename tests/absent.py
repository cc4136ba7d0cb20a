"""Skips the tests that need a library which is not installed, such as torch on some platforms.

A test file imports such a library as usual, and gets a `Placeholder`. That can be put in tables and
parameters while the tests are collected, and skips any test that uses it. It is never in
`sys.modules`, so gradarray sees that the library is absent. With all installed, nothing changes.
"""

import builtins
import contextlib
import importlib.util
import re
from pathlib import Path

import pytest

OPTIONAL = ("torch", "jax", "mpi4py")
ABSENT = {name for name in OPTIONAL if importlib.util.find_spec(name) is None}
TESTS = str(Path(__file__).parent)


class Placeholder:
    are_tests_running = False

    def __init__(self, library):
        self._library = library

    def _use(self, *arguments, **keywords):
        if Placeholder.are_tests_running:
            skip_without(self._library)
        return self

    def __getattr__(self, name):
        # pytest looks for its marks, and for wrapped functions, on all that a test file holds.
        if not Placeholder.are_tests_running and name.startswith(("_", "pytest")):
            raise AttributeError(name)
        return self._use()

    __call__ = __getitem__ = __neg__ = __add__ = __sub__ = __mul__ = __truediv__ = _use

    def __iter__(self):
        return iter([self._use()])

    def __mro_entries__(self, bases):
        def __new__(cls, *arguments, **keywords):
            return self._use()

        return (type("Placeholder", (), {"__new__": __new__}),)


def skip_without(library):
    if library in ABSENT:
        pytest.skip(f"needs {library}")


def skip_if_it_lacked_a_library(output):
    """For the output of a child process that failed."""
    for library in re.findall(r"No module named '(\w+)", output):
        skip_without(library)


def _placeholders(value):
    if type(value) is Placeholder:
        yield value
    elif type(value) in (tuple, list, dict):
        for item in value.values() if type(value) is dict else value:
            yield from _placeholders(item)


@contextlib.contextmanager
def _importing_placeholders():
    real_import = builtins.__import__

    def lenient_import(name, globals=None, locals=None, fromlist=(), level=0):
        try:
            return real_import(name, globals, locals, fromlist, level)
        except ModuleNotFoundError as error:
            if error.name in ABSENT and (globals or {}).get("__file__", "").startswith(TESTS):
                return Placeholder(error.name)
            raise

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(builtins, "__import__", lenient_import)
        yield


class Plugin:
    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self):
        with _importing_placeholders():
            result = yield
        Placeholder.are_tests_running = True
        return result

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item):
        for placeholder in _placeholders(item.callspec.params if hasattr(item, "callspec") else {}):
            placeholder()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self):
        try:
            return (yield)
        except ModuleNotFoundError as error:
            skip_without(error.name)
            raise
