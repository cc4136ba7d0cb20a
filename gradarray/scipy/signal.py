"""`scipy.signal` for traced arrays and for those of any library. Other names are SciPy's own."""

from typing import Any

from .._autodiff.rules import convolution
from ._mirror import mirrored, original

__all__ = ["convolve", "convolve2d", "correlate", "fftconvolve"]


@mirrored
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    """The convolution of two arrays with any number of dimensions. `method` is only a hint."""
    return convolution.convolve(in1, in2, mode=mode)


@mirrored
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    """The cross-correlation of two arrays with any number of dimensions."""
    return convolution.correlate(in1, in2, mode=mode)


@mirrored
def fftconvolve(in1: Any, in2: Any, mode: str = "full") -> Any:
    """`convolve`, under SciPy's other name for it."""
    return convolution.convolve(in1, in2, mode=mode)


@mirrored
def convolve2d(in1: Any, in2: Any, mode: str = "full") -> Any:
    """`convolve` for two matrices, with zeros beyond their edges."""
    return convolution.convolve(in1, in2, mode=mode)


def __getattr__(name: str) -> Any:
    return original(__name__, name)
