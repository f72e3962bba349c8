"""A .npz of data: which of its arrays are the inputs, the targets, and the names of the samples."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ontrain.data.dataset import Dataset
from ontrain.data.readers.array_files import array_format, array_names, read_members, text_lists
from ontrain.data.readers.array_inputs import ArrayReader, texts
from ontrain.data.readers.pairing import MOST_KEYS, Key, Side, names_samples
from ontrain.data.readers.reader import TARGETS, DataFile, Request
from ontrain.errors import DataError
from ontrain.graph import Port

_log = logging.getLogger(__name__)
_PAIRS = (("x", "y"), ("inputs", "targets"), ("images", "labels"), ("features", "labels"), ("data", "target"))
_PARTS = ("train", "val", "valid", "validation", "test")


def part_of(member: str | None) -> str | None:
    """The part of a data set that an array's name tells, as in x_test."""
    return next((word for word in re.split("[^a-z]", (member or "").lower()) if word in _PARTS), None)


class ArchiveReader(ArrayReader):
    kind = "npz"

    @classmethod
    def recognizes(cls, path: str) -> bool:
        return array_format(path) == "npz"

    @classmethod
    def data_file(cls, path: str, member: str | None, ports: tuple[Port, ...]) -> DataFile:
        if member is None and len(names := array_names(path)) == 1:
            member = names[0]
        return DataFile(path, cls, member, ports)

    @classmethod
    def for_all(cls, only: DataFile, ports: Sequence[Port], side: int, parts: Sequence[str]) -> list[DataFile]:
        if not (found := cls._members(only.path, ports, side, parts)):
            raise DataError(f"say which of {array_names(only.path)} to take, as in {only.path}:NAME")
        return found

    @classmethod
    def targets_within(cls, only: DataFile, outputs: Sequence[Port], parts: Sequence[str]) -> list[DataFile]:
        return cls._members(only.path, outputs, TARGETS, parts) if only.member is None else []

    @classmethod
    def _members(cls, path: str, ports: Sequence[Port], side: int, parts: Sequence[str]) -> list[DataFile]:
        """The arrays that are named after the ports, or as inputs or targets usually are."""
        names = dict.fromkeys(array_names(path))
        by_port = [next((name for name in (port.name, *port.aliases) if name in names), None) for port in ports]
        if all(by_port):
            return [DataFile(path, cls, name, (port,)) for name, port in zip(by_port, ports, strict=True)]
        usual = [form.format(pair[side], part) for part in parts for pair in _PAIRS for form in ("{}_{}", "{1}_{0}")]
        usual += [pair[side] for pair in _PAIRS] + ([f"arr_{side}"] if len(names) == 2 else [])
        lowered = {name.lower(): name for name in names}
        found = [lowered[name] for name in usual if name in lowered]
        if not found or len(ports) > 1:
            return []
        _log.info(f"{('inputs', 'targets')[side]}: {path}:{found[0]}")
        return [DataFile(path, cls, found[0], tuple(ports))]

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        wanted: dict[str, set[str]] = defaultdict(set)
        for each in self.own(request.files):
            if each.member is not None:
                wanted[each.path].add(each.member)
        self._arrays = {path: read_members(path, names) for path, names in wanted.items()}
        self._keys: dict[tuple[str, str | None], list[Key]] = {}

    def array(self, file: DataFile) -> np.ndarray:
        return super().array(file) if file.member is None else self._arrays[file.path][file.member]

    def side(self, file: DataFile, inputs: Dataset | None) -> Side:
        if (place := (file.path, part_of(file.member))) not in self._keys:
            self._keys[place] = self._read_keys(*place)
        return Side(file.path, self._keys[place])

    def _read_keys(self, path: str, part: str | None) -> list[Key]:
        """That part's lists of texts, and its arrays that are called ids or file names, as `filenames_train` is."""
        titles, lists = {}, set(text_lists(path))
        for name in array_names(path):
            title = name.lower().replace(part or "", "").strip("_")
            is_called = names_samples(title) and title not in ("", "image", "images", "samples")
            if (is_called or name in lists) and name not in self._arrays.get(path, ()) and part_of(name) == part:
                titles[name] = title, is_called
        arrays = read_members(path, sorted(titles, key=lambda name: not titles[name][1])[:MOST_KEYS])
        return [Key(titles[name][0], texts(ids), titles[name][1]) for name, ids in arrays.items() if ids.ndim == 1]
