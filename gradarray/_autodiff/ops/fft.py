"""The operations of the standard's `fft` extension, and those that NumPy and torch add to it."""

# isort: skip_file
# fmt: off
from ..rules.fourier import (
    fft, fft2, fftn, fftshift, hfft, hfft2, hfftn, ifft, ifft2, ifftn, ifftshift, ihfft, ihfft2,
    ihfftn, irfft, irfft2, irfftn, rfft, rfft2, rfftn,
)
