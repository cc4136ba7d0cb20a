"""The README's example and the knowledge graph train as they do on NumPy. These need `--gpu`."""

import re
from pathlib import Path

import knowledge_graph
import numpy as np
import pytest
from device_counts import needs_gpu, on_gpu_libs
from libraries import GPU_LIBS, NUMPY, assert_close

import gradarray as ga

pytestmark = needs_gpu

README = Path(__file__).parents[2] / "README.md"


@pytest.mark.parametrize("lib", [x for x in GPU_LIBS if x.name == "cupy"], indirect=True, ids=str)
def test_the_readmes_example(lib):
    code = re.search(r"```python\n(.*?)```", README.read_text("utf-8"), re.DOTALL)[1]

    def run(lib):
        """The example as it is written, with a generator that makes this library's arrays."""
        source = np.random.default_rng(0)

        class Generator:
            def __getattr__(self, name):
                return lambda *args, **options: lib.array(getattr(source, name)(*args, **options))

        names = {"generator": Generator()}
        changed = code.replace("np.random.default_rng(0)", "generator")
        exec(changed.replace("import numpy as np", f"import {lib.name} as np"), names)
        return names

    actual, expected = run(lib), run(NUMPY)
    assert type(actual["params"]["emb"]) is type(lib.array([0.0]))
    assert_close(actual["value"], expected["value"], 1e-4)
    for name, param in expected["params"].items():
        # A row moves by about 0.1. Where its error is nearly zero, rounding shows in the move.
        assert_close(actual["params"][name], param, 0, 1e-3)


@on_gpu_libs
def test_the_knowledge_graph(lib):
    triples = np.random.default_rng(0).integers(0, [60, 4, 60], (600, 3))

    def run(lib):
        rng = np.random.default_rng(0)
        tables = knowledge_graph.new_tables(60, 4, 8, rng)
        opt = ga.RowAdagrad({name: lib.array(table) for name, table in tables.items()}, lr=0.1)
        xp = type("Namespace", (), {"asarray": lib.array})
        return [knowledge_graph.train_epoch(opt, triples, 0.01, rng, xp) for _ in range(5)], opt

    (losses, actual), (expected_losses, expected) = run(lib), run(NUMPY)
    assert losses[-1] < 0.98 * losses[0]
    assert_close(losses, expected_losses, 1e-5)
    for name, table in expected.params.items():
        assert_close(actual.params[name], table, 1e-3, 1e-4)
