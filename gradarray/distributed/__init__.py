"""Training on several processes, with torch.distributed or MPI. It imports neither itself."""

from .._containers.shards import ShardedTable
from ._all_reduce import all_reduce

__all__ = ["ShardedTable", "all_reduce"]
