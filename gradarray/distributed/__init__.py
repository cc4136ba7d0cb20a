"""Summing gradients over processes, with torch.distributed or MPI. It imports neither itself."""

from ._all_reduce import all_reduce

__all__ = ["all_reduce"]
