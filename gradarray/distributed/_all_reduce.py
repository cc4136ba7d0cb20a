"""The steps of `all_reduce`: check, agree, then sum the entries that can travel together."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays import Array, dtype_name, work_dtype
from .._collectives import Engine, on_every_rank
from .._containers.entries import Entry, floats_of, label_for, values_of
from .._containers.gradients import Gradients
from .._containers.parameters import Parameters, grouped
from .._containers.routing import Outgoing
from .._containers.shards import ShardedTable, is_dtensor
from .._containers.sparse import OwnRowsShape, SparseRows, check_float
from .._containers.tree import Tree
from .._errors import InvalidArgumentError
from ._agreement import Spec, agreed_specs, location_of
from ._staging import Stage, example_in
from ._sums import sum_dense, sum_sparse
from ._tables import engine_of, prepared, start_sending, tables_in


def all_reduce(
    grads: Gradients | Tree, group: Any = None, mean: bool = True, params: Parameters | Tree = None
) -> Gradients:
    """The mean or sum of every rank's gradients, in new arrays with the same bits on every rank.

    Every rank of the group must call it. The result has the union of the ranks' names, and an
    absent gradient counts as zero. An entry stays sparse unless some rank's is dense. 16-bit values
    are summed in float32 and rounded once, and non-finite values propagate.

    Args:
        grads: This rank's gradients, which are left as they are.
        group: A torch.distributed group, or an mpi4py communicator. None is torch's default group.
        mean: Whether to divide by the size of the group.
        params: The parameters, if there are `ShardedTable`s among them. Of such a table's
            gradient, each rank gets only the rows that it owns. `group` defaults to the tables'.

    Raises:
        ParameterMismatchError: Two ranks differ in a gradient's shape, library or kind of device.
            This, like an error in any one rank's `grads`, is raised on every rank.
    """
    tables = {} if params is None else tables_in(params)
    engine = engine_of(tables, group)
    divisor = engine.size if mean else 1
    (entries, shares), manifests = on_every_rank(
        engine, lambda: _prepared(grads, bool(mean), divisor, tables)
    )
    specs = agreed_specs(manifests)
    homes = _homes(engine, specs, entries)
    own_rows = start_sending(engine, tables, shares) if tables else dict
    together = grouped(specs, lambda s: (s.location, work_dtype(s.dtype), s.rows is None))
    sums: dict[str, Entry] = dict.fromkeys(spec.name for spec in specs)
    with np.errstate(all="ignore"):
        for (_, dtype, dense), members in together.items():
            stage = Stage(engine, homes[members[0].name], dtype, divisor)
            totals = (sum_dense if dense else sum_sparse)(stage, members, entries)
            for spec, total in zip(members, totals, strict=True):
                sums[spec.name] = stage.returned(total, spec.dtype, homes[spec.name])
    return Gradients._owning(sums | own_rows())


def _prepared(
    grads: Gradients | Tree, mean: bool, divisor: int, tables: Mapping[str, ShardedTable]
) -> tuple[tuple[dict[str, Entry], dict[str, Outgoing]], dict[str, Any]]:
    """Checked entries, each sparse row once, and the manifest that tells other ranks of them."""
    entries, shares, described = {}, {}, {}
    for name, entry in Gradients(grads).items():
        if type(entry.shape) is OwnRowsShape:
            raise InvalidArgumentError(
                f"{label_for(name)} has been sent to its owners already; reduce it only once"
            )
        if is_dtensor(entry):
            raise InvalidArgumentError(
                f"{label_for(name)} is a DTensor, which is one gradient for all of its ranks "
                "already; give it to the optimizer as it is"
            )
        if name in tables:
            shares[name] = prepared(name, entry, tables[name], divisor)
            continue
        values, rows = floats_of(entry)[0], None
        check_float(label_for(name), values)
        dtype = entry._dtype_name() if isinstance(entry, SparseRows) else dtype_name(entry)
        if isinstance(entry, SparseRows):
            with np.errstate(all="ignore"):
                entry = entry._merged(label_for(name))
            rows = entry.indices.shape[0]
        entries[name] = entry
        described[name] = tuple(entry.shape), dtype, location_of(values), rows
    sharded = {name: (table.shape, dtype_name(table._local)) for name, table in tables.items()}
    return (entries, shares), {"mean": mean, "entries": described, "tables": sharded}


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
