"""The array that a function sees under `vmap`."""

import functools
import math
import operator
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..._arrays import Array
from ..._program.active import example_of, is_sparse_product
from .. import ops
from ..spellings import numpy_names
from ..traced import Traced, holds_traced
from . import indexing, rules
from .calls import call, overwrite
from .core import (
    BatchedBase,
    NeedsValues,
    aligned,
    depends_on_batch,
    is_batched,
    one_example,
    union,
)

_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_OTHER_OPERATORS = "lt le gt ge eq ne neg pos abs invert"


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    function = getattr(operator, f"__{name}__")

    def method(self: "Batched", *others: Any) -> Any:
        if holds_traced(others):
            return NotImplemented
        operands = (*others, self) if reflected else (self, *others)
        if name == "matmul":
            return ops.matmul(*operands) if _is_sparse(*others) else _product(function, operands)
        return rules.elementwise(function, *operands)

    return method


def _product(function: Any, operands: Any) -> Any:
    return call("matmul", "function", function, operands, {})


def _is_sparse(value: Any) -> bool:
    return type(value).__module__.startswith("scipy.sparse")


def _in_place(name: str) -> Callable[..., Any]:
    function, compute = getattr(operator, f"__i{name}__"), _operator(name)

    def method(self: "Batched", other: Any) -> Any:
        library = self._library
        if library.is_scalar(self) or not library.mutable or name == "matmul":
            return NotImplemented
        if type(other) is Traced:
            other._surrendered("an in-place operator on a plain array", "write x = x + y")
        if union((self, other)) != self._batches:
            raise indexing.written_to_shared()
        if getattr(other, "ndim", 0) > self.ndim or isinstance(other, list | tuple):
            return overwrite(self, compute(self, other))
        function(
            self._value, aligned(other, self._batches, self.ndim) if is_batched(other) else other
        )
        return self

    return method


def _reading(function: Any, error: Callable[[], Exception]) -> Callable[..., Any]:
    def method(self: "Batched", *args: Any, **kwargs: Any) -> Any:
        if self._batches:
            raise error()
        return function(self._value, *args, **kwargs)

    return method


def _branch() -> Exception:
    return NeedsValues(str(depends_on_batch("an if or while", "write where(condition, a, b)")))


def _number() -> Exception:
    return NeedsValues(
        "under vmap, a value that depends on the batch cannot become a Python number, be written "
        "into a plain array, or index one. Use stack or gradarray.numpy.array to build an array, "
        "and pass a table to be indexed as an argument, with None in in_axes"
    )


def _conversion() -> Exception:
    return NeedsValues(
        "under vmap, an array that depends on the batch reached np.asarray(), or other code that "
        "takes only plain arrays. Use gradarray.numpy and gradarray.scipy; write A @ x for "
        "A.dot(x); and pass a table to be indexed as an argument, with None in in_axes"
    )


_to_numpy = _reading(np.array, _conversion)


class Batched(BatchedBase):
    """Each library has a subclass, since an array's type tells its library."""

    __slots__ = ()
    __array_priority__ = 500.0
    __pandas_priority__ = 4500
    __hash__ = object.__hash__

    __bool__ = _reading(bool, _branch)
    __float__, __int__ = _reading(float, _number), _reading(int, _number)
    __complex__, __index__ = _reading(complex, _number), _reading(operator.index, _number)
    item = _reading(lambda x: x.item(), _number)
    tolist = _reading(lambda x: x.tolist(), _number)
    numpy = _reading(lambda x: x.numpy(), _conversion)
    __dlpack__ = _reading(lambda x, **options: x.__dlpack__(**options), _conversion)
    __dlpack_device__ = _reading(lambda x: x.__dlpack_device__(), _conversion)
    __reduce_ex__ = _reading(lambda x, protocol: x.__reduce_ex__(protocol), _conversion)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._value.shape[len(self._batches) :]

    @property
    def ndim(self) -> int:
        return self._value.ndim - len(self._batches)

    @property
    def dtype(self) -> Any:
        return self._value.dtype

    @property
    def device(self) -> Any:
        return self._value.device

    @property
    def T(self) -> Array:
        return ops.permute_dims(self, tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> Array:
        return ops.matrix_transpose(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        is_torch = self._library.dialect == "torch"
        if is_torch and name in ("H", "mH"):
            return (self.T if name == "H" else self.mT).conj()
        found = getattr(example_of(self._value), name)
        if name in ("real", "imag") or (name == "data" and is_torch):
            return rules.elementwise(operator.attrgetter(name), self)
        if name == "size" and not is_torch:
            return math.prod(self.shape)
        if name in ("base", "ctypes", "data", "flat") and self._batches:
            raise _conversion()
        if not callable(found):
            return getattr(one_example(self), name)
        if not is_torch and name in numpy_names.METHODS_LIKE_FUNCTIONS and name != "clip":
            return functools.partial(getattr(self._library.xp, name), self)

        def native(x: Array, *args: Any, **kwargs: Any) -> Any:
            return getattr(x, name)(*args, **kwargs)

        return lambda *args, **kwargs: call(name, "method", native, (self, *args), kwargs)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of a 0-d array")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        rest = (...,) if self.ndim > 1 else ()
        return (self[(row, *rest)] for row in range(len(self)))

    def __getitem__(self, index: Any) -> Array:
        return indexing.getitem(self, index)

    def _read_from(self, x: Array, index: Any) -> Array:
        return indexing.getitem(x, index)

    def __setitem__(self, index: Any, values: Any) -> None:
        if type(values) is Traced:
            values = values._surrendered("writing into a plain array", "use stack or where")
        indexing.setitem(self, index, values)

    def __divmod__(self, other: Any) -> tuple[Array, Array]:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __copy__(self, *_: Any) -> Array:
        return self._library.copy(self)

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        return f"Batched({self._value!r})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if is_sparse_product(sys._getframe(1)):
            return np.empty((), object)
        return _to_numpy(self, dtype, copy=copy)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return self._library.standard

    # The protocols by which NumPy, CuPy and torch hand a call over. A traced array goes first.

    def __array_ufunc__(self, ufunc: Any, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if holds_traced((args, kwargs.get("out"))):
            return NotImplemented
        # Anyone can make a ufunc, and call it what they like.
        name = ufunc.__name__
        name = name if getattr(np, name, None) is ufunc else "ufunc"
        if method == "__call__":
            return call(name, "function", ufunc, args, kwargs)
        return call(f"{name}.{method}", "function", getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if Traced in types:
            return NotImplemented
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        return call(name, "function", function, args, kwargs)

    def __cupy_override_elementwise_kernel__(self, kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) > kernel.nin:
            args, kwargs = args[: kernel.nin], {**kwargs, "out": args[kernel.nin :]}
        name = re.sub("^cupy(x_scipy(_special)?)?_", "", kernel.name)
        return call(name, "function", kernel, args, kwargs)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if Traced in types:
            return NotImplemented
        name = getattr(function, "__name__", "")
        if name == "__getitem__":
            return indexing.getitem(*args)
        if name == "__setitem__" or (name.strip("_")[1:] in _ARITHMETIC.split() and name[2] == "i"):
            raise indexing.written_to_shared()
        owner = getattr(function, "__qualname__", "").partition(".")[0]
        if owner in ("Tensor", "TensorBase"):
            name = name.strip("_") if name.startswith("__") else name
            return call(name, "method", function, args, kwargs or {})
        name = re.sub("^(linalg|special|fft)_", r"\1.", name)
        module = str(getattr(function, "__module__", ""))
        if module in ("torch.nn.functional", "torch._C._nn"):
            name = f"nn.functional.{name}"
        elif module.partition(".")[0] != "torch":
            name = f"{module}.{name}"
        return call(name, "function", function, args, kwargs or {})


for _name in f"{_ARITHMETIC} {_OTHER_OPERATORS}".split():
    setattr(Batched, f"__{_name}__", _operator(_name))
for _name in _ARITHMETIC.split():
    setattr(Batched, f"__r{_name}__", _operator(_name, reflected=True))
    setattr(Batched, f"__i{_name}__", _in_place(_name))
