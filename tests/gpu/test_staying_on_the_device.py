"""Device mix-ups and hidden reads, on devices that need no hardware.

A meta tensor has no values, so reading one raises. array-api-strict's second device refuses to
meet another, and what is read from it can be counted.
"""

import array_api_strict
import numpy as np
import pytest
import torch
from libraries import FLOATS, Lib, assert_close, assert_equal
from optimizer_table import every_optimizer, every_option
from torch.utils._python_dispatch import TorchDispatchMode

import gradarray as ga

META, DEVICE1 = Lib("torch", device="meta"), Lib("strict", device="device1")
SIZE = 5000


@pytest.fixture
def reads(monkeypatch):
    """The sizes of the arrays read from array-api-strict's second device."""
    sizes, kind = [], type(array_api_strict.zeros(1))

    def spy_on(name, method):
        def spy(array, *args, **options):
            if array.device == array_api_strict.Device("device1"):
                sizes.append(array.size)
            return method(array, *args, **options)

        monkeypatch.setattr(kind, name, spy)

    for name in ("__bool__", "__float__", "__int__", "__index__", "to_device"):
        spy_on(name, getattr(kind, name))
    return sizes


class Operations(TorchDispatchMode):
    """Records torch's operations, and those among them that take or give a CPU array."""

    def __init__(self):
        super().__init__()
        self.names, self.on_host, self.per_tensor = [], [], []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.names.append(function.__name__.partition(".")[0])
        leaves = torch.utils._pytree.tree_leaves((args, result))
        if any(isinstance(leaf, torch.Tensor) and leaf.is_cpu and leaf.ndim for leaf in leaves):
            self.on_host.append(function)
        lists = [arg for arg in args if isinstance(arg, list | tuple)]
        if self.names[-1].startswith("_foreach"):
            # On CUDA, lists that differ in any of these get a launch for each tensor.
            forms = [[(t.shape, t.stride()) for t in tensors] for tensors in lists]
            if forms.count(forms[0]) < len(forms):
                self.per_tensor.append(function)
        return result


def model(lib):
    dtypes = filter(lib.has, FLOATS)
    return {dtype: lib.array(np.ones((6, 4)), dtype) for dtype in dtypes}


@every_optimizer
@pytest.mark.parametrize(
    "lib", [META, Lib("torch", "portable", "meta"), DEVICE1], indirect=True, ids=str
)
def test_dense_steps_read_nothing_until_asked(lib, name, settings, reads):
    params, grads, extra = model(lib), model(lib), lib.array([1.0])
    first = getattr(ga, name)(params, stochastic_rounding=True, **settings)
    both = ga.combine(first, ga.Adam({"extra": extra}))
    with Operations() as operations:
        first.step(grads)
        first.step(grads, max_norm=1)
        info = both.step({**grads, "extra": extra + 1}, grad_scale=8, max_norm=1)
    assert (reads, operations.on_host) == ([], [])
    if lib.name == "torch":
        with pytest.raises(RuntimeError, match="meta"):
            bool(info.skipped)
    else:
        assert (info.skipped, reads) == (False, [1])


def test_which_backend_serves_a_device():
    assert ga.runtime_info(META.array([1.0])).backend == "torch"
    assert ga.runtime_info(DEVICE1.array([1.0])).backend == "portable"


@pytest.mark.parametrize("name", ["AdamW", "SGD", "RMSprop", "Adagrad"])
def test_torch_operations_do_not_grow_with_the_number_of_tensors(name):
    def count(tensors):
        params, grads = ([META.array([1.0, 2.0]) for _ in range(tensors)] for _ in range(2))
        opt = getattr(ga, name)(params, weight_decay=0.1)
        with Operations() as operations:
            opt.step(grads, max_norm=1)
        return operations.names

    assert count(20) == count(2)
    assert ("_fused_adamw_" in count(2)) == (name == "AdamW")


@every_option
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("lib", [Lib("torch", "torch")], indirect=True, ids=str)
def test_many_tensors_take_torchs_multi_tensor_path(lib, name, settings, transposed):
    def count(tensors):
        ones = (lib.array(np.ones((2, 3), "f4")) for _ in range(2 * tensors))
        arrays = [array.T if transposed else array for array in ones]
        opt = getattr(ga, name)(arrays[:tensors], **settings)
        with Operations() as operations:
            opt.step(arrays[tensors:], grad_scale=2, max_norm=1)
        assert operations.per_tensor == []
        views = ("detach", "view", "expand", "as_strided", "slice", "narrow")
        return [name for name in operations.names if name not in views]

    assert count(20) == count(10)


@pytest.mark.parametrize("lib", [META, DEVICE1], indirect=True, ids=str)
def test_the_container_reads_nothing(lib, reads):
    params = model(lib)
    grads = ga.Gradients.zeros_like(params)
    grads += model(lib)
    grads.validate_for(params)
    results = [
        grads.cast_for(params, "float32"),
        grads.scaled_for(params, 2, "float64"),
        grads.unscaled_for(params, 2, "float32"),
        grads.clipped_by_norm(1),
        grads.clipped_by_value(1),
    ]
    grads.zero()
    assert reads == []
    for result in (grads, *results):
        assert all(result[name].device == param.device for name, param in params.items())


def test_numbers_reach_a_torch_device_without_an_upload():
    uploads = []

    class Uploads(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            makes = function in (torch.asarray, torch.as_tensor, torch.tensor)
            if makes and result.is_meta and not torch.is_tensor(args[0]):
                uploads.append(args[0])
            if function is torch.Tensor.__setitem__ and not torch.is_tensor(args[2]):
                uploads.append(args[2])
            return result

    params = {"w": META.array([1.0, 2.0]), "0-d": META.array(1.0)}
    with Uploads():
        grads = ga.Gradients(ga.grad(lambda p: (p["w"] * p["0-d"]).sum())(params))
        grads.unscaled_for(params, 3, "float32")
        grads.clipped_by_value(1e30).zero()
        ga.Adagrad(params, initial_accumulator_value=1e300)
        assert uploads == []
        torch.asarray(2.0, device="meta")
    assert uploads == [2.0]


@pytest.mark.parametrize("lib", [META, DEVICE1], indirect=True, ids=str)
@pytest.mark.parametrize("name", ["Adam", "RowAdagrad"])
def test_a_gradient_on_another_device_is_refused(lib, name):
    opt = getattr(ga, name)({"a": lib.array([1.0]), "b": lib.array([1.0])})
    with pytest.raises(ga.ParameterMismatchError, match="'b'"):
        opt.step({"a": lib.array([1.0]), "b": Lib(lib.name).array([1.0])})


@pytest.mark.parametrize("lib", [META, DEVICE1], indirect=True, ids=str)
def test_a_training_step_through_the_tape_reads_nothing(lib, reads):
    params = {"w": lib.array(np.ones((4, 3)), "float32"), "b": lib.array([0.0, 1.0, 2.0])}
    inputs, opt = lib.array(np.ones((5, 4)), "float32"), ga.AdamW(params)

    def loss(p):
        xp = ga.array_namespace(inputs, p["w"])
        hidden = xp.tanh(xp.matmul(inputs, p["w"]) + p["b"])
        return xp.mean(xp.max(hidden, axis=1) ** 2) + xp.linalg.vector_norm(hidden[1:, ::2])

    with Operations() as operations:
        value, grads = ga.value_and_grad(loss)(params)
        opt.step(grads, grad_scale=1, max_norm=1)
    assert value.device == grads["w"].device == inputs.device
    assert (reads, operations.on_host) == ([], [])


@pytest.mark.parametrize("bounded", [False, True])
def test_lbfgs_reads_a_few_small_arrays_an_iteration(bounded, reads):
    weights = DEVICE1.array(np.linspace(1, 50, SIZE))

    def fun(x):
        return DEVICE1.xp.sum(weights * (x - 1) ** 2), 2 * weights * (x - 1)

    start = DEVICE1.array(np.zeros(SIZE))
    result = ga.minimize(
        fun, start, jac=True, max_iter=30, upper=0.99 * weights if bounded else None
    )
    assert result.nit == 30
    assert result.x.device == result.jac.device == weights.device
    assert max(reads) <= 10 * 11  # the products within a history of 10
    assert len(reads) <= 15 * result.nit


def test_checkpoints_cross_to_the_host_in_pieces(tmp_path, reads):
    size = 3_000_000
    opt, twin = (ga.SGD(DEVICE1.array(np.zeros(size, "f4")), 1, 0.5) for _ in range(2))
    opt.step(DEVICE1.array(np.ones(size, "f4")))
    state = opt.state_dict()
    assert max(reads) == 1
    ga.save(tmp_path / "run", params=opt.params, optimizer=opt)
    ga.load(tmp_path / "run", params=twin.params, optimizer=twin)
    assert max(reads) <= 2**20
    restored = twin.state_dict()["state"]["x"]["momentum_buffer"]
    assert restored.device == state["state"]["x"]["momentum_buffer"].device == opt.params.device
    assert_equal(restored, np.ones(size))
    assert_close(twin.params, -np.ones(size))
