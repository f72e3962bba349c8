"""The tables among a data set's files, read together: a column that they share is no input, and nor is a target."""

import dataclasses
import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from ontrain._text import name_key
from ontrain.data.dataset import Dataset, as_list
from ontrain.data.lazy import reshaped
from ontrain.data.pictures import PictureOptions
from ontrain.data.readers.pairing import Pairing, Side
from ontrain.data.readers.reader import INPUTS, DataFile, Reader, Request
from ontrain.data.readers.tables.columns import column_names
from ontrain.data.readers.tables.table import Table, with_pixels
from ontrain.errors import DataError
from ontrain.graph import Port


class TableReader(Reader):
    kind = "table"

    @classmethod
    def recognizes(cls, path: str) -> bool:
        """Text has no mark of its own, so this reader is asked last."""
        return True

    @classmethod
    def for_all(cls, only: DataFile, ports: Sequence[Port], side: int, parts: Sequence[str]) -> list[DataFile] | None:
        return [dataclasses.replace(only, ports=tuple(ports))] if side == INPUTS else None

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._tables = {each: Table(each.path, self.how.table) for each in self.own(request.files)}
        files = {os.path.realpath(each.path): table for each, table in self._tables.items()}
        titles = Counter(key for table in files.values() for key in set(map(name_key, table.layout.names)))
        self._shared = {key for key, times in titles.items() if times > 1 and key}
        self._targets = self._target_columns()
        self._orders = self._column_orders()

    def inputs(self, file: DataFile) -> Dataset:
        how, spare = self.how, (self._target_titles(), self._shared)
        data = self._tables[file].inputs(file.ports, self._orders.get(file), self._targets.get(file, []), spare)
        options = how.pictures if len(self.request.inputs) == 1 else PictureOptions()  # else they are another file's
        return with_pixels(data, file.path, file.ports, options, how.range_source)

    def expect(self, count: int) -> None:
        for each in self.own(self.request.targets + self.request.weights):
            if self._tables[each].has_title_above(count):
                self._tables[each] = Table(each.path, dataclasses.replace(self.how.table, header=True))

    def side(self, file: DataFile, inputs: Dataset | None) -> Side:
        return Side(file.path, self._tables[file].keys(self._targets.get(file, []), self._shared))

    def with_own_targets(self, file: DataFile, inputs: Dataset) -> Dataset:
        if file not in self._targets:
            return inputs
        y, classes = self._tables[file].targets(self._targets[file])
        return dataclasses.replace(inputs, y=y, classes=classes)

    def targets(self, file: DataFile, pairing: Pairing) -> Dataset:
        table = self._tables[file]
        others = table.in_target_order(table.other_columns(pairing.columns))
        array, classes = table.targets(self._targets.setdefault(file, others))
        return Dataset(reshaped(array, file.ports[0].shape) if array.ndim > 1 else array, classes=classes)

    def weights(self, file: DataFile, pairing: Pairing) -> np.ndarray:
        return self._tables[file].weights(pairing.columns)

    def advice(self, counts: Mapping[DataFile, int]) -> str:
        longer = [each for each in self._tables if counts[each] == min(counts.values()) + 1]
        bare = [each.path for each in longer if not self._tables[each].layout.names]
        return f"; if the first row of {bare[0]} is a header, give --header" if bare else ""

    def finish(self, data: Dataset, parts: Mapping[DataFile, Dataset], pairings: Mapping[DataFile, Pairing]) -> Dataset:
        inputs = self.own(self.request.inputs)
        for each in inputs:
            for y in as_list(data.y):
                self._tables[each].check_no_answer(y, bool(data.classes), self._target_titles(), pairings[each].rows)
        named = [parts[each].columns for each in inputs]
        columns = tuple(name for names in named for name in names or ()) if named and all(named) else None
        return dataclasses.replace(data, columns=columns, target_columns=self._target_names())

    def _target_columns(self) -> dict[DataFile, list[int]]:
        """In the tables of targets if there are any, else in those of the inputs that have them."""
        if answers := self.own(self.request.targets):
            found = {each: columns for each in answers if (columns := self._tables[each].target_columns())}
            same = ((each, other) for each in self.request.inputs for other in found if each.is_same_file(other))
            return found | {each: found[other] for each, other in same}
        if self.how.table.target_column is None:
            return {}
        found, problems = {}, []
        for each in self.own(self.request.inputs):
            try:
                found[each] = self._tables[each].target_columns()
            except DataError as problem:
                problems.append(problem)
        if problems and not found:
            raise problems[0]
        return found

    def _target_titles(self) -> list[str]:
        return [
            title for each, columns in self._targets.items() for title in self._tables[each].titles(columns) if title
        ]

    def _column_orders(self) -> dict[DataFile, tuple[str, ...]]:
        """Each table's share of the column names that the model was trained with."""
        sizes = {each: sum(math.prod(port.shape) for port in each.ports) for each in self.own(self.request.inputs)}
        order = self.how.table.order or ()
        if len(order) != sum(sizes.values()):
            return {}
        ends = np.cumsum(list(sizes.values()), dtype=int)
        return {each: order[end - size : end] for (each, size), end in zip(sizes.items(), ends, strict=True)}

    def _target_names(self) -> tuple[str, ...] | None:
        if len(self.request.targets) > 1 or not self._targets:
            return None
        each, columns = next(iter(self._targets.items()))
        return column_names(self._tables[each].layout, columns)
