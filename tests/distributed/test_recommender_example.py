import re
from pathlib import Path

import pytest
import recommender
from launching import mpiexec, run_together, torchrun


def losses(launcher, *options):
    [(status, output)] = run_together([*launcher, recommender.__file__, "--items=1001", *options])
    assert status == 0, output
    return [float(loss) for loss in re.findall(r"^step \d+: loss (\S+),", output, re.MULTILINE)]


def test_it_resumes_under_the_other_launcher_on_fewer_ranks_and_matches_one_process(tmp_path):
    pytest.importorskip("torch")
    alone, checkpoint = losses(mpiexec(1), "--steps=40"), f"--checkpoint={tmp_path / 'run'}"
    assert alone[-1] < 0.5
    first = losses([*mpiexec(3), "-m", "mpi4py"], "--steps=20", checkpoint)
    assert first + losses(torchrun(2), "--steps=40", checkpoint) == pytest.approx(alone, rel=2e-3)


def test_the_manuals_example_trains():
    page = (Path(__file__).parents[2] / "docs" / "scaling.md").read_text("utf-8")
    code = re.search(r"## Splitting a table.*?```py\n(.*?)```", page, re.DOTALL)[1]
    [(status, output)] = run_together([*mpiexec(2), "-m", "mpi4py", "-c", code])
    assert status == 0, output
