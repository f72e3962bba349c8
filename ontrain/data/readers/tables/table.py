"""CSV and TSV files, as people save them."""

import dataclasses
import itertools
import logging
import math
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ontrain._text import name_key
from ontrain.data.cells import is_missing_number, is_number, parse_number, quoted
from ontrain.data.classes import named_classes
from ontrain.data.dataset import Dataset, ordered_targets
from ontrain.data.described import described
from ontrain.data.geometry import geometry_of
from ontrain.data.pictures import PictureOptions, RangeSource
from ontrain.data.readers.array_inputs import array_dataset
from ontrain.data.readers.opening import FilePath, reading
from ontrain.data.readers.pairing import MOST_KEYS, Key
from ontrain.data.readers.spool import spooled
from ontrain.data.readers.table_options import TableOptions
from ontrain.data.readers.tables.columns import check_no_answer, column_names, input_columns
from ontrain.data.readers.tables.layout import TableLayout
from ontrain.data.readers.tables.text import Row, TableText
from ontrain.errors import DataError, OptionError
from ontrain.formats.conventions import Conventions
from ontrain.graph import Port
from ontrain.model.head.classes import Labels

_log = logging.getLogger(__name__)
_CHUNK_CELLS = 100_000
_MOST_CHECKED_TARGETS = 64  # values a sample; more are a picture or a signal, and may not fit in memory
_LARGEST = float(np.finfo(np.float32).max)


def table_dataset(path: FilePath, ports: Sequence[Port], options: TableOptions, ranges: RangeSource = None) -> Dataset:
    """One table that holds the inputs, and any targets."""
    table = Table(path, options)
    targets = table.target_columns()
    data = with_pixels(table.inputs(ports, options.order, targets), path, ports, PictureOptions(), ranges)
    if targets:
        y, classes = table.targets(targets)
        table.check_no_answer(y, bool(classes), table.titles(targets))
        data = dataclasses.replace(data, y=y, classes=classes, target_columns=column_names(table.layout, targets))
    return with_column_names(data)


def with_pixels(
    data: Dataset, path: FilePath, ports: Sequence[Port], options: PictureOptions, ranges: RangeSource
) -> Dataset:
    """A table's inputs as an array's, where the model's file or the options say that they are pictures."""
    port, *others = ports
    if others or not geometry_of(port.shape) or not (options != PictureOptions() or (ranges and ranges.recorded(port))):
        return data
    pictures = array_dataset(data.x, str(path), port, options, ranges, codes=False)
    return dataclasses.replace(data, x=pictures.x, input_range=pictures.input_range)


def with_column_names(data: Dataset) -> Dataset:
    """The data with arrays that carry the names of its columns, which training passes on to the written file."""
    x = _carrying(data.x, Conventions(columns=data.columns))
    return dataclasses.replace(data, x=x, y=_carrying(data.y, Conventions(targets=ordered_targets(data))))


def _carrying(array: Any, names: Conventions) -> Any:
    if not names.known():
        return array
    if isinstance(array, list):
        return [_carrying(each, names) for each in array]
    if isinstance(array, np.ndarray):
        return described(array, names)
    array.conventions = getattr(array, "conventions", names).updated(names)
    return array


class Table:
    """A table with a known layout. Each method reads the file again, and keeps only what it is asked for."""

    def __init__(self, path: FilePath, options: TableOptions, quietly: bool = False) -> None:
        """`quietly` is for the later ones of many alike."""
        if options.decimal not in (None, ".", ","):
            raise OptionError(f"the decimal mark is '.' or ',', not {options.decimal!r}")
        self._text = TableText(path, options.encoding)
        target = options.target_column
        parts = target if isinstance(target, list | tuple) else [target]
        names = [part for part in parts if isinstance(part, str) and not is_number(part)]
        self.layout = TableLayout(self._text, options.header, names)
        self._options, self._decimal = options, options.decimal
        self._inputs: tuple[list[int], np.ndarray] = [], np.empty((0, 0))
        self._was_read, self._quietly = False, quietly
        if self.layout.above and not quietly:
            _log.info(f"{path}: the data starts in row {self.layout.first_row}")

    def target_columns(self) -> list[int]:
        """Those that are called as the training table's were, or else those that were chosen, if any."""
        found = list(map(self.layout.called, self._options.target_order or ()))
        if found and all(len(columns) == 1 for columns in found):
            return [column for (column,) in found]
        chosen = self._options.target_column
        return [] if chosen is None else self.in_target_order(self.layout.find(chosen))

    def inputs(
        self,
        ports: Sequence[Port],
        order: Sequence[str] | None,
        targets: Sequence[int],
        spare: Sequence[Collection[str]] = (),
    ) -> Dataset:
        """The input columns, dealt out to the ports in order."""
        columns = input_columns(self.layout, ports, self._options.input_columns, order, targets, spare)
        if (names := column_names(self.layout, columns)) and not self._quietly:
            shown = names if len(names) <= 12 else (*names[:8], "...", names[-1])
            _log.info(f"{self.layout.path}: the inputs are, in order, {', '.join(shown)}")
        exact = any("int" in port.dtype and port.quantization is None for port in ports)  # float32 rounds large ids
        values = self._numbers(columns, np.float64 if exact else np.float32)
        self._inputs = columns, values
        parts = np.split(values, np.cumsum([math.prod(port.shape) for port in ports])[:-1], axis=1)
        x = [part.reshape(len(values), *port.shape) for part, port in zip(parts, ports, strict=True)]
        return Dataset(x[0] if len(x) == 1 else x, columns=names)

    def check_no_answer(self, y: Any, are_names: bool, titles: Sequence[str], rows: np.ndarray | None = None) -> None:
        """Refuse inputs that hold these targets, whose samples are in the table's `rows`."""
        width = math.prod(y.shape[1:])
        if width > _MOST_CHECKED_TARGETS:
            return
        targets = np.asarray(y[:] if rows is None else y[np.argsort(rows)]).reshape(len(y), width)
        if width > 1 and np.isin(targets, (0, 1)).all() and (targets.sum(1) == 1).all():
            targets, are_names = targets.argmax(1)[:, None], True
        elif width > 1 and width == len(self._inputs[0]):
            return  # an autoencoder's targets are its inputs
        are_chosen = self._options.input_columns is not None
        for target in targets.T:
            check_no_answer(self.layout, *self._inputs, target, titles, are_names, are_chosen)

    def titles(self, columns: Sequence[int]) -> list[str]:
        return [self.layout.title(column) or "" for column in columns]

    def keys(self, targets: Collection[int], shared: Collection[str]) -> list[Key]:
        """The columns that may name the samples. `shared` are the names of columns that another table has too."""
        layout, inputs = self.layout, set(self._inputs[0])
        free = sorted(set(range(layout.width)).difference(targets)) if layout.width > 1 else []
        free = [column for column in free if not layout.is_blank(column)]
        if not inputs and not targets:
            last = self.other_columns(())[-1:]  # something has to be left as the targets
            free = [column for column in free if column not in last]
        common = {column for column in free if name_key(layout.title(column) or "") in shared}
        called = [column for column in free if layout.is_index(column) and (column not in inputs or column in common)]
        unused = [n for n in free if n not in inputs]
        distinct = list(filter(layout.is_distinct, unused))
        likely = [n for n in distinct if n == 0 or not layout.is_numeric(n)] + [n for n in unused if n in common]
        likely += distinct if inputs or targets else []  # else they are the targets
        likely += sorted(common) if self._options.target_column is not None else []
        columns = list(dict.fromkeys(called + likely))[:MOST_KEYS]
        if not columns:
            return []
        cells = zip(*([row.cells[column] for column in columns] for row in self._rows()), strict=True)
        named = zip(columns, cells, strict=False)
        return [Key(layout.title(n), names, n in called, (n,), n in inputs) for n, names in named]

    def has_title_above(self, count: int) -> bool:
        """Whether this is one column with `count` samples under a word that never recurs, which looks like a class."""
        if self.layout.width > 1 or self.layout.names or self._options.header is not None:
            return False
        first, *others = (name_key(row.cells[0]) for row in self._rows())
        return len(others) == count and first not in others and not is_number(first)

    def other_columns(self, keys: Collection[int]) -> list[int]:
        """The columns of a table of targets, apart from the names of the samples."""
        layout = self.layout
        columns = [column for column in range(layout.width) if column not in keys and not layout.is_blank(column)]
        unnamed = [column for column in columns if not layout.is_index(column)]
        return unnamed or [column for column in columns if not layout.is_distinct(column)] or columns[-1:]

    def weights(self, keys: Collection[int]) -> np.ndarray:
        columns = self.layout.called("sample weight") or self.layout.called("weight") or self.other_columns(keys)
        if len(columns) != 1:
            raise DataError(f"{self.layout.path} has {len(columns)} columns of values: call the weights' one 'weight'")
        return self._numbers(columns, np.float32)[:, 0]

    def _rows(self) -> Iterator[Row]:
        """The rows of data, each as wide as the table."""
        layout, skipped = self.layout, []
        for row in self._text:
            extra = len(row.cells) - layout.width
            if row.number < layout.first_row:
                continue
            if row.is_comment and not extra and not layout.is_numeric(0) and any(map(is_number, row.cells)):
                problem = f"{quoted(row.cells[0])} may begin a comment or a sample: delete the row, or its '#'"
                raise self._error(row.number, 0, problem)
            if row.is_comment or layout.is_header(row):
                skipped.append(row.number)
                continue
            if extra > 0:
                raise DataError(
                    f"{layout.path}, row {row.number}: there are {len(row.cells)} cells where other rows have "
                    f"{layout.width}; column {len(row.cells) - 1} holds {quoted(row.cells[-1])}"
                )
            yield Row(row.number, row.cells + [""] * -extra) if extra else row
        if not self._was_read:
            self._was_read = True
            for numbers, what in ((skipped, "comments and repeated headers"), (self._text.blank_rows, "empty rows")):
                if numbers := [number for number in numbers if number > layout.first_row]:
                    _log.info(f"{layout.path}: skipped {what}: {len(numbers)}, the first in row {numbers[0]}")

    def _place(self, row: int, column: int) -> str:
        return f"{self.layout.path}, row {row}, {self.layout.describe(column)}"

    def _error(self, row: int, column: int, problem: str) -> DataError:
        return DataError(f"{self._place(row, column)}: {problem}")

    def _decimal_mark(self) -> str:
        """The mark of the first number that can be read in one way only."""
        if self._decimal:
            return self._decimal
        columns = [column for column in range(self.layout.width) if self.layout.is_numeric(column)]
        doubt = None
        for number, cells in self._rows():
            for column in columns:
                cell = cells[column]
                if "." not in cell and "," not in cell:
                    continue
                marks = [mark for mark in ".," if parse_number(cell, mark) is not None]
                if len(marks) == 1:
                    self._decimal = marks[0]
                    return marks[0]
                if marks and not doubt and ("," in cell or self._text.separator == ";"):
                    readings = " or ".join(f"{parse_number(cell, mark):g}" for mark in marks)
                    doubt = self._error(number, column, f"{quoted(cell)} can be {readings}: give --decimal . or ,")
        if doubt:
            raise doubt
        self._decimal = "."
        return "."

    def _number(self, cell: str, row: int, column: int) -> float:
        mark = self._decimal_mark()
        value = parse_number(cell, mark)
        if value is not None and abs(value) <= _LARGEST:
            return value
        if not cell.strip():
            raise self._error(row, column, "the cell is empty")
        if value is not None:
            raise self._error(row, column, f"{quoted(cell)} is too large for float32")
        problem = f"does not go with the table's decimal mark {mark!r}" if is_number(cell) else "is not a number"
        advice = (
            "; if this row is a header, give --header" if row == self.layout.first_row and not self.layout.names else ""
        )
        raise self._error(row, column, f"{quoted(cell)} {problem}{advice}")

    def _numbers(self, columns: list[int], dtype: type[np.floating]) -> np.ndarray:
        rows, count = self._rows(), _CHUNK_CELLS // self.layout.width + 1
        chunks = iter(lambda: list(itertools.islice(rows, count)), [])
        with reading(self.layout.path):
            cells = spooled(self._parse(chunk, columns).astype(dtype).tobytes() for chunk in chunks)
        if not cells.size:
            raise DataError(f"{self.layout.path} has no rows of data")
        return cells.view(dtype).reshape(-1, len(columns))

    def _parse(self, rows: list[Row], columns: list[int]) -> np.ndarray:
        cells = [row.cells[column] for row in rows for column in columns]
        # Python's own parser is ten times as fast, and agrees wherever it succeeds but for its underscores.
        if self._decimal_mark() == "." and "_" not in "".join(cells):
            try:
                values = np.fromiter(map(float, cells), np.float64, len(cells))
                if (np.abs(values) <= _LARGEST).all():
                    return values
            except ValueError:
                pass
        return np.array([self._number(row.cells[column], row.number, column) for row in rows for column in columns])

    def targets(self, columns: list[int]) -> tuple[np.ndarray, tuple[str, ...] | None]:
        """Their values, or else class numbers and the names of the classes."""
        if len(columns) != 1:
            return self._numbers(columns, np.float32), None
        (column,) = columns
        if _are_names((row.cells[column].strip() for row in self._rows()), self._options.labels):
            return self._classes(column)
        values = self._numbers(columns, np.float64)[:, 0]
        whole = (values == np.rint(values)).all() and np.abs(values).max() < 2**53
        return values.astype(np.int64 if whole else np.float32), None

    def _classes(self, column: int) -> tuple[np.ndarray, tuple[str, ...]]:
        def place(sample: int) -> str:
            return self._place(next(itertools.islice(self._rows(), sample, None)).number, column)

        return named_classes([sys.intern(row.cells[column]) for row in self._rows()], self._options.labels, place)

    def in_target_order(self, columns: list[int]) -> list[int]:
        """In the model's order, if they are called after its classes or after the targets that it was trained with."""
        for names in (self._options.labels, self._options.target_order or self._options.recorded_targets):
            if len(names) == len(columns) and self.layout.has_names:
                found = list(map(Labels(names).find, self.titles(columns)))
                if sorted(found) == [[number] for number in range(len(names))]:
                    return [column for _, column in sorted(zip(found, columns, strict=True))]
        return columns


def _are_names(cells: Iterable[str], labels: Sequence[str]) -> bool:
    """Classes such as 0 to 9 and A to Z make a column of names; a few words among numbers are mistakes."""
    known, numbers, words = set(labels), 0, 0
    for cell in cells:
        if is_number(cell):
            numbers += 1
        elif cell in known:
            return True
        else:
            words += not is_missing_number(cell)
    return not numbers or (words > 1 and 10 * words > numbers)
