import pytest
import torch
from adapter_twins import Run, assert_same, backend  # noqa: F401

import gradarray as ga
import gradarray.torch as gat


class Wrapper(torch.Tensor):
    """A subclass that holds no memory of its own, as a distributed or quantized tensor."""

    def __new__(cls, size):
        return cls._make_wrapper_subclass(cls, (size,), dtype=torch.float64)

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise NotImplementedError(func)


def rows_out_of_range(run):
    run.params[3].grad = torch.sparse_coo_tensor(
        [[5]], [1.0], (2,), dtype=torch.float64, check_invariants=False
    )


def misshapen_state(run):
    record = run.opt.state[run.params[3]]
    record[next(key for key in reversed(record) if key != "step")] = torch.ones(1)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("name", ["AdamW", "RowAdagrad"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda run: run.opt.param_groups[1].update(lr=float("nan")), "lr"),
        (lambda run: run.opt.param_groups[1].update(eps=-1), "eps"),
        (lambda run: setattr(run.opt, "max_norm", -1), "max_norm"),
        (lambda run: setattr(run.params[3], "grad", Wrapper(2)), "gradient .* is a Wrapper"),
        (rows_out_of_range, "group 1, parameter 1"),
        (misshapen_state, "group 1, parameter 1.* shape"),
    ],
)
def test_a_fault_in_the_last_group_leaves_the_first_alone(name, damage, message):
    run = Run(getattr(gat, name), {})
    run.train([0])
    del run.opt.state[run.params[0]]
    run.backward(1)
    damage(run)
    before = [[param.detach().clone() for param in run.params], run.snapshot()[1]]
    with pytest.raises(ga.GradArrayError, match=message):
        run.opt.step()
    assert_same(run.snapshot(), before)


@pytest.mark.parametrize("name", [name for name in gat.__all__ if name != "adapt"])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Wrapper(2), "Wrapper"),
        (lambda: torch.ones(2, dtype=torch.complex64), "complex64"),
        (lambda: torch.ones(2).to_sparse(), "sparse_coo"),
        (lambda: torch.ones(1).expand(2), "share memory"),
    ],
)
def test_tensors_that_cannot_be_served_are_named(name, make, message):
    with pytest.raises(ga.InvalidArgumentError, match=f"head.weight.*{message}"):
        getattr(gat, name)([("head.weight", make().requires_grad_())])


def test_a_parameter_is_checked_when_it_thaws():
    memory = torch.ones(3)
    params = torch.nn.Parameter(memory[:2]), torch.nn.Parameter(memory[1:], requires_grad=False)
    opt = gat.SGD(params, lr=1)
    params[0].grad = torch.ones(2)
    opt.step()
    params[1].grad = torch.ones(2)
    with pytest.raises(ga.InvalidArgumentError, match="overlap"):
        opt.step()
    assert memory.tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    "options", [{"lr": -1}, {"betas": (0.9, 1)}, {"capturable": True}, {"differentiable": True}]
)
def test_bad_options_are_refused_and_add_no_group(options):
    (option,) = options
    with pytest.raises(ValueError, match=option):
        gat.Adam([torch.ones(1)], **options)
    opt = gat.Adam([torch.ones(1)])
    with pytest.raises(ValueError, match=option):
        opt.add_param_group({"params": [torch.ones(1)], **options})
    assert len(opt.param_groups) == 1


def test_bad_biases():
    table, other, bias, short = torch.ones(3, 2), torch.ones(3, 2), torch.ones(3), torch.ones(2)
    for biases, message in [
        ({table: torch.ones(3)}, "one parameter group"),
        ({"table": "bias"}, "one parameter group"),
        ({table: short}, "must have shape"),
        ({bias: short}, "two or more axes"),
        ({table: bias, other: bias}, "twice"),
    ]:
        with pytest.raises(ValueError, match=message):
            gat.RowAdagrad([table, other, bias, short], biases=biases)


def test_integer_parameters_alone_draw_a_warning():
    with pytest.warns(UserWarning, match="nothing to train"):
        gat.RowAdagrad([torch.ones(2, 2, dtype=torch.int8)])


def test_an_added_group_must_not_overlap_an_earlier_one():
    memory = torch.ones(3)
    opt = gat.SGD([torch.nn.Parameter(memory[:2])])
    with pytest.raises(ga.InvalidArgumentError, match="overlap"):
        opt.add_param_group({"params": [torch.nn.Parameter(memory[1:])]})
    opt.add_param_group({"params": [torch.nn.Parameter(memory[2:])]})
    assert len(opt.param_groups) == 2


def test_a_parameter_belongs_to_one_group():
    groups = [{"params": [torch.ones(1)]} for _ in range(3)]
    with pytest.raises(ValueError, match="more than one parameter group"):
        gat.SGD([*groups, {"params": groups[1]["params"]}])
    opt = gat.SGD(groups)
    with pytest.raises(ValueError, match="more than one parameter group"):
        opt.add_param_group({"params": groups[1]["params"]})
    assert len(opt.param_groups) == 3
