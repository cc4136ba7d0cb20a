"""The parts of complex values.

For a real loss L and z = x + iy, the backward pass carries ∂L/∂x - i ∂L/∂y, which is the conjugate
of the gradient. A holomorphic function then has the same rule as for real values, `g * f'(z)`.
"""

import math
import sys
from collections.abc import Callable

from ..._arrays import Array
from ..._ext.tape import Structured
from .. import ops
from ..graph import Flow, Memory, Pull
from ..primitive import Primitive
from ..traced import Traced, is_complex, library_for, plain
from ..writes import link, view
from .helpers import passes_gradient, transpose, zero_gradient

# These are for rules. Unlike the standard's functions below, they do not keep track of views.
_conjugate: Primitive = Primitive(
    lambda z: library_for(z).conj(z), lambda *_: conjugate, flow=Flow.LINEAR, moves=True
)
_real_part = Primitive("real", passes_gradient, flow=Flow.LINEAR, moves=True)
imag_part = Primitive("imag", lambda *_: lambda g: g * -1j, flow=Flow.ELEMENTWISE, on_complex=True)


def conjugate(x: Array) -> Array:
    return _conjugate(x) if is_complex(x) else x


def real_part(x: Array) -> Array:
    return _real_part(x) if is_complex(x) else x


def adjoint(x: Array) -> Array:
    return transpose(conjugate(x))


def conjugated(pull: Callable[..., Array], like: Array) -> Callable[..., Array]:
    """For a pull that is written for the gradient itself, with adjoints in place of transposes."""
    if not is_complex(like):
        return pull
    return lambda g, *reached: conjugate(pull(conjugate(g), *reached))


def _viewing(part: Primitive, z: Array, name: str | None = None) -> Array:
    """`part(z)`, which the library may answer with a view of another dtype."""
    result = part(z)
    if type(z) is Traced and z._node.kind.library.shares_memory(plain(result), plain(z)):
        link(result, z, name)
    return result


# Some libraries answer these with the array itself.
_same_conj = Primitive("conj", passes_gradient, flow=Flow.LINEAR, moves=True)
_no_imag = Primitive("zeros_like", zero_gradient, flow=Flow.ELEMENTWISE)


def conj(x: Array, /) -> Array:
    if not is_complex(x):
        return view(_same_conj, x)
    result = _conjugate(x)
    if type(x) is Traced and library_for(x).dialect == "torch":
        # torch's own conjugate is a view.
        link(result, x, None)
    return result


def real(x: Array, /) -> Array:
    return _viewing(_real_part, x, "real") if is_complex(x) else view(_real_part, x)


def imag(x: Array, /) -> Array:
    return _viewing(imag_part, x, "imag") if is_complex(x) else _no_imag(x)


_real_angle = Primitive(
    lambda x: ops.atan2(ops.zeros_like(x), x), zero_gradient, flow=Flow.ELEMENTWISE
)


def angle(z: Array, /, deg: bool = False) -> Array:
    radians = ops.atan2(imag_part(z), _real_part(z)) if is_complex(z) else _real_angle(z)
    return radians * (180 / math.pi) if deg else radians


# The rest are torch's alone.
from_parts = Primitive(
    lambda x, y: sys.modules["torch"].complex(x, y),
    lambda *_: real_part,
    lambda *_: lambda g: -imag_part(g),
    memory=Memory.BORROWED,
    flow=Flow.ELEMENTWISE,
    keeps=False,
    on_complex=True,
)


def _as_real_rule(*_: Array) -> Pull:
    return Structured(
        lambda g: from_parts(g[..., 0], -g[..., 1]), lambda reached: ops.any(reached, axis=-1)
    )


def _as_complex_rule(*_: Array) -> Pull:
    return Structured(
        lambda g: ops.stack([real_part(g), -imag_part(g)], axis=-1),
        lambda reached: reached[..., None],
    )


_as_real = Primitive(lambda z: sys.modules["torch"].view_as_real(z), _as_real_rule, on_complex=True)
_as_complex = Primitive(
    lambda x: sys.modules["torch"].view_as_complex(x), _as_complex_rule, on_complex=True
)


def view_as_real(z: Array, /) -> Array:
    return _viewing(_as_real, z)


def view_as_complex(x: Array, /) -> Array:
    return _viewing(_as_complex, x)
