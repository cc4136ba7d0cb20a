"""`jit`: recording a function once, and running the recording for as long as it holds."""

# Its modules import each other, which two threads must not start on from different ends.
from .. import _autodiff  # noqa: F401
