"""gradarray's optimizers as `torch.optim.Optimizer` subclasses.

They take torch.optim's arguments, read parameter groups and `.grad` at every step, and exchange
checkpoints with their namesakes in torch.optim.

Example:
    >>> import torch
    >>> from gradarray.torch import SGD
    >>> w = torch.ones(2, requires_grad=True)
    >>> opt = SGD([w], lr=0.25)
    >>> (w**2).sum().backward()
    >>> opt.step()
    >>> w.tolist()
    [0.5, 0.5]
"""

from ._adam_relatives import Adamax, Lion, NAdam, RAdam, SparseAdam
from ._adapt import adapt
from ._lbfgs import LBFGS
from ._optimizers import SGD, Adagrad, Adam, AdamW, RMSprop
from ._other_rules import ASGD, Adadelta, Rprop
from ._row_adagrad import RowAdagrad
from ._tensorwise import Adafactor, Muon

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Lion",
    "Muon",
    "NAdam",
    "RAdam",
    "RMSprop",
    "RowAdagrad",
    "Rprop",
    "SparseAdam",
    "adapt",
]

# Pickles name a class by its module, and must outlive the private layout.
for _name in __all__:
    globals()[_name].__module__ = __name__
