"""Windows over sensor logs: one long table with labels, or a file for each recording."""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ontrain._text import name_key
from ontrain.data.classes import numbered
from ontrain.data.dataset import Dataset
from ontrain.data.groups import numbered_groups
from ontrain.data.lazy import Randoms, Varying
from ontrain.data.readers.folders import by_class, class_in_name, files_in, subfolders, within
from ontrain.data.readers.spool import ragged
from ontrain.data.readers.table_options import TableOptions
from ontrain.data.readers.tables.table import Table
from ontrain.errors import DataError, OptionError
from ontrain.formats.conventions import Conventions
from ontrain.graph import Port

_log = logging.getLogger("ontrain")

SUFFIXES = {".csv", ".tsv"}
LABEL_COLUMNS = ("label", "class", "category", "activity", "gesture", "intent", "target", "sentiment")
_RECORDING = re.compile(r"(subject|user|person|participant|recording|session|trial|file)[ _-]?(id|no|number|name)?")
_TIME = re.compile(
    r"(t|ts|time|time ?stamp|date|datetime|ms|millis|seconds)[ _(\[-]*([mnuµμ]?s|sec|seconds|elapsed)?[)\]]?"
)
_WINDOWS_APART = 4  # a window starts every so much of its length
_FEWEST_STRETCHES, _PIECES = 4, 7  # a class with fewer is cut into so many, of which one can be held out
_GAIN = 0.1


class _Stretch(NamedTuple):
    """Rows of one recording that have one label."""

    name: str
    label: str
    first: int
    rows: int
    recording: tuple[object, ...] = ()  # where one has several labels


def window_of(port: Port) -> tuple[int, int, bool] | None:
    """Its steps and channels, and whether the channels come first. The longer axis is taken for time."""
    sizes = [size for size in port.shape if size > 1]
    if len(sizes) == 1 and len(port.shape) > 1:
        return sizes[0], 1, False
    return (max(sizes), min(sizes), sizes[0] < sizes[1]) if len(sizes) == 2 else None


def log_dataset(path: Path, port: Port, options: TableOptions) -> tuple[Dataset, np.ndarray]:
    """The windows, and for each a number that it shares with all that come from the same recording or time."""
    if (window := window_of(port)) is None:
        raise DataError(f"{port.name!r} takes {port.shape}, which is no window of steps and channels")
    steps, channels, are_channels_first = window
    logs = _Logs(Port(port.name, (channels,), "float32"), options)
    series = [each.reshape(-1, channels) for each in ragged(logs.read(path))]
    if short := [each.name for each in logs.stretches if each.rows < steps]:
        if len(short) == len(series):
            raise DataError(f"{path} has no {steps} rows in a row with one label, which a window needs")
        _log.warning(f"stretches of under {steps} rows are left out: {len(short)}, such as {short[0]}")
    pieces, stride = list(_pieces(logs.stretches, steps)), max(steps // _WINDOWS_APART, 1)
    table = np.array(
        [
            (group, n, start, end)
            for group, (n, first, end) in enumerate(pieces)
            for start in range(first, end - steps + 1, stride)
        ]
    )

    def read(rows: np.ndarray, randoms: Randoms) -> np.ndarray:
        batch = np.empty((len(rows), steps, channels), np.float32)
        for cells, (_, n, start, end), random in zip(batch, table[rows].tolist(), randoms, strict=True):
            start = start if random is None else min(start + int(random.integers(stride)), end - steps)
            cells[...] = series[n][start : start + steps]
            cells *= 1 if random is None else 1 + random.uniform(-_GAIN, _GAIN, channels).astype(np.float32)
        return batch.swapaxes(1, 2) if are_channels_first else batch

    own = [logs.stretches[n] for n in table[:, 1]]
    names = [
        f"{each.name}, from row {each.first + start + 1}" for each, start in zip(own, table[:, 2].tolist(), strict=True)
    ]
    x = Varying((len(table), *port.shape), read, conventions=Conventions(columns=logs.columns))
    recordings = numbered_groups(each.recording for each in own)
    groups = recordings if recordings.max() + 1 >= _FEWEST_STRETCHES else table[:, 0]
    return Dataset(x, *numbered([each.label for each in own]), columns=logs.columns, names=names), groups


def _pieces(stretches: Sequence[_Stretch], steps: int) -> Iterator[tuple[int, int, int]]:
    """A stretch's number, and the first row and the end of each piece of it. No window spans two."""
    usable = [n for n, each in enumerate(stretches) if each.rows >= steps]
    labels, classes = numbered([stretches[n].label for n in usable])
    counts = np.bincount(labels, minlength=len(classes))[labels]
    for n, count in zip(usable, counts.tolist(), strict=True):
        rows = stretches[n].rows
        pieces = 1 if count >= _FEWEST_STRETCHES else max(min(math.ceil(_PIECES / count), rows // (2 * steps)), 1)
        yield from ((n, rows * piece // pieces, rows * (piece + 1) // pieces) for piece in range(pieces))


class _Logs:
    def __init__(self, row: Port, options: TableOptions) -> None:
        self._row, self._options = row, options
        self.columns = options.order
        self.stretches: list[_Stretch] = []

    def read(self, path: Path) -> Iterator[np.ndarray]:
        """The rows of each stretch, a file at a time."""
        if not path.is_dir():
            yield from self._of_file(path, path.name, None)
        elif subfolders(path):
            for file, label in zip(*by_class(path, SUFFIXES, "recordings"), strict=True):
                yield from self._of_file(file, within(path, file), label)
        else:
            for file in files_in(path, SUFFIXES):
                yield from self._of_file(file, file.name, None)

    def _of_file(self, path: Path, name: str, label: str | None) -> Iterator[np.ndarray]:
        table = Table(path, self._options, quietly=bool(self.stretches))
        titles = [name_key(table.layout.title(n) or "") for n in range(table.layout.width)]
        targets = table.target_columns() or [titles.index(each) for each in LABEL_COLUMNS if each in titles][:1]
        label = label or (None if targets else class_in_name(path))
        if label is None and len(targets) != 1:
            raise OptionError(f"name the one column of {path} that has the labels with --target-column")
        chosen = table.layout.find(self._options.input_columns) if self._options.input_columns is not None else ()
        recordings, times = (
            [n for n, title in enumerate(titles) if kind.fullmatch(title) and n not in chosen]
            for kind in (_RECORDING, _TIME)
        )
        data = table.inputs([self._row], self.columns, sorted({*targets, *recordings, *times}))
        self.columns, values = self.columns or data.columns, np.asarray(data.x[:])
        if label is not None:
            self.stretches.append(_Stretch(name, label, 0, len(values)))
            yield values
            return
        numbers, classes = table.targets(targets)
        keys = np.column_stack([numbers, *(table.targets([n])[0] for n in recordings if n not in targets)])
        starts = [0, *(np.flatnonzero((keys[1:] != keys[:-1]).any(1)) + 1).tolist()]
        for start, rows in zip(starts, np.split(values, starts[1:]), strict=True):
            number = np.ravel(numbers[start])[0]
            recording = name, *keys[start, 1:].tolist()
            self.stretches.append(
                _Stretch(name, classes[number] if classes else f"{number:g}", start, len(rows), recording)
            )
            yield rows
