"""What `least_squares` returns."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from ..._arrays import Array, library_of
from ..._containers.tree import BARE_NAME, Tree, named_leaves
from ..result import successes
from .covariance import Errors, covariance_of

_MOST_LINES = 40


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Where a fit ended, why, and with what errors. `least_squares` describes the fields."""

    x: Tree
    cost: Any
    fun: Tree
    nit: Any
    nfev: Any
    reason: Any
    message: Any
    _find_errors: Callable[[], Errors] = field(kw_only=True)

    @property
    def success(self) -> Any:
        return successes(self.reason)

    @property
    def stderr(self) -> Tree:
        return self._errors.stderr

    @functools.cached_property
    def covariance(self) -> Array:
        return covariance_of(self._errors.vector, self._errors.root)

    @functools.cached_property
    def _errors(self) -> Errors:
        return self._find_errors()

    def __getstate__(self) -> dict[str, Any]:
        public = {f.name: getattr(self, f.name) for f in fields(self) if f.name[0] != "_"}
        return public | {"_errors": self._errors}

    def __repr__(self) -> str:
        values = named_leaves(self.x)
        is_batch = isinstance(self.reason, list)
        sizes = [math.prod(leaf.shape[is_batch:]) for leaf in values.values()]
        if is_batch:
            reasons = [r.name if r else "running" for r in self.reason]
            tally = ", ".join(f"{reasons.count(r):,} {r}" for r in dict.fromkeys(reasons))
            title = f"{len(reasons):,} fits: {tally}"
        else:
            title = (
                f"{self.reason.name if self.reason else 'running'}: {self.message}\n"
                f"cost {self.cost:.6g} after {self.nit} iterations and {self.nfev} evaluations"
            )
        # The errors of a large fit are computed only on request.
        if sum(sizes) > _MOST_LINES:
            return f"{title}\n{sum(sizes):,} variables; see .x and .stderr"
        if is_batch and not self.success.any():
            return title
        table = [("", "median value", "median stderr") if is_batch else ("", "value", "stderr")]
        for name, errors in named_leaves(self.stderr).items():
            both = [self._shown(leaf) for leaf in (values[name], errors)]
            for index in np.ndindex(both[0].shape):
                label = BARE_NAME + f"[{name}]" if name.isdecimal() else name
                label += str(list(index)) if index else ""
                table.append((label, f"{both[0][index]:.7g}", f"{both[1][index]:.3g}"))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [f"{a:<{widths[0]}}  {b:>{widths[1]}}  {c:>{widths[2]}}" for a, b, c in table]
        return "\n".join([title, *lines])

    def _shown(self, leaf: Array) -> np.ndarray:
        library = library_of(leaf)
        values = library.to_host(library.widen(leaf))
        return np.median(values[self.success], axis=0) if isinstance(self.reason, list) else values
