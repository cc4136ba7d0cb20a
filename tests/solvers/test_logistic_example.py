import logistic_regression
import numpy as np
import pytest


@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_it_agrees_with_scikit_learn(backend):
    fits, gap = logistic_regression.main(["--backend", backend])
    free, bounded = fits.values()
    assert (free.success, bounded.success) == (True, True)
    assert gap < 1e-4
    assert type(free.x["weights"]).__module__ == backend
    weights, slopes = np.asarray(bounded.x["weights"]), np.asarray(bounded.jac["weights"])
    assert weights.min() == 0
    assert slopes[weights == 0].min() > 0
    assert np.abs(slopes[weights > 0]).max() < 1e-2
