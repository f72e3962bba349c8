"""Which rows of several sources are the same sample."""

import itertools
import logging
import os
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ontrain._text import name_key
from ontrain.data.classes import listed
from ontrain.errors import DataError

_log = logging.getLogger(__name__)
FEWEST_ROWS = 6  # fewer can count up, or equal the targets, by chance
MOST_KEYS = 6  # of a file's columns or arrays, how many are tried as the names of its samples
_ROW_TITLES = {"", "index", "idx", "row", "row number", "no", "nr", "#", "unnamed: 0"}
_ID_TITLE = re.compile(
    r"(.* )?(ids?|uuid|key)|id .*|(sample|image|img|photo|file)s?( ?(id|name|path|number|no)s?)?|paths?"
)
_SUFFIX = re.compile(r"\.[A-Za-z][A-Za-z0-9]{1,3}$")
_WAY_OUT = "if the samples are in the same order all the same, add --pair-by-position"


def counts_rows(title: str) -> bool:
    return name_key(title) in _ROW_TITLES


def names_samples(title: str) -> bool:
    """Whether a column or an array with this title may hold ids, file names or row numbers."""
    return counts_rows(title) or bool(_ID_TITLE.fullmatch(id_words(title)))


def id_words(title: str) -> str:
    return name_key(re.sub(r"(?<=[a-z])(?=I[dD]$)|[-.]", " ", title))


def is_file_name(name: str) -> bool:
    return bool(_SUFFIX.search(name.rstrip()))


@dataclass(frozen=True, eq=False)
class Key:
    """What may name a source's samples. One that is not `declared` does so only if another source has its names."""

    title: str | None
    names: Sequence[str]
    declared: bool
    columns: tuple[int, ...] = ()
    is_input: bool = False

    @property
    def repeats(self) -> bool:
        return 2 * len(set(self.names)) <= len(self.names)

    @property
    def is_row_number(self) -> bool:
        return self.title is not None and counts_rows(self.title) and self.names[0].strip().isdecimal()


@dataclass(frozen=True, eq=False)
class Side:
    path: str
    keys: Sequence[Key] = ()
    is_folder: bool = False


@dataclass(frozen=True, eq=False)
class Pairing:
    rows: np.ndarray | None = None  # the side's row for each sample; None if that is its own order
    columns: tuple[int, ...] = ()  # those that named the samples


@dataclass(frozen=True, eq=False)
class _Match:
    """A key of each of two sides, with both in the spelling under which most names have one partner."""

    keys: tuple[Key, Key]
    spelled: tuple[list[str], list[str]]
    count: int

    @property
    def rank(self) -> tuple[bool, bool, bool, int] | None:
        """Ids go before row numbers. None if these keys have nothing to do with each other."""
        first, second = self.keys
        declared = first.declared and second.declared
        overlap = 2 * self.count > min(map(len, self.spelled))
        if first.is_row_number != second.is_row_number:
            return (False, False, True, self.count) if self.count == max(map(len, self.spelled)) else None
        namesakes = first.title is not None and name_key(first.title) == name_key(second.title or "")
        if overlap or (declared and namesakes):
            return not first.is_row_number, declared, overlap, self.count
        if namesakes and not first.is_input and not second.is_input and len(set(self.spelled[0])) > 1:
            return self.spelled[0] != self.spelled[1], False, False, self.count  # to disagree is to say more
        are_unlike = first.title and second.title and first.repeats != second.repeats  # a sensor's id, and a sample's
        return (False, True, False, self.count) if declared and not are_unlike else None


def paired(sides: Sequence[Side]) -> list[Pairing]:
    """By name wherever two sides have names; else by position, if that can mean only one thing."""
    anchor = max(sides, key=lambda side: (side.is_folder, any(key.declared for key in side.keys), bool(side.keys)))
    pairings, unnamed = {}, []
    for side in sides:
        if side is anchor or (os.path.samefile(side.path, anchor.path) and not side.is_folder):
            continue
        ranked = [(rank, match) for match in _matches(anchor, side) if (rank := match.rank)]
        if not ranked:
            unnamed.append(side)
            continue
        _, match = max(ranked, key=lambda pair: pair[0])
        pairings[side] = Pairing(_rows(anchor, side, match), match.keys[1].columns)
        _log.info(f"{side.path} is paired with {anchor.path} by the names of the samples")
    for side in unnamed:
        if moved := [other.path for other, pairing in pairings.items() if pairing.rows is not None]:
            raise DataError(
                f"{anchor.path} and {moved[0]} name their samples in different orders, and {side.path} names none: "
                "it cannot be paired with them; give it a column of ids"
            )
        _check_own_order(anchor, side)
        _check_own_order(side, anchor)
    return [pairings.get(side, Pairing()) for side in sides]


def _matches(first: Side, second: Side) -> Iterator[_Match]:
    pairs = [(one, other) for one in first.keys for other in second.keys]
    if first.is_folder:
        pairs = [(one, other) for one, other in pairs if not other.is_row_number]
    titled = [pair for pair in pairs if pair[0].title and name_key(pair[0].title) == name_key(pair[1].title or "")]
    if len(titled := [pair for pair in titled if not pair[0].is_row_number]) > 1:  # such as subject and trial
        pairs.append((_joined([one for one, _ in titled]), _joined([other for _, other in titled])))
    for one, other in pairs:
        spellings = [_whole, _below_common_folder, _last_part]
        if second.is_folder or any(all(name.strip().isdecimal() for name in key.names) for key in (one, other)):
            spellings += [_numbers] if first.is_folder or (one.declared and other.declared) else []
        best = None
        for spelled in _spelled(one.names, other.names, spellings):
            match = _Match((one, other), spelled, len(_singles(spelled[0]) & _singles(spelled[1])))
            best = match if best is None or match.count > best.count else best
            if best.count == max(map(len, spelled)):
                break
        if best:
            yield best


def _joined(keys: list[Key]) -> Key:
    names = [", ".join(map(str.strip, parts)) for parts in zip(*(key.names for key in keys), strict=True)]
    title = ", ".join(key.title or "" for key in keys)
    columns = tuple(n for key in keys for n in key.columns)
    return Key(title, names, any(key.declared for key in keys), columns, any(key.is_input for key in keys))


def _spelled(
    first: Sequence[str], second: Sequence[str], spellings: Sequence[Callable[[Sequence[str]], list[str]]]
) -> Iterator[tuple[list[str], list[str]]]:
    """Both lists of names, in ever looser spellings."""
    for spelling in spellings:
        one, other = spelling(first), spelling(second)
        yield one, other
        yield list(map(_loose, one)), list(map(_loose, other))


def _whole(names: Sequence[str]) -> list[str]:
    return [unicodedata.normalize("NFC", name.strip()).replace("\\", "/").removeprefix("./") for name in names]


def _below_common_folder(names: Sequence[str]) -> list[str]:
    paths = _whole(names)
    first, last = (path.split("/")[:-1] for path in (min(paths), max(paths)))
    common = itertools.takewhile(lambda parts: parts[0] == parts[1], zip(first, last, strict=False))
    start = sum(len(folder) + 1 for folder, _ in common)
    return [path[start:] for path in paths]


def _last_part(names: Sequence[str]) -> list[str]:
    return list(map(posixpath.basename, _whole(names)))


def _numbers(names: Sequence[str]) -> list[str]:
    return [" ".join(re.findall(r"[0-9]+", _SUFFIX.sub("", name))) or name for name in _last_part(names)]


def _loose(name: str) -> str:
    """Without suffix and case, and a number as a spreadsheet leaves it."""
    stem = _SUFFIX.sub("", name).casefold()
    return (whole[1].lstrip("0") or "0") if (whole := re.fullmatch(r"([0-9]+)(\.0+)?", stem)) else stem


def _singles(names: Sequence[str]) -> set[str]:
    return {name for name, times in Counter(names).items() if times == 1}


def _rows(anchor: Side, side: Side, match: _Match) -> np.ndarray | None:
    wanted, given = match.spelled
    if wanted == given and (match.count == len(wanted) or not anchor.is_folder):
        return None  # an id may recur, as a patient's does, where both sides agree row by row
    faults = []
    for own, other, key, spelled, others in (
        (anchor, side, match.keys[0], wanted, set(given)),
        (side, anchor, match.keys[1], given, set(wanted)),
    ):
        shown, counts = dict(zip(spelled, key.names, strict=True)), Counter(spelled)
        if repeated := [name for spelling, name in shown.items() if counts[spelling] > 1]:
            faults.append(f"{own.path} has {listed(repeated)} more than once")
        if lacking := [name for spelling, name in shown.items() if spelling not in others]:
            faults.append(f"{other.path} is missing the names {listed(lacking)}")
    if faults:
        is_sure = match.count and all(key.declared and not key.is_row_number for key in match.keys)
        advice = "" if is_sure else f"; {_WAY_OUT}"
        raise DataError(f"cannot pair {anchor.path} with {side.path} by name: {'; '.join(faults)}{advice}")
    for own, other, key, spelled in ((anchor, side, match.keys[0], wanted), (side, anchor, match.keys[1], given)):
        if key.is_row_number and spelled in ([str(first + n) for n in range(len(spelled))] for first in (0, 1)):
            raise DataError(
                f"{own.path} only counts its rows, and {other.path} has the same numbers in another order: "
                f"if they name the samples, call the column id; or, {_WAY_OUT}"
            )
    row_of = {name: row for row, name in enumerate(given)}
    return np.array([row_of[name] for name in wanted])


def _check_own_order(side: Side, other: Side) -> None:
    """Refuse names that suggest another order than the one that they are in, which `other` may have followed."""
    for key in side.keys:
        if key.is_input or len(key.names) < (2 if key.declared else FEWEST_ROWS):
            continue
        names = _whole(key.names)
        numbers = _serial_numbers(names)
        rising = numbers is not None and numbers == sorted(numbers)
        if side.is_folder:
            is_clear = rising  # a folder has no order but what its names spell out
        elif key.declared and is_file_name(names[0]):
            is_clear = names == sorted(names) and (rising or numbers is None)
        else:
            is_clear = numbers is None or rising or not _are_positions(numbers)
        if not is_clear:
            raise DataError(
                f"{side.path} names its samples ({listed(key.names[:3])}, ...) and {other.path} does not, so their "
                f"order cannot be told: use a table with a column of these names; or, {_WAY_OUT}"
            )


def _serial_numbers(names: Sequence[str]) -> list[list[tuple[int, str]]] | None:
    """What to sort names by that differ in their numbers alone."""
    if len({re.sub("[0-9]+", "0", _SUFFIX.sub("", name)) for name in names}) > 1:
        return None
    digits = ([run.lstrip("0") for run in re.findall("[0-9]+", _SUFFIX.sub("", name))] for name in names)
    return [[(len(run), run) for run in runs] for runs in digits]


def _are_positions(numbers: list[list[tuple[int, str]]]) -> bool:
    """Whether these count all the samples, from 0 or from 1."""
    last = {runs[-1][1] for runs in numbers if runs}
    return any(last == {str(n).lstrip("0") for n in range(first, first + len(numbers))} for first in (0, 1))
