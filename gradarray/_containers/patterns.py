"""Matching many glob patterns against many names, without trying every pair."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase

_WILDCARD = re.compile(r"[*?]|\[!?\]?[^\]]*\]")
# Put around names and patterns, so that a prefix or a suffix is a substring like any other.
_EDGE = "\0"


def matches(names: Collection[str], patterns: Collection[str]) -> dict[str, list[str]]:
    """For each pattern, the names that it matches. One that is itself a name matches only that.

    A pattern is tried only on the names that contain the rarest of its literal parts.
    """
    found = {pattern: [pattern] for pattern in patterns if pattern in names}
    literals = {p: _WILDCARD.split(_EDGE + p + _EDGE) for p in patterns if p not in found}
    holders: dict[str, list[str]] = {part: [] for parts in literals.values() for part in parts}
    for length in set(map(len, holders)):
        for name in names:
            text = _EDGE + name + _EDGE
            for part in {text[i : i + length] for i in range(len(text) - length + 1)}:
                if part in holders:
                    holders[part].append(name)
    for pattern, parts in literals.items():
        candidates = min((holders[part] for part in parts), key=len)
        found[pattern] = [name for name in candidates if fnmatchcase(name, pattern)]
    return found
