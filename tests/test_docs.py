"""The manual's code runs, its links lead somewhere, and the public surface stays as promised."""

import doctest
import inspect
import re
from pathlib import Path

import make_reference
import numpy as np
import pytest

import gradarray as ga

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SURFACE = {name: value for name, value, _ in make_reference.surface()}


def code_of(page, after=""):
    text = page.read_text("utf-8")
    return re.findall(r"^```python\n(.*?)^```", text[text.index(after) :], re.M | re.S)


def links_of(page):
    return re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8"))


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(code_of(page)), page.name, "exec"), {"__name__": "manual"})


def run_alone(page, heading):
    """The variables of the first example under a heading, as a reader who copies it gets them."""
    names = {"__name__": "manual"}
    exec(code_of(ROOT / "docs" / page, after=heading)[0], names)
    return names


@pytest.mark.parametrize(
    ("page", "heading", "tree", "whole_run"),
    [
        ("embeddings.md", "## A complete example", "params", range(5)),
        ("optimizers.md", "## Your own optimizer", "model", 200),
    ],
)
def test_complete_examples_resume_exactly(page, heading, tree, whole_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = run_alone(page, heading)
    unbroken, opt = example["new_run"]()
    example["train"](unbroken, opt, whole_run)
    np.testing.assert_equal(example[tree], unbroken)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in links_of(page):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("name", [n for n, v in SURFACE.items() if ">>>" in (v.__doc__ or "")])
def test_docstring_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"np": np, "ga": ga}
    test = doctest.DocTestParser().get_doctest(SURFACE[name].__doc__, names, name, None, None)
    assert doctest.DocTestRunner().run(test).failed == 0


def test_everything_public_has_a_docstring():
    assert [name for name, value in SURFACE.items() if not inspect.getdoc(value)] == []


def test_the_reference_is_current():
    assert make_reference.PAGE.read_text("utf-8") == make_reference.page()


def test_public_names_and_signatures():
    """Lines may be added to the file, and arguments appended. Anything else breaks programs."""
    pinned = (ROOT / "tests/fixtures/public_api.txt").read_text("utf-8").splitlines()
    assert [name + make_reference.signature(value) for name, value in SURFACE.items()] == pinned


def test_nothing_else_is_public():
    public = {name for name in dir(ga) if not name.startswith("_")}
    assert public - {"distributed", "numpy", "schedules", "scipy", "torch", "wire"} == set(
        ga.__all__
    )
