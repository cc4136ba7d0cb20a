from typing import Any

import numpy as np

def direction(
    steps: list[Any],
    changes: list[Any],
    products: np.ndarray,
    stale: int,
    gradient: Any,
    gamma: float,
    diagonal: Any,
    free: Any,
    out: Any,
) -> tuple[Any, float, float]: ...
def root_sum_of_squares(vectors: list[Any], weights: list[float]) -> Any: ...
