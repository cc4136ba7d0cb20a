from collections.abc import Sequence
from typing import Any

from ..views import Views

class DenseBatch:
    @property
    def grads(self) -> Views: ...
    def update(self, rule: Any, lr: float, factor: float) -> None: ...

def bind(targets: Any, grads: Sequence[Any]) -> DenseBatch | None: ...
def update_rows(
    rule: Any, lr: float, factor: float, targets: Any, index: int, grouped: Any
) -> None: ...
