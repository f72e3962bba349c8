"""Texts with a class each: a table, JSON Lines, or a folder for each class."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from ontrain._text import clean_name, name_key
from ontrain.data.readers.folders import by_class, within
from ontrain.data.readers.logs import LABEL_COLUMNS
from ontrain.data.readers.tables.text import TableText
from ontrain.data.readers.text.records import checked_text, is_named_json, records, text_of
from ontrain.errors import DataError, OptionError

SUFFIXES = {".txt", ".md", ".text"}
_TEXT_COLUMNS = ("text", "sentence", "question", "review", "message", "utterance", "content", "body", "comment")
_ID_COLUMNS = ("", "id", "index", "idx")
Row = tuple[str, str, str]  # a place, a text and its class


def labelled_texts(path: Path, target: str | int | None) -> Iterator[Row]:
    rows: Iterator[Row]
    if path.is_dir():
        files, names = by_class(path, SUFFIXES, "texts")
        rows = ((within(path, file), text_of(file), name) for file, name in zip(files, names, strict=True))
    else:
        rows = _of_records(path, target) if is_named_json(path) else _of_table(path, target)
    for place, text, name in rows:
        if not text.strip() or not name:
            raise DataError(f"{path}, {place}: the {'class' if text.strip() else 'text'} is empty")
        yield place, text, name


def _columns(path: Path, titles: Sequence[str], target: str | int | None) -> tuple[int, int]:
    """Those of the text and of the class."""
    keys = list(map(name_key, titles))
    wanted = (*LABEL_COLUMNS, "label_text", "labels") if target is None else [name_key(str(target))]
    label = next((keys.index(name) for name in wanted if name in keys), None)
    if label is None and str(target).isdecimal() and int(str(target)) < len(keys):
        label = int(str(target))
    texts = [keys.index(name) for name in _TEXT_COLUMNS if name in keys and keys.index(name) != label]
    if len(keys) == 2 and label is not None:
        return 1 - label, label
    if len(keys) == 2 and texts and target is None and keys[1 - texts[0]] not in _ID_COLUMNS:
        return texts[0], 1 - texts[0]
    if label is None:
        raise OptionError(f"name the class among {list(titles)[:12]} of {path} with --target-column (target_column=)")
    if not texts:
        raise DataError(f'{path} has {list(titles)[:12]}: call the one with the texts "text"')
    return texts[0], label


def _of_records(path: Path, target: str | int | None) -> Iterator[Row]:
    for place, record in records(path, text_of(path)):
        text, label = (list(record.values())[n] for n in _columns(path, list(record), target))
        name = str(label) if isinstance(label, int) else checked_text(label, f"{path}, {place}: the class")
        yield place, checked_text(text, f"{path}, {place}: the text"), clean_name(name)


def _of_table(path: Path, target: str | int | None) -> Iterator[Row]:
    table = TableText(path, of_words=True)
    if not (sample := list(itertools.dropwhile(lambda row: len(row.cells) < 2, table.sample()))):  # titles above it
        raise DataError(f"{path} holds no rows with a text and a class")
    titles, width = sample[0].cells, len(sample[0].cells)
    known = {*_TEXT_COLUMNS, *LABEL_COLUMNS, *([] if target is None else [name_key(str(target))])}
    has_header = not known.isdisjoint(name_key(title) for title in titles if not title.isdecimal())
    if not has_header and width == 2 and target is None:  # the classes are the column that repeats itself
        target = min((0, 1), key=lambda n: len({row.cells[n] for row in sample if len(row.cells) > n}))
        has_header = all(row.cells[target:][:1] != titles[target:][:1] for row in sample[1:])
    text, label = _columns(path, titles if has_header else list(map(str, range(width))), target)
    for row in itertools.dropwhile(lambda row: row.number < sample[0].number, table):
        if len(row.cells) > width:
            raise DataError(
                f"{path}, line {row.number}: it has {len(row.cells)} cells, not {width}. Is a text not quoted?"
            )
        if not (has_header and row.cells == titles):
            cells = [*row.cells, *[""] * width]
            yield f"line {row.number}", cells[text], clean_name(cells[label])


def has_words(path: Path) -> bool:
    """Whether a file is no table of ids, which a model for text takes too."""
    if is_named_json(path):
        return True
    rows = TableText(path, of_words=True).sample() if path.suffix.lower() in (".csv", ".tsv", ".txt") else []
    cells = [cell for row in rows[1:] for cell in row.cells]
    return 5 * sum(any(map(str.isalpha, cell)) for cell in cells) > len(cells) or (
        bool(rows) and len(rows[0].cells) < 4
    )
