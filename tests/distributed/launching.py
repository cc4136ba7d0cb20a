"""Starting real ranks, which talk over loopback or shared memory, under a time limit."""

import os
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from absent import skip_without

TIME_LIMIT = 120
LOCAL_ONLY = {
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "UCX_TLS": "self,sm",
    "FI_PROVIDER": "shm",
    "OMP_NUM_THREADS": "1",
    # With more ranks than cores, one that waits must not spin.
    "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",
    "MPIR_CVAR_POLLS_BEFORE_YIELD": "100",
}


def mpiexec(size):
    """The launcher from the mpich wheel that only forks, and so opens no port."""
    skip_without("mpi4py")
    launcher = Path(sysconfig.get_path("scripts"), "mpiexec.gforker")
    if not launcher.exists():
        pytest.skip("needs the mpich wheel, from the test extra")
    return [launcher, "-n", size, sys.executable]


def torchrun(size):
    skip_without("torch")
    options = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return [sys.executable, "-m", "torch.distributed.run", *options, f"--nproc-per-node={size}"]


def run_together(*commands):
    """Each command's exit status and output. One that outlives the time limit fails the test."""
    search = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    processes = [
        subprocess.Popen(
            list(map(str, command)),
            env={**os.environ, **LOCAL_ONLY, "PYTHONPATH": os.pathsep.join(search)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        for command in commands
    ]
    try:
        outputs = [process.communicate(timeout=TIME_LIMIT)[0] for process in processes]
    finally:
        for process in processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)
                process.communicate(timeout=TIME_LIMIT)
    return [(p.returncode, output) for p, output in zip(processes, outputs, strict=True)]
