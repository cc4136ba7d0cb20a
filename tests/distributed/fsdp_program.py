"""Four ranks run the cases for four, and then regroup as three and as two.

It takes torchrun's arguments and has torchrun fork it, since imports cost more than all the cases.
"""

import json
import os
import sys
import warnings
from pathlib import Path

import dtensor_cases  # noqa: F401
import fsdp_cases  # noqa: F401
import torch._dynamo
import torch.distributed as dist
import torch.distributed.run
from fsdp_twins import CASES, World


def main(folder):
    rank, passed = int(os.environ["RANK"]), []
    for size in (size for size in (4, 3, 2) if rank < size):
        store = Path(folder, f"store-{size}").as_uri()
        dist.init_process_group("gloo", store, rank=rank, world_size=size)
        for case in (case for needed, case in CASES if needed == size):
            with warnings.catch_warnings():
                warnings.filterwarnings("error", module="gradarray|.*_cases|fsdp_twins")
                case(World(rank, size, Path(folder)))
            passed.append([size, case.__name__])
            Path(folder, f"{rank}.json").write_text(json.dumps(passed))
        dist.barrier()
        dist.destroy_process_group()


if __name__ == "__main__":
    if "TORCHELASTIC_RUN_ID" in os.environ:
        main(*sys.argv[1:])
    else:
        torch.distributed.run.main(["--run-path", "--start-method=fork", *sys.argv[1:]])
