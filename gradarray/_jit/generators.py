"""Random generators, whose states show whether a function draws from them."""

import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

_NUMPY_DRAWS = {"random", "rvs", "sample"}
_TORCH_DRAWS = {
    *("bernoulli", "binomial", "cauchy", "exponential", "geometric", "gumbel_softmax"),
    *("log_normal", "multinomial", "normal", "poisson", "rand", "randint", "randn", "random"),
    *("randperm", "rrelu", "rsample", "sample", "uniform"),
}


def is_generator(kind: type) -> bool:
    if issubclass(kind, random.Random):
        return not issubclass(kind, random.SystemRandom)
    numpy, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
    if numpy and issubclass(kind, (numpy.Generator, numpy.RandomState, numpy.BitGenerator)):
        return True
    return torch is not None and issubclass(kind, torch.Generator)


def global_generators(names: set[str]) -> Iterator[tuple[str, Any]]:
    """Those that code with these names may draw from, without naming the generator itself."""
    if "numpy.random" in sys.modules and names & _NUMPY_DRAWS:
        yield "np.random", sys.modules["numpy.random"].mtrand._rand
    if "torch" in sys.modules and any(
        "dropout" in name or name.removesuffix("_like").rstrip("_") in _TORCH_DRAWS
        for name in names
    ):
        yield "torch's global generator", sys.modules["torch"].default_generator


def state_of(generator: Any) -> Any:
    """A value that `==` compares, and that later draws leave as it is."""
    if isinstance(generator, random.Random):
        return random.Random.getstate(generator)
    if isinstance(generator, np.random.RandomState):
        return _frozen(generator.get_state(legacy=False))
    if isinstance(generator, np.random.Generator):
        generator = generator.bit_generator
    if isinstance(generator, np.random.BitGenerator):
        # Spawning a child generator leaves the state itself alone.
        return _frozen(generator.state), getattr(generator.seed_seq, "n_children_spawned", None)
    return generator.get_state().numpy().tobytes()


def _frozen(state: Any) -> Any:
    if isinstance(state, dict):
        return tuple(map(_frozen, state.values()))
    return state.tobytes() if isinstance(state, np.ndarray) else state
