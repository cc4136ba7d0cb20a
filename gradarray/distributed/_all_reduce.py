"""The steps of `all_reduce`: check, agree, then sum the entries that can travel together."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays import Array, dtype_name, work_dtype
from .._collectives import Engine, engine_for, on_every_rank
from .._containers.entries import Entry, label_for, values_of
from .._containers.gradients import Gradients
from .._containers.parameters import grouped
from .._containers.sparse import SparseRows, check_float
from .._containers.tree import Tree
from ._agreement import Spec, agreed_specs, location_of
from ._staging import Stage, example_in
from ._sums import sum_dense, sum_sparse


def all_reduce(grads: Gradients | Tree, group: Any = None, mean: bool = True) -> Gradients:
    """The mean or sum of every rank's gradients, in new arrays with the same bits on every rank.

    Every rank of the group must call it. The result has the union of the ranks' names, and an
    absent gradient counts as zero. An entry stays sparse unless some rank's is dense. 16-bit values
    are summed in float32 and rounded once, and non-finite values propagate.

    Args:
        grads: This rank's gradients, which are left as they are.
        group: A torch.distributed group, or an mpi4py communicator. None is torch's default group.
        mean: Whether to divide by the size of the group.

    Raises:
        ParameterMismatchError: Two ranks differ in a gradient's shape, library or kind of device.
            This, like an error in any one rank's `grads`, is raised on every rank.
    """
    engine = engine_for(group)
    entries, manifests = on_every_rank(engine, lambda: _prepared(grads, mean))
    specs = agreed_specs(manifests)
    homes = _homes(engine, specs, entries)
    together = grouped(specs, lambda s: (s.location, work_dtype(s.dtype), s.rows is None))
    sums: dict[str, Entry] = dict.fromkeys(spec.name for spec in specs)
    with np.errstate(all="ignore"):
        for (_, dtype, dense), members in together.items():
            stage = Stage(engine, homes[members[0].name], dtype, engine.size if mean else 1)
            totals = (sum_dense if dense else sum_sparse)(stage, members, entries)
            for spec, total in zip(members, totals, strict=True):
                sums[spec.name] = stage.returned(total, spec.dtype, homes[spec.name])
    return Gradients._owning(sums)


def _prepared(grads: Gradients | Tree, mean: bool) -> tuple[dict[str, Entry], dict[str, Any]]:
    """Checked entries, each sparse row once, and the manifest that tells other ranks of them."""
    entries, described = {}, {}
    for name, entry in Gradients(grads).items():
        values, rows = values_of(entry), None
        check_float(label_for(name), values)
        if isinstance(entry, SparseRows):
            with np.errstate(all="ignore"):
                entry = entry._merged(label_for(name))
            rows = entry.indices.shape[0]
        entries[name] = entry
        described[name] = tuple(entry.shape), dtype_name(values), location_of(values), rows
    return entries, {"mean": bool(mean), "entries": described}


def _homes(engine: Engine, specs: Sequence[Spec], entries: dict[str, Entry]) -> dict[str, Array]:
    """For each name, an array in the library and on the device where its result belongs."""
    homes = {name: values_of(entry) for name, entry in entries.items()}
    if all(spec.on_all_ranks for spec in specs):
        return homes

    def for_absent_names() -> tuple[dict[str, Array], None]:
        known = {spec.location: homes[spec.name] for spec in specs if spec.name in homes}
        absent = [spec for spec in specs if spec.name not in homes]
        return {spec.name: example_in(spec.location, spec.dtype, known) for spec in absent}, None

    # A rank may lack the library, the device or the dtype.
    return homes | on_every_rank(engine, for_absent_names)[0]
