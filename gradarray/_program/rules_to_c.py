"""Turning optimizers' rules into the C header that the CPU and CUDA kernels share.

A rule is recorded with its hyperparameters as inputs, once for each way through its `if`s. Each
such variant becomes three functions, which are described at the top of the header.
"""

import copy
import dataclasses
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.dtypes import Float64DType

from .._backends import Rule
from .program import (
    NotRecordableError,
    Operation,
    Program,
    Variable,
    leaves,
    map_leaves,
    without_dead_code,
)
from .recording import RECORDING, record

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
    **{name: f"${name}({{0}}, {{1}})" for name in ("atan2", "copysign", "hypot", "pow")},
    "abs": "$fabs({0})",
    "round": "$rint({0})",
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "positive": "{0}",
    "square": "{0} * {0}",
    "reciprocal": "1 / {0}",
    # Unlike fmax and fmin, these keep NaN, as the Array API does. || would stop vectorisation.
    "maximum": "(({0} > {1}) | ({0} != {0})) ? {0} : {1}",
    "minimum": "(({0} < {1}) | ({0} != {0})) ? {0} : {1}",
    "clip": "{0} < {1} ? {1} : {0} > {2} ? {2} : {0}",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "where": "{0} ? {1} : {2}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "greater": "{0} > {1}",
    "greater_equal": "{0} >= {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    **dict.fromkeys(("logical_and", "bitwise_and"), "({0} != 0) & ({1} != 0)"),
    **dict.fromkeys(("logical_or", "bitwise_or"), "({0} != 0) | ({1} != 0)"),
    **dict.fromkeys(("logical_not", "bitwise_invert"), "!{0}"),
    "zeros_like": "0",
    "ones_like": "1",
    "full_like": "{1}",
    "astype": "{0}",
}


class _Variant(NamedTuple):
    """Its program returns whether to flush denormals, the parameter, the state and its numbers."""

    program: Program
    hyperparameters: dict[Variable, str]  # with their names
    lr: Variable
    step: Variable
    grad: Variable
    scale: Variable
    values: list[Variable]  # the parameter and its state
    numbers: list[Variable]


def header(rules: Iterable[Rule]) -> str:
    """The C for these rules' classes, whatever the hyperparameters of the ones given."""
    functions, entries, most_slots, most_numbers, most_constants = [], [], 0, 1, 0
    for rule in rules:
        kind = type(rule)
        _check_fields(rule)
        for number, variant in enumerate(_variants(rule)):
            name, slots = f"{kind.__name__}_{number}", len(variant.values) - 1
            functions.append(_Writer(name, variant).functions())
            entries.append(f'X({name}, "{kind.__module__}.{kind.__qualname__}", {slots})')
            most_slots = max(most_slots, slots)
            most_numbers = max(most_numbers, len(variant.numbers))
            most_constants = max(most_constants, len(variant.hyperparameters))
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
        raise NotRecordableError(
            f"the attributes of {type(rule).__name__} must all be positional dataclass fields, "
            "each a number or a tuple of numbers"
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
    given = iter(answers[:])
    state_variables: list[Variable] = []
    number_variables: list[Variable] = []

    def branch() -> bool:
        answer = next(given, None)
        if answer is None:
            answers.append(False)
        return bool(answer)

    def update(lr: Any, step: Any, param: Any, grad: Any, scale: Any, *hyperparameters: Any) -> Any:
        recording, remaining = copy.copy(rule), iter(hyperparameters)
        for name, value in fields.items():
            setattr(recording, name, map_leaves(lambda _: next(remaining), value))
        # The number of state arrays depends on the branches, so they are made as inputs here.
        state = [param.recorder.new_array(np.ones(2), is_constant=False) for _ in recording.slots]
        state_variables.extend(array.variable for array in state)
        numbers = [param.recorder.new_array(1.0, is_constant=False) for _ in recording.number_slots]
        number_variables.extend(array.variable for array in numbers)
        xp, grad = RECORDING.xp, grad * scale
        param, new_state = recording.update(xp, lr, step, param, grad, [*state, *numbers])
        if len(new_state) != len(state):
            raise NotRecordableError(f"{type(rule).__name__} must return each of its state arrays")
        flushes = recording.flushes_denormals
        return flushes, param, new_state, recording.advance(xp, lr, step, numbers)

    number, array = np.ones(()), np.ones(2)
    program = record(
        update, number, number, array, array, array, *[number] * len(names), branch=branch
    )
    lr, step, param, grad, scale, *hyperparameters = program.inputs
    inputs = (*program.inputs, *state_variables, *number_variables)
    program = without_dead_code(dataclasses.replace(program, inputs=inputs))
    named = dict(zip(hyperparameters, names, strict=True))
    values = [param, *state_variables]
    return _Variant(program, named, lr, step, grad, scale, values, number_variables)


class _Writer:
    """Writes one variant. What is 0-d goes into the prologue, and the rest into the body."""

    def __init__(self, name: str, variant: _Variant) -> None:
        self.name, self.variant = name, variant
        self.guards = [op for op in variant.program.operations if op.name == "guard"]
        self.definitions = {v: op for op in variant.program.operations for v in op.results}
        # The C expressions that the prologue hands to the body.
        self.scalars: list[str] = []

    def functions(self) -> str:
        body = self._body()
        stores = [f"scalars[{i}] = (real)({scalar});" for i, scalar in enumerate(self.scalars)]
        advanced = self.variant.program.outputs[1 + len(self.variant.values) :]
        stores += [f"numbers[{i}] = {number};" for i, number in enumerate(advanced)]
        conditions = [f"{op.args[0]} {'!=' if op.args[1] else '=='} 0" for op in self.guards]
        applies = self._with_scalars([f"return {' && '.join(conditions) or 1};"])
        if re.search(r"= (lr|step|grad|values|numbers)\b", "".join(applies)):
            raise NotRecordableError(
                f"{self.name} branches on an array, the rate or the step count; use xp.where"
            )
        function = partial(_function, self.name)
        return "\n".join(
            [
                function("int", "applies", "const double *constants", applies),
                function(
                    "void",
                    "prologue",
                    "const double *constants, double lr, double step, double *numbers, "
                    "real *scalars",
                    self._with_scalars(stores),
                ),
                function(
                    "void", "body", "const real *scalars, real grad, real scale, real *values", body
                ),
            ]
        )

    def _with_scalars(self, lines: list[str]) -> list[str]:
        """The lines, after the definitions that they need, in double precision."""
        variant = self.variant
        known = {variant.lr: "lr", variant.step: "step", variant.grad: "grad"}
        known |= {variable: f"values[{i}]" for i, variable in enumerate(variant.values)}
        known |= {variable: f"numbers[{i}]" for i, variable in enumerate(variant.numbers)}
        for i, (variable, name) in enumerate(variant.hyperparameters.items()):
            known[variable] = f"constants[{i}] /* {name} */"
        for variable, operation in self.definitions.items():
            known[variable] = self._expression(operation, list(map(_in_double, operation.args)))
        return _defined(lines, {v: text.replace("$", "") for v, text in known.items()}, "double")

    def _body(self) -> list[str]:
        variant = self.variant
        flushes, *outputs = variant.program.outputs[: 1 + len(variant.values)]
        # A rule that always answers False pays nothing for flushing.
        constant = self.definitions.get(flushes)
        never = constant is not None and constant.name == "constant" and not constant.args[0]
        known = {variable: f"values[{i}]" for i, variable in enumerate(variant.values)}
        known |= {variant.grad: "grad", variant.scale: "scale"}
        for variable, operation in self.definitions.items():
            if variable.shape:
                text = re.sub(r"\$(\w+)", r"TYPED(\1)", self._element(operation))
                decays = operation.name in ("add", "subtract", "multiply")
                if decays and variable in outputs[1:] and not never:
                    text = f"FLUSHED({text}, {self._scalar(f'{flushes} ? REAL_MIN : 0')})"
                known[variable] = text
        stores = [f"values[{i}] = {self._in_real(output)};" for i, output in enumerate(outputs)]
        return _defined(stores, known, "real")

    def _element(self, operation: Operation) -> str:
        name, args = operation.name, operation.args
        if factors := self._factors(operation):
            return " * ".join(factors)
        # The first product in a sum is fused with it. Left to the compiler, that choice, and with
        # it the last bit of the result, would change with the code around it.
        for side in (0, 1) if name in ("add", "subtract") else ():
            term = args[side]
            is_temporary = _is_array(term) and term not in self.variant.program.outputs
            if is_temporary and (factors := self._factors(self.definitions.get(term))):
                signs = ["", "-" if name == "subtract" else ""]
                other = signs[1 - side] + self._in_real(args[1 - side])
                return f"MULTIPLY_ADD({signs[side]}{factors[0]}, {factors[1]}, {other})"
        return self._expression(operation, list(map(self._in_real, args)))

    def _factors(self, operation: Operation | None) -> tuple[str, str] | None:
        """The two factors of an operation that is a product, or is faster as one."""
        match operation:
            case Operation("multiply", (first, second)):
                return self._in_real(first), self._in_real(second)
            case Operation("square", (base,)) | Operation("pow", (base, 2)):
                return self._in_real(base), self._in_real(base)
            case Operation("divide", (first, second)) if not _is_array(second):
                return self._in_real(first), self._scalar(f"1 / {_in_double(second)}")
        return None

    def _expression(self, operation: Operation, operands: Sequence[str]) -> str:
        template = _EXPRESSIONS.get(operation.name)
        if operation.name == "constant" and not operation.results[0].shape:
            return _in_double(operation.args[0].item())
        plain = all(
            isinstance(arg, Variable | int | float | Float64DType) for arg in operation.args
        )
        if template is None or operation.options or not plain:
            raise NotRecordableError(f"{self.name} uses `{operation}`, which has no form in C")
        return template.format(*operands)

    def _in_real(self, argument: Any) -> str:
        if _is_array(argument):
            return repr(argument)
        text = _in_double(argument)
        return self._scalar(text) if isinstance(argument, Variable) else f"(real){text}"

    def _scalar(self, expression: str) -> str:
        if expression not in self.scalars:
            self.scalars.append(expression)
        return f"scalars[{self.scalars.index(expression)}]"


def _is_array(argument: Any) -> bool:
    return isinstance(argument, Variable) and bool(argument.shape)


def _in_double(argument: Any) -> str:
    if not isinstance(argument, int | float):
        return repr(argument)
    if not math.isfinite(argument):
        # NVRTC has no <math.h> to name these.
        return f"({0.0 if math.isnan(argument) else math.copysign(1, argument)} / 0.0)"
    return f"({float(argument)!r})" if math.copysign(1, argument) < 0 else repr(float(argument))


def _defined(lines: list[str], expressions: dict[Variable, str], real: str) -> list[str]:
    """The lines, after a definition of each variable that they need. NVRTC warns of others."""
    needed = set(re.findall(r"\bv\d+\b", " ".join(lines)))
    for variable, text in reversed(expressions.items()):
        if repr(variable) in needed:
            needed.update(re.findall(r"\bv\d+\b", text))
            kind = "int" if variable.dtype == "bool" else real
            lines = [f"const {kind} {variable} = {text};", *lines]
    return lines


def _function(variant: str, returns: str, name: str, parameters: str, lines: list[str]) -> str:
    head = f"RULE_FUNCTION {returns} TYPED({variant}_{name})({parameters}) {{"
    return "\n    ".join([head, *lines]) + "\n}\n"
