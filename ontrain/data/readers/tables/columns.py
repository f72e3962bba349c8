"""Which of a table's columns are a model's inputs, and in what order."""

import logging
import math
import re
from collections.abc import Collection, Sequence

import numpy as np

from ontrain._text import name_key
from ontrain.data.cells import any_number
from ontrain.data.classes import listed
from ontrain.data.readers.pairing import FEWEST_ROWS, counts_rows, id_words
from ontrain.data.readers.table_options import Columns
from ontrain.data.readers.tables.header import TARGET_NAMES
from ontrain.data.readers.tables.layout import TableLayout
from ontrain.errors import DataError
from ontrain.graph import Port

_log = logging.getLogger(__name__)
_ROWS_AT_ONCE = 256
_AMOUNTS = {"samples", "images", "photos", "files", "paths"}  # titles of how many there are, as well as of which
_AXES = {"t", "x", "n", "time", "step", "hour", "day", "week", "month", "year", "age"}  # inputs that may count up


def input_columns(
    layout: TableLayout,
    ports: Sequence[Port],
    chosen: Columns | None,
    order: Sequence[str] | None,
    targets: Sequence[int],
    spare: Sequence[Collection[str]] = (),
) -> list[int]:
    """`order` has the names that the model was trained with. Each set of `spare` names goes if the rest then fits."""
    needed = sum(math.prod(port.shape) for port in ports)
    order = order if order and len(order) == needed and layout.has_names else None
    if chosen is not None:
        columns = layout.find(chosen)
        if len(columns) != needed:
            raise DataError(f"{len(columns)} input columns are chosen, but the model takes {needed} values a sample")
        columns = _in_order(layout, columns, order, _are_numbers(chosen)) if order else columns
    elif order:
        columns = _by_names(layout, order)
    else:
        columns = _by_ports(layout, ports) or _by_content(layout, ports, needed, set(targets), spare)
    both = set(columns).intersection(targets)
    if both and not (len(both) > 1 and set(columns) == set(targets)):  # an autoencoder's targets are its inputs
        raise DataError(f"{layout.path}: {layout.describe(min(both))} is a target, so it cannot be among the inputs")
    if chosen is None:
        used = {*columns, *targets}
        if left_out := [n for n in range(layout.width) if n not in used and not layout.is_blank(n)]:
            _log.info(f"{layout.path}: left out {_described(layout, left_out)}")
    return columns


def column_names(layout: TableLayout, columns: Sequence[int]) -> tuple[str, ...] | None:
    """In lower case, unless only case tells them apart."""
    titles = [layout.title(column) or "" for column in columns]
    for names in (tuple(map(name_key, titles)), tuple(titles)):
        if layout.has_names and len(set(names) - {""}) == len(columns):
            return names
    return None


def _described(layout: TableLayout, columns: Sequence[int]) -> str:
    return ", ".join(map(layout.describe, columns[:8])) + (f" and {len(columns) - 8} more" if columns[8:] else "")


def _by_names(layout: TableLayout, order: Sequence[str]) -> list[int]:
    found = list(map(layout.called, order))
    if missing := [name for name, columns in zip(order, found, strict=True) if not columns]:
        raise DataError(
            f"{layout.path} has no column called {listed(missing)}; the model's input columns are {listed(order)}. "
            "Rename the table's, or list them in the model's order with --input-columns"
        )
    if repeated := [name for name, columns in zip(order, found, strict=True) if len(columns) > 1]:
        raise DataError(f"{layout.path} has several columns called {listed(repeated)}: choose with --input-columns")
    return [columns[0] for columns in found]


def _are_numbers(chosen: Columns) -> bool:
    if isinstance(chosen, list | tuple | range):
        return all(map(_are_numbers, chosen))
    return bool(re.fullmatch(r"[-0-9, ]+", str(chosen)))


def _in_order(layout: TableLayout, columns: list[int], order: Sequence[str], by_number: bool) -> list[int]:
    """Chosen columns may have new names, but one that has kept its name must keep its place."""
    chosen = set(columns)
    found = [[column for column in layout.called(name) if column in chosen] for name in order]
    if all(len(each) == 1 for each in found):
        return [each[0] for each in found]
    for place, (name, column, each) in enumerate(zip(order, columns, found, strict=True)):
        if column not in each and (each or (by_number and layout.called(name))):
            raise DataError(
                f"the model takes the column {name!r} as its value {place}, where {layout.describe(column)} of "
                f"{layout.path} is chosen: its input columns are {listed(order)}"
            )
    return columns


def _by_ports(layout: TableLayout, ports: Sequence[Port]) -> list[int] | None:
    """For a model with an input for each column, which converters put in any order."""
    if len(ports) == 1 or any(math.prod(port.shape) != 1 for port in ports):
        return None
    found = [[column for name in (port.name, *port.aliases) for column in layout.called(name)] for port in ports]
    return [columns[0] for columns in found] if all(found) else None


def _by_content(
    layout: TableLayout, ports: Sequence[Port], needed: int, targets: set[int], spare: Sequence[Collection[str]]
) -> list[int]:
    others = [column for column in range(layout.width) if column not in targets]
    filled = [column for column in others if not layout.is_blank(column)]
    numeric = [column for column in filled if layout.is_numeric(column)]
    called_ids = set(filter(layout.is_index, filled))
    texts = [column for column in filled if not layout.is_numeric(column) and column not in called_ids]
    # Ids never stand in for a column that is missing or unreadable, unless the model looks them up.
    if not texts and any("int" in port.dtype and not port.quantization for port in ports):
        ids = {column for column in called_ids if not layout.title(column)}
    elif any(_has_quantities(layout.first_cells(column)) for column in texts):
        ids = called_ids | {column for column in numeric if layout.is_distinct(column) or _rises(layout, column)}
    else:
        ids = {column for column in called_ids if _holds_ids(layout, column)}
        if numeric and (texts or (needed > 1 and name_key(layout.title(numeric[0]) or "") not in _AXES)):
            ids |= {numeric[0]} if _counts_up(layout, numeric[0]) else set()
    for candidates, without in (
        *((numeric, called_ids.union(*map(layout.called, names))) for names in spare),
        (numeric, called_ids),
        (numeric, ids),
        (filled, ids),  # which fails at the first cell that is no number, and so names the cause
        (others, ids),
    ):
        columns = [column for column in candidates if column not in without and column not in ids]
        if len(columns) == needed:
            return columns
    usable = [column for column in numeric if column not in ids]
    if len(usable) > needed:
        advice = "choose with --input-columns" if targets or any(spare) else "name the targets with --target-column"
    else:
        causes = []
        if texts:
            causes.append(f"there is text in {_described(layout, texts)}")
        if counters := sorted(ids.intersection(numeric)):
            causes.append(
                f"{_described(layout, counters)} looks like an id, and is no input unless it is among --input-columns"
            )
        advice = "; ".join(causes) or "columns are missing"
    raise DataError(
        f"{layout.path} has {len(usable)} columns of numbers{' besides the targets' if targets else ''}, "
        f"but the model takes {needed} values a sample: {advice}"
    )


def _holds_ids(layout: TableLayout, column: int) -> bool:
    """Of a column that is called like an id. Where a quantity could have that title, place or values must agree."""
    title = layout.title(column) or ""
    words = id_words(title)
    if not layout.is_numeric(column) or title in ("", "id", "ID") or (" " in words and not counts_rows(title)):
        return not layout.has_fractions(column)
    values = _first_values(layout, column)
    are_serial = _rises(layout, column) or max(values) - min(values) == len(values) - 1
    return layout.is_distinct(column) and (are_serial or (column == 0 and words not in _AMOUNTS))


def _first_values(layout: TableLayout, column: int) -> list[float]:
    return [value for value in map(any_number, layout.first_cells(column)) if value is not None] or [0]


def _rises(layout: TableLayout, column: int) -> bool:
    values = _first_values(layout, column)
    return len(values) >= FEWEST_ROWS and values[0] < values[-1] and values == sorted(values)


def _counts_up(layout: TableLayout, column: int) -> bool:
    cells = layout.first_cells(column)
    if len(cells) < FEWEST_ROWS or not (cells[0].isdecimal() and len(cells[0]) < 19):
        return False
    return cells == [str(int(cells[0]) + n) for n in range(len(cells))]


def _has_quantities(cells: list[str]) -> bool:
    """Whether these are numbers with a unit, as in "4 kg" and "$4"."""
    pattern = r"[^\w\s]?\s?[-+]?[0-9][0-9.,]*(?<![.,])\s?(?:[^\W\d]|[%°/$€£])*"
    return 2 * sum(bool(re.fullmatch(pattern, cell[:40])) for cell in cells) > len(cells)


def check_no_answer(
    layout: TableLayout,
    columns: Sequence[int],
    x: np.ndarray,
    y: np.ndarray,
    titles: Sequence[str],
    are_names: bool,
    are_chosen: bool,
) -> None:
    """Refuse an input column that is the target again: its values, or codes for its classes. `titles` are y's.

    A feature can tell the classes apart honestly, so a flag, or a column that the user chose, needs more against it.
    """
    if len(x) < FEWEST_ROWS:
        return
    values, firsts, classes = np.unique(y, return_index=True, return_inverse=True)
    recur = 2 * len(values) <= len(x)
    # Whether a column has one value for each value of the target, as all have if the targets never recur.
    follows = np.ones(len(columns), bool) if recur else x[0] == y[0].astype(x.dtype)
    for start in range(0, len(x), _ROWS_AT_ONCE):
        if len(values) == 1 or not follows.any():
            return
        rows = slice(start, start + _ROWS_AT_ONCE)
        follows &= (x[rows] == x[firsts[classes[rows]]]).all(0)
    is_truth_table = recur and follows.all()  # in which every column tells the class, and none stands out
    words = (TARGET_NAMES - {"name"}).union(map(name_key, titles)) - {""}
    for place in np.flatnonzero(follows).tolist():
        title = f" {name_key(layout.title(columns[place]) or '')} "
        is_namesake = any(f" {word} " in title for word in words)
        own = np.asarray(x[firsts, place])
        are_codes = recur and own.min() in (0, 1) and (np.diff(np.sort(own)) == 1).all()
        is_equal = (own == values.astype(own.dtype)).all()
        is_copy = is_equal and not are_names and not is_truth_table
        is_certain = (is_namesake and (are_codes or is_equal)) or (is_copy and len(values) > 2)
        tells = recur and own.min() < own.max()
        is_likely = is_copy or (is_namesake and tells) or (are_codes and len(values) > 2 and not is_truth_table)
        if is_certain or (is_likely and not are_chosen):
            advice = "" if is_certain else "; if it is a feature all the same, list it in --input-columns"
            raise DataError(
                f"{layout.path}: {layout.describe(columns[place])} repeats the target in every row, "
                f"so it would put the answer among the inputs{advice}"
            )
