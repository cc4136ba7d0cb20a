"""What `import gradarray` loads at once, and what it leaves until first use."""

import ast
import inspect

import pytest
from processes import python

import gradarray as ga


def test_no_part_loads_another_array_library():
    loaded = python("import sys; from gradarray import *; print(*sys.modules)").split()
    others = {
        "torch",
        "cupy",
        "jax",
        "scipy",
        "ml_dtypes",
        "numpy.random",
        "array_api_compat.numpy",
    }
    assert "gradarray._solvers" in loaded
    assert others.isdisjoint(loaded)


def test_large_parts_wait_until_they_are_used():
    code = """
        import sys, gradarray as ga
        parts = "_optim", "_checkpoint", "_autodiff"
        for name in ("Gradients", "Adam", "save", "grad"):
            getattr(ga, name)
            print(sum(f"gradarray.{part}" in sys.modules for part in parts))
    """
    assert python(code).split() == ["0", "1", "2", "3"]


def test_threads_may_be_first_to_use_any_name_at_once():
    code = """
        import sys, threading, gradarray as ga
        from concurrent.futures import ThreadPoolExecutor
        sys.setswitchinterval(1e-5)
        together = threading.Barrier(len(ga.__all__))
        def use(name):
            together.wait()
            return getattr(ga, name).__name__
        with ThreadPoolExecutor(len(ga.__all__)) as pool:
            print(*pool.map(use, ga.__all__))
    """
    assert python(code).split() == ga.__all__


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'Adamm'"):
        _ = ga.Adamm


def test_type_checkers_see_the_same_names():
    imports = (n for n in ast.walk(ast.parse(inspect.getsource(ga))) if type(n) is ast.ImportFrom)
    assert (
        sorted(alias.asname for node in imports if node.module for alias in node.names)
        == ga.__all__
    )
