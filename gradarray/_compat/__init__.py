"""Pickles name a class or function by its module, so modules that have moved stay importable.

A new row is needed whenever `tests/test_released_pickles.py` misses a module.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Where each module of an earlier release is now.
_MOVED = {
    "gradarray._autodiff.namespace": "gradarray._autodiff.spellings.namespace",
    "gradarray._entries": "gradarray._containers.entries",
    "gradarray._gradients": "gradarray._containers.gradients",
    "gradarray._libraries": "gradarray._arrays",
    "gradarray._optim.lbfgs": "gradarray._solvers",
    "gradarray._optim.lbfgs.history": "gradarray._solvers.lbfgs.history",
    "gradarray._optim.lbfgs.minimizer": "gradarray._solvers.minimizer",
    "gradarray._optim.lbfgs.optimizer": "gradarray._solvers.lbfgs.optimizer",
    "gradarray._optim.lbfgs.packing": "gradarray._solvers.packing",
    "gradarray._optim.lbfgs.progress": "gradarray._solvers.lbfgs.progress",
    "gradarray._optim.lbfgs.result": "gradarray._solvers.result",
    "gradarray._parameters": "gradarray._containers.parameters",
    "gradarray._runtime": "gradarray._backends.runtime",
    "gradarray._sparse": "gradarray._containers.sparse",
}


def keep_pickled_names(*classes: type) -> None:
    """For classes of data, which `torch.load(weights_only=True)` admits by their exact names."""
    old_names = {new: old for old, new in _MOVED.items()}
    for kind in classes:
        old = old_names[kind.__module__]
        # `inspect` finds a class's source through its module.
        sys.modules.setdefault(old, sys.modules[kind.__module__])
        kind.__module__ = old


class _MovedModules:
    """An import hook. It makes an old module, which only forwards, when a pickle asks for it."""

    def find_spec(self: Any, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _MOVED else None

    def create_module(self, spec: ModuleSpec) -> None:
        """None asks for an ordinary, empty module."""

    def exec_module(self, module: ModuleType) -> None:
        moved = importlib.import_module(_MOVED[module.__name__])
        vars(module)["__getattr__"] = lambda name: getattr(moved, name)


# First, or a stale `__pycache__` would make an old folder pass for an empty package.
sys.meta_path.insert(0, _MovedModules())
