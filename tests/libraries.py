"""The array libraries and backends that the tests run on."""

from dataclasses import dataclass

import array_api_compat
import array_api_strict
import ml_dtypes
import numpy as np
import pytest
from absent import skip_without

FLOATS = ("float32", "float64", "float16", "bfloat16")
# A few units in the last place.
TOLERANCE = {"float32": 3e-6, "float64": 1e-13, "float16": 2e-3, "bfloat16": 2e-2}


def numpy_dtype(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


@dataclass(frozen=True)
class Lib:
    """Makes arrays of one library and device, to be processed by one backend."""

    name: str
    backend: str = "auto"
    device: str | None = None

    def __str__(self):
        return "-".join(p for p in (self.name, self.device, self.backend) if p and p != "auto")

    @property
    def xp(self):
        return array_api_compat.array_namespace(self.array([0.0]))

    @property
    def mutable(self):
        return self.name != "jax"

    @property
    def on_gpu(self):
        return self.name == "cupy" or self.device == "cuda"

    def has(self, dtype):
        lacking = {
            "strict": ("float16", "bfloat16"),
            "jax": ("float64",),
            "cupy": ("bfloat16",),
        }
        return dtype not in lacking.get(self.name, ())

    def array(self, values, dtype=None):
        """A new array. Without `dtype`, lists of floats are float32 and arrays keep theirs."""
        skip_without(self.name)
        if dtype is None and not isinstance(values, np.ndarray | np.generic):
            dtype = "float32" if np.asarray(values).dtype.kind == "f" else None
        values = np.array(values, dtype=dtype and numpy_dtype(dtype), order="C")
        if not self.has(values.dtype.name):
            pytest.skip(f"{self.name} has no {values.dtype.name}")
        if self.name == "numpy":
            return values
        if self.name == "torch":
            import torch

            if values.dtype.name == "bfloat16":
                return torch.tensor(values.astype("f4"), device=self.device).bfloat16()
            return torch.tensor(values, device=self.device)
        if self.name == "strict":
            device = self.device and array_api_strict.Device(self.device)
            return array_api_strict.asarray(values, device=device)
        if self.name == "jax":
            import jax.numpy as jnp

            return jnp.array(values)
        import cupy

        return cupy.asarray(values)


def host(array):
    """A NumPy copy of any library's array or of SparseRows; 16-bit values become float32."""
    if hasattr(array, "coalesce") and not array_api_compat.is_torch_array(array):
        dense = np.zeros(array.shape, host(array.values).dtype)
        np.add.at(dense, host(array.indices), host(array.values))
        return dense
    if array_api_compat.is_torch_array(array):
        array = array.detach().cpu().resolve_conj().resolve_neg()
        array = (array.float() if dtype_of(array) == "bfloat16" else array).numpy()
    elif array_api_compat.is_cupy_array(array):
        array = array.get()
    elif type(array).__module__.startswith("array_api_strict"):
        array = np.from_dlpack(array.to_device(array_api_strict.Device("CPU_DEVICE")))
    array = np.array(array)
    return array.astype("f4") if array.dtype.name in ("float16", "bfloat16") else array


def dtype_of(array):
    return str(array.dtype).rpartition(".")[2]


def assert_close(actual, expected, rtol=1e-6, atol=0.0):
    actual, expected = host(actual), host(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def assert_equal(actual, expected):
    assert_close(actual, expected, rtol=0)


NUMPY, TORCH, STRICT, JAX = Lib("numpy"), Lib("torch"), Lib("strict"), Lib("jax")
CPU_LIBS = [
    NUMPY,
    TORCH,
    STRICT,
    Lib("numpy", "portable"),
    Lib("torch", "portable"),
    Lib("torch", "torch"),
    # The CUDA kernels, built for the host.
    Lib("torch", "cuda"),
    # The library treats this as a device that it must not wait for.
    Lib("strict", device="device1"),
]
GPU_LIBS = [
    Lib("cupy"),
    Lib("cupy", "cuda"),
    Lib("torch", device="cuda"),
    Lib("torch", "cuda", "cuda"),
]
