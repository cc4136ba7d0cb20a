import gaussian_process as example
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor, kernels


@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_it_reaches_scikit_learns_likelihood(backend, monkeypatch, capsys):
    bounds, start = (example.LOWER, example.UPPER), example.START
    kernel = kernels.ConstantKernel(start["amplitude"], bounds) * kernels.RBF(
        start["lengths"], bounds
    ) + kernels.WhiteKernel(start["noise"], bounds)
    reference = GaussianProcessRegressor(kernel, alpha=0).fit(*example.make_data())
    monkeypatch.setattr("sys.argv", ["gaussian_process.py", "--backend", backend])
    example.main()
    printed = float(capsys.readouterr().out.split()[-1])
    assert printed == pytest.approx(reference.log_marginal_likelihood_value_, abs=2e-6)
