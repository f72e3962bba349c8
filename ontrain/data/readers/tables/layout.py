"""What a table's columns are called, and what they hold."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from ontrain._text import clean_name, name_key
from ontrain.data.cells import is_missing_number, is_number, quoted
from ontrain.data.readers.pairing import counts_rows, is_file_name, names_samples
from ontrain.data.readers.table_options import Columns
from ontrain.data.readers.tables.header import HeaderFinder, are_column_numbers
from ontrain.data.readers.tables.text import Row, TableText
from ontrain.errors import DataError, OptionError

_LONG_HEADER = 8  # a row of so many numbers does not equal the header by chance


class TableLayout:
    """Found from the first rows. `header` settles whether the first full row is names or data."""

    def __init__(self, text: TableText, header: bool | None, known_names: Sequence[str] = ()) -> None:
        self.path = text.path
        rows = text.sample()
        if not rows:
            raise DataError(f"{self.path} is empty")
        body = [row for row in rows if any(map(is_number, row.cells))] or rows
        widths = Counter(len(row.cells) for row in body)
        self.width = max(widths, key=lambda width: (widths[width], width))
        numeric = _numeric_columns([row for row in body if len(row.cells) == self.width], self.width)
        start = HeaderFinder(self.path, self.width, numeric, set(map(name_key, known_names))).data_start(rows, header)
        if start == len(rows):
            raise DataError(f"{self.path} has no rows of data")
        self.above = rows[:start]
        self.first_row = rows[start].number
        self._headers = [_names(row) for row in self.above if len(row.cells) >= self.width]
        # Of group names, column names and units, the column names are the ones that all differ.
        self.names = max(self._headers, key=lambda names: len(set(names) - {""}), default=[])
        self.width = max(self.width, len(self.names))
        self._body = [row for row in rows[start:] if not row.is_comment and not self.is_header(row)] or rows[start:]
        self._numeric = _numeric_columns(self._body, self.width)

    def is_header(self, row: Row) -> bool:
        """Files joined end to end repeat their header."""
        if len(row.cells) != len(self.names) or clean_name(row.cells[-1]) != self.names[-1]:
            return False
        return _names(row) == self.names and (self.width >= _LONG_HEADER or not all(map(is_number, row.cells)))

    @cached_property
    def has_names(self) -> bool:
        """Whether there is a header that says more than 0, 1, 2..."""
        return bool(self.names) and not are_column_numbers([name for name in self.names if is_number(name)])

    def title(self, column: int) -> str | None:
        return self.names[column] if column < len(self.names) else None

    def first_cells(self, column: int) -> list[str]:
        return [cell.strip() for row in self._body for cell in row.cells[column : column + 1]]

    def is_numeric(self, column: int) -> bool:
        return column in self._numeric

    def is_blank(self, column: int) -> bool:
        return not any(self.first_cells(column))

    def is_distinct(self, column: int) -> bool:
        """Whether nearly all of its cells differ, and none is a fraction."""
        cells = self.first_cells(column)
        return len(set(cells)) > 0.8 * len(cells) and not self.has_fractions(column)

    def has_fractions(self, column: int) -> bool:
        return self.is_numeric(column) and any(re.search(r"[.,]0*[1-9]", cell) for cell in self.first_cells(column))

    def is_index(self, column: int) -> bool:
        """Whether it is called an id, or holds file names."""
        if (title := self.title(column)) is not None and names_samples(title):
            return not counts_rows(title) or self.is_distinct(column)  # NO is also a gas
        return not self.is_numeric(column) and all(map(is_file_name, self.first_cells(column) or [""]))

    def describe(self, column: int) -> str:
        return f"column {column} ({quoted(name)})" if (name := self.title(column)) else f"column {column}"

    @cached_property
    def _by_name(self) -> list[dict[str, list[int]]]:
        """For exact names and then for their keys, in each row of the header."""
        indexes = []
        for spelling in (clean_name, name_key):
            for names in [self.names, *self._headers]:
                indexes.append(defaultdict[str, list[int]](list))
                for column, name in enumerate(names[: self.width]):
                    indexes[-1][spelling(name)].append(column)
        return list(indexes)

    def called(self, name: str) -> list[int]:
        spellings = [clean_name(name)] * (len(self._headers) + 1) + [name_key(name)] * (len(self._headers) + 1)
        return next((index[key] for index, key in zip(self._by_name, spellings, strict=True) if key in index), [])

    def find(self, columns: Columns) -> list[int]:
        """Columns by name, by number (from 0, or from the end if negative), as `3-7`, or as `a,b`."""
        if isinstance(columns, list | tuple | range):
            return [column for part in columns for column in self.find(part)]
        text = str(columns).strip()
        if re.fullmatch(r"-?[0-9]{1,9}", text):
            if -self.width <= int(text) < self.width:
                return [int(text) % self.width]
            if not self.called(text):
                raise DataError(f"{self.path} has no column {text}: its columns are 0 to {self.width - 1}")
        elif not isinstance(columns, str):
            raise OptionError(f"a column is a name or a number, not {columns!r}")
        if len(found := self.called(text)) > 1:
            raise DataError(f"{self.path} has columns {found} all called {text!r}: give a number")
        if found:
            return list(found)
        if "," in text:
            return self.find(text.split(","))
        if span := re.fullmatch(r"([0-9]+)-([0-9]+)", text):
            first, last = self.find(span.groups())
            return list(range(first, last + 1)) if first <= last else list(range(first, last - 1, -1))
        known = f"its columns are {', '.join(map(quoted, self.names[:50]))}" if self.names else "it has no header"
        raise DataError(f"{self.path} has no column called {text!r}: {known}")


def _names(row: Row) -> list[str]:
    return [clean_name(row.cells[0].removeprefix("# ")), *map(clean_name, row.cells[1:])]


def _numeric_columns(rows: list[Row], width: int) -> set[int]:
    numbers, texts = [0] * width, [0] * width
    for row in rows:
        for n, cell in enumerate(row.cells[:width]):
            if is_number(cell):
                numbers[n] += 1
            elif not is_missing_number(cell):
                texts[n] += 1
    return {n for n in range(width) if numbers[n] >= max(texts[n], 1)}
