"""Groups of processes, and the calls that all of a group's ranks make together."""

from .agreement import announce, on_every_rank, raise_on_every_rank
from .engines import Engine, MeshEngine, engine_for

__all__ = ["Engine", "MeshEngine", "announce", "engine_for", "on_every_rank", "raise_on_every_rank"]
