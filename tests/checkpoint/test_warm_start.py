import itertools
import math
import warnings

import numpy as np
import pytest
from libraries import NUMPY, assert_equal, host
from optimizer_table import every_optimizer
from snapshots import assert_same, snapshot

import gradarray as ga


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def stepped(opt):
    opt.step(
        {n: np.cos(np.arange(p.size, dtype="f4")).reshape(p.shape) for n, p in opt.params.items()}
    )
    return opt


def test_what_fits_is_loaded_and_the_rest_is_named(any_lib, path):
    shapes = {"same": (2,), "grown": (2, 3), "wider": (2, 3), "shrunk": (3,), "gone": (), "n": (1,)}
    ga.save(path, params={name: np.ones(shape) for name, shape in shapes.items()})
    shapes = {"new": (1,), "same": (2,), "grown": (3, 3), "wider": (2, 4), "shrunk": (2,)}
    params = {name: any_lib.array(np.full(shape, 5), "float32") for name, shape in shapes.items()}
    opt = ga.SGD({**params, "n": any_lib.array([5], "int32")})
    with pytest.warns(UserWarning, match="no optimizer state that fits 'same', 'grown'"):
        result = ga.warm_start(path, opt.params, opt)
    assert result._asdict() == {
        "loaded": ("same", "grown"),
        "missing": ("new", "wider", "shrunk", "n"),
        "unused": ("wider", "shrunk", "gone", "n"),
    }
    assert_equal(opt.params["same"], [1, 1])
    assert_equal(opt.params["grown"], [[1] * 3, [1] * 3, [5] * 3])
    assert all((host(opt.params[name]) == 5).all() for name in result.missing)


@every_optimizer
def test_where_everything_fits_it_is_load(name, settings, path):
    def new_run(seed):
        w = np.random.default_rng(seed).normal(size=(4, 9)).astype("f4")
        return getattr(ga, name)({"w": w}, lr=ga.schedules.linear(1, 0, 9), seed=seed, **settings)

    source, target = stepped(stepped(new_run(1))), new_run(2)
    ga.save(path, params=source.params, optimizer=source)
    assert ga.warm_start(path, target.params, target) == (("w",), (), ())
    assert_same(snapshot(stepped(target)), snapshot(stepped(source)))


@pytest.mark.parametrize("width", [2, 9])
@pytest.mark.parametrize(
    "make",
    [
        ga.RowAdagrad,
        lambda p: ga.Adagrad(p, initial_accumulator_value=3),
        lambda p: ga.Adam(p, state_dtype="int8"),
        lambda p: ga.Adam(p, state_dtype="bfloat16"),
    ],
)
def test_a_grown_table_keeps_the_state_of_its_old_rows(make, width, path):
    source = make({"t": np.ones((3, width), "f4")})
    ga.save(base := path.with_name("base"), params=source.params, optimizer=source)
    ga.save(path, params=stepped(source).params, optimizer=source, base=base)
    target = make({"t": np.zeros((300, width), "f4"), "new": np.zeros(2, "f4")})
    expected = target.state_dict()
    ga.warm_start(path, target.params, target)
    for slot, value in source.state_dict()["state"]["t"].items():
        if isinstance(value, np.ndarray):
            expected["state"]["t"][slot][: len(value)] = value
    expected["state"]["t"]["step"] = 1
    assert_same(target.state_dict(), expected)


FLOATS = ["float16", "bfloat16", "float32", "float64"]


@pytest.mark.parametrize(("saved", "own"), list(itertools.permutations(FLOATS, 2)))
def test_floats_are_rounded_as_numpy_rounds_them(saved, own, path):
    special = [math.nan, math.inf, -0.0, 1e-30, 1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11]
    values = NUMPY.array([*special, *np.random.default_rng(0).normal(size=999)], saved)
    ga.save(path, params={"w": values, "scalar": values[-1, ...]})
    params = {"w": NUMPY.array(np.ones(len(values)), own), "scalar": NUMPY.array(0.0, own)}
    ga.warm_start(path, params)
    expected = values.astype("f8").astype(params["w"].dtype)
    assert np.isnan(params["w"][0])
    assert params["w"][1:].tobytes() == expected[1:].tobytes()
    assert params["scalar"] == expected[-1]


def test_a_value_that_would_overflow_changes_nothing(path):
    ga.save(path, params={"a": np.ones(1), "z": np.array([1e5])})
    params = {"a": np.zeros(1), "z": np.zeros(1, "f2")}
    with pytest.raises(ga.CheckpointError, match="'z' has values too large for float16"):
        ga.warm_start(path, params)
    params["z"] = np.broadcast_to(0.0, (1,))
    with pytest.raises(ga.InvalidArgumentError, match="'z' is read-only"):
        ga.warm_start(path, params)
    assert params["a"] == 0


def test_a_float32_run_goes_on_in_16_bits_with_its_values_as_the_master_copy(path):
    source = stepped(ga.Adam({"w": np.full(3, 1 / 3, "f4")}))
    ga.save(path, params=source.params, optimizer=source)
    target = ga.Adam({"w": np.zeros(3, "f2")}, master_weights=True)
    ga.warm_start(path, target.params, target)
    assert_equal(stepped(target).state_dict()["state"]["w"]["master"], stepped(source).params["w"])


@pytest.mark.parametrize(
    "make",
    [
        ga.AdamW,
        lambda p: ga.Adam(p, amsgrad=True),
        lambda p: ga.Adam(p, state_dtype="int8"),
        ga.LBFGS,
    ],
)
def test_state_that_does_not_fit_is_left_with_a_warning(make, path):
    source = stepped(ga.Adam({"w": np.ones(3, "f4")}))
    ga.save(path, params=source.params, optimizer=source)
    target = make({"w": np.zeros(3, "f4")})
    before = target.state_dict()
    with pytest.warns(UserWarning, match="'w'"):
        ga.warm_start(path, target.params, target)
    assert_same(target.state_dict(), before)
    assert_same(target.params, source.params)


def test_lbfgs_keeps_its_history_if_nothing_has_changed(path):
    x = np.array([3.0, -2.0])
    opt, target = ga.LBFGS(x, max_iter=3), ga.LBFGS(np.zeros(2))
    opt.step(ga.value_and_grad(lambda x: (x**4).sum()))
    ga.save(path, params=x, optimizer=opt)
    ga.warm_start(path, target.params, target)
    assert_same(target.state_dict(), opt.state_dict())


def test_lbfgs_takes_no_history_unless_all_its_parameters_are_loaded(path):
    opt, target = (ga.LBFGS({"a": np.ones(2), "b": np.ones(1)}, max_iter=3) for _ in range(2))
    opt.step(ga.value_and_grad(lambda p: (p["a"] ** 4 + p["b"] ** 2).sum()))
    ga.save(path, params={"a": opt.params["a"]}, optimizer=opt)
    before = target.state_dict()
    with pytest.warns(UserWarning, match="'a'"):
        assert ga.warm_start(path, target.params, target).missing == ("b",)
    assert_same(target.state_dict(), before)


def test_ties(path):
    w, tied = np.ones(2, "f4"), np.zeros(3)
    source = stepped(ga.Adam({"a": w, "b": w}))
    ga.save(path, params=source.params, optimizer=source)
    target = ga.Adam({"new": tied, "b": tied})
    assert ga.warm_start(path, target.params, target) == (("new", "b"), (), ("a",))
    assert_equal(tied, [*w, 0])
    assert target.state_dict()["state"]["new"]["step"] == 1
    ga.save(path, params={"a": w, "b": w + 1})
    with pytest.raises(ga.CheckpointError, match="tied"):
        ga.warm_start(path, {"a": tied, "b": tied})


def test_a_file_without_parameters_is_refused(path):
    ga.save(path, extra=1)
    with pytest.raises(ga.CheckpointError, match="no params"):
        ga.warm_start(path, np.ones(1))


def test_an_optimizer_of_part_of_the_tree_takes_its_state(tmp_path):
    def run():
        params = {"w": np.ones(3), "encoder": {"w": np.ones(3)}}
        return params, ga.Adam(params["encoder"])

    params, opt = run()
    opt.step({"w": np.arange(3.0)})
    ga.save(tmp_path / "run", params=params, optimizer=opt)
    params, fresh = run()
    del params["w"]
    ga.warm_start(tmp_path / "run", params, fresh)
    np.testing.assert_equal(fresh.state_dict(), opt.state_dict())
    with pytest.warns(UserWarning, match="encoder.w"):
        ga.warm_start(tmp_path / "run", params, ga.Adagrad(params["encoder"]))


@pytest.mark.parametrize("saved_part", ["all", "a", "b"])
@pytest.mark.parametrize("own_part", ["all", "a", "b"])
def test_state_follows_its_parameter_whatever_the_optimizer_calls_it(saved_part, own_part, path):
    def run(part):
        params = {"w": np.full(2, 1.0), "a": {"w": np.full(2, 2.0)}, "b": {"w": np.full(2, 3.0)}}
        return params, ga.SGD(params.get(part, params), lr=0, momentum=0.5)

    # Each parameter's momentum is its own value.
    params, source = run(saved_part)
    source.step({name: value.copy() for name, value in ga.Parameters(source.params).items()})
    ga.save(base := path.with_name("base"), extra=0)
    ga.save(path, params=params, optimizer=source, base=base)
    ga.save(base, base=path)  # rewrites `path`
    params, target = run(own_part)
    with warnings.catch_warnings(record=True, action="always") as caught:
        ga.warm_start(path, params, target)
    assert len(caught) == (saved_part not in ("all", own_part))
    trained = [value[0] for value in ga.Parameters(source.params).values()]
    for name, record in target.state_dict()["state"].items():
        value = ga.Parameters(target.params)[name]
        assert_equal(record["momentum_buffer"], value * (value[0] in trained))


def test_an_optimizer_of_more_than_the_parameters_takes_only_their_state(path):
    def run():
        params = {"w": np.ones(2, "f4"), "encoder": {"w": np.ones(2, "f4")}}
        return params["encoder"], ga.Adam(params)

    encoder, source = run()
    source.step({name: np.ones(2, "f4") for name in ("w", "encoder.w")})
    ga.save(path, params=encoder, optimizer=source)
    encoder, target = run()
    ga.warm_start(path, encoder, target)
    steps = {name: record["step"] for name, record in target.state_dict()["state"].items()}
    assert steps == {"w": 0, "encoder.w": 1}
