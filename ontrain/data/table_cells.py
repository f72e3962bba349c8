"""The cells of a table: numbers as spreadsheets spell them, and class names."""

import re
import unicodedata

_SIGNS = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'", "\0": None, "\ufeff": None, "\u200b": None})
_TRUTH = {"true": 1.0, "false": 0.0}
_MISSING = {"", "n/a", "#n/a", "nan", "<na>", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
_MISSING_NUMBERS = {"na", "null", "none", "?", "-", "inf", "-inf", "infinity", "-infinity"}  # these can be class names
_LONGEST_NUMBER = 400


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+"
    return re.compile(rf"[+-]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?", re.ASCII)


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_PLAIN = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}


def parse_number(cell: str, decimal: str) -> float | None:
    """The cell's value where `decimal` is the decimal mark; None if it is no number."""
    if len(cell) > _LONGEST_NUMBER:
        return None
    text = cell.translate(_SIGNS).strip()
    if not text.isascii():
        if any(unicodedata.category(character) == "No" for character in text):
            return None  # normalizing would read ten squared as 102
        text = unicodedata.normalize("NFKC", text)
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    if _NUMBERS[decimal].fullmatch(text):
        return float(text.translate(_PLAIN[decimal]))
    return _TRUTH.get(text.lower())


def is_number(cell: str) -> bool:
    return parse_number(cell, ".") is not None or parse_number(cell, ",") is not None


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def is_missing_number(cell: str) -> bool:
    return is_missing(cell) or cell.strip().lower() in _MISSING_NUMBERS


def clean_name(cell: str) -> str:
    """One spelling for names that look the same."""
    return " ".join(unicodedata.normalize("NFC", re.sub("[\0\ufeff\u200b]", "", cell)).split())


def name_key(name: str) -> str:
    """What is left of a name without case, width, underscores and a final period."""
    return " ".join(unicodedata.normalize("NFKC", clean_name(name)).casefold().replace("_", " ").split()).rstrip(".")


def quoted(cell: str) -> str:
    return repr(cell if len(cell) <= 40 else cell[:40] + "...")
