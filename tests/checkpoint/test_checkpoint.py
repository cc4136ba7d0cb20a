import errno
import json
import math
import os
import signal
import stat
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from layouts import laid_out
from libraries import JAX, NUMPY, STRICT, TORCH, assert_equal, dtype_of, host
from optimizer_table import every_optimizer
from snapshots import assert_same, snapshot

import gradarray as ga

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "checkpoint_v1.safetensors"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def make(lib, name, settings, seed, layout="transposed"):
    rng, half = np.random.default_rng(seed), "bfloat16" if lib.has("bfloat16") else "float32"
    params = {
        "w": laid_out(lib, rng.normal(size=(5, 3)), layout, half)[0],
        "t": lib.array(rng.normal(size=(5, 3)), "float32"),
        "s": lib.array(rng.normal(), "float32"),
        "n": lib.array(rng.integers(9, size=2), "int32"),
    }
    return getattr(ga, name)(params, lr=0.01, stochastic_rounding=True, seed=seed, **settings)


def train(lib, opt, steps):
    for step in steps:
        values = lib.array(np.random.default_rng(step).normal(size=(5, 3)), "float32")
        grads = {"w": values, "t": ga.SparseRows([step % 5, 0, 1, 1, 2], values, (5, 3))}
        opt.step({**grads, "s": lib.array(1.0) if step % 2 else None}, max_norm=2)
    return opt


@every_optimizer
def test_resuming_is_bit_identical(any_lib, name, settings, path):
    unbroken = train(any_lib, make(any_lib, name, settings, 1), range(3))
    ga.save(path, params=unbroken.params, optimizer=unbroken, extra={"step": 3})
    resumed = make(any_lib, name, settings, 2)
    assert ga.load(path, params=resumed.params, optimizer=resumed) == {"step": 3}
    for opt in (unbroken, resumed):
        train(any_lib, opt, range(3, 6))
    assert_same(snapshot(resumed), snapshot(unbroken))


@every_optimizer
def test_files_and_state_dicts_move_between_libraries(name, settings, path):
    source = train(NUMPY, make(NUMPY, name, settings, 1), range(3))
    expected = snapshot(source)
    for lib, layout in ((TORCH, "strided"), (JAX, "contiguous"), (NUMPY, "reversed")):
        by_file, by_dict = (make(lib, name, settings, 2, layout) for _ in range(2))
        ga.save(path, params=source.params, optimizer=source)
        ga.load(path, params=by_file.params, optimizer=by_file)
        by_dict.load_state_dict(source.state_dict())
        assert_same(snapshot(by_file), expected)
        assert_same(by_dict.state_dict()["state"], expected["state"])
        source = by_file


@every_optimizer
def test_state_dicts_share_no_memory(lib, name, settings):
    source, target = (train(lib, make(lib, name, settings, seed), range(2)) for seed in (1, 2))
    expected, state = snapshot(source)["state"], source.state_dict()
    target.load_state_dict(state)
    train(lib, source, [2])
    assert_same(target.state_dict()["state"], expected)
    train(lib, target, [3])
    assert_same(state["state"], expected)


def test_combined_state_is_matched_by_name(any_lib, path):
    def members():
        return ga.Adam({"w": any_lib.array([1.0])}), ga.RowAdagrad({"t": any_lib.array([1.0])})

    opt, resumed = ga.combine(*members()), ga.combine(*members()[::-1])
    opt.step({"w": any_lib.array([2.0]), "t": any_lib.array([3.0])})
    ga.save(path, params=opt.params, optimizer=opt)
    ga.load(path, params=resumed.params, optimizer=resumed)
    assert_same(snapshot(resumed), snapshot(opt))


def test_small_state_of_a_float16_parameter_survives(lib, path):
    opt, resumed = (ga.Adam(lib.array([1.0], "float16")) for _ in range(2))
    opt.step(lib.array([1e-4], "float16"))
    ga.save(path, optimizer=opt)
    ga.load(path, optimizer=resumed)
    assert host(resumed.state_dict()["state"]["x"]["exp_avg_sq"])[0] == pytest.approx(
        1e-11, 1e-3, 0
    )


def test_gradients_and_scaler(any_lib, path):
    lib = any_lib
    params = {name: lib.array([[0.0], [0.0]]) for name in ("w", "t", "absent")}
    saved = {
        "w": lib.array([[1.0], [2.0]]),
        "t": ga.SparseRows([1, 1], lib.array([[3.0], [4.0]]), (2, 1)),
    }
    scaler = ga.LossScaler(8, growth_interval=2)
    scaler.update(ga.StepInfo())
    ga.save(path, gradients=saved, scaler=scaler)
    lent = lib.array([[9.0], [9.0]])
    for grads in (ga.Gradients.zeros_like(params), ga.Gradients({"w": lent})):
        resumed = ga.LossScaler(growth_interval=2)
        ga.load(path, gradients=grads, scaler=resumed)
        grads.validate_for(params)
        assert_same(dict(grads), saved)
        assert isinstance(grads["t"], ga.SparseRows)
        resumed.update(ga.StepInfo())
        assert resumed.scale == 16
    assert_equal(lent, [[9], [9]])
    with pytest.raises(ga.CheckpointError, match="shape"):
        ga.load(path, gradients=ga.Gradients({"t": lib.array([0.0])}))


def test_any_name_and_extra_survive(path):
    names = ["__metadata__", "a/b", "a%2Fb", "", "naïve 名前", '"\n', "kind"]
    extra = {"text": "007 é \ud800", "big": 2**100, "best": math.inf, "list": [None, True, 0.1]}
    ga.save(path, params={name: np.array([float(i)]) for i, name in enumerate(names)}, extra=extra)
    params = {name: np.zeros(1) for name in reversed(names)}
    assert ga.load(path, params=params) == extra
    assert [params[name][0] for name in names] == list(range(len(names)))
    for bad in ({1: "one"}, np.ones(1), {"a": [{2: 3}]}, {1, 2}):
        with pytest.raises(ga.InvalidArgumentError, match="JSON"):
            ga.save(path, extra=bad)
    assert ga.load(path) == extra


def test_ties_are_stored_once(path):
    w = np.arange(1000.0)
    ga.save(path, params={"a": w, "b": w})
    assert path.stat().st_size < 1.1 * w.nbytes
    tied, apart = np.zeros(1000), {"a": np.zeros(1000), "b": np.zeros(1000)}
    ga.load(path, params={"b": tied, "a": tied})
    ga.load(path, params=apart)
    assert_same({**apart, "tied": tied}, dict.fromkeys(("a", "b", "tied"), w))
    ga.save(path, params=apart)
    with pytest.raises(ga.CheckpointError, match="tied"):
        ga.load(path, params={"a": tied, "b": tied})


def test_safetensors_reads_the_file(path):
    dtypes = ("bool", "uint8", "int16", "int64", "float16", "bfloat16", "float32", "float64")
    params = {dtype: NUMPY.array(np.arange(15).reshape(3, 5), dtype).T for dtype in dtypes}
    params |= {
        "empty": np.zeros((0, 2)),
        "scalar": np.array(2.0),
        "swapped": np.arange(3, dtype=">f4"),
    }
    ga.save(path, params=params)
    tensors = safetensors.torch.load_file(path)
    for name, array in params.items():
        assert dtype_of(tensors[f"params/{name}"]) == array.dtype.name
        assert_equal(tensors[f"params/{name}"], array)


def test_loading_makes_a_torch_graph_stale(path):
    w = torch.nn.Parameter(torch.ones(2))
    ga.save(path, params=np.zeros(2, "f4"))
    loss = (w * w).sum()
    ga.load(path, params=w)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


@pytest.mark.parametrize("shape", [(3000, 4000), (2, 6_000_000)])
def test_no_second_copy_in_memory(path, shape):
    w = np.arange(math.prod(shape), dtype="f4").reshape(shape[::-1]).T
    opt, restored = ga.SGD(w, momentum=0.9), np.zeros_like(w)
    tracemalloc.start()
    ga.save(path, params=w, optimizer=opt)
    ga.load(path, params=restored, optimizer=opt)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < w.nbytes / 4
    assert np.array_equal(restored, w)


def test_every_truncation_and_flipped_byte_is_caught(path):
    opt = ga.Adam(np.ones(2, "f4"))
    opt.step(np.ones(2, "f4"))
    ga.save(path, params=opt.params, optimizer=opt, extra=1)
    whole, target = path.read_bytes(), ga.Adam(np.zeros(2, "f4"))
    before = snapshot(target)
    flipped = (
        whole[:i] + bytes([whole[i] ^ 1 << i % 8]) + whole[i + 1 :] for i in range(len(whole))
    )
    for damaged in (*flipped, *(whole[:i] for i in range(len(whole))), whole + b"\0"):
        path.write_bytes(damaged)
        with pytest.raises(ga.CheckpointError, match=path.name):
            ga.load(path, params=target.params, optimizer=target)
    assert_same(snapshot(target), before)


def test_newer_and_foreign_files_are_named_as_such(path):
    safetensors.numpy.save_file({"x": np.ones(1)}, path, {"gradarray": "4"})
    with pytest.raises(ga.CheckpointError, match=r"version 4.*newer"):
        ga.load(path)
    safetensors.numpy.save_file({"x": np.ones(1)}, path)
    with pytest.raises(ga.CheckpointError, match="not a gradarray checkpoint"):
        ga.load(path)
    torch.save({}, path)
    with pytest.raises(ga.CheckpointError, match="not a safetensors file"):
        ga.load(path)


def test_a_mismatch_changes_nothing(lib, path):
    def tree(**changes):
        return {"a": lib.array([0.0]), "z": lib.array([0.0, 0.0]), **changes}

    source = ga.Adam(tree())
    source.step(tree(a=lib.array([1.0])))
    ga.save(path, params=source.params, optimizer=source)
    for opt, more, message in [
        (ga.Adam(tree(z=lib.array([0.0]))), {}, r"shape \(1,\), got float32 of shape \(2,\)"),
        (ga.Adam(tree(z=lib.array([0, 0], "float64"))), {}, "must be float64"),
        (ga.Adam(tree(z=None)), {}, "unexpected 'z'"),
        (ga.Adam(tree(new=lib.array([0.0]))), {}, "lacks 'new'"),
        (ga.Adam(tree(n=lib.array([1]))), {}, "lacks 'n'"),
        (ga.Adam(tree(), amsgrad=True), {}, "lacks 'max_exp_avg_sq'"),
        (ga.SGD(tree()), {}, "from Adam"),
        (ga.Adam(tree()), {"scaler": ga.LossScaler()}, "no scaler"),
    ]:
        before = snapshot(opt)
        with pytest.raises(ga.CheckpointError, match=message):
            ga.load(path, params=opt.params, optimizer=opt, **more)
        assert_same(snapshot(opt), before)


def test_bad_state_dicts_change_nothing():
    opt = ga.Adam({"a": np.zeros(1), "z": np.zeros(1)})
    before = snapshot(opt)
    for key, value in [("step", -1), ("step", 1.5), ("seed", None), ("exp_avg", [0.0])]:
        state = opt.state_dict()
        state["state"]["a"]["step"], state["state"]["z"][key] = 5, value
        with pytest.raises(ga.CheckpointError, match=key):
            opt.load_state_dict(state)
    for state in (None, {}, ga.LossScaler().state_dict()):
        with pytest.raises(ga.CheckpointError):
            opt.load_state_dict(state)
    assert_same(snapshot(opt), before)
    with pytest.raises(ga.CheckpointError, match="scale"):
        ga.LossScaler().load_state_dict({"kind": "LossScaler", "scale": math.inf, "good_steps": 0})


def test_targets_that_cannot_be_filled_are_refused(path):
    ga.save(path, params={"a": np.ones(1, "f4"), "z": np.ones(1, "f4")})
    for locked in (np.frombuffer(bytes(4), "f4"), JAX.array([0.0])):
        params = {"a": STRICT.array([0.0]), "z": locked}
        with pytest.raises(ga.InvalidArgumentError, match="'z'"):
            ga.load(path, params=params)
        assert_equal(params["a"], [0])


@pytest.mark.parametrize("killed", [True, False], ids=["killed", "out of space"])
def test_a_failed_save_leaves_the_previous_file(path, killed):
    pytest.importorskip("resource")
    ga.save(path, params=np.ones(3), extra="old")
    # Past the size limit, the signal ends the process in mid-write; if ignored, the write fails.
    code = f"""
import resource, signal, sys, numpy as np, gradarray as ga
signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if killed else "SIG_IGN"})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
try:
    ga.save(sys.argv[1], params=np.zeros(100_000), extra="new")
except OSError as error:
    sys.exit(error.errno)
"""
    status = subprocess.run([sys.executable, "-c", code, path], timeout=120).returncode
    assert status == (-signal.SIGXFSZ if killed else errno.EFBIG)
    assert ga.load(path) == "old"
    assert killed or os.listdir(path.parent) == [path.name]


@pytest.mark.skipif(sys.platform == "win32", reason="has no modes, and links need a privilege")
def test_saving_respects_modes_and_links(path):
    plain, link = path.with_name("plain"), path.with_name("latest")
    plain.touch()
    ga.save(path)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    ga.save(link, extra=2)
    assert link.is_symlink()
    assert (ga.load(path), stat.S_IMODE(path.stat().st_mode)) == (2, 0o640)
    with pytest.raises(ga.InvalidArgumentError, match="regular file"):
        ga.save(path.parent)
    with pytest.raises(FileNotFoundError, match="folder"):
        ga.save(path.parent / "missing" / "run")


@pytest.mark.parametrize("lib", [NUMPY, TORCH], indirect=True, ids=str)
def test_version_1_always_loads(lib):
    """The file is never regenerated. Its extra data holds every value that was saved."""
    w = lib.array(np.zeros((2, 2)), "bfloat16")
    settings = {
        "SGD": {"momentum": 0.9},
        "Adam": {"amsgrad": True},
        "AdamW": {},
        "Adagrad": {},
        "RMSprop": {"momentum": 0.9, "centered": True},
        "RowAdagrad": {},
    }
    members = [
        getattr(ga, name)({name: lib.array(np.zeros((2, 2)), "float32")}, **options)
        for name, options in settings.items()
    ]
    opt = ga.combine(*members, ga.Adam({"w": w, "tied": w, "n": lib.array([0])}))
    grads, scaler = ga.Gradients(), ga.LossScaler()
    extra = ga.load(VERSION_1, params=opt.params, optimizer=opt, gradients=grads, scaler=scaler)
    found = {**snapshot(opt), "gradients": {n: host(g) for n, g in grads.items()}}
    assert json.loads(json.dumps(found, default=np.ndarray.tolist)) == extra
    assert_equal(members[-1].accumulator("RowAdagrad"), [2.5, 12.5])
    assert scaler.scale == 1024


def test_frozen_read_only_leaves_must_already_be_right(path):
    def tree(start, fixed):
        leaves = {"w": np.full(1, start), "e": np.broadcast_to(fixed, (2, 3)), "n": np.int64(3)}
        return ga.Parameters(leaves, frozen="e")

    ga.save(path, params=tree(1.0, math.nan))
    ga.load(path, params=(same := tree(0.0, math.nan)))
    with pytest.raises(ga.InvalidArgumentError, match="'e' is read-only"):
        ga.load(path, params=(other := tree(0.0, 5.0)))
    assert (same["w"], other["w"]) == (1, 0)


def test_a_gradient_of_no_parameter_is_refused(path):
    ga.save(path, params={"w": np.ones(1)}, gradients={"ghost": np.ones(1)})
    with pytest.raises(ga.CheckpointError, match="'ghost'"):
        ga.load(path, params={"w": np.ones(1)}, gradients=ga.Gradients())


def test_a_loss_or_a_count_in_extra_is_stored_as_a_number(any_lib, tmp_path):
    extra = {"loss": any_lib.array(0.25), "epoch": np.int64(2**60 + 1), "half": np.float16(0.5)}
    ga.save(tmp_path / "run", extra=extra)
    assert ga.load(tmp_path / "run") == {"loss": 0.25, "epoch": 2**60 + 1, "half": 0.5}


@pytest.mark.parametrize("saved_apart", [False, True])
@pytest.mark.parametrize(
    "view", [lambda w: w.T, lambda w: w[1:, :], lambda w: w[:, 2], lambda w: w[2:, 2:]]
)
def test_overlapping_arrays_load_only_if_their_saved_values_agree(lib, path, view, saved_apart):
    values = np.arange(9, dtype="f4").reshape(3, 3)
    other = view(values) + np.float32(saved_apart)
    ga.save(path, params={"first": np.ones(2, "f4"), "a": values, "b": other})
    w = lib.array(np.zeros((3, 3), "f4"))
    params = {"first": lib.array([0.0, 0.0]), "a": w, "b": view(w)}
    if not saved_apart:
        ga.load(path, params=params)
        assert_equal(w, values)
    elif lib.device != "device1":  # which does not tell its addresses
        with pytest.raises(ga.CheckpointError, match=r"'[ab]' overlaps '[ab]'"):
            ga.load(path, params=params)
        assert not any(host(array).any() for array in params.values())


def test_a_read_only_view_is_not_changed_through_another_array(path):
    ga.save(path, params={"w": np.ones(2), "view": np.zeros((3, 2))})
    w = np.zeros(2)
    with pytest.raises(ga.CheckpointError, match="overlaps"):
        ga.load(path, params=ga.Parameters({"w": w, "view": np.broadcast_to(w, (3, 2))}, "view"))
    assert not w.any()


def test_lone_surrogates_make_a_valid_safetensors_file(path):
    names = ["caf\udce9", "caf%ED%B3%A9", "\ud800", "é/\0"]
    params = {name: np.full(2, float(i)) for i, name in enumerate(names)}
    ga.save(path, params=params, optimizer=ga.Adam(params), gradients=params, extra=names)
    assert safetensors.numpy.load_file(path)["params/caf%ED%B3%A9"].tolist() == [0, 0]
    loaded, grads = {name: np.full(2, -1.0) for name in names}, ga.Gradients()
    assert ga.load(path, params=loaded, optimizer=ga.Adam(loaded), gradients=grads) == names
    assert_same(loaded, params)
    assert_same(dict(grads), params)
    with pytest.raises(ga.InvalidArgumentError, match="surrogate pair"):
        ga.save(path, params={"\ud83d\ude00": np.ones(1)})


def test_a_released_file_with_a_lone_surrogate_loads():
    params = {"caf\udce9": np.zeros(2)}
    ga.load(VERSION_1.with_name("checkpoint_v1_surrogate.safetensors"), params=params)
    assert params["caf\udce9"].tolist() == [1, 2]


@pytest.mark.parametrize("restore", [ga.load, ga.warm_start])
@pytest.mark.parametrize(("own", "size"), [(NUMPY, 2), (JAX, 3)])
def test_an_immutable_array_does_not_replace_another_of_its_name(restore, own, size, path):
    opt, other = ga.Adam({"w": own.array(np.ones(size), "float32")}), JAX.array([5, 5], "float32")
    ga.save(path, params={"w": other}, optimizer=opt)
    with pytest.raises(ga.InvalidArgumentError, match="'w' is immutable"):
        restore(path, params={"w": other}, optimizer=opt)
    assert_equal(opt.params["w"], np.ones(size))
