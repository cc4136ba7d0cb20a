import numpy as np
import pytest

import gradarray as ga


@pytest.mark.parametrize("x0", [[1, 1], [2, 1], [0.5, 0.8]])
def test_a_start_on_a_very_steep_wall(x0):
    times = np.arange(50.0)

    def misfit(p):
        growth = np.exp(p[1] * times)
        errors = p[0] * growth - 2 * np.exp(0.05 * times)
        return errors @ errors, 2 * np.array([errors @ growth, errors @ (p[0] * times * growth)])

    with np.errstate(all="ignore"):
        result = ga.minimize(misfit, x0, jac=True, max_eval=2000)
    assert result.success
    assert result.x == pytest.approx([2, 0.05])
