import subprocess
import sys

import pytest
import torch
from adapter_twins import assert_same

import gradarray as ga
import gradarray.torch as gat

FORKING = """
import os, torch, gradarray as ga, gradarray.torch as gat
torch.set_num_threads(2), ga.set_num_threads(2)
params = [torch.zeros(10_000) for _ in range(200)]
for param in params:
    param.grad = torch.ones(10_000)
opt = gat.SGD(params, lr=1)
opt.step()
if os.fork() == 0:
    import signal
    signal.alarm(30)
    opt.step()
    os._exit(0 if params[-1][-1] == -2 else 1)
assert os.wait()[1] == 0
"""


@pytest.mark.usefixtures("restore_threads")
@pytest.mark.parametrize(("torchs", "ours"), [(1, 3), (3, 2), (2, 4)])
def test_results_do_not_depend_on_the_threads(torchs, ours):
    torch.manual_seed(0)
    param, expected, grad = torch.zeros(2_000_000), torch.zeros(2_000_000), torch.randn(2_000_000)
    ga.set_num_threads(1)
    ga.AdamW(expected).step(grad, max_norm=1.0)
    param.grad, before = grad, torch.get_num_threads()
    try:
        torch.set_num_threads(torchs), ga.set_num_threads(ours)
        gat.AdamW([param], max_norm=1.0).step()
    finally:
        torch.set_num_threads(before)
    assert_same(param, expected)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_child_does_not_wait_for_its_parents_threads():
    subprocess.run([sys.executable, "-c", FORKING], check=True, timeout=120)
