"""Comparing an optimizer's parameters and state, bit for bit."""

import numpy as np
from libraries import host

import gradarray as ga


def on_host(tree):
    if isinstance(tree, dict):
        return {key: on_host(value) for key, value in tree.items()}
    return host(tree) if hasattr(tree, "shape") else tree


def snapshot(opt):
    return on_host({**opt.state_dict(), "params": dict(ga.Parameters(opt.params))})


def assert_same(actual, expected):
    np.testing.assert_equal(on_host(actual), on_host(expected))
