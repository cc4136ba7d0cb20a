"""Arrays that allow only element-wise use, for the rules of optimizers, and recording such code.

A rule is run on tiles, on rows and on lists of tensors. Whatever it could learn from a shape, or
write in place, would differ between those, so it is never given the arrays themselves.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from .._arrays import NUMPY
from .._errors import InvalidArgumentError
from .active import StandInBase
from .libraries import new_recorder
from .operations import Buffer, Program, without_dead_code

_FUNCTIONS = """abs acos acosh add asin asinh astype atan atan2 atanh bitwise_and bitwise_invert
    bitwise_or bitwise_xor ceil copysign cos cosh divide equal exp expm1 floor floor_divide
    full_like greater greater_equal hypot isfinite isinf isnan less less_equal log log10 log1p log2
    logaddexp logical_and logical_not logical_or logical_xor maximum minimum multiply negative
    not_equal ones_like positive pow reciprocal remainder round sign signbit sin sinh sqrt square
    subtract tan tanh trunc where zeros_like""".split()  # noqa: SIM905
_CONSTANTS = ("bool", "e", "float32", "float64", "inf", "nan", "pi")
# The Array API's names for what NumPy and torch call otherwise.
_STANDARD_NAMES = {"absolute": "abs", "clamp": "clip", "power": "pow"} | {
    f"arc{name[1:]}": name for name in ("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh")
}


class NotElementwiseError(InvalidArgumentError):
    """Its message follows the name of the rule."""


def _refusing(what: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise NotElementwiseError(what)

    return refuse


class Values:
    """An array of any library, or a stand-in for one. `x += y` makes a new one."""

    __slots__ = ("is_number", "raw")
    # NumPy's scalars then give way to the operators below.
    __array_ufunc__ = None

    def __init__(self, raw: Any, is_number: bool = False) -> None:
        # A number is the same for all the elements of a parameter.
        self.raw, self.is_number = raw, is_number

    dtype = property(lambda self: self.raw.dtype)
    device = None

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise NotElementwiseError(
            f"uses an array's .{name}, but a rule must be element-wise: it may use only operators "
            "and the element-wise functions of xp"
        )

    def __bool__(self) -> bool:
        raise NotElementwiseError("branches on an array or on the step count; use xp.where")

    __float__ = __int__ = __index__ = __hash__ = _refusing(
        "turns an array or the step count into a Python number; use the functions of xp"
    )
    __array__ = _refusing("gives an array to NumPy; use the element-wise functions of xp")
    __getitem__ = __setitem__ = __iter__ = __len__ = _refusing(
        "indexes an array or takes its length, which is not element-wise"
    )
    __matmul__ = __rmatmul__ = _refusing("uses @, which is not element-wise")


def _applied(function: Callable[..., Any], *args: Any, **options: Any) -> Values:
    given = [x for x in args if isinstance(x, Values)]
    # A subclass lasts only while all the arrays are of it.
    kinds = set(map(type, given))
    result = function(*map(_raw, args), **options)
    return (kinds.pop() if len(kinds) == 1 else Values)(result, all(x.is_number for x in given))


def _raw(operand: Any) -> Any:
    if isinstance(operand, Values):
        return operand.raw
    if isinstance(operand, complex | np.complexfloating):
        raise NotElementwiseError("uses a complex number")
    if isinstance(operand, np.number):
        return operand.item()
    is_array = hasattr(operand, "shape") and not isinstance(operand, type | np.dtype)
    if isinstance(operand, list | tuple) or (is_array and not isinstance(operand, StandInBase)):
        raise NotElementwiseError("uses an array of its own, which is not element-wise")
    return operand


def _operator(name: str, reflected: bool = False) -> Callable[..., Values]:
    function = _difference if name == "sub" else getattr(operator, f"__{name}__")
    return lambda *operands: _applied(function, *(operands[::-1] if reflected else operands))


def _difference(*operands: Any) -> Any:
    """NumPy takes `1 - mask`, on which a rule is checked, but torch does not."""
    x, y = (x * 1 if str(getattr(x, "dtype", "")).endswith("bool") else x for x in operands)
    return x - y


for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"):
    setattr(Values, f"__{_name}__", _operator(_name))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    setattr(Values, f"__{_name}__", _operator(_name))
    setattr(Values, f"__r{_name}__", _operator(_name, reflected=True))


class Namespace:
    """The element-wise part of the Array API. `number` is any 0-d float among the `Values`."""

    def __init__(self, xp: Any, number: Values) -> None:
        self._xp, self._number = xp, number

    def __getattr__(self, name: str) -> Any:
        if name in _CONSTANTS:
            return getattr(self._xp, name)
        if name in _STANDARD_NAMES:
            raise NotElementwiseError(f"uses xp.{name}; write xp.{_STANDARD_NAMES[name]}")
        if name not in _FUNCTIONS:
            raise NotElementwiseError(
                f"uses xp.{name}, which is not an element-wise function of the Array API"
            )

        def function(*args: Any, device: None = None, **options: Any) -> Values:
            # Libraries do not agree on what a function of Python numbers alone gives.
            if not any(isinstance(x, Values) for x in args[name == "where" :]):
                args = (*args[:-1], self.asarray(args[-1]))
            if name == "where" and not isinstance(args[0], Values):
                return self.asarray(args[1] if args[0] else args[2])
            options = {key: _raw(value) for key, value in options.items()}
            return _applied(getattr(self._xp, name), *args, **options)

        return function

    def asarray(self, x: Any, /, *, dtype: Any = None, device: None = None) -> Any:
        x = x if isinstance(x, Values) else self.ones_like(self._number) * x
        return x if dtype is None or dtype == x.dtype else self.astype(x, dtype)

    def clip(self, x: Any, /, min: Any = None, max: Any = None) -> Any:
        x = x if min is None else self.maximum(x, min)
        return x if max is None else self.minimum(x, max)

    def finfo(self, x: Any, /) -> Any:
        return self._xp.finfo(x.dtype if isinstance(x, Values) else x)


def record(function: Callable[..., Sequence[Any]], examples: Sequence[Any]) -> Program:
    """What `function(xp, *inputs)` does with NumPy arrays and floats like the examples.

    Each buffer of the program holds one number, or one value for each element.
    """
    recorder = new_recorder()
    recorder.may_guard = False
    inputs = list(map(recorder.add_input, examples))
    with recorder.recording():
        results = function(recorder.library_for(NUMPY).xp, *inputs)
        outputs = list(map(recorder.view, results))
    return without_dead_code(Program(recorder.inputs, recorder.builder.operations, outputs))


def is_number(buffer: Buffer) -> bool:
    return buffer.size == 1
