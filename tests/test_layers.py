"""Imports point down the layers of docs/architecture.md."""

import ast
import importlib.util
from pathlib import Path

import pytest

import gradarray

ROOT = Path(gradarray.__file__).parent
LAYERS = [
    {"_errors", "_compat"},
    {"_ext"},
    {"_arrays"},
    {"_backends", "_collectives"},
    {"_containers"},
    {"_program"},
    {"_autodiff"},
    {"_jit"},
    {"_optim", "schedules"},
    {"_solvers"},
    {"_checkpoint", "wire"},
    {"__init__"},
    {"distributed", "numpy", "scipy", "torch"},
]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}


def parts_imported(source, package):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            modules = [f"{base}.{alias.name}" for alias in node.names]
        else:
            continue
        for top, *rest in (module.split(".") for module in modules):
            if top == "gradarray":
                yield rest[0] if rest and rest[0] in LEVEL else "__init__"


def test_every_form_of_import_is_seen():
    source = (
        "from .. import _errors, Adam\nimport gradarray.wire\ndef f():\n from .._optim.x import y"
    )
    found = set(parts_imported(source, "gradarray._backends"))
    assert found == {"_errors", "__init__", "wire", "_optim"}


@pytest.mark.parametrize("path", sorted(p.relative_to(ROOT) for p in ROOT.rglob("*.py")), ids=str)
def test_imports_point_down(path):
    part = path.parts[0].removesuffix(".py")
    package = ".".join(("gradarray", *path.parts[:-1]))
    imported = set(parts_imported((ROOT / path).read_text("utf-8"), package)) - {part}
    assert {other for other in imported if LEVEL[other] >= LEVEL[part]} == set()
    assert part in LEVEL


def test_no_private_module_lies_loose():
    assert {path.stem for path in ROOT.glob("_*.py")} == {"__init__", "_errors"}
