"""What the first release pickled still loads whole, and carries on as it did there."""

import io
import lzma
import pickle
from pathlib import Path

import pytest
from pickle_cases import CASES
from processes import python

import gradarray as ga

with lzma.open(Path(__file__).parent / "fixtures" / "pickles_v1.xz") as file:
    PINNED = pickle.load(file)


def assert_same(found, expected):
    """Floats may differ by the rounding of another instruction set."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key, value in expected.items():
            assert_same(found[key], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-5, abs=1e-7)
    else:
        assert found == expected


def instances_in(root):
    """The objects of gradarray's classes that a pickle of `root` would hold."""
    found = []

    class Collector(pickle.Pickler):
        def persistent_id(self, value):
            if type(value).__module__.startswith("gradarray."):
                found.append(value)

    Collector(io.BytesIO()).dump(root)
    return found


def attributes_of(value):
    slots = (name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ()))
    return {name for name in (*getattr(value, "__dict__", ()), *slots) if hasattr(value, name)}


@pytest.mark.parametrize("name", PINNED)
def test_it_carries_on_as_in_the_release(name):
    data, expected = PINNED[name]
    assert_same(CASES[name].use(pickle.loads(data)), expected)


@pytest.mark.parametrize("name", [name for name in PINNED if not name.startswith("state of")])
def test_it_has_every_attribute_of_one_pickled_today(name):
    today = instances_in(pickle.loads(pickle.dumps(CASES[name].make())))
    for value in instances_in(pickle.loads(PINNED[name][0])):
        peers = [attributes_of(peer) for peer in today if type(peer) is type(value)]
        assert [a for a in set.intersection(*peers) if not hasattr(value, a)] == []


def test_a_released_optimizer_can_move_to_a_checkpoint(tmp_path):
    params, opt = pickle.loads(PINNED["Adam on numpy"][0])
    ga.save(tmp_path / "run.safetensors", params=params, optimizer=opt)
    expected = params["table"].tolist()
    params["table"][:] = 0
    ga.load(tmp_path / "run.safetensors", params=params, optimizer=opt)
    assert params["table"].tolist() == expected


def test_a_pickle_may_be_the_first_to_import_the_package():
    code = f"""
        import pickle
        params, opt = pickle.loads({PINNED["LBFGS on numpy"][0]!r})
        print(type(opt).__name__, opt.params is params.tree)
    """
    assert python(code) == "LBFGS True"


@pytest.mark.parametrize("name", ["Gradients", "Parameters", "SparseRows", "Result", "StopReason"])
def test_classes_of_data_keep_the_names_by_which_torch_load_admits_them(name):
    released = {"SparseRows": "_sparse", "Gradients": "_gradients", "Parameters": "_parameters"}
    assert getattr(ga, name).__module__ == f"gradarray.{released.get(name, '_optim.lbfgs.result')}"
