"""Data as a command line names it: any mix of files and folders, each given to the reader of its kind."""

import dataclasses
import math
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from ontrain._text import decoded_names, name_key
from ontrain.data.arrays import varies
from ontrain.data.classes import named_classes
from ontrain.data.dataset import Dataset, as_list
from ontrain.data.lazy import dequantized, reshaped, selected
from ontrain.data.pictures import PictureOptions, RangeSource
from ontrain.data.readers.array_files import array_names, read_array, read_members, text_lists
from ontrain.data.readers.array_inputs import array_dataset
from ontrain.data.readers.images import image_dataset
from ontrain.data.readers.pairing import MOST_KEYS, Key, Pairing, Side, names_samples, paired
from ontrain.data.readers.raw import read_raw
from ontrain.data.readers.source_files import INPUTS, TARGETS, Source, assigned, members, part_of, source
from ontrain.data.readers.tables.columns import column_names
from ontrain.data.readers.tables.table import Table, TableOptions, with_column_names, with_pixels
from ontrain.errors import DataError, OptionError
from ontrain.graph import Port
from ontrain.model.head.classes import Labels


@dataclass(frozen=True)
class Reading:
    """How files are to be read."""

    table: TableOptions = field(default_factory=TableOptions)
    pictures: PictureOptions = field(default_factory=PictureOptions)
    range_source: RangeSource = None
    codes: bool = False  # whether arrays for quantized inputs hold codes
    parts: tuple[str, ...] = ("train",)  # the parts of a .npz to look for, as in x_train
    by_position: bool = False  # whether the names of samples are to be ignored


def read_sources(
    inputs: Sequence[str],
    targets: Sequence[str],
    input_ports: Sequence[Port],
    outputs: Sequence[Port],
    how: Reading,
    weights: str | None = None,
) -> Dataset:
    """Each source is `[TENSOR=]PATH[:ARRAY]`: one for each tensor, or one that holds them all.

    `x` is a list for several inputs, and `y` a list for several outputs. Named classes keep the data's own order.
    """
    given = [source(text, input_ports) for text in inputs]
    sources = assigned(given, input_ports, INPUTS, how.parts)
    parts = [part] if (part := part_of(sources[0].member)) else how.parts  # x_val never goes with y_test
    if targets:
        answers = assigned([source(text, outputs) for text in targets], outputs, TARGETS, parts)
    else:
        is_archive = len(given) == 1 and given[0].kind == "npz" and given[0].member is None
        answers = members(given[0], outputs, TARGETS, parts) if is_archive else []
    data = _Reader(sources, answers, [source(weights)] if weights else [], how).read()
    if how.pictures != PictureOptions() and data.input_range is None:
        raise OptionError(f"an input range, flips and crops apply to images, and {', '.join(inputs)} holds none")
    return with_column_names(data if answers else _dealt_out(data, outputs))


def _dealt_out(data: Dataset, outputs: Sequence[Port]) -> Dataset:
    """A table's target columns shared among several outputs: by their names, or else in order."""
    if len(outputs) < 2 or not isinstance(data.y, np.ndarray) or data.y.ndim != 2:
        return data
    sizes = [math.prod(port.shape) for port in outputs]
    if data.y.shape[1] == len(outputs):
        titles = Labels(data.target_columns)
        found = [[n for name in (port.name, *port.aliases) for n in titles.find(name)][:1] for port in outputs]
        are_named = sorted(found) == [[n] for n in range(len(outputs))]
        return dataclasses.replace(data, y=[data.y[:, each[0] if are_named else n] for n, each in enumerate(found)])
    if data.y.shape[1] != sum(sizes):
        raise DataError(f"there are {data.y.shape[1]} target columns, but the model's outputs have {sizes} values")
    parts = np.split(data.y, np.cumsum(sizes)[:-1], axis=1)
    return dataclasses.replace(data, y=[reshaped(part, port.shape) for part, port in zip(parts, outputs, strict=True)])


class _Reader:
    def __init__(self, inputs: list[Source], answers: list[Source], weights: list[Source], how: Reading) -> None:
        self._inputs, self._answers, self._weights, self._how = inputs, answers, weights, how
        self._all = inputs + answers + weights
        for each in answers + weights:
            if each.kind == "images":
                raise DataError(f"{each.path} is a folder, where a file is needed; its subfolders can be the classes")
        self._tables = {each: Table(each.path, how.table) for each in self._all if each.kind == "table"}
        members_of: dict[str, set[str]] = defaultdict(set)
        for each in self._all:
            if each.member is not None and each.kind == "npz":
                members_of[each.path].add(each.member)
        self._archives = {path: read_members(path, names) for path, names in members_of.items()}
        files = {os.path.realpath(each.path): table for each, table in self._tables.items()}
        titles = Counter(key for table in files.values() for key in set(map(name_key, table.layout.names)))
        self._shared = {key for key, times in titles.items() if times > 1 and key}
        self._targets = self._target_columns()

    def _target_columns(self) -> dict[Source, list[int]]:
        """In the tables of targets if there are any, else in those of the inputs that have them."""
        if answers := [each for each in self._answers if each in self._tables]:
            found = {each: columns for each in answers if (columns := self._tables[each].target_columns())}
            same = ((each, other) for each in self._inputs for other in found if _is_one_file(each, other))
            return found | {each: found[other] for each, other in same}
        if self._how.table.target_column is None:
            return {}
        found, problems = {}, []
        for each in filter(self._tables.__contains__, self._inputs):
            try:
                found[each] = self._tables[each].target_columns()
            except DataError as problem:
                problems.append(problem)
        if problems and not found:
            raise problems[0]
        return found

    def read(self) -> Dataset:
        orders = self._column_orders()
        parts = {each: self._read_input(each, orders.get(each)) for each in self._inputs}
        for each in filter(self._tables.__contains__, self._answers + self._weights):
            if self._tables[each].has_title_above(len(parts[self._inputs[0]])):
                self._tables[each] = Table(each.path, dataclasses.replace(self._how.table, header=True))
        pairings = self._pairings(parts)
        if self._answers:
            parts |= {each: self._read_answer(each, pairings[each]) for each in self._answers}
        else:
            for each, columns in self._targets.items():
                y, classes = self._tables[each].targets(columns)
                parts[each] = dataclasses.replace(parts[each], y=y, classes=classes)
        parts |= {each: Dataset(self._read_weights(each, pairings[each])) for each in self._weights}
        counts = [len(part) for part in parts.values()]
        if len(set(counts)) > 1:
            longer = [each for each in self._tables if len(parts[each]) == min(counts) + 1]
            bare = [each.path for each in longer if not self._tables[each].layout.names]
            advice = f"; if the first row of {bare[0]} is a header, give --header" if bare else ""
            paths = ", ".join(each.path for each in parts)
            raise DataError(f"{paths} have unequal numbers of samples: {counts}{advice}")
        parts = {each: _in_order(each, part, pairings[each].rows) for each, part in parts.items()}
        data = self._joined(parts)
        for each in filter(self._tables.__contains__, self._inputs):
            for y in as_list(data.y):
                self._tables[each].check_no_answer(y, bool(data.classes), self._target_titles(), pairings[each].rows)
        return data

    def _target_titles(self) -> list[str]:
        return [
            title for each, columns in self._targets.items() for title in self._tables[each].titles(columns) if title
        ]

    def _column_orders(self) -> dict[Source, tuple[str, ...]]:
        """Each table's share of the column names that the model was trained with."""
        sizes = {
            each: sum(math.prod(port.shape) for port in each.ports) for each in self._inputs if each in self._tables
        }
        order = self._how.table.order or ()
        if len(order) != sum(sizes.values()):
            return {}
        ends = np.cumsum(list(sizes.values()), dtype=int)
        return {each: order[end - size : end] for (each, size), end in zip(sizes.items(), ends, strict=True)}

    def _read_input(self, each: Source, order: tuple[str, ...] | None) -> Dataset:
        how, port = self._how, each.ports[0]
        if each.kind == "images":
            return image_dataset(each.path, port, how.pictures, how.range_source)
        if each.kind == "table":
            spare = self._target_titles(), self._shared
            data = self._tables[each].inputs(each.ports, order, self._targets.get(each, []), spare)
            options = how.pictures if len(self._inputs) == 1 else PictureOptions()  # else they are another source's
            return with_pixels(data, each.path, each.ports, options, how.range_source)
        if each.kind == "raw":
            return Dataset(list(map(dequantized, read_raw(each.path, each.ports), each.ports)))
        array = self._array(each)
        if array.dtype.kind in "US":
            raise DataError(f"{each.path} holds text, but {port.name!r} takes numbers")
        return array_dataset(array, each.path, port, how.pictures, how.range_source, how.codes)

    def _pairings(self, inputs: dict[Source, Dataset]) -> dict[Source, Pairing]:
        if self._how.by_position or all(_is_one_file(each, self._all[0]) for each in self._all):
            return dict.fromkeys(self._all, Pairing())
        sides, archive_keys = [], cache(self._archive_keys)
        for each in self._all:
            if each.kind == "images":
                keys = [Key(None, inputs[each].names or (), declared=True)]
            elif each.kind == "table":
                keys = self._tables[each].keys(self._targets.get(each, []), self._shared)
            else:
                keys = archive_keys(each.path, part_of(each.member)) if each.kind == "npz" else []
            sides.append(Side(each.path, keys, each.kind == "images"))
        return dict(zip(self._all, paired(sides), strict=True))

    def _archive_keys(self, path: str, part: str | None) -> list[Key]:
        """That part's lists of texts, and its arrays that are called ids or file names, as `filenames_train` is."""
        titles, texts = {}, set(text_lists(path))
        for name in array_names(path):
            title = name.lower().replace(part or "", "").strip("_")
            is_called = names_samples(title) and title not in ("", "image", "images", "samples")
            if (is_called or name in texts) and name not in self._archives.get(path, ()) and part_of(name) == part:
                titles[name] = title, is_called
        arrays = read_members(path, sorted(titles, key=lambda name: not titles[name][1])[:MOST_KEYS])
        return [Key(titles[name][0], _texts(ids), titles[name][1]) for name, ids in arrays.items() if ids.ndim == 1]

    def _read_answer(self, each: Source, pairing: Pairing) -> Dataset:
        """The targets, as a part's `x`."""
        if each.kind == "raw":
            return Dataset(list(map(dequantized, read_raw(each.path, each.ports), each.ports)))
        if table := self._tables.get(each):
            others = table.in_target_order(table.other_columns(pairing.columns))
            array, classes = table.targets(self._targets.setdefault(each, others))
        else:
            array, classes = _array_targets(self._array(each), each.path, self._how.table.labels)
        if classes and len(self._answers) > 1:
            raise DataError(f"{each.path} holds class names, which need a model with one output: give numbers")
        return Dataset(reshaped(array, each.ports[0].shape) if array.ndim > 1 else array, classes=classes)

    def _read_weights(self, each: Source, pairing: Pairing) -> np.ndarray:
        if table := self._tables.get(each):
            return table.weights(pairing.columns)
        return self._array(each)

    def _array(self, each: Source) -> np.ndarray:
        if each.member is not None and each.path in self._archives:
            return self._archives[each.path][each.member]
        return read_array(each.path, each.member)

    def _joined(self, parts: dict[Source, Dataset]) -> Dataset:
        inputs = [parts[each] for each in self._inputs]
        x = [array for part in inputs for array in as_list(part.x)]
        if self._answers:
            arrays = [array for each in self._answers for array in as_list(parts[each].x)]
            y, classes = arrays[0] if len(arrays) == 1 else arrays, parts[self._answers[0]].classes
        else:
            first, *others = [each for each in self._inputs if parts[each].y is not None] or self._inputs[:1]
            y, classes = parts[first].y, parts[first].classes
            for other in others:
                if parts[other].classes != classes or not np.array_equal(parts[other].y, y):
                    raise DataError(f"{first.path} and {other.path} give the same samples different targets")
        named = [parts[each].columns for each in self._inputs if each in self._tables]
        return Dataset(
            x[0] if len(x) == 1 else x,
            y,
            classes,
            input_range=next((part.input_range for part in inputs if part.input_range is not None), None),
            columns=tuple(name for names in named for name in names or ()) if named and all(named) else None,
            names=next((part.names for part in inputs if part.names is not None), None),
            target_columns=self._target_names(),
            sample_weight=parts[self._weights[0]].x if self._weights else None,
        )

    def _target_names(self) -> tuple[str, ...] | None:
        if len(self._answers) > 1 or not self._targets:
            return None
        each, columns = next(iter(self._targets.items()))
        return column_names(self._tables[each].layout, columns)


def _is_one_file(first: Source, second: Source) -> bool:
    return first.kind == second.kind and os.path.samefile(first.path, second.path)


def _in_order(each: Source, part: Dataset, rows: np.ndarray | None) -> Dataset:
    if rows is None:
        return part
    if any(map(varies, as_list(part.x))):
        raise DataError(f"{each.path} has its samples in another order, so they cannot be flipped or cropped")
    x = [array[rows] if type(array) is np.ndarray else selected(array, rows) for array in as_list(part.x)]
    x = [np.asarray(array[:]) if len(array.shape) == 1 else array for array in x]
    return dataclasses.replace(part, x=x[0] if len(x) == 1 else x, y=None if part.y is None else part.y[rows])


def _texts(array: np.ndarray) -> list[str]:
    cells: list[Any] = array.ravel().tolist()
    return decoded_names(cells) if array.dtype.kind == "S" else list(map(str, cells))


def _array_targets(array: np.ndarray, path: str, labels: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...] | None]:
    if array.dtype.kind not in "US":
        return array, None
    if array.size != len(array):
        raise DataError(f"class names should come one to a sample, not shaped {array.shape}")
    return named_classes(_texts(array), labels, lambda sample: f"{path}, sample {sample}")
