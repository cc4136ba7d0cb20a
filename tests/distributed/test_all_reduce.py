import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import rank_program
from launching import mpiexec, run_together

import gradarray as ga
from gradarray.distributed import all_reduce


@pytest.fixture(scope="module", params=["gloo-2", "gloo-3", "mpi-2", "mpi-3"])
def job(request, tmp_path_factory):
    """One launch runs all scenarios, since starting the ranks takes longer than any of them."""
    pytest.importorskip("torch")
    engine, size = request.param[:-2], int(request.param[-1])
    folder, program = tmp_path_factory.mktemp(engine), rank_program.__file__
    if engine == "mpi":
        ends = run_together([*mpiexec(size), program, folder])
    else:
        ends = run_together(*[[sys.executable, program, folder, r, size] for r in range(size)])
    files = [folder / f"{rank}.json" for rank in range(size)]
    return SimpleNamespace(
        passed=[json.loads(file.read_text()) if file.exists() else {} for file in files],
        statuses=[status for status, _ in ends],
        output="\n".join(output for _, output in ends),
        survived=(folder / "survived").exists(),
    )


@pytest.mark.parametrize("scenario", rank_program.SCENARIOS)
def test_every_rank_passes_with_the_same_bits(job, scenario):
    assert all(scenario in passed for passed in job.passed), job.output
    assert len({passed[scenario] for passed in job.passed}) == 1


def test_a_rank_that_dies_ends_the_others_with_an_error(job):
    assert all(len(passed) == len(rank_program.SCENARIOS) for passed in job.passed), job.output
    assert all(job.statuses)
    assert not job.survived


@pytest.mark.parametrize(("group", "match"), [(None, "init_process_group"), ("world", "got str")])
def test_a_group_is_needed(group, match):
    with pytest.raises(ga.InvalidArgumentError, match=match):
        all_reduce(np.ones(1), group)


def test_importing_it_imports_no_engine():
    code = "import sys, gradarray.distributed; print({'torch', 'mpi4py'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
