"""The compiled core. Kernels are built once for each instruction set; one is picked here."""

import importlib
import os
from types import ModuleType

try:
    from . import threads, views
except ImportError as error:
    raise ImportError(
        "gradarray's compiled extension is missing. In a source checkout, build it with "
        "`pip install -e .`; to use an installed copy, run Python outside the checkout."
    ) from error

__all__ = ["INSTRUCTION_SET", "load_kernels", "threads", "views"]

_VARIABLE = "GRADARRAY_INSTRUCTION_SET"


def _pick_instruction_set() -> str:
    available = ("avx2", "baseline") if threads.has_avx2() else ("baseline",)
    wanted = os.environ.get(_VARIABLE) or available[0]
    if wanted not in available:
        raise ImportError(
            f"{_VARIABLE} is {wanted!r}, but this processor and build offer "
            f"{' and '.join(available)}"
        )
    return wanted


INSTRUCTION_SET = _pick_instruction_set()


def load_kernels(family: str) -> ModuleType:
    """The module built from kernels/`family`.pyx for the instruction set in use."""
    suffix = "" if INSTRUCTION_SET == "baseline" else f"_{INSTRUCTION_SET}"
    # Only these can be bound by arithmetic and not by memory, so only they have an AVX-512 build.
    is_wide = family in ("elementwise", "executor")
    if is_wide and threads.has_avx512() and not os.environ.get(_VARIABLE):
        suffix = "_avx512"
    return importlib.import_module(f"{__name__}.kernels.{family}{suffix}")
