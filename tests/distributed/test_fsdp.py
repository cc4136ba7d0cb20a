"""torch's sharded models on real ranks. The cases are in fsdp_cases.py and dtensor_cases.py."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from launching import run_together, torchrun

HERE = Path(__file__).parent
# They are read from the text, which saves importing FSDP here.
CASES = [
    (int(size), name)
    for file in ("dtensor_cases.py", "fsdp_cases.py")
    for sizes, name in re.findall(r"@on\((.*)\)\ndef (\w+)", (HERE / file).read_text("utf-8"))
    for size in sizes.split(",")
]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """One launch runs all cases, since starting the ranks takes longer than any of them."""
    folder = tmp_path_factory.mktemp("fsdp")
    program, (python, _, _, *options) = HERE / "fsdp_program.py", torchrun(4)
    ((status, output),) = run_together([python, program, *options, program, folder])
    files = [folder / f"{rank}.json" for rank in range(4)]
    passed = [json.loads(file.read_text()) if file.exists() else [] for file in files]
    return SimpleNamespace(passed=passed, status=status, output=output)


@pytest.mark.parametrize(("size", "name"), CASES)
def test_every_rank_passes(job, size, name):
    assert all([size, name] in passed for passed in job.passed[:size]), job.output


def test_the_job_ends_well(job):
    assert job.status == 0, job.output
