"""The cells of a table: numbers as spreadsheets spell them, and class names."""

import re
import unicodedata

_SIGNS = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'", "\0": None, "\ufeff": None, "\u200b": None})
_TRUTH = {"true": 1.0, "false": 0.0}
_MISSING = {
    *("", "n/a", "n.a.", "#n/a", "#na", "nan", "-nan", "<na>", "null", "(null)", "<null>", "\\n", "?", "-", "--", "."),
    *("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "\u2013", "\u2014"),
}
_MISSING_AS_SPELLED = {"NA", "na", "None", "NaT"}  # Na is sodium, and none a degree
_MISSING_NUMBERS = {"na", "none", "nil", "missing", "unknown", "undefined", "inf", "-inf", "infinity", "-infinity"}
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


def any_number(cell: str) -> float | None:
    """The cell's value under either decimal mark."""
    value = parse_number(cell, ".")
    return parse_number(cell, ",") if value is None else value


def is_number(cell: str) -> bool:
    return any_number(cell) is not None


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING or cell.strip() in _MISSING_AS_SPELLED


def is_missing_number(cell: str) -> bool:
    """Among numbers, more words stand for a missing value than among names."""
    return is_missing(cell) or cell.strip().lower() in _MISSING_NUMBERS


def quoted(cell: str) -> str:
    return repr(cell if len(cell) <= 40 else cell[:40] + "...")
