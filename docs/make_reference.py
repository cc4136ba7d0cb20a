"""Writes docs/api.md from the docstrings: `python docs/make_reference.py`."""

import enum
import importlib
import inspect
import re
from pathlib import Path

MODULES = [
    "gradarray",
    "gradarray.schedules",
    "gradarray.wire",
    "gradarray.distributed",
    "gradarray.torch",
    "gradarray.scipy",
    "gradarray.scipy.linalg",
    "gradarray.scipy.signal",
    "gradarray.scipy.special",
    "gradarray.scipy.stats",
]
PAGE = Path(__file__).with_name("api.md")


def is_ours(value):
    return value.__module__.partition(".")[0] == "gradarray"


def members(cls):
    """The public methods and properties that this library gives a class, inherited ones too."""
    found = {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        for name, value in vars(base).items():
            if isinstance(value, property | classmethod | staticmethod) or inspect.isfunction(
                value
            ):
                found[name] = base
    return {name: base for name, base in found.items() if not name.startswith("_")}


def signature(value):
    """The arguments with their defaults, as a caller writes them; empty for what is not called."""
    if inspect.isclass(value):
        constructed = inspect.isfunction(value.__init__) and is_ours(value.__init__)
        if not constructed or inspect.isabstract(value):
            return ""
    elif not callable(value):
        return ""
    parameters = inspect.signature(value).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare))


def surface():
    """`(dotted name, value, class that defines it or None)` for everything public."""
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__, key=str.lower):
            value = getattr(module, name)
            yield f"{module.__name__}.{name}", value, None
            if inspect.isclass(value):
                for member, base in sorted(members(value).items()):
                    yield f"{module.__name__}.{name}.{member}", getattr(value, member), base
                for member in value if issubclass(value, enum.Enum) else ():
                    yield f"{module.__name__}.{name}.{member.name}", member, value


def markdown(docstring):
    """Google-style sections become lists, and examples become code blocks."""

    def section(match):
        title, body = match[1], inspect.cleandoc("\n" + match[2])
        if title == "Example":
            return f"```pycon\n{body}\n```\n\n"
        items = re.sub(
            r"^(\*{0,2}\w[\w, ]*): ", r"- `\1`: ", re.sub(r"\n +", " ", body), flags=re.M
        )
        return f"{title}:\n\n{items}\n\n"

    return re.sub(r"^(\w+):\n((?: {4}.*\n|\n)+)", section, docstring + "\n", flags=re.M).strip()


def page():
    parts = ["# API reference", "Made from the docstrings by `python docs/make_reference.py`."]
    shown = {}
    for name, value, base in surface():
        short = name.removeprefix("gradarray.")
        if isinstance(value, enum.Enum):
            continue
        parts.append(f"{'###' if base else '##'} {short}")
        if signature(value):
            parts.append(f"`{name.rpartition('.')[2]}{signature(value)}`")
        docstring = inspect.getdoc(value) or ""
        first = shown.setdefault(docstring, short)
        if first == short or "\n" not in docstring:
            parts.append(markdown(docstring))
        else:
            parts.append(f"As [{first}](#{first.lower().replace('.', '')}).")
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
