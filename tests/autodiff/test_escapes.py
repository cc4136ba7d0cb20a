"""Traced arrays do not outlive their call, and arrays with other arithmetic do not enter it."""

import dataclasses
from collections import UserDict, deque
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest

import gradarray as ga

X = np.array([[1.0, 2.0], [3.0, 4.0]])


@dataclasses.dataclass(frozen=True, slots=True)
class Box:
    w: object


def inside(holder):
    return holder.w if hasattr(holder, "w") else holder["w"]


@pytest.mark.parametrize(
    "hold", [Box, SimpleNamespace, UserDict, lambda w: MappingProxyType({"w": w})]
)
def test_containers_are_looked_into(hold):
    def f(x):
        holder = hold(w=x)
        return np.sum(inside(holder) * inside(ga.stop_gradient(holder))), holder

    gradient, aux = ga.grad(f, has_aux=True)(X)
    assert gradient.tolist() == X.tolist()
    assert type(inside(aux)) is np.ndarray


def test_aux_may_refer_to_itself():
    aux = SimpleNamespace()
    aux.me = aux
    assert ga.grad(lambda x: (x, aux), has_aux=True)(1.0)[1] is aux


def test_vjp_takes_any_mapping_and_refuses_a_dataclass():
    y, pullback = ga.vjp(lambda x: UserDict(w=2 * x), X)
    assert type(y["w"]) is np.ndarray
    assert pullback(y).tolist() == (4 * X).tolist()
    with pytest.raises(ga.InvalidArgumentError, match="Box"):
        ga.vjp(Box, X)


def test_stop_gradient_refuses_an_unknown_container():
    with pytest.raises(ga.InvalidArgumentError, match="deque"):
        ga.grad(lambda x: ga.stop_gradient([deque([x])]))(X)


def test_a_custom_operation_cannot_lose_an_array_inside_a_dataclass():
    f = ga.custom_vjp(lambda x, box: x * box.w)
    f.defvjp(lambda x, box: (x * box.w, None), lambda _, g: (g, None))
    with pytest.raises(ga.NotDifferentiableError):
        ga.grad(lambda x: f(x, Box(x)))(2.0)


@pytest.mark.parametrize("transform", [lambda f, x: ga.value_and_grad(f)(x), ga.vjp])
def test_a_value_cached_in_an_earlier_call_is_refused(transform):
    cache = {}

    def f(x):
        return cache.setdefault("loss", np.sum(x))

    transform(f, X)
    with pytest.raises(ga.TapeConsumedError):
        transform(f, X)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_np_matrix_is_refused():
    odd = np.matrix(X)
    for f, x in [(lambda x: x * odd, X), (lambda x: odd * x, X), (lambda x: x**2, odd)]:
        with pytest.raises(ga.NotDifferentiableError, match=r"np\.matrix"):
            ga.vjp(f, x)


def test_item_is_allowed_after_the_backward_pass():
    tape = ga.Tape()
    loss = tape.watch(X).sum()
    tape.backward(loss)
    assert loss.item() == 10
