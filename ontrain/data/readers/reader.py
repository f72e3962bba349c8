"""What a reader is: it knows one kind of file, and makes inputs, targets or weights of it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from ontrain.data.dataset import Dataset
from ontrain.data.pictures import PictureOptions, RangeSource
from ontrain.data.readers.pairing import Pairing, Side
from ontrain.data.readers.table_options import TableOptions
from ontrain.errors import DataError
from ontrain.graph import Port

INPUTS, TARGETS = 0, 1


@dataclass(frozen=True)
class Reading:
    """How files are to be read."""

    table: TableOptions = field(default_factory=TableOptions)
    pictures: PictureOptions = field(default_factory=PictureOptions)
    range_source: RangeSource = None
    codes: bool = False  # whether arrays for quantized inputs hold codes
    parts: tuple[str, ...] = ("train",)  # the parts of a .npz to look for, as in x_train
    by_position: bool = False  # whether the names of samples are to be ignored


@dataclass(frozen=True, eq=False)
class Source:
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

    def is_same_file(self, other: "Source") -> bool:
        return self.reader is other.reader and os.path.samefile(self.path, other.path)


@dataclass(frozen=True)
class Request:
    """All the sources of one data set."""

    inputs: list[Source]
    targets: list[Source]
    weights: list[Source]
    how: Reading

    @property
    def sources(self) -> list[Source]:
        return self.inputs + self.targets + self.weights


class Reader:
    """One reader takes all of a request's sources of its kind, since one of them can explain another.

    Its methods are called in the order in which they stand here. Only `recognizes` and `inputs` must be written.
    """

    kind: ClassVar[str]
    holds_arrays: ClassVar[bool] = False  # values as they were saved, which may be codes

    @classmethod
    def recognizes(cls, path: str) -> bool:
        raise NotImplementedError

    @classmethod
    def source(cls, path: str, member: str | None, ports: tuple[Port, ...]) -> Source:
        return Source(path, cls, member, ports)

    @classmethod
    def for_all(cls, only: Source, ports: Sequence[Port], side: int, parts: Sequence[str]) -> list[Source] | None:
        """The sources for every port, if one that was given alone can hold them all."""
        return None

    @classmethod
    def targets_within(cls, only: Source, outputs: Sequence[Port], parts: Sequence[str]) -> list[Source]:
        """Further sources in the one that was given for the inputs, where none was given for the targets."""
        return []

    def __init__(self, request: Request) -> None:
        self.request, self.how = request, request.how

    def own(self, sources: Sequence[Source]) -> list[Source]:
        return [each for each in sources if each.reader is type(self)]

    def inputs(self, source: Source) -> Dataset:
        raise NotImplementedError

    def expect(self, count: int) -> None:
        """The inputs have turned out to hold so many samples."""

    def side(self, source: Source, inputs: Dataset | None) -> Side:
        """What the source calls its samples, to pair them with those of the others."""
        return Side(source.path)

    def with_own_targets(self, source: Source, inputs: Dataset) -> Dataset:
        """The inputs with the targets that their source holds too, where no other was given for those."""
        return inputs

    def targets(self, source: Source, pairing: Pairing) -> Dataset:
        """The targets, as the result's `x`."""
        raise DataError(f"{source.path} cannot hold targets")

    def weights(self, source: Source, pairing: Pairing) -> np.ndarray:
        raise DataError(f"{source.path} cannot hold the weights of samples")

    def advice(self, counts: Mapping[Source, int]) -> str:
        """What may be to blame for unequal numbers of samples."""
        return ""

    def finish(self, data: Dataset, parts: Mapping[Source, Dataset], pairings: Mapping[Source, Pairing]) -> Dataset:
        """Check the joined data, and add what only this kind of source knows of it."""
        return data
