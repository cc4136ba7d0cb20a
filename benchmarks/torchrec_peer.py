"""The model of sharded_tables.py in TorchRec, with FBGEMM's fused row-wise Adagrad.

TorchRec pins packages that the other benchmarks cannot use, so install it by itself.
"""

import torch
import torch.distributed as dist
import torchrec
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.distributed import DistributedModelParallel, sharding_plan
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.types import ShardingPlan
from torchrec.optim import RowWiseAdagrad


class Model(torch.nn.Module):
    """The candidates are bags of one, so that they share the history's table."""

    def __init__(self, height, width, candidates):
        super().__init__()
        self.features = ["history", *(f"candidate{k}" for k in range(candidates))]
        table = torchrec.EmbeddingBagConfig(
            num_embeddings=height,
            embedding_dim=width,
            name="table",
            feature_names=self.features,
            pooling=torchrec.PoolingType.MEAN,
        )
        self.bags = torchrec.EmbeddingBagCollection([table], device=torch.device("meta"))
        self.w = torch.nn.Parameter(torch.eye(width))

    def forward(self, history, candidates, labels):
        sizes = torch.ones(len(self.features), len(history), dtype=torch.int64)
        sizes[0] = history.shape[1]
        ids = torch.cat([history.ravel(), candidates.T.ravel()])
        rows = self.bags(torchrec.KeyedJaggedTensor(self.features, ids, lengths=sizes.ravel()))
        rows = rows.values().view(len(history), len(self.features), -1)
        user = torch.tanh(rows[:, 0] @ self.w)
        return torch.nn.functional.cross_entropy((rows[:, 1:] * user[:, None]).sum(-1), labels)


def torchrec_trainer(height, width, candidates):
    model, sharder = Model(height, width, candidates), EmbeddingBagCollectionSharder()
    _apply_optimizer_in_backward(RowWiseAdagrad, model.bags.parameters(), {"lr": 0.01})
    size = dist.get_world_size()
    plan = sharding_plan.construct_module_sharding_plan(
        model.bags, {"table": sharding_plan.row_wise()}, sharder, size, size, "cpu"
    )
    sharded = DistributedModelParallel(
        model, device=torch.device("cpu"), plan=ShardingPlan({"bags": plan}), sharders=[sharder]
    )
    dense = torch.optim.AdamW([model.w], fused=True)

    def step(batch):
        dense.zero_grad()
        sharded(*map(torch.from_numpy, batch)).backward()
        dense.step()

    return step
