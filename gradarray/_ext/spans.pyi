import numpy as np

MOST_VARIABLES: int

def missing_directions(
    table: np.ndarray, rounding_error: float, far: float, recent: int, tolerance: float
) -> dict[int, list[float]]: ...
