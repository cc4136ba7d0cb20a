"""Row-wise Adagrad over torch's parameter groups."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch.optim.optimizer import ParamsT

from .._arrays import dtype_name, scalars, work_dtype
from .._containers.shards import is_dtensor
from .._errors import InvalidArgumentError
from .._optim.row_adagrad import checked_decay
from .._optim.row_table import RowSettings, RowTable, check_biases
from .._optim.step import Update, unaliased
from .._optim.storage import Form
from ._base import rate_of
from ._first_order import Batch, FirstOrder
from ._state import Pending
from ._tensors import Group, local_of, locals_of, names_by_id


class RowAdagrad(FirstOrder):
    """`gradarray.RowAdagrad` for torch: Adagrad with one accumulator for each row of a table.

    `lr`, `eps` and `decay` are options of a group. A parameter's state is its "step" and its
    "accumulator". See `Adam` for `max_norm`, `stochastic_rounding`, `seed` and `norm_group`;
    `foreach` and `fused` are ignored. A `DTensor` may be sharded by rows only.

    Args:
        decay: The factor, in (0, 1], by which a row shrinks when it is updated.
        biases: Maps a table to its bias, of shape `[n]` or `[n, 1]` and in the same group. The
            pair shares the table's accumulator.

    Example:
        >>> import torch
        >>> from gradarray.torch import RowAdagrad
        >>> table = torch.nn.Embedding(3, 2, sparse=True)
        >>> opt = RowAdagrad(table.parameters(), lr=0.1)
        >>> (3 * table(torch.tensor([1]))).sum().backward()
        >>> opt.step()
        >>> opt.state[table.weight]["accumulator"]
        tensor([0., 9., 0.])
    """

    _own_option = "decay"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 0.01,
        eps: float = 1e-10,
        decay: float = 1.0,
        biases: Mapping[Tensor, Tensor] | None = None,
        *,
        foreach: bool | None = None,
        fused: bool | None = None,
        max_norm: float | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
        norm_group: Any = None,
    ) -> None:
        options = {"lr": lr, "eps": eps, "decay": decay}
        super().__init__(params, max_norm, stochastic_rounding, seed, norm_group, **options)
        self._bias_of = dict(biases or {})
        self._check_biases()
        self._table_of = {bias: table for table, bias in self._bias_of.items()}

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_bias_of": self._bias_of, "_table_of": self._table_of}

    def share_memory(self) -> None:
        """Move the accumulators to shared memory, for lock-free training in several processes."""
        for accumulator in self._make_state(but=self._table_of):
            accumulator.share_memory_()

    def _check_biases(self) -> None:
        names = names_by_id(self.param_groups)
        group_of = {id(p): n for n, group in enumerate(self.param_groups) for p in group["params"]}
        for table, bias in self._bias_of.items():
            if id(table) not in group_of or group_of[id(table)] != group_of.get(id(bias)):
                raise InvalidArgumentError(
                    "biases must map a table to its bias, two tensors of one parameter group"
                )
            if _placing(table) != _placing(bias):
                raise InvalidArgumentError(
                    f"{names[id(table)]!r} and its bias {names[id(bias)]!r} must be sharded alike"
                )
        params = {names[id(param)]: param for pair in self._bias_of.items() for param in pair}
        check_biases({names[id(t)]: names[id(b)] for t, b in self._bias_of.items()}, params)

    def _check_shard(self, name: str, param: Any) -> None:
        first = 0, -param.ndim
        if not is_dtensor(param) or any(
            getattr(p, "dim", 0) not in first for p in param.placements
        ):
            raise InvalidArgumentError(f"RowAdagrad needs whole rows, but {name!r} has them split")

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        _settings(group)

    def _forms(self, group: Group, param: Tensor) -> dict[str, Form]:
        return {"accumulator": Form(tuple(param.shape[:1]), work_dtype(dtype_name(param)), True)}

    def _plan(self, batch: Batch, pending: Pending) -> list[Update]:
        settings, updates = _settings(batch.group), []
        entries = unaliased(self._named_gradients(batch), locals_of(batch.params))
        tables = list(dict.fromkeys(self._table_of.get(param, param) for param in batch.params))
        records = self._fitted_records(batch.group, tables, pending)
        for table, record in zip(tables, records, strict=True):
            rows = RowTable(
                self._names[id(table)], local_of(table), **record, decays=table.ndim > 1
            )
            if (bias := self._bias_of.get(table)) is not None:
                rows.bias_name, rows.bias = self._names[id(bias)], local_of(bias)
            if self._stochastic:
                rows.streams = self._streams[id(table)], self._streams.get(id(bias), 0)
            bias_grad = entries.get(rows.bias_name) if rows.bias_name else None
            updates.append(rows.plan(entries.get(rows.name), bias_grad, settings))
        return updates


def _placing(param: Any) -> Any:
    return (param.device_mesh, param.placements) if is_dtensor(param) else None


def _settings(group: Group) -> RowSettings:
    eps = scalars.positive("eps", group["eps"])
    return RowSettings(rate_of(group), eps, checked_decay(group["decay"]))
