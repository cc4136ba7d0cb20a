from typing import Protocol

class Line(Protocol):
    def evaluate_trial(self, length: float) -> tuple[float, float]: ...
    def save_trial(self) -> None: ...

class Trial:
    length: float
    loss: float
    increase: float
    slope: float
    def __init__(self, length: float, loss: float, increase: float, slope: float) -> None: ...

class SearchResult:
    best: Trial
    trials: list[Trial]
    next_length: float
    def __init__(self, best: Trial, trials: list[Trial], next_length: float) -> None: ...

def search(
    line: Line,
    loss: float,
    slope: float,
    length: float,
    budget: float,
    least_width: float,
    noise: float | None = None,
    weak_wolfe: bool = False,
) -> SearchResult: ...
def evaluated_trial(
    line: Line, length: float, start: float, slope: float, noise: float | None
) -> Trial: ...
