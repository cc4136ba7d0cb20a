import re

import data_parallel
import pytest
from launching import mpiexec, run_together, torchrun


def losses(launcher, *options):
    [(status, output)] = run_together([*launcher, data_parallel.__file__, "--steps=40", *options])
    assert status == 0, output
    return [float(loss) for loss in re.findall(r"^step \d+: loss (\S+)$", output, re.MULTILINE)]


@pytest.fixture(scope="module")
def alone():
    first, _, last = found = losses(mpiexec(1))
    assert last < first / 10
    return found


def test_under_mpiexec_it_matches_one_process(alone):
    assert losses([*mpiexec(2), "-m", "mpi4py"]) == pytest.approx(alone, rel=1e-3)


def test_under_torchrun_it_matches_one_process(alone):
    assert losses(torchrun(2), "--backend=torch") == pytest.approx(alone, rel=1e-3)
