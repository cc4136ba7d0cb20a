"""The names that code reads, and whether the code is the user's or a library's."""

import dis
import functools
import os
import re
import sys
from types import CodeType
from typing import Any, NamedTuple

_LIBRARIES = {
    *("array_api_compat", "array_api_strict", "cupy", "cupyx", "gradarray", "jax", "jaxlib"),
    *("matplotlib", "ml_dtypes", "numpy", "pandas", "pydantic", "scipy", "torch"),
}
_STANDARD_FOLDER = os.path.dirname(os.__file__)
_NAMING = frozenset(dis.hasname)
# The instructions after `getattr` in `getattr(a.b, "name")` and `getattr(a.b, "name", default)`.
_CONSTANT_NAME = re.compile(
    r"(PUSH_NULL )?LOAD_(FAST|FAST_BORROW|DEREF|GLOBAL) (LOAD_ATTR )*(?P<name>LOAD_CONST )"
    r"(LOAD_(CONST|SMALL_INT|FAST|FAST_BORROW|DEREF|GLOBAL) )?(PRECALL|CALL) "
)


class Reads(NamedTuple):
    """What a code object reads, with the functions and comprehensions inside it."""

    # A global with the attributes that follow it at once, such as ("np", "linalg", "norm").
    chains: tuple[tuple[str, ...], ...]
    # All other attributes, of whatever object.
    attributes: frozenset[str]
    imports: frozenset[str]
    # The strings and integers, which may be keys.
    constants: frozenset[str | int]


@functools.lru_cache(4096)
def reads_of(code: CodeType) -> Reads:
    chains: list[list[str]] = []
    attributes, imports = set(), set()
    in_chain, previous = False, ""
    instructions = list(dis.get_instructions(code))
    for position, instruction in enumerate(instructions):
        operation, name = instruction.opname, instruction.argval
        if operation == "LOAD_GLOBAL" and name in ("getattr", "hasattr"):
            constant = _constant_name(instructions[position + 1 : position + 10])
            if constant is not None:
                attributes.add(constant)
                in_chain = False
                continue
        # In `(a if flag else b).scale` the attribute is not only b's.
        in_chain = in_chain and not instruction.is_jump_target
        if operation == "EXTENDED_ARG":
            continue
        if in_chain and operation in ("LOAD_ATTR", "LOAD_METHOD"):
            chains[-1].append(name)
            continue
        in_chain = operation == "LOAD_NAME" or ("LOAD" in operation and "GLOBAL" in operation)
        if in_chain:
            chains.append([name])
        elif operation == "IMPORT_NAME":
            imports.add(name)
        elif operation == "MATCH_CLASS":
            attributes.add("__match_args__")
        elif operation in ("COMPARE_OP", "CONTAINS_OP"):
            if name not in ("<", "<=", ">", ">=") and not previous.endswith(("CONST", "INT")):
                attributes.add("__eq__")
        elif instruction.opcode in _NAMING and not operation.startswith(("STORE", "DELETE")):
            attributes.add(name)
        previous = operation
    distinct = dict.fromkeys(map(tuple, chains))
    constants = {value for value in code.co_consts if type(value) in (str, int)}
    for inner in (reads_of(value) for value in code.co_consts if type(value) is CodeType):
        distinct.update(dict.fromkeys(inner.chains))
        attributes |= inner.attributes
        imports |= inner.imports
        constants |= inner.constants
    return Reads(tuple(distinct), frozenset(attributes), frozenset(imports), frozenset(constants))


def _constant_name(following: list[dis.Instruction]) -> str | None:
    match = _CONSTANT_NAME.match("".join(f"{each.opname} " for each in following))
    if match is None:
        return None
    return str(following[match.string.count(" ", 0, match.start("name"))].argval)


def is_library(module: Any) -> bool:
    """Whether the module of this name is one whose code is not followed."""
    top = module.partition(".")[0] if type(module) is str else ""
    if top not in sys.stdlib_module_names:
        return top in _LIBRARIES
    # A user's own `code.py` or `statistics.py` may hide the standard one.
    file = getattr(sys.modules.get(top), "__file__", None)
    return file is None or file.startswith(_STANDARD_FOLDER) or not file.endswith(".py")
