import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import checkpoint_program
import numpy as np
import pytest
import safetensors
from checkpoint_program import ALONE, FIXTURE, loaded, new_run, snapshot, train
from launching import mpiexec, run_together, torchrun

import gradarray as ga

# A group of one rank, in a process of its own.
SAVE_AGAIN = """
import sys, numpy as np, gradarray as ga
from gradarray.distributed import ShardedTable
from mpi4py import MPI
for path in sys.argv[1:]:
    ga.save(path, params=ShardedTable(np.ones(2), 2, MPI.COMM_WORLD), extra="again")
"""


@pytest.fixture(scope="module", params=["gloo", "mpi"])
def job(request, tmp_path_factory):
    """One launch runs all scenarios, since starting the ranks takes longer than any of them."""
    engine = request.param
    pytest.importorskip("torch" if engine == "gloo" else "mpi4py")
    folder, launcher = tmp_path_factory.mktemp(engine), mpiexec if engine == "mpi" else torchrun
    [(status, output)] = run_together([*launcher(3), checkpoint_program.__file__, engine, folder])
    files = [folder / f"{rank}.json" for rank in range(3)]
    passed = [json.loads(file.read_text()) if file.exists() else [] for file in files]
    killed = folder / "killed" / "run"
    return SimpleNamespace(
        engine=engine, passed=passed, status=status, output=output, killed=killed
    )


@pytest.mark.parametrize("scenario", checkpoint_program.SCENARIOS)
def test_every_rank_passes(job, scenario):
    if "dtensor" in scenario and job.engine == "mpi":
        pytest.skip("DTensor is torch.distributed's")
    assert all(scenario in names for names in job.passed), job.output


def test_a_killed_save_leaves_the_previous_checkpoint_and_the_next_one_tidies_up(job, tmp_path):
    assert job.status
    assert any(name.endswith(".tmp") for name in os.listdir(job.killed)), job.output
    expected = snapshot(train(ALONE, new_run(ALONE), [0]))
    np.testing.assert_equal(snapshot(loaded(job.killed, new_run(ALONE, 1))), expected)

    # A first save that is killed leaves its files in a hidden folder.
    first = shutil.copytree(job.killed, tmp_path / ".first.tmp")
    (first / "gradarray-index.safetensors").unlink()
    shard = next(job.killed.glob("gradarray-*-0.safetensors")).name
    others = {"notes.txt", ".notes.tmp", "index.safetensors", f"{shard}.bak", f"old-{shard}"}
    for name in others:
        (job.killed / name).touch()
    command = [*mpiexec(1), "-c", SAVE_AGAIN, job.killed, tmp_path / "first"]
    assert run_together(command) == [(0, "")]
    assert ga.load(job.killed) == ga.load(tmp_path / "first") == "again"
    assert others < set(os.listdir(job.killed))
    assert len(os.listdir(job.killed)) - len(others) == len(os.listdir(tmp_path / "first")) == 2
    assert os.listdir(tmp_path) == ["first"]


def test_version_3_folders_load_in_one_process():
    for name in ("first", "second"):
        params = {"table": np.zeros((7, 3), "f4"), "narrow": np.zeros(7, "f4")}
        params["w"] = np.zeros(2, "f4")
        ga.load(FIXTURE / name, params=params)
        with safetensors.safe_open(FIXTURE / name / "gradarray-index.safetensors", "np") as index:
            extras = map(json.loads, json.loads(index.metadata()["extra_by_rank"]))
        for rank, extra in enumerate(extras):
            share = {n: (a if n == "w" else a[rank::3]).tolist() for n, a in params.items()}
            assert share == extra["params"]


def test_older_releases_refuse_every_file_of_a_folder():
    for path in Path(FIXTURE).glob("*/*"):
        with safetensors.safe_open(path, "np") as file:
            assert file.metadata()["gradarray"] == "3"
