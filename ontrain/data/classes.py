"""Class names: their order, and which of a model's outputs each belongs to."""

import dataclasses
import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence

import numpy as np

from ontrain._text import clean_name, name_key
from ontrain.data.cells import is_missing, parse_number, quoted
from ontrain.data.dataset import Dataset, ordered_targets
from ontrain.data.described import described
from ontrain.data.targets import class_count
from ontrain.errors import DataError
from ontrain.formats.conventions import Conventions
from ontrain.graph import Port
from ontrain.model.head.classes import Labels, is_whole

_log = logging.getLogger(__name__)
_LISTED = 40
_SYMBOLS = {"?", "-", "."}  # these stand for a missing class, unless other classes are symbols too


def numbered(names: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each name's class number, and the classes: sorted as Keras sorts class folders, but numbers by value."""
    classes = sorted(set(names))
    if all(map(is_whole, classes)):
        classes.sort(key=int)
    numbers = {name: number for number, name in enumerate(classes)}
    return np.array([numbers[name] for name in names], np.int64), tuple(classes)


def named_classes(
    cells: Sequence[str], labels: Sequence[str], place: Callable[[int], str]
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Like `numbered`, for names as people type them. `labels` are known to be classes; `place` locates a cell."""
    known, cleaned = set(map(clean_name, labels)), {cell: clean_name(cell) for cell in dict.fromkeys(cells)}
    counts = Counter(map(cleaned.__getitem__, cells))
    has_symbols = any(len(name) == 1 and not name.isalnum() and name not in _SYMBOLS for name in counts)
    for cell, name in cleaned.items():
        if not name:
            raise DataError(f"{place(cells.index(cell))}: the cell is empty")
        if is_missing(name) and name not in known and not (has_symbols and name in _SYMBOLS):
            raise DataError(
                f"{place(cells.index(cell))}: {quoted(name)} marks a missing value, and is no class. "
                "If it is one, list it with the others in --labels FILE (in Python, classes=[...])"
            )
    usual = _usual_spellings(counts, known)
    return numbered([usual[cleaned[cell]] for cell in cells])


def _usual_spellings(counts: Counter[str], known: Collection[str]) -> dict[str, str]:
    """Letters and symbols such as Hg and HG differ by case alone; words do not."""
    usual, groups = {name: name for name in counts}, defaultdict(list)
    for name in sorted(counts, key=lambda name: (-counts[name], _oddness(name), name)):
        if len(name) > 2:
            groups[name_key(name)].append(name)
    for first, *others in groups.values():
        if not others or any(name in known for name in (first, *others)):
            continue  # the labels decide
        mixed = {re.sub(r"[\W_]", "", name): name for name in (first, *others) if _has_mixed_case(name)}
        if len(mixed) > 1:
            raise DataError(
                f"{listed(list(mixed.values()))} may be one class or several: "
                "spell them alike, or list them all in --labels FILE (in Python, classes=[...])"
            )
        _log.info(f"the class {quoted(first)} is also spelled {listed(others)}")
        usual |= dict.fromkeys(others, first)
    return usual


def _oddness(name: str) -> tuple[bool, bool, bool]:
    return name != name_key(name), name.casefold() != name_key(name), name.isupper()


def _has_mixed_case(name: str) -> bool:
    return name not in (name.lower(), name.upper(), name.title(), name.capitalize())


def labelled(data: Dataset, labels: Sequence[str], kind: type[Conventions] = Conventions) -> Dataset:
    """The data with these names for its class numbers, which training passes on to the written file."""
    conventions = kind(labels=tuple(labels), targets=ordered_targets(data))
    y = described(data.y, conventions) if isinstance(data.y, np.ndarray) else data.y
    return dataclasses.replace(data, y=y, classes=tuple(labels))


def by_value(data: Dataset, labels: Sequence[str]) -> Dataset:
    """Targets that are numbers, as the classes whose labels are those numbers, such as 1, 2 and 3.

    They stay as they are if one of them can only be a class number. What is neither, such as a void, is left.
    """
    values = [parse_number(label, ".") for label in labels]
    is_single = hasattr(data.y, "shape") and math.prod(data.y.shape[1:]) == 1
    if not is_single or all(value in (None, number) for number, value in enumerate(values)):
        return data
    number_of = {_as_stored(value): number for number, value in enumerate(values) if value is not None}
    found, places = np.unique(np.asarray(data.y[:]), return_inverse=True)
    given = list(map(_as_stored, found.tolist()))
    if any(0 <= value < len(labels) and value not in number_of for value in given):
        return data
    if twice := [value for value, times in Counter(values).items() if times > 1 and value in given]:
        raise DataError(f"several of the labels {listed(labels)} are the number {twice[0]:g}: tell them apart")
    pairs = [f"{labels[number_of[value]]} -> {number_of[value]}" for value in given if value in number_of]
    _log.info(f"classes: {_shortened(pairs)}")
    numbers = np.array([number_of.get(value, value) for value in given])
    return labelled(dataclasses.replace(data, y=numbers[places].reshape(data.y.shape)), labels)


def _as_stored(value: float) -> float:
    """A fraction has been through float32."""
    return int(value) if float(value).is_integer() else float(np.float32(value))


def _shortened(pairs: Sequence[str]) -> str:
    return ", ".join(pairs[:_LISTED]) + (f" and {len(pairs) - _LISTED} more" if pairs[_LISTED:] else "")


def matched(data: Dataset, labels: Sequence[str] | None, output: Port, order: Callable[[], list[int]]) -> Dataset:
    """The data with its named classes numbered as the model numbers them. The mapping is logged.

    `order` is asked for those numbers if there are no labels to go by.
    """
    count = class_count(output)
    if labels and len(labels) != count:
        raise DataError(f"there are {len(labels)} labels, but output {output.name!r} has {count} classes")
    if data.classes is None:
        return labelled(by_value(data, labels), labels) if labels and data.y is not None else data
    are_numbers = Labels(labels).are_class_numbers(data.classes, count)
    if are_numbers:
        numbers = list(map(int, data.classes))
    elif labels:
        numbers = _label_numbers(data.classes, labels)
    elif len(data.classes) == count:
        numbers = order()
    else:
        raise DataError(
            f"the data has {len(data.classes)} classes ({listed(data.classes)}), but the model has {count} and no "
            "labels: train a new head (--new-head), or name the model's classes (--labels)"
        )
    names = list(labels or map(str, range(count)))
    pairs = []
    for name, number in zip(data.classes, numbers, strict=True):
        names[number] = labels[number] if labels else name
        pairs.append(f"{name} -> {number}" + ("" if names[number] == name else f" ({names[number]})"))
    _log.info(f"classes{'' if labels else ' (the model has no labels)'}: {_shortened(pairs)}")
    data = dataclasses.replace(data, y=np.array(numbers, np.int64)[data.y], classes=tuple(names))
    return data if are_numbers and not labels else labelled(data, names)


def _label_numbers(names: Sequence[str], labels: Sequence[str]) -> list[int]:
    found = list(map(Labels(labels).find, names))
    if unknown := [name for name, numbers in zip(names, found, strict=True) if not numbers]:
        raise DataError(
            f"the model has no class called {listed(unknown)}; its labels are {listed(labels)}. "
            "For classes of your own, train a new head (--new-head)"
        )
    for name, numbers in zip(names, found, strict=True):
        if len(numbers) > 1:
            raise DataError(f"{quoted(name)} fits the model's classes {numbers}: tell them apart with --labels")
    return [numbers[0] for numbers in found]


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:8])) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
