"""Which label a name stands for, the classes of a new head, and the old head's rows that they start from."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

from ontrain._text import clean_name, name_key
from ontrain.errors import OptionError
from ontrain.model.cutting import is_integer

Names = tuple[str, ...] | None


class Labels:
    """The one rule for matching names: exactly; else ignoring case and underscores; else to a synonym."""

    def __init__(self, labels: Sequence[str] | None) -> None:
        self._labels = labels or ()
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._alike: dict[str, list[int]] = defaultdict(list)
        self._synonyms: dict[str, list[int]] = defaultdict(list)
        for number, label in enumerate(self._labels):
            self._exact[clean_name(label)].append(number)
            self._alike[name_key(label)].append(number)
            for synonym in set(map(name_key, label.split(","))):  # ImageNet's read "tabby, tabby cat"
                self._synonyms[synonym].append(number)

    def __len__(self) -> int:
        return len(self._labels)

    def find(self, name: str) -> list[int]:
        """The numbers of the labels that fit best."""
        key = name_key(name)
        return self._exact.get(clean_name(name)) or self._alike.get(key) or self._synonyms.get(key, [])

    def are_class_numbers(self, names: Sequence[str], count: int) -> bool:
        """Whether names such as "0" and "1" are the numbers of `count` classes, as they are unless labels look so."""
        return all(is_whole(name) and int(name) < count for name in names) and not any(map(is_whole, self._labels))


def is_whole(name: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,9}", name))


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
    old_names, new_names = Labels(labels), Labels(names)
    if keep is True and names and old_names.are_class_numbers(names, old_count):
        return dict(enumerate(map(int, names)))
    if keep is True and names and labels:
        known = [(row, name) for row, name in enumerate(names) if old_names.find(name)]
        if not known:
            raise OptionError(f"keep=True, but no new class is among the model's labels, such as {labels[0]!r}")
        return {row: _row(name, old_count, old_names, "old") for row, name in known}
    if keep is True:
        return {row: row for row in range(min(count, old_count))}
    if isinstance(keep, Mapping):
        return {_row(new, count, new_names, "new"): _row(old, old_count, old_names, "old") for new, old in keep.items()}
    if isinstance(keep, str | Set) or not isinstance(keep, Iterable):
        raise OptionError(f"keep is True, a list of old classes, or a dict from new class to old, not {keep!r}")
    namesakes: dict[int, int] = {}
    for new, name in enumerate(names or ()):
        for row in old_names.find(name):
            namesakes.setdefault(row, new)
    rows: dict[int, int] = {}
    for position, old in enumerate(keep):
        row = _row(old, old_count, old_names, "old")
        new = namesakes.get(row, position)
        if new >= count or new in rows:
            raise OptionError(f"keep= has no free class for {old!r}; give a dict from new class to old")
        rows[new] = row
    return rows


def _row(given: Any, count: int, names: Labels, which: str) -> int:
    if is_integer(given) and 0 <= given < count:
        return int(given)
    found = names.find(given) if isinstance(given, str) else []
    if len(found) > 1:
        raise OptionError(f"{given!r} fits the {which} classes {found}: say which by its number, in keep=")
    if not found:
        unnamed = "" if names else ", with no names"
        raise OptionError(f"keep= names {given!r}, which is not one of the {count} {which} classes{unnamed}")
    return found[0]
