"""The classes of a new head, and which of the old head's rows they start from."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

from ontrain.errors import OptionError
from ontrain.formats.ends import is_integer

Names = tuple[str, ...] | None


def parse_classes(classes: Any) -> tuple[int, Names]:
    """Their count, and their names if they have any."""
    if is_integer(classes):
        count, names = int(classes), None
    elif isinstance(classes, Iterable) and not isinstance(classes, str | bytes | Set | Mapping):
        names = tuple(map(str, classes))
        count = len(names)
    else:
        raise OptionError(f"classes is a count or a list of names, not {classes!r}")
    if count < 1:
        raise OptionError("a new head needs at least one class")
    for name, times in Counter(names or ()).items():
        if not name.strip() or any(character in "\r\n" or "\ud800" <= character <= "\udfff" for character in name):
            raise OptionError(f"the class name {name!r} cannot go into a label file, which has one line of text each")
        if times > 1:
            raise OptionError(f"the class name {name!r} is given {times} times")
    return count, names


def kept_rows(keep: Any, count: int, names: Names, old_count: int, labels: Names) -> dict[int, int]:
    """For each new class that starts from an old one, that one's number."""
    if keep is True and not (names and labels):
        return {row: row for row in range(min(count, old_count))}
    if keep is True:
        assert names and labels
        matches = {row: found[0] for row, name in enumerate(names) if (found := _matches(name, labels))}
        if not matches:
            raise OptionError(f"keep=True, but no new class is among the model's labels, such as {labels[0]!r}")
        return matches
    if isinstance(keep, Mapping):
        return {_row(new, count, names, "new"): _row(old, old_count, labels, "old") for new, old in keep.items()}
    if isinstance(keep, str | Set) or not isinstance(keep, Iterable):
        raise OptionError(f"keep is True, a list of old classes, or a dict from new class to old, not {keep!r}")
    rows: dict[int, int] = {}
    for position, old in enumerate(keep):
        row = _row(old, old_count, labels, "old")
        namesakes = [new for new, name in enumerate(names or ()) if labels and _matches(name, labels[row : row + 1])]
        new = namesakes[0] if namesakes else position
        if new >= count or new in rows:
            raise OptionError(f"keep= has no free class for {old!r}; give a dict from new class to old")
        rows[new] = row
    return rows


def _matches(name: str, labels: Sequence[str]) -> list[int]:
    """Labels that are this name or, failing that, list it: ImageNet's read "tabby, tabby cat"."""
    exact = [row for row, label in enumerate(labels) if label == name]
    wanted = name.strip().casefold()
    return exact or [row for row, label in enumerate(labels) if wanted in map(str.strip, label.casefold().split(","))]


def _row(given: Any, count: int, names: Names, which: str) -> int:
    if is_integer(given) and 0 <= given < count:
        return int(given)
    if isinstance(given, str) and (found := _matches(given, names or ())):
        return found[0]
    unnamed = "" if names else ", with no names"
    raise OptionError(f"keep= names {given!r}, which is not one of the {count} {which} classes{unnamed}")
