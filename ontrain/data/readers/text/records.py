"""The text of a file, and the records of a JSON or JSON Lines file."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ontrain._text import decoded
from ontrain.data.readers.opening import FilePath, open_bytes, reading
from ontrain.errors import DataError

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}


def text_of(path: FilePath) -> str:
    with reading(path), open_bytes(path) as file:
        data = file.read()
    try:
        text = decoded(data).text.replace("\r\n", "\n") if data else ""
    except ValueError:
        text = "\0"
    if "\0" in text:
        raise DataError(f"{path} is not a text file")
    return text


def is_named_json(path: FilePath) -> bool:
    return not _JSON_SUFFIXES.isdisjoint(suffix.lower() for suffix in Path(path).suffixes)


def holds_records(path: FilePath, text: str) -> bool:
    return is_named_json(path) or bool(re.match(r'\s*(\[\s*)?\{\s*"', text))


def records(path: FilePath, text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each with its place, for messages. They may follow one another, on any number of lines, or stand in a list."""
    decoder, end, line = json.JSONDecoder(), 0, 1
    while (start := json.decoder.WHITESPACE.match(text, end).end()) < len(text):  # type: ignore[attr-defined]
        line += text.count("\n", end, start)
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as problem:
            raise DataError(f"{path}, line {problem.lineno}: this is not JSON ({problem.msg})") from None
        except (RecursionError, ValueError):
            raise DataError(f"{path}, line {line}: this is nested too deeply, or has too long a number") from None
        places = [f"line {line}"] if not isinstance(value, list) else [f"item {n + 1}" for n in range(len(value))]
        for place, record in zip(places, value if isinstance(value, list) else [value], strict=True):
            if not isinstance(record, dict):
                raise DataError(f"{path}, {place}: expected an object, not {type(record).__name__}")
            yield place, record
        line += text.count("\n", start, end)


def checked_text(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise DataError(f"{what} is {'missing' if value is None else type(value).__name__}, where text is needed")
    try:
        value.encode()
    except UnicodeError:
        raise DataError(f"{what} has half of a character that takes two escapes") from None
    return value
