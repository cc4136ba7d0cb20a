"""Runs every CPU benchmark, each in a process of its own. Run nothing else meanwhile.

GRADARRAY_DATA=FOLDER python benchmarks/run.py | tee results.txt
python benchmarks/chart.py results.txt
"""

import os
import subprocess
import sys
import sysconfig
from importlib.metadata import version
from pathlib import Path

import gradarray as ga

PEERS = ["numpy", "torch", "fbgemm-gpu-cpu", "scipy", "jax", "optax", "autograd", "msgspec"]
PYTHON = [sys.executable]
MPI = [str(Path(sysconfig.get_path("scripts"), "mpiexec.gforker")), "-n", "2", sys.executable]
TORCHRUN = [*PYTHON, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]

RUNS = [
    *((PYTHON, name) for name in ("sparse_step", "dense_step", "optimizers", "torch_adapter")),
    *(
        (PYTHON, name)
        for name in ("lbfgs", "lbfgs_likelihoods", "autodiff", "models", "recommenders", "word2vec")
    ),
    *((PYTHON, name) for name in ("transforms", "least_squares", "wire", "import_time")),
    (PYTHON, "checkpoints"),
    (MPI, "distributed"),
    ([*TORCHRUN, "--nproc-per-node=2"], "distributed"),
    ([*TORCHRUN, "--nproc-per-node=2"], "fsdp"),
    (MPI, "sharded_tables"),
    ([*TORCHRUN, "--nproc-per-node=2"], "sharded_tables"),
]
NEED_DATA = ["kg_epoch", "lbfgs_answers", "lock_free"]


def main():
    print(ga.runtime_info(), *(f"{name} {version(name)}" for name in PEERS), sep=", ", flush=True)
    has_data = bool(os.environ.get("GRADARRAY_DATA"))
    for launcher, name in RUNS + [(PYTHON, name) for name in NEED_DATA if has_data]:
        subprocess.run([*launcher, Path(__file__).with_name(f"{name}.py")], check=True)
    if not has_data:
        print(f"\nSkipped, since GRADARRAY_DATA is not set: {', '.join(NEED_DATA)}")


if __name__ == "__main__":
    main()
