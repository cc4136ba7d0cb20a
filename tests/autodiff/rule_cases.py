"""One table of calls, from which every rule is tested.

A case is an expression over `xp` and the arrays `x`, `y` and `z`, with their shapes. Values are
distinct and lie in (0.15, 0.85), away from every kink. `const` makes a plain array.
"""

from dataclasses import dataclass

import numpy as np

import gradarray as ga


@dataclass(frozen=True)
class Case:
    expression: str
    shapes: tuple
    # The same in torch's own terms, where the expression is not just the standard's.
    in_torch: str | None = None

    def __str__(self):
        return f"{self.expression} {' '.join(map(str, self.shapes))}"

    def inputs(self):
        rng = np.random.default_rng(len(self.expression))
        return [rng.uniform(0.15, 0.85, shape) for shape in self.shapes]

    def run(self, arrays, const, xp=None, expression=None):
        """The results as a list."""
        names = dict(zip("xyz", arrays, strict=False))
        names.update(xp=xp or ga.array_namespace(*arrays), const=const, ga=ga, np=np)
        result = eval(expression or self.expression, names)
        return list(result) if isinstance(result, tuple | list) else [result]


def cases(expressions, *shape_sets):
    return [Case(e, shapes) for e in expressions for shapes in shape_sets]


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


_UNARY = """abs acos asin asinh atan atanh ceil conj cos cosh exp expm1 floor log log10 log1p log2
    negative positive real reciprocal round sign sin sinh sqrt square tan tanh trunc"""
_BINARY = """add atan2 copysign divide floor_divide hypot logaddexp maximum minimum multiply pow
    remainder subtract"""
ELEMENTWISE = [
    *cases([f"xp.{name}(x)" for name in _UNARY.split()], [(2, 3)], [()], [(0, 2)]),
    *cases(
        [f"xp.{name}(x, y)" for name in _BINARY.split()],
        [(2, 1, 3), (2, 1)],
        [(), (3,)],
        [(), ()],
        [(0, 2), (1,)],
    ),
    *cases([f"xp.{name}(x, 0.45)" for name in _BINARY.split()], [(4,)]),
    *cases([f"x {op} 0.45, 2 {op} x" for op in ("+", "-", "*", "/", "**", "//")], [(3,)]),
    Case("x % 0.45, 2 % x", [(3,)], "x % 0.45, xp.full_like(x, 2) % x"),
    Case("xp.asarray(x, copy=True)", [(3,)], "x.clone()"),
    *cases(
        lines("""
        xp.acosh(x + 1), abs(-x), +x, xp.copysign(-x, x - 0.5)
        x**0, x**1, x**2, (-x)**3, x**4, x**-1.5
        x * x * x - x / x
        xp.clip(x, 0.3, 0.6), xp.clip(x, min=0.5), xp.clip(x, max=0.5), xp.clip(x)
        xp.where(x > 0.5, x * x, 0.0), xp.where(x > 0.5, 2.0, x)
        xp.astype(x, x.dtype) ** 2
        x * const([1.0, 2.0, 3.0]), xp.pow(const([1.0, 2.0, 3.0]), x), x ** const([0.0, 2.0, 3.0])
        """),
        [(2, 3)],
    ),
    Case("xp.where(x > 0.5, x, y * y)", [(2, 3), (3,)]),
    Case("xp.clip(x, y * 0.5, z + 0.2)", [(4, 3), (3,), (4, 1)]),
]

_AXES = ["", ", axis=-1", ", axis=(0, 2)", ", axis=(-1, 1), keepdims=True", ", keepdims=True"]
_REDUCTIONS = ["sum", "mean", "prod", "max", "min", "var", "std"]
REDUCTIONS = [
    *cases([f"xp.{n}(x{axis})" for n in _REDUCTIONS for axis in _AXES], [(2, 3, 2)]),
    *cases([f"xp.{n}(x)" for n in _REDUCTIONS[:5]], [()]),
    *cases([f"xp.{n}(x, axis=1)" for n in _REDUCTIONS[:5]], [(0, 2)]),
    *cases(["xp.sum(x, axis=0)", "xp.prod(x, axis=0)"], [(0, 2)]),
    *cases(["xp.var(x, axis=0, correction=1), xp.std(x, correction=1)"], [(3, 2)]),
    *cases(
        [
            f"xp.cumulative_{name}(x{options})"
            for name in ("sum", "prod")
            for options in (", axis=0", ", axis=-1, include_initial=True")
        ],
        [(5, 3)],
        [(1, 4)],
        [(0, 2)],
    ),
    Case("xp.cumulative_sum(x), xp.cumulative_prod(x)", [(7,)]),
]

SHAPES = [
    *cases(
        lines("""
        xp.reshape(x, (4, -1)), xp.reshape(x, (12,), copy=True)
        xp.permute_dims(x, (2, 0, 1)), xp.matrix_transpose(x), x.mT, x[0, ...].T
        xp.moveaxis(x, 0, -1), xp.moveaxis(x, (0, 1), (2, 0))
        xp.expand_dims(x, axis=-2), xp.squeeze(x[:1, ...], axis=0)
        xp.broadcast_to(x[:, :1, :], (3, 2, 4, 2))
        xp.broadcast_arrays(x[:, :1, :], x[0, :, :1])
        xp.flip(x), xp.flip(x, axis=-1), xp.flip(x, axis=(0, 1))
        xp.roll(x, 1), xp.roll(x, -1, axis=1), xp.roll(x, (1, 2), axis=(0, -2))
        xp.tril(x), xp.triu(x, k=1), xp.tril(x, k=-1)
        xp.concat([x, x * x], axis=-1), xp.concat([x, x[0, ...]], axis=None)
        xp.concat([xp.ones_like(x), x, x[:0, ...]])
        xp.stack([x, x * x], axis=-1), xp.stack([xp.zeros_like(x), x])
        xp.unstack(x, axis=-2)
        xp.tile(x, (2,)), xp.tile(x, (2, 1, 2, 1))
        xp.repeat(x, 2), xp.repeat(x, const([2, 0, 1]), axis=1)
        xp.diff(x, axis=1), xp.diff(x, axis=1, n=2, prepend=x * x, append=x)
        xp.sort(x), xp.sort(x, axis=1, descending=True)
        xp.take(x, const([2, 0, 2]), axis=1), xp.take(x, const([1, 1]), axis=0)
        xp.take_along_axis(x, const([[[2, 0], [2, 1]]] * 2), axis=1)
        x[1, ...], x[:, 1:, -1], x[..., None, ::2], x[1, 2, 0], x[:0, ...]
        x[x > 0.5], x[const([True, False])]
        x[const([0, 1, 0]), const([2, -1, 2]), const([1, 1, 1])]
        """),
        [(2, 3, 2)],
    ),
    *cases(["xp.reshape(x, (1, 1)), xp.stack([x, x]), xp.expand_dims(x, axis=0), x[...]"], [()]),
    *cases(["xp.concat([x, x]), xp.flip(x), xp.reshape(x, (2, 0)), x.T, xp.sort(x)"], [(0, 2)]),
    Case("xp.meshgrid(x, y, z)", [(2,), (3,), (1,)]),
    Case("xp.meshgrid(x, y, indexing='ij')", [(2,), (3,)]),
    Case("x[const([2, 0, 2])], xp.take(x, const([1, 1]))", [(3,)]),
]

PRODUCTS = [
    *cases(
        ["xp.matmul(x, y)"],
        [(2, 3), (3, 4)],
        [(3,), (3,)],
        [(3,), (3, 2)],
        [(2, 3), (3,)],
        [(3,), (2, 3, 2)],
        [(2, 2, 3), (3,)],
        [(2, 2, 3), (3, 2)],
        [(2, 3), (2, 3, 2)],
        [(2, 1, 1, 3), (2, 3, 1)],
        [(2, 0), (0, 3)],
        [(0, 2), (2, 3)],
    ),
    Case("x.T @ y.T, y @ x", [(3, 2), (4, 3)]),
    Case("xp.tensordot(x, y), xp.tensordot(x, y, axes=0)", [(2, 3, 2), (3, 2)]),
    Case("xp.linalg.tensordot(x, y, axes=((1, 0), (0, 2)))", [(2, 3, 2), (3, 1, 2)]),
    Case("xp.vecdot(x, y)", [(2, 1, 3), (2, 3)]),
    Case("xp.linalg.vecdot(x, y, axis=-2)", [(2, 3, 2), (3, 1)]),
    Case("xp.linalg.outer(x, y)", [(2,), (3,)]),
    Case("xp.linalg.cross(x, y)", [(2, 3), (3,)]),
    Case("xp.linalg.cross(x, y, axis=-2)", [(3, 2), (3, 2)]),
    Case("xp.linalg.matmul(x, xp.linalg.matrix_transpose(x))", [(2, 3)]),
]

_F = "xp.nn.functional"
_LABELS = "const([[2, 0], [1, 2]])"
FUSED = [
    *(
        Case(f"ga.{name}(x * 9 - 4)", [shape], f"{_F}.{name}(x * 9 - 4)")
        for name in ("sigmoid", "softplus", "relu", "gelu")
        for shape in [(2, 3), (), (0,)]
    ),
    Case("ga.gelu(x - 1, approximate='tanh')", [(4,)], f"{_F}.gelu(x - 1, approximate='tanh')"),
    Case("ga.logsumexp(x)", [(2, 3)], "x.logsumexp((0, 1))"),
    Case("ga.logsumexp(x)", [()], "x + 0"),
    Case("ga.logsumexp(x, -1)", [(0, 3)], "x.logsumexp(-1)"),
    Case("ga.logsumexp(x, (0, -1), keepdims=True)", [(2, 3, 2)], "x.logsumexp((0, 2), True)"),
    Case("ga.softmax(x), ga.softmax(x, 0)", [(2, 3)], "x.softmax(-1), x.softmax(0)"),
    Case("ga.log_softmax(x, axis=0)", [(2, 3)], "x.log_softmax(0)"),
    *(
        Case(
            f"ga.cross_entropy(x, {_LABELS}, axis=1{options})",
            [(2, 3, 2)],
            f"{_F}.cross_entropy(x, {_LABELS}{options})",
        )
        for options in (
            "",
            ", reduction='none'",
            ", reduction='sum', label_smoothing=0.2",
            ", ignore_index=2, label_smoothing=0.1",
        )
    ),
    Case("ga.cross_entropy(x, [1, 0])", [(2, 3)], f"{_F}.cross_entropy(x, const([1, 0]))"),
    Case("ga.cross_entropy(x, 1)", [(3,)], f"{_F}.cross_entropy(x, const(1))"),
    Case(
        "ga.cross_entropy(x, y, label_smoothing=0.1)",
        [(2, 3), (2, 3)],
        f"{_F}.cross_entropy(x, y, label_smoothing=0.1)",
    ),
    Case(f"ga.embedding(x, {_LABELS}), ga.embedding(x, 1)", [(4, 2)], f"x[{_LABELS}], x[1]"),
    Case("ga.embedding(x * x, [1, 1]), x", [(3,)], "(x * x)[[1, 1]], x"),
    Case("ga.embedding(x, [1, 0], padding_id=0)", [(2, 2)], "xp.stack([x[1], x[0] * 0])"),
    Case(f"ga.embedding_bag(x, {_LABELS})", [(4, 2)], f"x[{_LABELS}].mean(1)"),
    Case(
        f"ga.embedding_bag(x, {_LABELS}, mode='sum', weights=y)",
        [(4, 2), (2, 2)],
        f"(x[{_LABELS}] * y[..., None]).sum(1)",
    ),
    Case(
        "ga.embedding_bag(x, [0, 3, -1, 3], [0, 0, 3], weights=y, padding_id=-1)",
        [(4, 2), (4,)],
        "xp.stack([x[0] * 0, (x[0] * y[0] + x[3] * y[1]) / 2, x[3] * y[3]])",
    ),
]

_SPD = "(x @ x.mT + const(np.eye(3)))"
_REGULAR = "(x + const(np.eye(3)))"
LINALG = [
    *cases(
        [
            f"xp.linalg.inv{_REGULAR}, xp.linalg.det{_REGULAR}, xp.linalg.slogdet{_REGULAR}[1]",
            f"xp.linalg.cholesky{_SPD}, xp.linalg.cholesky({_SPD}, upper=True)",
            f"xp.linalg.eigvalsh{_SPD}, xp.linalg.eigh{_SPD}.eigenvectors ** 2",
            ", ".join(f"xp.linalg.matrix_power({_REGULAR} / 2, {n})" for n in (-2, 0, 1, 5)),
        ],
        [(3, 3)],
        [(2, 3, 3)],
        [(0, 3, 3)],
    ),
    *cases(
        [f"xp.linalg.solve({_REGULAR}, y)"],
        [(3, 3), (3,)],
        [(2, 3, 3), (3,)],
        [(3, 3), (2, 3, 2)],
        [(3, 3, 3), (3, 3)],
    ),
    *cases(
        [
            *lines("""
            [part**2 for part in xp.linalg.svd(x, full_matrices=False)]
            xp.linalg.svdvals(x)
            xp.linalg.svd(x).U[..., :2] ** 2, xp.linalg.svd(x).Vh[..., :2, :] ** 2
            [part**2 for part in xp.linalg.qr(x)]
            xp.linalg.pinv(x) / 9
            xp.linalg.diagonal(x), xp.linalg.diagonal(x, offset=1), xp.linalg.trace(x, offset=-1)
            """),
            *(f"xp.linalg.matrix_norm(x, ord={o})" for o in ("'nuc'", 2, -2, 1, "-xp.inf")),
            "xp.linalg.matrix_norm(x, keepdims=True)",
        ],
        [(3, 3)],
        [(2, 4, 2)],
        [(2, 4)],
    ),
    *cases(
        [
            f"xp.linalg.vector_norm(x - 0.9, ord={order}{axis})"
            for order in (2, 1, 3, 0.5, -1, "xp.inf")
            for axis in ("", ", axis=(0, -1), keepdims=True")
        ],
        [(2, 2, 2)],
    ),
    Case("xp.linalg.qr(x, mode='complete').R[:2, :] ** 2", [(4, 2)], "xp.linalg.qr(x).R ** 2"),
    *cases(["xp.linalg.vector_norm(x)"], [()], [(0,)]),
]

ALL = [*LINALG, *ELEMENTWISE, *REDUCTIONS, *SHAPES, *PRODUCTS, *FUSED]
