"""Telling a table's titles, names and units from its first sample."""

import re
import statistics
from collections import Counter
from collections.abc import Collection
from itertools import pairwise

from ontrain._text import name_key
from ontrain.data.cells import any_number, is_missing_number, is_number
from ontrain.data.readers.opening import FilePath
from ontrain.data.readers.pairing import names_samples
from ontrain.data.readers.tables.text import Row
from ontrain.errors import DataError

TARGET_NAMES = {"label", "labels", "class", "classes", "class name", "target", "targets", "category", "name"}
_LONG_SCALE = 8  # so many numbers are not in order by chance


class HeaderFinder:
    """`known` are names that only a header can hold, such as the target column's."""

    def __init__(self, path: FilePath, width: int, numeric: Collection[int], known: Collection[str]) -> None:
        self._path, self._width, self._numeric, self._known = path, width, numeric, known

    def data_start(self, rows: list[Row], header: bool | None) -> int:
        """How many of the rows lie above the data. `header` settles whether the first full row is names."""
        first_full = next(n for n, row in enumerate(rows) if len(row.cells) >= self._width)
        if header is False:
            return next(n for n, row in enumerate(rows) if n == first_full or self._has_only_values(row.cells))
        if self._heads_row_numbers(rows[first_full:]):
            return first_full + 1
        if not self._numeric:
            return first_full + bool(header or self._heads_text(rows[first_full:]))
        start = next((n for n in range(len(rows)) if self._is_data(rows[n].cells, rows[n + 1 :])), len(rows))
        if start < first_full and not self._is_data(rows[first_full].cells, rows[first_full + 1 :]):
            return first_full + self.data_start(rows[first_full:], header)  # details, then names
        if start == first_full and (header or self._is_header_of_numbers(rows[start:])):
            return start + 1
        return self._first_damaged(rows[:start], header)

    def _words(self, cells: list[str]) -> list[str]:
        """What stands in the columns of numbers, and is neither one nor the mark of a missing one."""
        in_numeric = (cell for n, cell in enumerate(cells) if n in self._numeric)
        return [cell for cell in in_numeric if not is_number(cell) and not is_missing_number(cell)]

    def _has_only_values(self, cells: list[str]) -> bool:
        is_filled = any(cell.strip() for n, cell in enumerate(cells) if n in self._numeric)
        return is_filled and not self._words(cells) and not _is_dashes(cells)

    def _is_data(self, cells: list[str], later: list[Row]) -> bool:
        """A damaged row of data must count as data, so that it is reported and not dropped as a title."""
        numbers = sum(is_number(cell) for n, cell in enumerate(cells) if n in self._numeric)
        if len(cells) < self._width:
            return numbers > 0 and (is_number(cells[0]) or 2 * numbers > len(self._numeric))
        if numbers:
            return 2 * numbers >= len(self._numeric) or is_number(cells[min(self._numeric)])
        return self._has_only_values(cells) or self._recurs(cells, later)

    def _recurs(self, cells: list[str], later: list[Row]) -> bool:
        """Whether one of the row's texts comes again further down, as a class does."""
        texts = [n for n in range(self._width) if n not in self._numeric and cells[n].strip()]
        others = [row.cells for row in later if row.cells != cells or self._has_only_values(cells)]
        return any(other[n : n + 1] == [cells[n]] for n in texts for other in others)

    def _first_damaged(self, above: list[Row], header: bool | None) -> int:
        """The first of these rows that is a sample with values missing, and no title, names or units."""
        full = [n for n, row in enumerate(above) if len(row.cells) >= self._width]
        named = [n for n in full if header or self._words(above[n].cells) or self._has_known_name(above[n].cells)]
        if not named:
            return next((n for n, row in enumerate(above) if n in full or self._has_only_values(row.cells)), len(above))
        names = max(named, key=lambda n: len(set(map(str.strip, above[n].cells)) - {""}))
        for n, row in enumerate(above[names + 1 :], names + 1):
            has_number = any(is_number(cell) for column, cell in enumerate(row.cells) if column in self._numeric)
            if not row.is_comment and not _is_dashes(row.cells) and (has_number or not self._words(row.cells)):
                return n
        return len(above)

    def _has_known_name(self, cells: list[str]) -> bool:
        keys = {name_key(cell) for cell in cells if not is_number(cell)}
        return not keys.isdisjoint(self._known) or not keys.isdisjoint(TARGET_NAMES)

    def _heads_row_numbers(self, rows: list[Row]) -> bool:
        """Whether the first row is pandas' header: nothing above the row numbers, and names or its 0 beside that."""
        (corner, *titles), numbers = rows[0].cells, [row.cells[0].strip() for row in rows[1:]]
        if corner.strip() or not numbers or len(set(numbers)) < len(numbers) or not all(map(str.isdecimal, numbers)):
            return False
        are_words = not any(is_number(title) or is_missing_number(title) for title in titles)
        return titles == ["0"] or (are_words and not self._recurs(rows[0].cells, rows[1:]))

    def _heads_text(self, rows: list[Row]) -> bool:
        """Whether the first row of a table with no numbers is its header."""
        cells = rows[0].cells
        if self._has_known_name(cells[-1:]) or any(name_key(cell) in self._known for cell in cells):
            return True
        if self._width == 1:
            return False
        is_plain = not re.search(r"[0-9./]", "".join(cells))
        return len(rows) == 1 or any(map(names_samples, cells)) or (is_plain and self._has_lone_word(rows))

    def _has_lone_word(self, rows: list[Row]) -> bool:
        """Whether the first row has a word that never comes again, in a column of numbers or of recurring names."""
        cells, later = rows[0].cells, [row.cells for row in rows[1:] if row.cells != rows[0].cells]
        for n, cell in enumerate(cells[: self._width]):
            if n not in self._numeric and not is_missing_number(cell):
                counts = Counter(name_key(row[n]) for row in later if n < len(row))
                if name_key(cell) not in counts and sum(k for k in counts.values() if k > 1) > 0.8 * len(later):
                    return True
        return bool(self._words(cells))

    def _is_header_of_numbers(self, rows: list[Row]) -> bool:
        """Whether the first row names its columns by numbers, such as wavelengths. One sign of that is not enough."""
        cells = rows[0].cells
        if any(name_key(cell) in self._known for cell in cells) or _counts_columns(cells, rows):
            return True
        columns = [n for n in sorted(self._numeric) if is_number(cells[n])]
        if len(columns) < 2 or self._recurs(cells, rows[1:]):
            return False
        first, *later = _values([row.cells for n, row in enumerate(rows) if not n or row.cells != cells], columns)
        is_apart = _lies_apart(first, later)
        parts = (slice(None), slice(-1), slice(1, None)) if is_apart else (slice(None),)  # a target may be at one end
        is_scale = any(_is_scale(first[part], [values[part] for values in later]) for part in parts)
        has_word = self._has_lone_word(rows)
        is_title = any(name_key(cell) in TARGET_NAMES or names_samples(cell) for cell in cells if cell.strip())
        is_long = is_scale and len(first) >= _LONG_SCALE and not any(map(_is_in_order, later))
        signs = is_scale + is_long + is_apart + has_word + 2 * (has_word and is_title)
        if signs == 2 and not self._words(cells):  # such a word is reported when the row is read
            raise DataError(
                f"{self._path}, row {rows[0].number} may be a header of numbers or a sample: "
                "give --header or --no-header"
            )
        return signs > 2


def _is_dashes(cells: list[str]) -> bool:
    """Such a row underlines the names, or says that there are no units."""
    return not "".join(cells).strip("- ")


def _counts_columns(cells: list[str], rows: list[Row]) -> bool:
    """Whether this is the header 0, 1, 2... that pandas gives to nameless columns."""
    if not are_column_numbers([cell for cell in cells if is_number(cell)]):
        return False
    others = [(n, cell) for n, cell in enumerate(cells) if not is_number(cell)]
    if any(name_key(cell) in TARGET_NAMES or (n == 0 and not cell) for n, cell in others):
        return True
    fractions = any(re.search(r"\d[.,]\d", cell) for row in rows for cell in row.cells)
    count = len(cells) - len(others)
    recurs = any(row.cells[n : n + 1] == [cell] for n, cell in others for row in rows[1:] if row.cells != cells)
    return not recurs and (count >= 16 or (count >= 4 and fractions))


def are_column_numbers(cells: list[str]) -> bool:
    numbers = [cell.strip() for cell in cells]
    return len(numbers) > 1 and numbers in ([str(n + first) for n in range(len(numbers))] for first in (0, 1))


def _values(rows: list[list[str]], columns: list[int]) -> list[list[float]]:
    """Of those rows that have a number in each of these columns."""
    parsed = ([any_number(cells[n]) if n < len(cells) else None for n in columns] for cells in rows)
    return [[value for value in values if value is not None] for values in parsed if None not in values]


def _is_in_order(values: list[float]) -> bool:
    return all(a < b for a, b in pairwise(values)) or all(a > b for a, b in pairwise(values))


def _is_scale(first: list[float], later: list[list[float]]) -> bool:
    return len(first) > 2 and _is_in_order(first) and sum(map(_is_in_order, later)) < 0.9 * len(later)


def _lies_apart(first: list[float], later: list[list[float]]) -> bool:
    """Whether most of the first row's values are further from all the others in their column than those are wide."""
    if len(later) < 3:
        return False
    ends = [(min(column), max(column)) for column in zip(*later, strict=True)]
    far = [not 2 * low - high <= value <= 2 * high - low for value, (low, high) in zip(first, ends, strict=True)]
    return statistics.fmean(far) > 0.5
