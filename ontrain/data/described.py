"""Arrays that know what their columns or class numbers mean, for as long as that stays true."""

from typing import Any

import numpy as np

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


def _plain(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Described) else value


def _chooses_rows(key: Any) -> bool:
    first, *others = key if isinstance(key, tuple) and key else (key,)
    whole = all(part is Ellipsis or (isinstance(part, slice) and part == slice(None)) for part in others)
    return whole and first is not None and np.ndim(first) <= 1
