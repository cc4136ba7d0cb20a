import collections

import numpy as np
import pytest
import torch

import gradarray as ga

Pair = collections.namedtuple("Pair", "left right")


def test_names_are_dotted_paths_in_insertion_order(any_lib):
    a, b, c, d = (any_lib.array([float(i)]) for i in range(4))
    tree = {"z": a, "enc": [{"w": b}, None, Pair(c, None)], 7: (d,)}
    params = ga.Parameters(tree)
    assert list(params) == ["z", "enc.0.w", "enc.2.left", "7.0"]
    assert params["enc.0.w"] is b
    assert params.tree is tree
    assert list(ga.Parameters(a)) == ["x"]


@pytest.mark.parametrize("wrap", [iter, list, dict, lambda pairs: dict(pairs).items()])
def test_named_pairs(wrap):
    module = torch.nn.Linear(2, 3)
    params = ga.Parameters(wrap(module.named_parameters()))
    assert params.tree == {"weight": module.weight, "bias": module.bias}
    assert params["weight"] is module.weight


def test_mapping_is_read_only_and_ignores_later_changes_to_the_tree():
    tree = {"w": np.ones(1)}
    params = ga.Parameters(tree)
    with pytest.raises(TypeError):
        params["w"] = np.ones(1)
    tree["v"] = np.ones(1)
    assert list(params) == ["w"]


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ({"a.b": np.ones(1), "a": {"b": np.ones(1)}}, "two leaves are named 'a.b'"),
        ({1: np.ones(1), "1": np.ones(1)}, "two leaves are named '1'"),
        ([("w", np.ones(1)), ("w", np.ones(1))], "two leaves are named 'w'"),
        ({"z": np.ones(1, complex)}, "'z'.*complex128"),
        ({"z": torch.ones(1, dtype=torch.cfloat)}, "'z'.*complex64"),
        ({"s": "text"}, "'s' must be an array, got str"),
        ({"s": torch.eye(2).to_sparse()}, "'s' must be dense"),
        ({"m": np.ma.ones(2)}, "masked"),
        (torch.nn.Linear(1, 1), "named_parameters"),
    ],
)
def test_bad_trees_are_refused(tree, message):
    with pytest.raises(ga.InvalidArgumentError, match=message):
        ga.Parameters(tree)


def test_a_tree_that_contains_itself_is_refused():
    tree = {}
    tree["self"] = tree
    with pytest.raises(ga.InvalidArgumentError, match="contains itself"):
        ga.Parameters(tree)


def test_ties_are_the_same_object_or_an_identical_view(lib):
    w = lib.array(np.ones((3, 3)))
    tree = {"a": w, "b": w, "view": w[...], "equal": lib.array(np.ones((3, 3))), "top": w[:2, :]}
    assert ga.Parameters(tree).trainable == ("a", "equal", "top")
    assert ga.Parameters({"w": w, "t": w.T}).trainable == ("w", "t")


def test_arrays_without_memory_are_not_tied_by_address():
    tree = [torch.empty(0), torch.empty(0), *(torch.empty(2, device="meta") for _ in range(2))]
    assert len(ga.Parameters(tree).trainable) == 4


def test_immutable_arrays_are_never_tied():
    import jax.numpy as jnp

    zeros, scalar = jnp.zeros(2), np.float32(1)
    assert len(ga.Parameters([zeros, zeros, scalar, scalar]).trainable) == 4


def test_frozen(lib):
    w = lib.array([1.0])
    tree = {
        "enc": [lib.array([1.0]), lib.array([1.0])],
        "w": w,
        "tied": w,
        "odd[0]": lib.array([1.0]),
        "count": lib.array([1]),
        "flag": lib.array([True]),
        "head": lib.array([1.0]),
    }
    params = ga.Parameters(tree, frozen=["enc.*", "tied", "odd[0]"])
    assert params.trainable == ("head",)
    assert len(params) == 8
    assert ga.Parameters(params, frozen="head").trainable == ()
    with pytest.raises(ga.InvalidArgumentError, match=r"'dec\.\*' matches no parameter"):
        ga.Parameters(tree, frozen="dec.*")


def test_requires_grad_freezes_only_nn_parameters_and_only_at_construction():
    off = torch.nn.Parameter(torch.ones(1), requires_grad=False)
    params = ga.Parameters({"off": off, "plain": torch.ones(1)})
    off.requires_grad_(True)
    assert params.trainable == ("plain",)
    assert ga.Parameters(params).trainable == ("plain",)


def test_nesting_cannot_thaw_a_parameter():
    inner = ga.Parameters({"w": np.ones(1)}, frozen="w")
    with pytest.raises(ga.InvalidArgumentError, match="'enc' is a Parameters with frozen names"):
        ga.SGD({"enc": inner})
    assert list(ga.Parameters({"enc": ga.Parameters(inner.tree)})) == ["enc.w"]
