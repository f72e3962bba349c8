"""Arrays that know what their columns or class numbers mean, for as long as that stays true."""

from collections.abc import Mapping
from typing import Any

import numpy as np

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


def check_agreement(trained: Conventions, *sides: Any) -> None:
    """Refuse arrays, or lists or dicts of them, whose columns or classes are not those of the training data."""
    for side in sides:
        for array in side.values() if isinstance(side, Mapping) else side if type(side) in (list, tuple) else [side]:
            found = getattr(array, "conventions", None)
            for field, what, option in (("columns", "columns", "input_columns"), ("labels", "classes", "classes")):
                given, wanted = getattr(found, field, None), getattr(trained, field)
                if given and wanted and given != wanted:
                    raise DataError(
                        f"these samples have the {what} {_start(given, wanted)}, where training had "
                        f"{_start(wanted, given)}: read them with {option}= set to the training data's {what}"
                    )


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
