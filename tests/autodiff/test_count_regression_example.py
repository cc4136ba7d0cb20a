import sys

import count_regression as example
import numpy as np
import pytest
import scipy.stats


def test_the_estimates_and_their_errors_against_scipy_s_likelihood():
    dose, treated, counts = data = example.make_data(np.random.default_rng(0))
    estimates, errors = ([found[name] for name in example.TRUTH] for found in example.fit(data))

    def loss(shift):
        intercept, slope, effect, log_size = estimates + shift
        odds = np.exp(intercept + slope * dose + effect * treated - log_size)
        return -scipy.stats.nbinom.logpmf(counts, np.exp(log_size), 1 / (1 + odds)).sum()

    steps = 1e-4 * np.eye(4)
    hessian = [
        [(loss(a + b) - loss(a - b) - loss(b - a) + loss(-a - b)) / 4e-8 for a in steps]
        for b in steps
    ]
    assert [(loss(a) - loss(-a)) / 2e-4 for a in steps] == pytest.approx([0] * 4, abs=1e-3)
    np.testing.assert_allclose(errors, np.sqrt(np.diag(np.linalg.inv(hessian))), 1e-4)


def test_its_plot(monkeypatch, capsys, tmp_path):
    pytest.importorskip("matplotlib")
    monkeypatch.setattr(sys, "argv", ["count_regression", "--plot", str(tmp_path / "plot.png")])
    example.main()
    assert capsys.readouterr().out.count("±") == 4
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
