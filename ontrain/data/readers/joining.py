"""Data as a command line names it: any mix of files and folders, each given to the reader of its kind."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from ontrain.data.arrays import varies
from ontrain.data.dataset import Dataset, as_list
from ontrain.data.lazy import reshaped, selected
from ontrain.data.pictures import PictureOptions
from ontrain.data.readers.archives import part_of
from ontrain.data.readers.data_files import READERS, assigned, data_file
from ontrain.data.readers.pairing import Pairing, paired
from ontrain.data.readers.reader import INPUTS, TARGETS, DataFile, Reader, Reading, Request
from ontrain.data.readers.tables.table import with_column_names
from ontrain.errors import DataError, OptionError
from ontrain.graph import Port
from ontrain.model.head.classes import Labels


def read_data_files(
    inputs: Sequence[str],
    targets: Sequence[str],
    input_ports: Sequence[Port],
    outputs: Sequence[Port],
    how: Reading,
    weights: str | None = None,
) -> Dataset:
    """Each file is `[TENSOR=]PATH[:ARRAY]`: one for each tensor, or one that holds them all.

    `x` is a list for several inputs, and `y` a list for several outputs. Named classes keep the data's own order.
    """
    given = [data_file(text, input_ports) for text in inputs]
    files = assigned(given, input_ports, INPUTS, how.parts)
    parts = [part] if (part := part_of(files[0].member)) else how.parts  # x_val never goes with y_test
    if targets:
        answers = assigned([data_file(text, outputs) for text in targets], outputs, TARGETS, parts)
    else:
        answers = given[0].reader.targets_within(given[0], outputs, parts) if len(given) == 1 else []
    data = _read(Request(files, answers, [data_file(weights)] if weights else [], how))
    if how.pictures != PictureOptions() and data.input_range is None:
        raise OptionError(f"an input range, flips and crops apply to images, and {', '.join(inputs)} holds none")
    return with_column_names(data if answers else _dealt_out(data, outputs))


def _dealt_out(data: Dataset, outputs: Sequence[Port]) -> Dataset:
    """A table's target columns shared among several outputs: by their names, or else in order."""
    if len(outputs) < 2 or not isinstance(data.y, np.ndarray) or data.y.ndim != 2:
        return data
    sizes = [math.prod(port.shape) for port in outputs]
    if data.y.shape[1] == len(outputs):
        titles = Labels(data.target_columns)
        found = [[n for name in (port.name, *port.aliases) for n in titles.find(name)][:1] for port in outputs]
        are_named = sorted(found) == [[n] for n in range(len(outputs))]
        return dataclasses.replace(data, y=[data.y[:, each[0] if are_named else n] for n, each in enumerate(found)])
    if data.y.shape[1] != sum(sizes):
        raise DataError(f"there are {data.y.shape[1]} target columns, but the model's outputs have {sizes} values")
    parts = np.split(data.y, np.cumsum(sizes)[:-1], axis=1)
    return dataclasses.replace(data, y=[reshaped(part, port.shape) for part, port in zip(parts, outputs, strict=True)])


def _read(request: Request) -> Dataset:
    needed = {each.reader for each in request.files}
    readers = {kind: kind(request) for kind in READERS if kind in needed}
    parts = {each: readers[each.reader].inputs(each) for each in request.inputs}
    for reader in readers.values():
        reader.expect(len(parts[request.inputs[0]]))
    pairings = _pairings(request, readers, parts)
    if not request.targets:
        parts = {each: readers[each.reader].with_own_targets(each, part) for each, part in parts.items()}
    for each in request.targets:
        parts[each] = readers[each.reader].targets(each, pairings[each])
        if parts[each].classes and len(request.targets) > 1:
            raise DataError(f"{each.path} holds class names, which need a model with one output: give numbers")
    parts |= {each: Dataset(readers[each.reader].weights(each, pairings[each])) for each in request.weights}
    counts = {each: len(part) for each, part in parts.items()}
    if len(set(counts.values())) > 1:
        paths = ", ".join(each.path for each in parts)
        advice = "".join(reader.advice(counts) for reader in readers.values())
        raise DataError(f"{paths} have unequal numbers of samples: {list(counts.values())}{advice}")
    parts = {each: _in_order(each, part, pairings[each].rows) for each, part in parts.items()}
    data = _joined(request, parts)
    for reader in readers.values():
        data = reader.finish(data, parts, pairings)
    return data


def _pairings(
    request: Request, readers: dict[type[Reader], Reader], inputs: dict[DataFile, Dataset]
) -> dict[DataFile, Pairing]:
    files = request.files
    if request.how.by_position or all(map(files[0].is_same_file, files)):
        return dict.fromkeys(files, Pairing())
    sides = [readers[each.reader].side(each, inputs.get(each)) for each in files]
    return dict(zip(files, paired(sides), strict=True))


def _joined(request: Request, parts: dict[DataFile, Dataset]) -> Dataset:
    inputs = [parts[each] for each in request.inputs]
    x = [array for part in inputs for array in as_list(part.x)]
    if request.targets:
        arrays = [array for each in request.targets for array in as_list(parts[each].x)]
        y, classes = arrays[0] if len(arrays) == 1 else arrays, parts[request.targets[0]].classes
    else:
        first, *others = [each for each in request.inputs if parts[each].y is not None] or request.inputs[:1]
        y, classes = parts[first].y, parts[first].classes
        for other in others:
            if parts[other].classes != classes or not np.array_equal(parts[other].y, y):
                raise DataError(f"{first.path} and {other.path} give the same samples different targets")
    return Dataset(
        x[0] if len(x) == 1 else x,
        y,
        classes,
        input_range=next((part.input_range for part in inputs if part.input_range is not None), None),
        names=next((part.names for part in inputs if part.names is not None), None),
        sample_weight=parts[request.weights[0]].x if request.weights else None,
    )


def _in_order(each: DataFile, part: Dataset, rows: np.ndarray | None) -> Dataset:
    if rows is None:
        return part
    if any(map(varies, as_list(part.x))):
        raise DataError(f"{each.path} has its samples in another order, so they cannot be flipped or cropped")
    x = [array[rows] if type(array) is np.ndarray else selected(array, rows) for array in as_list(part.x)]
    x = [np.asarray(array[:]) if len(array.shape) == 1 else array for array in x]
    return dataclasses.replace(part, x=x[0] if len(x) == 1 else x, y=None if part.y is None else part.y[rows])
