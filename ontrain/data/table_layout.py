"""Where a table's data starts, what its columns are called, and which of them hold numbers."""

import re
from collections import Counter
from collections.abc import Sequence

from ontrain.data.table_cells import clean_name, is_missing, is_missing_number, is_number, name_key, quoted
from ontrain.data.table_text import Row, TableText
from ontrain.errors import DataError, OptionError

Columns = int | str | Sequence[int | str]

_TARGET_NAMES = {"label", "labels", "class", "classes", "class name", "target", "targets", "category", "name"}
_INDEX_NAMES = {"", "id", "index", "idx", "row", "no", "nr", "#", "unnamed: 0"}


class Layout:
    """Found from the first rows. `header` settles whether the first full row is names or data."""

    def __init__(self, text: TableText, header: bool | None, known_names: Sequence[str] = ()) -> None:
        self.path = text.path
        rows = text.sample()
        if not rows:
            raise DataError(f"{self.path} is empty")
        body = [row for row in rows if any(map(is_number, row.cells))] or rows
        widths = Counter(len(row.cells) for row in body)
        self.width = max(widths, key=lambda width: (widths[width], width))
        self._numeric = _numeric_columns([row for row in body if len(row.cells) == self.width], self.width)
        start = self._first_data_row(rows, header, {name_key(name) for name in known_names})
        if start == len(rows):
            raise DataError(f"{self.path} has no rows of data")
        self.above = rows[:start]
        self.first_row = rows[start].number
        self._body = rows[start:]
        self._headers = [_names(row) for row in self.above if len(row.cells) >= self.width]
        # Of group names, column names and units, the column names are the ones that all differ.
        self.names = max(self._headers, key=lambda names: len(set(names) - {""}), default=[])
        self.width = max(self.width, len(self.names))
        self._numeric = _numeric_columns(self._body, self.width)

    def _first_data_row(self, rows: list[Row], header: bool | None, known_names: set[str]) -> int:
        first_full = next(n for n, row in enumerate(rows) if len(row.cells) >= self.width)
        if header is False:
            return first_full
        if not self._numeric:
            header = header or (len(rows) == 1 and self.width > 1)
            return first_full + bool(header or name_key(rows[first_full].cells[-1]) in _TARGET_NAMES | known_names)
        start = next((n for n in range(len(rows)) if self._is_data(rows[n].cells, rows[n + 1 :])), len(rows))
        if start < first_full and not self._is_data(rows[first_full].cells, rows[first_full + 1 :]):
            return first_full + self._first_data_row(rows[first_full:], header, known_names)  # details, then names
        if start == first_full:
            cells = rows[start].cells
            if header or known_names.intersection(map(name_key, cells)) or self._counts_columns(cells, rows[start:]):
                return start + 1
        return start

    def _is_data(self, cells: list[str], later: list[Row]) -> bool:
        """A damaged row of data must count as data, so that it is reported and not dropped as a title."""
        numbers = sum(is_number(cell) for n, cell in enumerate(cells) if n in self._numeric)
        if len(cells) < self.width:
            return numbers > 0 and (is_number(cells[0]) or 2 * numbers > len(self._numeric))
        if numbers:
            return 2 * numbers >= len(self._numeric) or is_number(cells[min(self._numeric)])
        in_numeric_columns = [cells[n] for n in self._numeric]
        if all(map(is_missing, in_numeric_columns)) and any(in_numeric_columns):
            return True
        texts = [n for n in range(self.width) if n not in self._numeric and cells[n].strip()]
        return any(row.cells[n : n + 1] == [cells[n]] and row.cells != cells for n in texts for row in later)

    def _counts_columns(self, cells: list[str], rows: list[Row]) -> bool:
        """Whether this is the header 0, 1, 2... that pandas gives to nameless columns."""
        numbers = [cell.strip() for cell in cells if is_number(cell)]
        if len(numbers) < 2 or numbers not in ([str(n + first) for n in range(len(numbers))] for first in (0, 1)):
            return False
        others = [(n, cell) for n, cell in enumerate(cells) if not is_number(cell)]
        if any(name_key(cell) in _TARGET_NAMES or (n == 0 and not cell) for n, cell in others):
            return True
        fractions = any(re.search(r"\d[.,]\d", cell) for row in rows for cell in row.cells)
        return len(numbers) >= 16 or (len(numbers) >= 4 and fractions)

    def is_header(self, row: Row) -> bool:
        """Files joined end to end repeat their header."""
        return bool(self.names) and not is_number(row.cells[-1]) and _names(row) == self.names

    def is_numeric(self, column: int) -> bool:
        return column in self._numeric

    def is_blank(self, column: int) -> bool:
        return not any(cell.strip() for row in self._body for cell in row.cells[column : column + 1])

    def is_index(self, column: int) -> bool:
        """Whether the column only numbers the rows."""
        return column < len(self.names) and name_key(self.names[column]) in _INDEX_NAMES

    def describe(self, column: int) -> str:
        name = self.names[column] if column < len(self.names) else ""
        return f"column {column} ({quoted(name)})" if name else f"column {column}"

    def find(self, columns: Columns) -> list[int]:
        """Columns by name, by number (from 0, or from the end if negative), as `3-7`, or as `a,b`."""
        if isinstance(columns, list | tuple | range):
            return [column for part in columns for column in self.find(part)]
        text = str(columns).strip()
        if re.fullmatch(r"-?[0-9]{1,9}", text):
            if not -self.width <= int(text) < self.width:
                raise DataError(f"{self.path} has no column {text}: its columns are 0 to {self.width - 1}")
            return [int(text) % self.width]
        if not isinstance(columns, str):
            raise OptionError(f"a column is a name or a number, not {columns!r}")
        for same in (clean_name, name_key):
            for names in [self.names, *self._headers]:
                found = [n for n, name in enumerate(names[: self.width]) if same(name) == same(text)]
                if len(found) > 1:
                    raise DataError(f"{self.path} has columns {found} all called {text!r}: give a number")
                if found:
                    return found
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
