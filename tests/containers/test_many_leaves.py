"""Work grows in proportion to the number of leaves, and the shortcuts miss nothing."""

import cProfile
import itertools
from fnmatch import fnmatchcase
from functools import partial

import numpy as np
import pytest
import torch

import gradarray as ga
import gradarray.torch as gat
from gradarray._arrays.memory import layouts_of
from gradarray._arrays.overlaps import entangled_groups, overlapping_pairs
from gradarray._containers.patterns import matches

VIEWS = {
    "columns": lambda n: list(np.zeros((4, n)).T),
    "rows": lambda n: list(np.zeros((n, 4))),
    "reversed columns": lambda n: list(np.zeros((4, n))[::-1, ::-1].T),
    "bands": lambda n: np.split(np.zeros((4, 2 * n)), n, axis=1),
    "channels": lambda n: list(np.zeros((3, 5, n)).transpose(2, 0, 1)),
    "interleaved": lambda n: [c[:: 1 + i % 7] for i, c in enumerate(np.zeros((30, n)).T)],
    "tiles": lambda n: [t for b in np.split(np.zeros((8, n)), 2) for t in np.split(b, n // 2, 1)],
    "staggered": lambda n: [c[i : i + n] for i, c in enumerate(np.zeros((2 * n, n)).T)],
}


def assert_linear(prepare):
    """Counts function calls, for 60 leaves and for four times as many."""
    counts = []
    for size in (60, 60, 240):
        work = prepare(size)
        with cProfile.Profile() as profile:
            work()
        counts.append(sum(entry.callcount for entry in profile.getstats()))
    assert counts[2] < 4.5 * counts[1]


def use(params, path):
    opt = ga.combine(*(ga.Adam({name: array}) for name, array in ga.Parameters(params).items()))
    grads = ga.Gradients(ga.grad(lambda p: sum(np.sum(leaf) for leaf in p))(params))
    for each in (opt, ga.RowAdagrad(params)):
        each.step(grads, max_norm=1.0)
        each.step(params)
    ga.save(path, params=params, optimizer=opt, gradients=grads)
    ga.load(path, params=params, optimizer=opt, gradients=grads)


@pytest.mark.parametrize("kind", VIEWS)
def test_views_of_one_buffer(kind, tmp_path):
    assert_linear(lambda n: partial(use, VIEWS[kind](n), tmp_path / "file"))


def test_columns_beside_a_frozen_view_of_them_all(tmp_path):
    def prepare(n):
        whole = np.zeros((4, n))
        params = ga.Parameters({"whole": whole, "columns": list(whole.T)}, "whole")
        ga.save(tmp_path / "file", params=params)
        return lambda: ga.load(tmp_path / "file", params=params)

    assert_linear(prepare)


@pytest.mark.parametrize("pattern", ["enc.{}.w", "enc.{}.*", "*.{}.w", "e*.{}.?", "*.{}.[vw]"])
def test_frozen_patterns(pattern):
    def prepare(n):
        tree = {"enc": {1000 + i: {"w": np.zeros(1)} for i in range(n)}}
        patterns = [pattern.format(1000 + i) for i in range(0, n, 2)]
        assert len(ga.Parameters(tree, patterns).trainable) == n // 2
        return lambda: ga.Parameters(tree, patterns)

    assert_linear(prepare)


def test_accumulating_one_name_at_a_time():
    def work(n):
        total = ga.Gradients()
        for i in range(2 * n):
            total += {str(i % n): np.ones(1)}

    assert_linear(lambda n: lambda: work(n))


def test_a_group_for_each_column_of_a_tensor():
    def work(n):
        params = [torch.nn.Parameter(column) for column in torch.zeros(4, n).T]
        opt = gat.Adam([{"params": [param]} for param in params])
        sum(params).sum().backward()
        opt.step()
        opt.load_state_dict(opt.state_dict())

    assert_linear(lambda n: lambda: work(n))


def test_overlaps_are_those_that_numpy_finds_pair_by_pair():
    rng, found = np.random.default_rng(0), 0
    for _ in range(400):
        buffer, views = np.zeros(6 * 8 * 10), {}
        for name in "abcdefgh":
            shape = [(6, 8, 10), (48, 10), (6, 80), (16, 30)][rng.choice(4, p=[0.7, 0.1, 0.1, 0.1])]
            starts, lengths = rng.integers(shape), rng.choice([1, 1, 2, 99], len(shape))
            steps = rng.choice([1, 1, 2, 3, -1], len(shape))
            view = buffer.reshape(shape)[tuple(map(slice, starts, starts + lengths))]
            views[name] = view[tuple(slice(None, None, step) for step in steps)].T
        expected = {
            frozenset(pair)
            for pair in itertools.combinations(views, 2)
            if pair[0] in "abcde" and np.shares_memory(*map(views.get, pair))
        }
        groups = entangled_groups(layouts_of(views))
        assert {frozenset(p) for g in groups for p in overlapping_pairs(g, "abcde")} == expected
        found += len(expected)
    assert found > 100


def test_patterns_match_as_fnmatch_does():
    rng = np.random.default_rng(0)

    def texts(letters, count):
        return {"".join(rng.choice(list(letters), rng.integers(6))) for _ in range(count)}

    names, patterns = sorted(texts("ab.[]!", 300)), texts("ab.**?[]!", 1500)
    assert matches(names, patterns) == {
        p: [p] if p in names else [name for name in names if fnmatchcase(name, p)] for p in patterns
    }
