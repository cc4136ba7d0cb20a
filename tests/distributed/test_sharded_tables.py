import json

import pytest
import table_program
from launching import mpiexec, run_together, torchrun

JOBS = [
    ("gloo", 2, "torch"),
    ("gloo", 3, "numpy"),
    ("mpi", 2, "numpy"),
    ("mpi", 3, "torch"),
    ("mpi", 2, "cupy"),
]


@pytest.fixture(scope="module", params=JOBS, ids=lambda job: "-".join(map(str, job)))
def job(request, tmp_path_factory):
    """One launch runs all scenarios, since starting the ranks takes longer than any of them."""
    engine, size, library = request.param
    if library == "cupy" and not request.config.getoption("--gpu"):
        pytest.skip("needs --gpu")
    for module in library, "torch" if engine == "gloo" else "mpi4py":
        pytest.importorskip(module)
    folder, launcher = tmp_path_factory.mktemp(engine), mpiexec if engine == "mpi" else torchrun
    [(_, output)] = run_together([*launcher(size), table_program.__file__, engine, library, folder])
    files = [folder / f"{rank}.json" for rank in range(size)]
    return [json.loads(file.read_text()) if file.exists() else [] for file in files], output


@pytest.mark.parametrize("scenario", table_program.SCENARIOS)
def test_every_rank_passes(job, scenario):
    passed, output = job
    assert all(scenario in names for names in passed), output
