"""Arrays that know what their columns or class numbers mean, for as long as that stays true."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ontrain._text import name_key
from ontrain.errors import DataError
from ontrain.formats.conventions import Conventions


class Described(np.ndarray):
    """An array whose `conventions` pass to copies and to choices of rows, and to nothing that is computed from it."""

    conventions: Conventions | None = None

    def __getitem__(self, key: Any) -> Any:
        return self._passed_to(super().__getitem__(key)) if _chooses_rows(key) else _plain(super().__getitem__(key))

    def __setitem__(self, key: Any, values: Any) -> None:
        super().__setitem__(key, values)
        # Shuffling assigns whole rows, which leaves the columns where they are. A new class number may mean anything.
        if self.ndim == 1 or not _chooses_rows(key):
            self.conventions = None

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        changed = options.get("out", ())
        for array in changed:
            if isinstance(array, Described):
                array.conventions = None
        if changed:
            options["out"] = tuple(map(_plain, changed))
        if "where" in options:
            options["where"] = _plain(options["where"])
        result = getattr(ufunc, method)(*map(_plain, operands), **options)
        return changed[0] if len(changed) == 1 else result

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def copy(self, *args: Any, **options: Any) -> Any:
        return self._passed_to(super().copy(*args, **options))

    def astype(self, *args: Any, **options: Any) -> Any:
        return self._passed_to(super().astype(*args, **options))

    def _passed_to(self, array: Any) -> Any:
        if isinstance(array, Described):
            array.conventions = self.conventions
        return array


class _DescribedMap(Described, np.memmap):
    """Still known as a memory map, which is never read whole."""

    def __getitem__(self, key: Any) -> Any:
        rows = np.asarray(self)[key]
        if not isinstance(rows, np.ndarray) or not _chooses_rows(key):
            return rows
        return self._passed_to(rows.view(_DescribedMap if np.may_share_memory(rows, self) else Described))


def described(array: np.ndarray, conventions: Conventions) -> np.ndarray:
    view = array.view(_DescribedMap if isinstance(array, np.memmap) else Described)
    view.conventions = conventions
    return view


class DataOrder(Conventions):
    """Labels that are numbered in the data's own order, with no regard to any model's."""


def conventions_on(*sides: Any) -> Iterator[Conventions]:
    """Those that arrays, or lists or dicts of arrays, bring. A data frame brings the names of its columns."""
    for position, side in enumerate(sides):
        for array in side.values() if isinstance(side, Mapping) else side if type(side) in (list, tuple) else [side]:
            if _is_frame(array):
                names = tuple(array.columns) if array is side and not position and array.ndim == 2 else ()
                if names and all(isinstance(name, str) for name in names):
                    yield Conventions(columns=tuple(map(name_key, names)))
            elif isinstance(own := getattr(array, "conventions", None), Conventions):
                yield own


def check_agreement(trained: Conventions, *sides: Any, in_file: Conventions | None = None) -> None:
    """Refuse inputs and targets whose columns or classes are not those of the training data.

    Those `in_file` may be wrong or outdated, so against them only a name at another place is a fault.
    """
    for found in conventions_on(*sides):
        for field, what, option in (("columns", "columns", "input_columns"), ("labels", "classes", "classes")):
            given, wanted, owner = getattr(found, field), getattr(trained, field), "training had"
            if not wanted and (field == "columns" or isinstance(found, DataOrder)):
                recorded, owner = getattr(in_file, field, None), "the model has"
                wanted = recorded if given and recorded and any_has_moved(recorded, given) else None
            if given and wanted and given != wanted:
                raise DataError(
                    f"these samples have the {what} {_start(given, wanted)}, where {owner} "
                    f"{_start(wanted, given)}: put them in that order, as a reader does with {option}="
                )
    if len(sides) > 1 and all(map(_is_frame, sides)):
        first, second = (side.index for side in sides)
        if not first.equals(second) and first.is_unique and len(first) == len(second) and first.isin(second).all():
            raise DataError(
                "x and y have the same index in different orders: pair them by it, with y.loc[x.index], "
                "or by position, with y.to_numpy()"
            )


def any_has_moved(before: Sequence[str], now: Sequence[str]) -> bool:
    """Whether a name that both have is at another place."""
    places = {name: place for place, name in enumerate(before)}
    return tuple(before) != tuple(now) and any(places.get(name, place) != place for place, name in enumerate(now))


def _is_frame(array: Any) -> bool:
    """Whether it is a pandas data frame or series."""
    return hasattr(array, "iloc") and hasattr(array, "index")


def _start(names: tuple[str, ...], others: tuple[str, ...]) -> str:
    """A few of the names, from the first that differs."""
    first = next((n for n, (name, other) in enumerate(zip(names, others, strict=False)) if name != other), 0)
    return ", ".join(
        ["..."] * bool(first) + [*map(repr, names[first : first + 4])] + ["..."] * bool(names[first + 4 :])
    )


def _plain(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Described) else value


def _chooses_rows(key: Any) -> bool:
    first, *others = key if isinstance(key, tuple) and key else (key,)
    whole = all(part is Ellipsis or (isinstance(part, slice) and part == slice(None)) for part in others)
    return whole and first is not None and np.ndim(first) <= 1
