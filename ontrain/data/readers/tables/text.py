"""From the bytes of a table to its rows: the encoding and the separator."""

import csv
import io
import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ontrain._text import decoded
from ontrain.data.cells import is_number
from ontrain.data.readers.opening import FilePath, checked_encoding, open_bytes, reading
from ontrain.errors import DataError

_log = logging.getLogger(__name__)
_BLOCK_BYTES = 1 << 16
_SEPARATORS = "\t;|,"  # a tie goes to the earlier one, since a comma can also be a decimal mark
_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 50_000
_LONGEST_LINE = 64 << 20


class Row(NamedTuple):
    number: int  # the line that it starts on, from 1
    cells: list[str]  # without the empty ones at its end

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("# ")


class TableText:
    """The rows of a file that are not empty. Each iteration reads the file again, so no size is too large."""

    def __init__(self, path: FilePath, encoding: str | None = None, of_words: bool = False) -> None:
        """In a table `of_words`, numbers say nothing of the separator."""
        self.path = path
        self.blank_rows: list[int] = []  # of the last iteration: those that have cells, all empty
        with reading(path):
            _refuse_spreadsheets(path)
            self._encoding = checked_encoding(encoding) if encoding else _found_encoding(path)
        self.separator = self._detect_separator(of_words)

    def __iter__(self) -> Iterator[Row]:
        return self._split(self._lines(), self.separator, strict=True)

    def sample(self) -> list[Row]:
        """Enough of the first rows to tell the layout from."""
        rows: list[Row] = []
        cells = 0
        for row in itertools.islice(self, _SAMPLE_ROWS):
            rows.append(row)
            cells += len(row.cells)
            if cells > _SAMPLE_CELLS and len(rows) >= 12:
                break
        return rows

    def _lines(self) -> Iterator[str]:
        try:
            with reading(self.path), io.TextIOWrapper(open_bytes(self.path), self._encoding) as file:
                while line := file.readline(_LONGEST_LINE):
                    if len(line) == _LONGEST_LINE:
                        raise DataError(f"{self.path} has a line of over {_LONGEST_LINE} characters")
                    yield line.lstrip("\ufeff").rstrip("\x1a")
        except UnicodeError as problem:
            raise DataError(f"{self.path} is not {self._encoding} text; name its encoding ({problem})") from problem

    def _split(self, lines: Iterable[str], separator: str, strict: bool) -> Iterator[Row]:
        if separator == " ":
            lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        number = 1
        self.blank_rows = blank_rows = []
        try:
            for cells in reader:
                if cells and not any(map(str.strip, cells)):
                    blank_rows.append(number)
                while cells and not cells[-1].strip():
                    cells.pop()
                if cells and not (len(cells) == 1 and cells[0].startswith("```")):
                    yield Row(number, cells)
                number = reader.line_num + 1
        except csv.Error as problem:
            raise DataError(f"{self.path}, row {number}: a quotation mark is out of place ({problem})") from problem

    def _detect_separator(self, of_words: bool) -> str:
        lines = [line[:2000] for line in itertools.islice(filter(str.strip, self._lines()), 60)]
        if lines and (declared := re.fullmatch(r'"?sep=([^"\n])"?\n?', lines[0], re.IGNORECASE)):
            return declared[1]

        def rows(separator: str) -> list[list[str]]:
            return [row.cells for row in self._split(lines, separator, strict=False)]

        def characters_in_numbers(separator: str) -> int:
            return sum(len(cell.strip()) for cells in rows(separator) for cell in cells if is_number(cell))

        present = [mark for mark in _SEPARATORS if any(mark in line for line in lines)]
        if of_words:
            widths = {mark: Counter(len(cells) for cells in rows(mark) if cells[1:]) for mark in present}
            return max(present, key=lambda mark: max(widths[mark].values(), default=0), default=",")
        if not any(2 * sum(mark in line for line in lines) > len(lines) for mark in present):
            spaced = sum(sum(map(is_number, cells)) > 1 for cells in rows(" "))
            if 2 * spaced > len(lines):
                return " "
        return max(present, key=characters_in_numbers, default=",")


def _telling_bytes(path: FilePath) -> bytes:
    """A stretch of the file to tell its encoding from: the first that is not all ASCII, or else the first."""
    with open_bytes(path) as file:
        first = block = file.read(_BLOCK_BYTES)
        while block and block.isascii():
            block = file.read(_BLOCK_BYTES)
        stretch = bytearray(block or first)
        while not stretch[-4:].isascii() and (more := file.read(4)):  # to the end of any character that was cut
            stretch += more
    return bytes(stretch)


def _found_encoding(path: FilePath) -> str:
    text, encoding = decoded(_telling_bytes(path))
    if not encoding.startswith("utf"):
        _log.info(f"{path} is read as {encoding}")
    if len(re.findall(r"[\x01-\x08\x0e-\x19]", text)) > max(1, len(text) // 100):
        raise DataError(f"{path} is not a text table, nor a .npy, .npz or idx file; a raw file must end in .bin")
    return encoding


def _refuse_spreadsheets(path: FilePath) -> None:
    with open_bytes(path) as file:
        if file.read(4) in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            raise DataError(f"{path} is a spreadsheet's own file: save it as CSV")
