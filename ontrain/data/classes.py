"""Class names: their order, and which of a model's outputs each belongs to."""

import dataclasses
import logging
import re
from collections.abc import Sequence

import numpy as np

from ontrain._text import decoded
from ontrain.data.dataset import Dataset
from ontrain.data.opening import FilePath, reading
from ontrain.data.table_cells import clean_name, name_key, quoted
from ontrain.errors import DataError
from ontrain.graph import Port

_log = logging.getLogger(__name__)
_LISTED = 40


def _is_whole(name: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,9}", name))


def numbered(names: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each name's class number, and the classes: sorted as Keras sorts class folders, but numbers by value."""
    classes = sorted(set(names))
    if all(map(_is_whole, classes)):
        classes.sort(key=int)
    numbers = {name: number for number, name in enumerate(classes)}
    return np.array([numbers[name] for name in names], np.int64), tuple(classes)


def class_count(output: Port) -> int:
    """A single output tells two classes apart."""
    return max(2, output.shape[-1] if output.shape else 1)


def matched(data: Dataset, labels: Sequence[str] | None, output: Port) -> Dataset:
    """The data with its named classes numbered as the model numbers them. The mapping is logged."""
    count = class_count(output)
    if labels and len(labels) != count:
        raise DataError(f"there are {len(labels)} labels, but output {output.name!r} has {count} classes")
    if data.classes is None:
        return data
    numbers = _class_numbers(data.classes, labels, count)
    names = list(labels or map(str, range(count)))
    pairs = []
    for name, number in zip(data.classes, numbers, strict=True):
        names[number] = labels[number] if labels else name
        pairs.append(f"{name} -> {number}" + ("" if names[number] == name else f" ({names[number]})"))
    more = f" and {len(pairs) - _LISTED} more" if len(pairs) > _LISTED else ""
    _log.info(f"classes{'' if labels else ' (the model has no labels)'}: {', '.join(pairs[:_LISTED])}{more}")
    return dataclasses.replace(data, y=np.array(numbers, np.int64)[data.y], classes=tuple(names))


def _class_numbers(names: Sequence[str], labels: Sequence[str] | None, count: int) -> list[int]:
    """For each name, its number among the `count` classes of a model that may have labels."""
    found = [_matches(name, labels or ()) for name in names]
    if not all(found) and all(_is_whole(name) and int(name) < count for name in names):
        if not any(map(_is_whole, labels or ())):
            return [int(name) for name in names]
    elif not labels:
        if len(names) == count:
            return list(range(count))
        raise DataError(
            f"the data has {len(names)} classes ({_some(names)}), but the model has {count} and no labels: "
            "train a new head (--new-head), or name the model's classes (--labels)"
        )
    if unknown := [name for name, numbers in zip(names, found, strict=True) if not numbers]:
        raise DataError(
            f"the model has no class called {_some(unknown)}; its labels are {_some(labels or ())}. "
            "For classes of your own, train a new head (--new-head)"
        )
    for name, numbers in zip(names, found, strict=True):
        if len(numbers) > 1:
            raise DataError(f"{quoted(name)} fits the model's classes {numbers}: tell them apart with --labels")
    return [numbers[0] for numbers in found]


def _matches(name: str, labels: Sequence[str]) -> list[int]:
    exact = [number for number, label in enumerate(labels) if clean_name(label) == name]
    key = name_key(name)
    # ImageNet's labels list synonyms, as in "tabby, tabby cat".
    return (
        exact
        or [number for number, label in enumerate(labels) if name_key(label) == key]
        or [number for number, label in enumerate(labels) if key in map(name_key, label.split(","))]
    )


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:8])) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def read_labels(path: FilePath) -> list[str]:
    """A name on each line, which may follow its number, as Teachable Machine writes them."""
    with reading(path), open(path, "rb") as file:
        text = decoded(file.read()).text
    names = [name for name in map(clean_name, text.splitlines()) if name]
    if not names:
        raise DataError(f"{path} is empty")
    numbered = [re.fullmatch(rf"{number}[ :,]+(.+)", name) for number, name in enumerate(names)]
    return [match[1] for match in numbered if match] if all(numbered) else names
