import numpy as np

MOST_VARIABLES: int

def missing_axes(
    table: np.ndarray, rounding_error: float, far: float, recent: int, tolerance: float
) -> list[int]: ...
