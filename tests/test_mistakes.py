"""Likely slips get the library's own error, which names the cause."""

import io

import numpy as np
import pytest
import torch
from processes import python

import gradarray as ga
import gradarray.torch

TABLE = np.ones((3, 2))

MISTAKES = {
    "has no shape yet": lambda: ga.Adam(torch.nn.LazyLinear(3).named_parameters()),
    "unknown parameters": lambda: ga.RowAdagrad(TABLE).accumulator(TABLE),
    "equal lengths": lambda: ga.SparseRows([[1], [1, 2]], np.ones(2), (3,)),
    "lists of indices": lambda: ga.embedding(TABLE, [[1], [1, 2]]),
    "names takes strings, got NoneType": lambda: ga.Gradients({"w": TABLE}).retain(None),
    "frozen takes strings, got ndarray": lambda: ga.Parameters({"w": TABLE}, frozen=TABLE),
    "file's name, got BytesIO": lambda: ga.save(io.BytesIO(), params=TABLE),
    "file's name, got int": lambda: ga.load(987),
    "max_norm cannot be set on SGD": lambda: setattr(ga.SGD(TABLE), "max_norm", 1),
    "max_norm cannot be set on LBFGS": lambda: setattr(ga.LBFGS(TABLE), "max_norm", 1),
    "decay cannot be set": lambda: setattr(ga.combine(ga.RowAdagrad(TABLE)), "decay", 0.5),
    "write argnums=1": lambda: ga.grad(np.dot, 1),
    "being a NumPy scalar": lambda: ga.Adam({"mu": TABLE.mean()}),
    "pass named_parameters": lambda: ga.SGD(torch.nn.Linear(1, 1).parameters()).step({"w": TABLE}),
    r"write np.array\(3.5\)": lambda: ga.Adam({"mu": 3.5}),
    "optimizers of gradarray.torch": lambda: ga.Adam([{"params": [torch.ones(1)], "lr": 0.1}]),
    "pair from value_and_grad": lambda: ga.SGD({"w": TABLE}).step((1.0, {"w": TABLE})),
    "'0', '1'.*its second item": lambda: ga.SGD(TABLE).step(ga.value_and_grad(np.sum)(TABLE)),
    "biases={table: bias}": lambda: ga.RowAdagrad({"w": TABLE, "b": np.ones(3)}, biases={"b": "w"}),
    "each starts at zero": lambda: ga.define_optimizer(state={"variance": 1e-6}),
    "not a mask": lambda: ga.Parameters({"a": TABLE}, frozen={"a": False}),
    "must be real": lambda: ga.vjp(np.sin, TABLE)[1](1j * TABLE),
    "closure must be a function": lambda: gradarray.torch.LBFGS([torch.ones(1)]).step(None),
    "list of sequences": lambda: ga.grad(lambda x: x[[[0], [1]]].sum())(torch.ones(2, 2)),
    "retstep": lambda: ga.grad(lambda x: np.linspace(x, 1, retstep=True))(0.5),
    "plain array.*jac": lambda: ga.minimize(lambda x: np.zeros(2).fill(x[0]), [1.0]),
    "mapping, got NoneType": lambda: gradarray.torch.SGD([torch.ones(1)]).load_state_dict(None),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_the_cause_is_named(message):
    with pytest.raises(ga.GradArrayError, match=message):
        MISTAKES[message]()


def test_a_sharded_parameter_is_refused():
    code = """
        import jax, gradarray as ga
        sharding = jax.NamedSharding(jax.make_mesh((2,), ("a",)), jax.P("a"))
        try:
            ga.Adam({"w": jax.device_put(jax.numpy.ones(4), sharding)})
        except ga.InvalidArgumentError as error:
            print(error)
    """
    two_devices = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    assert python(code, **two_devices).startswith("'w' is sharded")


def test_clipping_asked_of_one_group_is_warned_about():
    with pytest.warns(UserWarning, match="max_norm in a group has no effect"):
        gradarray.torch.SGD([{"params": [torch.ones(1)], "max_norm": 1.0}])


def test_a_scaler_warns_of_a_step_that_could_not_skip():
    with pytest.warns(UserWarning, match="had no grad_scale"):
        ga.LossScaler().update(ga.SGD(TABLE).step({}, max_norm=1))


def test_a_subclass_may_have_attributes_of_its_own():
    opt = type("Counted", (ga.SGD,), {"__module__": "mine"})(TABLE)
    opt.calls = 1
    assert opt.calls == 1


@pytest.mark.parametrize(
    ("optimizer", "params"),
    [
        (ga.RowAdagrad, np.ones((2, 2), "i1")),
        (ga.LBFGS, np.array([1, 2])),
        (ga.SGD, ga.Parameters(np.ones(2), "x")),
        (ga.AdamW, iter([])),
    ],
)
def test_an_optimizer_with_nothing_to_train_warns(optimizer, params):
    with pytest.warns(UserWarning, match="nothing to train") as caught:
        optimizer(params)
    assert [warning.filename for warning in caught] == [__file__]


def step_with_ones(opt, tree):
    grads = {name: np.ones_like(leaf) for name, leaf in ga.Parameters(tree).items()}
    return opt.step((lambda _: (1.0, grads)) if isinstance(opt, ga.LBFGS) else grads)


MAKERS = [ga.AdamW, ga.LBFGS, lambda tree: ga.combine(ga.RowAdagrad(tree, lr=0.1))]


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("steps_before", [0, 2])
@pytest.mark.parametrize("name", ["a", "b.1", "c.0.d"])
def test_a_parameter_that_was_replaced_in_its_tree(make, steps_before, name):
    tree = {"a": np.ones((2, 2)), "b": [None, np.ones((2, 2))], "c": ({"d": np.ones((2, 2))},)}
    opt = make(tree)
    for _ in range(steps_before):
        step_with_ones(opt, tree)
    node, key = {"a": (tree, "a"), "b.1": (tree["b"], 1), "c.0.d": (tree["c"][0], "d")}[name]
    node[key] = node[key] / 2
    with pytest.warns(UserWarning, match=f"in place of '{name}', and .* trains the old") as caught:
        step_with_ones(opt, tree)
    assert [warning.filename for warning in caught] == [__file__]
    step_with_ones(opt, tree)


@pytest.mark.parametrize("make", MAKERS)
def test_changes_to_a_tree_that_leave_its_training_alone(make):
    tree = {"a": np.ones((2, 2)), "b": [np.ones((2, 2))], "ids": np.arange(2)}
    opt, floats = make(tree), {"a": tree["a"], "b": tree["b"]}
    step_with_ones(opt, floats)
    tree["a"] /= 2
    tree["a"], tree["b"], tree["ids"] = tree["a"][...], [*tree["b"]], np.arange(2)
    before = tree["a"].copy()
    step_with_ones(opt, floats)
    assert (tree["a"] < before).all()
