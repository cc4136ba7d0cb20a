import sys

import numpy as np
import phase_retrieval
import pytest
import torch
from libraries import NUMPY, TORCH, assert_close, dtype_of

import gradarray as ga

rng = np.random.default_rng(0)
A = rng.normal(size=(6, 3)) + 1j * rng.normal(size=(6, 3))
B = rng.normal(size=6) + 1j * rng.normal(size=6)
BEST = np.linalg.lstsq(A, B)[0]


def squares(z, a=A, b=B):
    return (abs(a @ z - b) ** 2).sum()


def slope(z):
    return 2 * A.conj().T @ (A @ z - B)


@pytest.mark.parametrize("library", [NUMPY, TORCH], ids=str)
@pytest.mark.parametrize(("dtype", "error"), [("complex128", 1e-7), ("complex64", 2e-3)])
def test_least_squares(library, dtype, error):
    start, a, b = (library.array(x, dtype) for x in (np.zeros(3), A, B))
    result = ga.minimize(squares, start, args=(a, b))
    assert result.success
    assert dtype_of(result.x) == dtype_of(result.jac) == dtype
    assert_close(result.x, BEST, atol=error)


@pytest.mark.parametrize(
    ("fun", "jac"), [(squares, slope), (lambda z: (squares(z), slope(z).tolist()), True)]
)
def test_a_given_gradient_and_a_callback(fun, jac):
    seen = []
    assert_close(ga.minimize(fun, [0, 1j, 0], jac=jac, callback=seen.append).x, BEST, atol=1e-7)
    assert_close(seen[0].jac, slope(seen[0].x))


def test_a_tree_with_numbers_and_a_bounded_real_leaf():
    def loss(p):
        return squares(p["z"]) + abs(p["shift"] - 2j) ** 2 + (p["k"] + 1) ** 2

    found = ga.minimize(loss, {"z": BEST * 0, "shift": 1 + 0j, "k": 3}, lower={"k": 0}).x
    assert_close(found["z"], BEST, atol=1e-7)
    assert (found["k"], complex(found["shift"])) == (0, pytest.approx(2j))


def test_a_frozen_leaf_stays():
    frozen = torch.nn.Parameter(torch.tensor(1j), requires_grad=False)
    found = ga.minimize(lambda p: abs(p[0] - p[1]) ** 2, [frozen, torch.tensor(3 + 0j)]).x
    assert_close(torch.stack(found), [1j, 1j], atol=1e-4)


@pytest.mark.parametrize("given", [{"lower": 0}, {"upper": [1, 1, 1]}, {"bounds": [(0, 1)]}])
def test_bounds_are_refused(given):
    with pytest.raises(ga.InvalidArgumentError, match="complex variable has no bounds"):
        ga.minimize(squares, BEST, **given)


def test_the_phase_retrieval_example(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["phase_retrieval"])
    phase_retrieval.main()
    assert float(capsys.readouterr().out.split()[-1].rstrip("%")) < 1


def test_its_plot(tmp_path):
    pytest.importorskip("matplotlib")
    specimen, _, intensities = phase_retrieval.make_data(rng, size=8)
    phase_retrieval.plot(tmp_path / "plot.png", specimen, specimen, intensities)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
