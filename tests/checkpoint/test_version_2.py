"""Format version 2, and which files get it."""

from pathlib import Path

import numpy as np
import pytest
import safetensors
from libraries import NUMPY, assert_close

import gradarray as ga

VERSION_2 = Path(__file__).parents[1] / "fixtures" / "checkpoint_v2.safetensors"


def new_run(lib):
    def ones(dtype):
        return lib.array(np.ones((2, 9)), dtype)

    schedule = ga.schedules.linear(0.1, 0, 10)
    return ga.combine(
        ga.AdamW({"a": ones("float16")}, schedule, master_weights=True, state_dtype="int8"),
        ga.Lion({"b": ones("float32")}, 0.1, state_dtype="int8"),
        ga.Adam({"c": ones("float32")}, 0.1, state_dtype="bfloat16"),
        ga.NAdam({"d": ones("float32")}, 0.1),
        ga.Adafactor({"e": ones("float32")}, 0.1),
    )


def train(lib, opt, steps):
    for step in steps:
        grad = np.cos(np.arange(18.0) * (step + 1)).reshape(2, 9) * 0.1 ** np.arange(9)
        opt.step(dict.fromkeys("abcde", lib.array(grad, "float32")))
    return opt


def test_version_2_always_loads(lib):
    """The file is never regenerated. Its extra data holds the parameters one step later."""
    opt = new_run(lib)
    expected = ga.load(VERSION_2, params=opt.params, optimizer=opt)
    assert opt.optimizers[0].lr == pytest.approx(0.07)
    for name, param in train(lib, opt, [3]).params.items():
        assert_close(param, expected[name], 1e-3 if name == "a" else 1e-5)


@pytest.mark.parametrize(
    ("make", "version"),
    [
        (lambda p: ga.Adam(p, amsgrad=True, stochastic_rounding=True), "1"),
        (lambda p: ga.RMSprop(p, momentum=0.5, centered=True), "1"),
        (ga.RowAdagrad, "1"),
        (lambda p: ga.RowAdagrad(p, lr=float), "2"),
        (lambda p: ga.SGD(p, master_weights=True), "2"),
        (lambda p: ga.AdamW(p, state_dtype="bfloat16"), "2"),
        (ga.Lion, "2"),
    ],
)
def test_only_what_is_new_gets_the_new_version(make, version, tmp_path):
    ga.save(tmp_path / "run", optimizer=make(NUMPY.array([1.0], "float16")))
    with safetensors.safe_open(tmp_path / "run", "np") as file:
        assert file.metadata()["gradarray"] == version
