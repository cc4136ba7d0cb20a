"""The JSON in a checkpoint's header: the outline of the state, and the caller's extra data."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from .._arrays import HALVES, ITEMSIZES, dtype_name, find_library
from .._containers.state import State
from .._errors import InvalidArgumentError
from .placement import Placed


def outline_of(state: State, prefix: str, arrays: dict[str, Any]) -> State:
    """The state as JSON data: each array moves to `arrays`, and leaves `[its key]` behind."""
    outline: State = {}
    for name, value in state.items():
        key = prefix + _escaped(name)
        if isinstance(value, dict):
            outline[name] = outline_of(value, key + "/", arrays)
        elif isinstance(value, Placed):
            outline[name], arrays[key + value.place.suffix] = [key], value
        elif find_library(value) is None:
            outline[name] = value
        else:
            outline[name], arrays[key] = [key], value
    return outline


def _escaped(name: str) -> str:
    """A name as part of a tensor's key. safetensors refuses a key that is not valid Unicode."""
    if re.search(r"[\ud800-\udbff][\udc00-\udfff]", name):
        raise InvalidArgumentError(
            f"the name {name!r} holds both halves of a surrogate pair, which JSON would read back "
            "as one character; rename it"
        )
    return re.sub(r"[%/\ud800-\udfff]", lambda c: quote(c[0], "", errors="surrogatepass"), name)


def filled(outline: Any, arrays: Mapping[str, Any]) -> Any:
    """The inverse of `outline_of`. Arrays that fit one shard each become a dict, by suffix."""
    by_key = dict(arrays)
    for key, array in arrays.items():
        if match := re.fullmatch(r"(optimizer/.*_scales)(/\d+:[\d:,]+)", key, re.DOTALL):
            by_key.setdefault(match[1], {})[match[2]] = array

    def fill(node: Any) -> Any:
        if isinstance(node, dict):
            return {name: fill(value) for name, value in node.items()}
        return by_key[node[0]] if isinstance(node, list) and node else node

    return fill(outline)


def extra_json(extra: Any) -> str:
    try:
        text = json.dumps(extra, default=_as_number)
        _check_keys_are_text(extra)
    except (RecursionError, TypeError, ValueError) as error:
        raise InvalidArgumentError(f"extra must be JSON data: {error}") from None
    return text


def _as_number(value: Any) -> Any:
    library = find_library(value)
    if library is None or value.ndim or dtype_name(value) not in ITEMSIZES:
        raise TypeError(f"got {type(value).__name__}")
    is_half = dtype_name(value) in HALVES
    return library.to_host(library.widen(value) if is_half else value).tolist()


def _check_keys_are_text(value: Any) -> None:
    # json would turn the key 1 into "1" without a word.
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise TypeError(f"keys must be strings, got {key!r}")
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            _check_keys_are_text(item)
