"""What a reader is: it knows one kind of file, and makes inputs, targets or weights of it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from ontrain._startup import frozen
from ontrain.data.dataset import Dataset
from ontrain.data.pictures import PictureOptions, RangeSource
from ontrain.data.readers.pairing import Pairing, Side
from ontrain.data.readers.table_options import TableOptions
from ontrain.errors import DataError
from ontrain.graph import Port

INPUTS, TARGETS = 0, 1


@frozen
class Reading:
    """How files are to be read."""

    table: TableOptions = field(default_factory=TableOptions)
    pictures: PictureOptions = field(default_factory=PictureOptions)
    range_source: RangeSource = None
    codes: bool = False  # whether arrays for quantized inputs hold codes
    parts: tuple[str, ...] = ("train",)  # the parts of a .npz to look for, as in x_train
    by_position: bool = False  # whether the names of samples are to be ignored


@dataclass(frozen=True, eq=False)
class DataFile:
    """A file or a folder, or one array in an archive."""

    path: str
    reader: type["Reader"]
    member: str | None = None
    ports: tuple[Port, ...] = ()  # those that it fills

    @property
    def kind(self) -> str:
        return self.reader.kind

    @property
    def is_array(self) -> bool:
        return self.reader.holds_arrays

    def is_same_file(self, other: "DataFile") -> bool:
        return self.reader is other.reader and os.path.samefile(self.path, other.path)


@frozen
class Request:
    """All the files of one data set."""

    inputs: list[DataFile]
    targets: list[DataFile]
    weights: list[DataFile]
    how: Reading

    @property
    def files(self) -> list[DataFile]:
        return self.inputs + self.targets + self.weights


class Reader:
    """One reader takes all of a request's files of its kind, since one of them can explain another.

    Its methods are called in the order in which they stand here. Only `recognizes` and `inputs` must be written.
    """

    kind: ClassVar[str]
    holds_arrays: ClassVar[bool] = False  # values as they were saved, which may be codes

    @classmethod
    def recognizes(cls, path: str) -> bool:
        raise NotImplementedError

    @classmethod
    def data_file(cls, path: str, member: str | None, ports: tuple[Port, ...]) -> DataFile:
        return DataFile(path, cls, member, ports)

    @classmethod
    def for_all(cls, only: DataFile, ports: Sequence[Port], side: int, parts: Sequence[str]) -> list[DataFile] | None:
        """The files for every port, if one that was given alone can hold them all."""
        return None

    @classmethod
    def targets_within(cls, only: DataFile, outputs: Sequence[Port], parts: Sequence[str]) -> list[DataFile]:
        """Further arrays in the file that was given for the inputs, where none was given for the targets."""
        return []

    def __init__(self, request: Request) -> None:
        self.request, self.how = request, request.how

    def own(self, files: Sequence[DataFile]) -> list[DataFile]:
        return [each for each in files if each.reader is type(self)]

    def inputs(self, file: DataFile) -> Dataset:
        raise NotImplementedError

    def expect(self, count: int) -> None:
        """The inputs have turned out to hold so many samples."""

    def side(self, file: DataFile, inputs: Dataset | None) -> Side:
        """What the file calls its samples, to pair them with those of the others."""
        return Side(file.path)

    def with_own_targets(self, file: DataFile, inputs: Dataset) -> Dataset:
        """The inputs with the targets that their file holds too, where no other was given for those."""
        return inputs

    def targets(self, file: DataFile, pairing: Pairing) -> Dataset:
        """The targets, as the result's `x`."""
        raise DataError(f"{file.path} cannot hold targets")

    def weights(self, file: DataFile, pairing: Pairing) -> np.ndarray:
        raise DataError(f"{file.path} cannot hold the weights of samples")

    def advice(self, counts: Mapping[DataFile, int]) -> str:
        """What may be to blame for unequal numbers of samples."""
        return ""

    def finish(self, data: Dataset, parts: Mapping[DataFile, Dataset], pairings: Mapping[DataFile, Pairing]) -> Dataset:
        """Check the joined data, and add what only this kind of file knows of it."""
        return data
