"""Einstein summation, as diagonals, sums and batched matrix products that have rules already."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple, TypeAlias

from ..._arrays import Array
from ..._errors import InvalidArgumentError
from .. import ops
from ..primitive import in_work_dtype
from ..refusals import no_rule
from .shapes import promoted, scalar_if_0d

Label: TypeAlias = str | int
"""A letter, or for an axis under an ellipsis, its place counted from the right."""


class _Term(NamedTuple):
    array: Array
    labels: list[Label]

    def arranged(self, *groups: list[Label]) -> Array:
        """One axis for each group of labels."""
        sizes = dict(zip(self.labels, self.array.shape, strict=True))
        order = [self.labels.index(label) for group in groups for label in group]
        shape = [math.prod(sizes[label] for label in group) for group in groups]
        return ops.reshape(ops.permute_dims(self.array, order), shape)

    def summed_to(self, needed: Collection[Label]) -> "_Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        kept = [label for label in self.labels if label in needed]
        return _Term(ops.sum(self.array, axes), kept) if axes else self


def _labels(text: str, ndim: int) -> list[Label]:
    before, ellipsis, after = text.partition("...")
    hidden = ndim - len(before + after)
    if not re.fullmatch("[a-zA-Z]*", before + after) or hidden < 0 or (hidden and not ellipsis):
        raise InvalidArgumentError(f"einsum subscripts {text!r} do not fit {ndim} dimensions")
    return [*before, *range(-hidden, 0), *after]


def _output_labels(text: str | None, terms: list[_Term]) -> list[Label]:
    counts = Counter(label for term in terms for label in term.labels)
    hidden = sum(isinstance(label, int) for label in counts)
    if text is None:
        text = "..." + "".join(
            sorted(k for k, n in counts.items() if isinstance(k, str) and n == 1)
        )
    labels = _labels(text, len(text.replace("...", "")) + hidden)
    if len(set(labels)) < len(labels) or not set(labels) <= counts.keys():
        raise InvalidArgumentError(f"einsum output {text!r} repeats a label, or has an unknown one")
    return labels


def _simplified(term: _Term, sizes: dict[Label, int]) -> _Term:
    """The term with each label once, and without the axes that broadcast."""
    array, labels = term
    for label, count in Counter(labels).items():
        for _ in range(count - 1):
            pair = [axis for axis, other in enumerate(labels) if other == label][:2]
            array = ops.linalg.diagonal(ops.moveaxis(array, pair, (-2, -1)))
            labels = [*(other for axis, other in enumerate(labels) if axis not in pair), label]
    full = [label for label, size in zip(labels, array.shape, strict=True) if size == sizes[label]]
    return _Term(array, labels).summed_to(full)


def _contracted(a: _Term, b: _Term, needed: set[Label], sizes: dict[Label, int]) -> _Term:
    a, b = a.summed_to(needed | set(b.labels)), b.summed_to(needed | set(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    left = [label for label in a.labels if label not in b.labels]
    right = [label for label in b.labels if label not in a.labels]
    lead = [batch] if batch else []
    multiply = ops.matmul if inner else ops.multiply
    product = multiply(a.arranged(*lead, left, inner), b.arranged(*lead, inner, right))
    labels = batch + left + right
    return _Term(ops.reshape(product, [sizes[label] for label in labels]), labels)


def einsum(subscripts: str, *operands: Array) -> Array:
    # One operand may give a view, which widening would cut off.
    evaluate = _evaluate if len(operands) == 1 else _evaluate_wide
    return scalar_if_0d(evaluate(subscripts, *operands))


def _evaluate(subscripts: str, *operands: Array) -> Array:
    if not isinstance(subscripts, str):
        raise no_rule("einsum with lists of axes")
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if inputs.count(",") + 1 != len(operands):
        raise InvalidArgumentError(f"einsum {subscripts!r} does not fit {len(operands)} operands")
    pairs = zip(promoted(operands), inputs.split(","), strict=True)
    terms = [_Term(array, _labels(text, array.ndim)) for array, text in pairs]
    wanted = _output_labels(output if arrow else None, terms)
    sizes: dict[Label, int] = {}
    for term in terms:
        for label, size in zip(term.labels, term.array.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                raise InvalidArgumentError(f"einsum axis {label!r} is {sizes[label]} and {size}")
    terms = [_simplified(term, sizes) for term in terms]

    def needed_after(pair: tuple[int, int]) -> set[Label]:
        return set(wanted).union(*(t.labels for i, t in enumerate(terms) if i not in pair))

    def result_size(pair: tuple[int, int]) -> int:
        labels = needed_after(pair) & {*terms[pair[0]].labels, *terms[pair[1]].labels}
        return math.prod(sizes[label] for label in labels)

    while len(terms) > 1:
        i, j = pair = min(itertools.combinations(range(len(terms)), 2), key=result_size)
        terms[i] = _contracted(terms[i], terms[j], needed_after(pair), sizes)
        del terms[j]
    return terms[0].summed_to(wanted).arranged(*([label] for label in wanted))


_evaluate_wide = in_work_dtype(_evaluate)
