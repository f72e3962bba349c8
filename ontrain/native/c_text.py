"""Python's values as C source."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

_LONGEST_NAME = 100


def literal(value: Any) -> str:
    """A string stands for itself, a sequence for an initializer, and a dict for one with designators."""
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        return "{" + ", ".join(f".{name} = {literal(each)}" for name, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "{" + ",".join(map(literal, value)) + "}"
    if isinstance(value, float):
        return repr(float(value))
    return "INT64_MIN" if value == -(2**63) else str(int(value))


def defines(values: Mapping[str, Any], prefix: str = "") -> Iterable[str]:
    return (f"#define {prefix}{name} {literal(value)}" for name, value in values.items())


def quoted(text: str) -> str:
    """A user's text for a comment, which it can neither end, nor continue by a backslash or a trigraph."""
    shortened = text if len(text) <= _LONGEST_NAME else text[:_LONGEST_NAME] + "..."
    return json.dumps(shortened).replace("*", r"\u002a").replace("?", r"\u003f")
