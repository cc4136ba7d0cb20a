"""Writes the kernels' header from the optimizers' rules: `python tools/generate_kernels.py`.

Rebuild afterwards, with `pip install -e .`.
"""

from pathlib import Path

import numpy as np

import gradarray as ga
from gradarray._optim.adam import SparseAdamRule
from gradarray._optim.elementwise import ElementwiseOptimizer
from gradarray._program.rules_to_c import header

HEADER = Path(__file__).parents[1] / "gradarray/_ext/generated_rules.h"


def text():
    """The header, for the rule of each elementwise optimizer that gradarray exports."""
    exported = [getattr(ga, name) for name in sorted(ga.__all__)]
    classes = [x for x in exported if isinstance(x, type) and issubclass(x, ElementwiseOptimizer)]
    rules = [cls(np.zeros(1))._rule for cls in classes]
    rules.append(SparseAdamRule((0.9, 0.999), 1e-8, False))  # only gradarray.torch has it
    return header({type(rule): rule for rule in rules}.values())


if __name__ == "__main__":
    HEADER.write_text(text(), "utf-8")
