"""CSV and TSV files, as people save them."""

import itertools
import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ontrain.data.classes import numbered
from ontrain.data.dataset import Dataset
from ontrain.data.opening import FilePath, reading
from ontrain.data.spool import Spool
from ontrain.data.table_cells import clean_name, is_missing, is_number, name_key, parse_number, quoted
from ontrain.data.table_layout import Columns, Layout
from ontrain.data.table_text import Row, TableText
from ontrain.errors import DataError, OptionError
from ontrain.graph import Port

_log = logging.getLogger(__name__)
_CHUNK_CELLS = 100_000
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class TableOptions:
    """Whatever is None is found from the file."""

    target_column: Columns | None = None
    input_columns: Columns | None = None
    header: bool | None = None
    decimal: str | None = None
    encoding: str | None = None
    order: tuple[str, ...] | None = None  # another table's input columns, whose order holds if this one has the same


def table_dataset(path: FilePath, ports: Sequence[Port], options: TableOptions) -> Dataset:
    """The input columns, dealt out to the ports in order, and the target columns."""
    table = _Table(path, options)
    targets = [] if options.target_column is None else table.layout.find(options.target_column)
    sizes = [math.prod(port.shape) for port in ports]
    inputs = _input_columns(table.layout, options.input_columns, targets, sum(sizes))
    names = _column_names(table.layout, inputs)
    if names and options.order and sorted(names) == sorted(options.order):
        inputs, names = [inputs[names.index(name)] for name in options.order], options.order
    if names:
        listed = names if len(names) <= 12 else (*names[:8], "...", names[-1])
        _log.info(f"{path}: the inputs are, in order, {', '.join(listed)}")
    exact = any("int" in port.dtype and port.quantization is None for port in ports)  # float32 would round large ids
    values = table.numbers(inputs, np.float64 if exact else np.float32)
    parts = np.split(values, np.cumsum(sizes)[:-1], axis=1)
    x = [part.reshape(len(values), *port.shape) for part, port in zip(parts, ports, strict=True)]
    y, classes = table.targets(targets) if targets else (None, None)
    return Dataset(x[0] if len(x) == 1 else x, y, classes, columns=names)


def table_targets(path: FilePath, options: TableOptions) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """A table that holds targets alone, and its class names if it has any."""
    table = _Table(path, options)
    layout = table.layout
    if options.target_column is not None:
        return table.targets(layout.find(options.target_column))
    columns = [column for column in range(layout.width) if not layout.is_blank(column)]
    return table.targets([column for column in columns if not layout.is_index(column)] or columns)


def _column_names(layout: Layout, columns: list[int]) -> tuple[str, ...] | None:
    names = tuple(name_key(layout.names[column]) for column in columns if column < len(layout.names))
    return names if len(set(names) - {""}) == len(columns) else None


def _input_columns(layout: Layout, chosen: Columns | None, targets: list[int], needed: int) -> list[int]:
    if chosen is not None:
        columns = layout.find(chosen)
        if len(columns) != needed:
            raise DataError(f"{len(columns)} input columns are chosen, but the model takes {needed} values a sample")
        return columns
    others = [column for column in range(layout.width) if column not in targets]
    filled = [column for column in others if not layout.is_blank(column)]
    numeric = [column for column in filled if layout.is_numeric(column)]
    # Row numbers never stand in for a column that is missing, unless a header calls them something.
    nameless = {column for column in numeric[:1] if column == 0 and layout.names[:1] == [""]}
    for columns in ([column for column in numeric if not layout.is_index(column)], numeric, filled, others):
        if len(columns) == needed and not nameless.intersection(columns):
            if left_out := [layout.describe(column) for column in filled if column not in columns]:
                _log.info(f"{layout.path}: left out {', '.join(left_out)}")
            return columns
    if len(numeric) > needed:
        advice = "choose with --input-columns" if targets else "name the targets with --target-column"
    elif texts := [layout.describe(column) for column in filled if column not in numeric]:
        advice = f"there is text in {', '.join(texts[:5])}"
    else:
        advice = "the first column only numbers the rows" if nameless else "columns are missing"
    raise DataError(
        f"{layout.path} has {len(numeric)} columns of numbers{' besides the targets' if targets else ''}, "
        f"but the model takes {needed} values a sample: {advice}"
    )


class _Table:
    def __init__(self, path: FilePath, options: TableOptions) -> None:
        if options.decimal not in (None, ".", ","):
            raise OptionError(f"the decimal mark is '.' or ',', not {options.decimal!r}")
        self._text = TableText(path, options.encoding)
        target = options.target_column
        parts = target if isinstance(target, list | tuple) else [target]
        names = [part for part in parts if isinstance(part, str) and not is_number(part)]
        self.layout = Layout(self._text, options.header, names)
        self._decimal = options.decimal
        if self.layout.above:
            _log.info(f"{path}: the data starts in row {self.layout.first_row}")

    def _rows(self) -> Iterator[Row]:
        """The rows of data, each as wide as the table."""
        layout = self.layout
        for row in self._text:
            extra = len(row.cells) - layout.width
            is_comment = row.cells[0].startswith("# ")
            if row.number < layout.first_row or is_comment or layout.is_header(row):
                continue
            if extra > 0:
                raise DataError(
                    f"{layout.path}, row {row.number}: there are {len(row.cells)} cells where other rows have "
                    f"{layout.width}; column {len(row.cells) - 1} holds {quoted(row.cells[-1])}"
                )
            yield Row(row.number, row.cells + [""] * -extra) if extra else row

    def _error(self, row: int, column: int, problem: str) -> DataError:
        return DataError(f"{self.layout.path}, row {row}, {self.layout.describe(column)}: {problem}")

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
        raise self._error(row, column, f"{quoted(cell)} {problem}")

    def numbers(self, columns: list[int], dtype: type[np.floating]) -> np.ndarray:
        spool, rows = Spool(), self._rows()
        with reading(self.layout.path):
            while chunk := list(itertools.islice(rows, _CHUNK_CELLS // self.layout.width + 1)):
                spool.write(self._parse(chunk, columns).astype(dtype).tobytes())
            if not spool.size:
                raise DataError(f"{self.layout.path} has no rows of data")
            return spool.array(dtype).reshape(-1, len(columns))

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
        if len(columns) != 1:
            return self.numbers(columns, np.float32), None
        (column,) = columns
        # Classes such as 0 to 9 and A to Z make a column of names; a few words among numbers are mistakes.
        kinds = Counter(is_number(cell) for row in self._rows() if not is_missing(cell := row.cells[column]))
        if (kinds[False] > 1 and 10 * kinds[False] > kinds[True]) or (kinds[False] and not kinds[True]):
            return self._classes(column)
        values = self.numbers(columns, np.float64)[:, 0]
        whole = (values == np.rint(values)).all() and np.abs(values).max() < 2**53
        return values.astype(np.int64 if whole else np.float32), None

    def _classes(self, column: int) -> tuple[np.ndarray, tuple[str, ...]]:
        spellings: dict[str, int] = {}
        codes = []
        for number, cells in self._rows():
            name = clean_name(cells[column])
            if is_missing(name):
                raise self._error(number, column, f"{quoted(name)} is no class" if name else "the cell is empty")
            codes.append(spellings.setdefault(name, len(spellings)))
        counts = np.bincount(codes)
        usual: dict[str, str] = {}
        names = {}
        for name in sorted(spellings, key=lambda name: (-counts[spellings[name]], _oddness(name))):
            # Letters and symbols such as Hg and HG differ by case alone; words do not.
            names[name] = usual.setdefault(name_key(name), name) if len(name) > 2 else name
            if names[name] != name:
                _log.warning(f"{self.layout.path}: class {quoted(name)} is taken as {quoted(names[name])}")
        numbers, classes = numbered([names[name] for name in spellings])
        return numbers[codes], classes


def _oddness(name: str) -> tuple[bool, bool, bool]:
    return name != name_key(name), name.casefold() != name_key(name), name.isupper()
