"""Whole programs train as they do on NumPy, or with torch.optim. These need `--gpu`."""

import copy
import re
import sys
from pathlib import Path

import knowledge_graph
import numpy as np
import pytest
import torch
from device_counts import counting, needs_gpu, on_cupy, on_gpu_libs, on_torch_cuda
from libraries import NUMPY, assert_close
from optimizer_table import SETTINGS

import gradarray as ga
import gradarray.torch as gat

pytestmark = needs_gpu

README = Path(__file__).parents[2] / "README.md"


@on_cupy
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


@on_cupy
def test_the_knowledge_graphs_command(lib, tmp_path, monkeypatch, capsys):
    for split, start in {"train": 0, "valid": 1, "test": 2}.items():
        heads = range(start, 20, 3 if start else 1)
        (tmp_path / f"{split}.txt").write_text("".join(f"{i}\tnext\t{i + 1}\n" for i in heads))

    def scores(backend):
        arguments = [str(tmp_path), "--backend", backend, "--rank", "8", "--epochs", "15"]
        monkeypatch.setattr(sys, "argv", ["knowledge_graph.py", *arguments])
        knowledge_graph.main()
        return [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]

    expected = scores("numpy")
    assert min(expected) > 0.9
    assert scores("cupy") == pytest.approx(expected, abs=1e-3)


@on_torch_cuda
@pytest.mark.parametrize("name", SETTINGS)
def test_the_torch_optimizers_under_grad_scaler(lib, name):
    torch.manual_seed(0)
    start = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(5))).to(lib.device)
    inputs = torch.randn(32, 8, device=lib.device)

    def train(package):
        model, scaler = copy.deepcopy(start), torch.amp.GradScaler(lib.device)
        opt = getattr(package, name)(model.parameters(), lr=0.01)
        for poison in (1, np.inf, 1, 1):
            opt.zero_grad()
            scaler.scale(model(inputs).square().mean() * poison).backward()
            with counting() as seen:
                scaler.step(opt)
            scaler.update()
        return model.state_dict(), scaler.get_scale(), seen

    (*actual, seen), (*expected, _) = train(gat), train(torch.optim)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    assert (seen.reads, seen.synchronizations) == (0, 0)
