"""Turning optimizers' rules into the C header that the CPU and CUDA kernels share.

A rule is recorded with its hyperparameters as inputs, once for each way through its `if`s. Each
such variant becomes three functions, which are described at the top of the header.
"""

import copy
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._backends import Rule
from .._ext.arguments import leaves, map_leaves
from .elementwise import Namespace, NotElementwiseError, Values, is_number, record
from .operations import Buffer, Operation, Program

_TOP = """\
/* Generated from the optimizers' Python rules by `python tools/generate_kernels.py`. Do not edit.

   Each variant of a rule has three functions:
     applies   whether it is the variant for these hyperparameters
     prologue  the numbers that all elements of a parameter share, worked out in double precision;
               it also advances `numbers`, the state that is one number for each parameter
     body      the update of one element, whose gradient is grad * scale; `values` holds the
               parameter and then its state

   Whoever includes this file defines:
     real, REAL_MIN         float or double, and its smallest normal number
     TYPED(name)            the name of a function's version for that type
     RULE_FUNCTION          what stands before a function's definition
     MULTIPLY_ADD(a, b, c)  a * b + c
     FLUSHED(value, floor)  the value, or perhaps 0 if its magnitude is below the floor */
"""

# Each operation in C. $ marks a function of <math.h>, which has a version for each type.
_MATH = """acos acosh asin asinh atan atanh ceil cos cosh exp expm1 floor log log10 log1p log2 sin
    sinh sqrt tan tanh trunc"""
_EXPRESSIONS = {
    **{name: f"${name}({{0}})" for name in _MATH.split()},
    **{name: f"${name}({{0}}, {{1}})" for name in ("atan2", "hypot", "pow")},
    "abs": "$fabs({0})",
    "round": "$rint({0})",
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    # Unlike fmax and fmin, these keep NaN, as the Array API does. || would stop vectorisation.
    "maximum": "(({0} > {1}) | ({0} != {0})) ? {0} : {1}",
    "minimum": "(({0} < {1}) | ({0} != {0})) ? {0} : {1}",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "where": "{0} ? {1} : {2}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "logical_and": "({0} != 0) & ({1} != 0)",
    "logical_or": "({0} != 0) | ({1} != 0)",
    "logical_not": "!{0}",
    # A cast is named after the dtype that it gives.
    "bool": "{0} != 0",
    "float64": "{0}",
    "copy": "{0}",
}


class _Variant(NamedTuple):
    """Its program takes lr, the step, the gradient, its scale, and then the three lists below.

    It returns new values, new numbers, whether to flush denormals, and the branches' conditions.
    """

    program: Program
    constants: list[str]  # the hyperparameters' names
    values: int  # how many: the parameter and its state
    numbers: int
    answers: list[bool]  # to the conditions


def header(rules: Iterable[Rule]) -> str:
    """The C for these rules' classes, whatever the hyperparameters of the ones given."""
    functions, entries, most_slots, most_numbers, most_constants = [], [], 0, 1, 0
    for rule in rules:
        kind = type(rule)
        try:
            _check_fields(rule)
            for number, variant in enumerate(_variants(rule)):
                name, slots = f"{kind.__name__}_{number}", variant.values - 1
                functions.append(_Writer(name, variant).functions())
                entries.append(f'X({name}, "{kind.__module__}.{kind.__qualname__}", {slots})')
                most_slots = max(most_slots, slots)
                most_numbers = max(most_numbers, variant.numbers)
                most_constants = max(most_constants, len(variant.constants))
        except NotElementwiseError as error:
            raise NotElementwiseError(f"{kind.__name__} {error}") from error
    macros = [
        f"#define MAX_SLOTS {most_slots}",
        f"#define MAX_NUMBERS {most_numbers}",
        f"#define MAX_CONSTANTS {most_constants}",
        f"#define MAX_SCALARS {max(text.count('    scalars[') for text in functions)}",
        "/* Each variant's name, its rule's class, and its number of state arrays. */",
        " \\\n    ".join(["#define FOR_EACH_VARIANT(X)", *entries]),
    ]
    return "\n".join([_TOP, *macros, "", *functions])


def _check_fields(rule: Any) -> None:
    """The kernels get the positional fields alone. Any other attribute would be frozen in C."""
    numbers = all(isinstance(leaf, int | float) for leaf in leaves(list(vars(rule).values())))
    if not numbers or tuple(vars(rule)) != rule.__match_args__:
        raise NotElementwiseError(
            "has attributes that must all be positional dataclass fields, each a number or a "
            "tuple of numbers"
        )


def _variants(rule: Rule) -> Iterator[_Variant]:
    """A depth-first search of the rule's branches, the false side first."""
    answers: list[bool] = []
    while True:
        yield _record_variant(rule, answers)
        while answers and answers[-1]:
            answers.pop()
        if not answers:
            return
        answers[-1] = True


def _record_variant(rule: Rule, answers: list[bool]) -> _Variant:
    """Follow the answers given. A branch beyond them is answered False, which is appended."""
    fields = vars(rule)
    names = [
        f"{name}[{i}]" if isinstance(value, tuple) else name
        for name, value in fields.items()
        for i, _ in enumerate(leaves(value))
    ]
    conditions: dict[Buffer, tuple[Any, bool]] = {}

    class Hyperparameter(Values):
        def __bool__(self) -> bool:
            condition = self.raw if self.dtype == np.bool_ else self.raw != 0
            key = condition._recorder.view(condition).buffer
            if key not in conditions:
                answers.extend([False] * (len(conditions) == len(answers)))
                conditions[key] = condition, answers[len(conditions)]
            return conditions[key][1]

    def update(xp: Any, lr: Any, step: Any, grad: Any, scale: Any, *rest: Any) -> list[Any]:
        recording, remaining = copy.copy(rule), (Hyperparameter(x, True) for x in rest)
        for name, value in fields.items():
            setattr(recording, name, map_leaves(lambda _: next(remaining), value))
        # How much state there is depends on the branches, so those inputs are made here.
        new_input: Callable[[Any], Any] = lr._recorder.add_input
        param, *state = (Values(new_input(np.ones(2))) for _ in ("param", *recording.slots))
        numbers = [Values(new_input(np.ones(())), True) for _ in recording.number_slots]
        lr, step, counts[:] = Values(lr, True), Values(step, True), (1 + len(state), len(numbers))
        xp, grad = Namespace(xp, step), Values(grad * scale)
        param, new_state = recording.update(xp, lr, step, param, grad, [*state, *numbers])
        if len(new_state) != len(state):
            raise NotElementwiseError("must return each of its state arrays")
        advanced, flushes = recording.advance(xp, lr, step, numbers), recording.flushes_denormals
        results = [x.raw for x in (param, *new_state, *advanced, xp.asarray(flushes))]
        return [*results, *(condition for condition, _ in conditions.values())]

    counts: list[int] = []
    shapes = [(), (), 2, 2, *[()] * len(names)]
    program = record(update, [np.ones(shape) for shape in shapes])
    return _Variant(program, names, counts[0], counts[1], answers[:])


class _Writer:
    """Writes one variant. What is one number goes into the prologue, and the rest into the body."""

    def __init__(self, name: str, variant: _Variant) -> None:
        self.name, self.answers, program = name, variant.answers, variant.program
        outputs = [view.buffer for view in program.outputs]
        self.values, outputs = outputs[: variant.values], outputs[variant.values :]
        self.numbers, outputs = outputs[: variant.numbers], outputs[variant.numbers :]
        self.flushes, *self.conditions = outputs
        sources = [
            *("lr", "step", "grad", "scale"),
            *(f"constants[{i}] /* {name} */" for i, name in enumerate(variant.constants)),
            *(f"values[{i}]" for i in range(variant.values)),
            *(f"numbers[{i}]" for i in range(variant.numbers)),
        ]
        self.inputs = dict(zip(program.inputs, sources, strict=True))
        for operation in program.operations:
            if operation.name not in _EXPRESSIONS:
                called = getattr(operation.detail, "name", operation.name)
                raise NotElementwiseError(f"uses {called}, which has no form in C")
        self.definitions = {op.results[0].buffer: op for op in program.operations}
        self.names = {b: f"v{i}" for i, b in enumerate((*self.inputs, *self.definitions))}
        # The C expressions that the prologue hands to the body.
        self.scalars: list[str] = []

    def functions(self) -> str:
        body = self._body()
        stores = [f"scalars[{i}] = (real)({scalar});" for i, scalar in enumerate(self.scalars)]
        stores += [f"numbers[{i}] = {self._in_double(x)};" for i, x in enumerate(self.numbers)]
        conditions = [
            "!" * (not answer) + self._in_double(condition)
            for condition, answer in zip(self.conditions, self.answers, strict=True)
        ]
        applies = self._with_numbers([f"return {' && '.join(conditions) or 1};"])
        function = partial(_function, self.name)
        return "\n".join(
            [
                function("int", "applies", "const double *constants", applies),
                function(
                    "void",
                    "prologue",
                    "const double *constants, double lr, double step, double *numbers, "
                    "real *scalars",
                    self._with_numbers(stores),
                ),
                function(
                    "void", "body", "const real *scalars, real grad, real scale, real *values", body
                ),
            ]
        )

    def _with_numbers(self, lines: list[str]) -> list[str]:
        """The lines, after the definitions that they need, in double precision."""
        known = dict(self.inputs)
        for buffer, operation in self.definitions.items():
            operands = map(self._in_double, _operands(operation))
            known[buffer] = _EXPRESSIONS[operation.name].format(*operands).replace("$", "")
        return self._defined(lines, known, "double")

    def _body(self) -> list[str]:
        # A rule that always answers False pays nothing for flushing.
        never = self.flushes.memory is not None and not self.flushes.memory.any()
        floor, known = f"{self._in_double(self.flushes)} ? REAL_MIN : 0", dict(self.inputs)
        for buffer, operation in self.definitions.items():
            if not is_number(buffer):
                text = re.sub(r"\$(\w+)", r"TYPED(\1)", self._element(operation))
                decays = operation.name in ("add", "subtract", "multiply")
                if decays and buffer in self.values[1:] and not never:
                    text = f"FLUSHED({text}, {self._scalar(floor)})"
                known[buffer] = text
        stores = [f"values[{i}] = {self._in_real(output)};" for i, output in enumerate(self.values)]
        return self._defined(stores, known, "real")

    def _element(self, operation: Operation) -> str:
        name, operands = operation.name, _operands(operation)
        if factors := self._factors(operation):
            return " * ".join(factors)
        # The first product in a sum is fused with it. Left to the compiler, that choice, and with
        # it the last bit of the result, would change with the code around it.
        for side in (0, 1) if name in ("add", "subtract") else ():
            term = operands[side]
            is_temporary = not is_number(term) and term not in self.values
            if is_temporary and (factors := self._factors(self.definitions.get(term))):
                signs = ["", "-" if name == "subtract" else ""]
                other = signs[1 - side] + self._in_real(operands[1 - side])
                return f"MULTIPLY_ADD({signs[side]}{factors[0]}, {factors[1]}, {other})"
        if name in ("maximum", "minimum") and is_number(operands[1]):
            operands = operands[::-1]  # the order in which GCC vectorises them
        return _EXPRESSIONS[name].format(*map(self._in_real, operands))

    def _factors(self, operation: Operation | None) -> tuple[str, str] | None:
        """The two factors of an operation that is a product, or is faster as one."""
        if operation is None or operation.name not in ("multiply", "divide"):
            return None
        first, second = _operands(operation)
        if operation.name == "multiply":
            return self._in_real(first), self._in_real(second)
        if is_number(second):
            return self._in_real(first), self._scalar(f"1 / {self._in_double(second)}")
        return None

    def _in_real(self, buffer: Buffer) -> str:
        text = self._in_double(buffer)
        if buffer.memory is not None:
            return f"(real){text}"
        return self._scalar(text) if is_number(buffer) else text

    def _in_double(self, buffer: Buffer) -> str:
        if buffer.memory is None:
            return self.names[buffer]
        number = float(buffer.memory.item())
        if not math.isfinite(number):
            # NVRTC has no <math.h> to name these.
            return f"({0.0 if math.isnan(number) else math.copysign(1, number)} / 0.0)"
        return f"({number!r})" if math.copysign(1, number) < 0 else repr(number)

    def _scalar(self, expression: str) -> str:
        if expression not in self.scalars:
            self.scalars.append(expression)
        return f"scalars[{self.scalars.index(expression)}]"

    def _defined(self, lines: list[str], expressions: dict[Buffer, str], real: str) -> list[str]:
        """The lines, after a definition of each variable that they need. NVRTC warns of others."""
        needed = set(re.findall(r"\bv\d+\b", " ".join(lines)))
        for buffer, text in reversed(expressions.items()):
            if self.names[buffer] in needed:
                needed.update(re.findall(r"\bv\d+\b", text))
                kind = "int" if buffer.dtype == "bool" else real
                lines = [f"const {kind} {self.names[buffer]} = {text};", *lines]
        return lines


def _operands(operation: Operation) -> Sequence[Buffer]:
    return [view.buffer for view in operation.operands]


def _function(variant: str, returns: str, name: str, parameters: str, lines: list[str]) -> str:
    head = f"RULE_FUNCTION {returns} TYPED({variant}_{name})({parameters}) {{"
    return "\n    ".join([head, *lines]) + "\n}\n"
