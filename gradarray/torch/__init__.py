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

from ._lbfgs import LBFGS
from ._optimizers import SGD, Adagrad, Adam, AdamW, RMSprop
from ._row_adagrad import RowAdagrad

__all__ = ["LBFGS", "SGD", "Adagrad", "Adam", "AdamW", "RMSprop", "RowAdagrad"]

# Pickles name a class by its module, and must outlive the private layout.
for _name in __all__:
    globals()[_name].__module__ = __name__
