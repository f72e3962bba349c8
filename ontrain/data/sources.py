"""Data as a command line names it: any mix of files and folders, each given to the reader of its kind."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ontrain._text import decoded_names
from ontrain.data.array_files import array_format, array_names, read_array
from ontrain.data.array_inputs import array_dataset
from ontrain.data.classes import numbered
from ontrain.data.dataset import Dataset
from ontrain.data.images import image_dataset
from ontrain.data.lazy import dequantized, reshaped
from ontrain.data.pictures import PictureOptions, RangeSource
from ontrain.data.raw import read_raw
from ontrain.data.table import TableOptions, table_dataset, table_targets
from ontrain.data.table_cells import clean_name
from ontrain.errors import DataError, OptionError
from ontrain.graph import Port

_log = logging.getLogger(__name__)
_PAIRS = (("x", "y"), ("inputs", "targets"), ("images", "labels"), ("features", "labels"), ("data", "target"))


@dataclass(frozen=True)
class Reading:
    """How files are to be read."""

    table: TableOptions = field(default_factory=TableOptions)
    pictures: PictureOptions = field(default_factory=PictureOptions)
    range_source: RangeSource = None
    codes: bool = False  # whether arrays for quantized inputs hold codes
    parts: tuple[str, ...] = ("train",)  # the parts of a .npz to look for, as in x_train


@dataclass(frozen=True)
class _Source:
    path: str
    kind: str  # images, raw, table, npy, npz or idx
    member: str | None = None
    port: Port | None = None


def read_sources(
    inputs: Sequence[str], targets: Sequence[str], input_ports: Sequence[Port], outputs: Sequence[Port], how: Reading
) -> Dataset:
    """Each source is `[TENSOR=]PATH[:ARRAY]`: one for each tensor, or one that holds them all.

    `x` is a list for several inputs, and `y` a list for several outputs. Named classes keep the data's own order.
    """
    sources = [_source(text, input_ports) for text in inputs]
    answers = [_source(text, outputs) for text in targets]
    if how.table.target_column is not None and all(source.kind != "table" for source in sources + answers):
        raise OptionError("a target column belongs to a table, and none of the files is one")
    if any(source.kind == "table" for source in answers):
        # The target column is then the other table's; it must still be kept out of the inputs if both are one file.
        same = {source.path for source in sources} & {source.path for source in answers}
        for_inputs = how if same else dataclasses.replace(how, table=dataclasses.replace(how.table, target_column=None))
    else:
        for_inputs = how
    data = _read_inputs(sources, input_ports, for_inputs)
    if how.pictures != PictureOptions() and data.input_range is None:
        raise OptionError(f"an input range, flips and crops apply to images, and {', '.join(inputs)} holds none")
    if not answers and len(sources) == 1 and sources[0].kind == "npz" and sources[0].member is None:
        names = _members(sources[0].path, outputs, 1, how.parts)
        answers = [dataclasses.replace(sources[0], member=name) for name in names]
    if answers:
        if any(source.kind == "images" for source in sources):
            _log.warning("targets are paired with images by the alphabetical order of their paths: 10.png before 2.png")
        y, classes = _read_targets(answers, outputs, how)
        data = dataclasses.replace(data, y=y, classes=classes)
    counts = [len(array) for array in (*as_list(data.x), *as_list(data.y))]
    if len(set(counts)) > 1:
        raise DataError(f"{', '.join([*inputs, *targets])} have unequal numbers of samples: {counts}")
    return data


def as_list(arrays: Any) -> list[Any]:
    return [] if arrays is None else arrays if isinstance(arrays, list) else [arrays]


def is_raw(path: str) -> bool:
    return path.lower().endswith((".bin", ".raw"))


def _source(text: str, ports: Sequence[Port]) -> _Source:
    path, port, member = text, None, None
    if not os.path.exists(path):
        name, _, rest = text.partition("=")
        if rest and (port := next((port for port in ports if name in (port.name, *port.aliases)), None)):
            path = rest
        elif rest and os.path.exists(rest):
            raise DataError(f"{name!r} is none of the tensors {[port.name for port in ports]}")
    if not os.path.exists(path) and (end := path.lower().rfind(".npz:")) >= 0:
        path, member = path[: end + 4], path[end + 5 :]
    if os.path.isdir(path):
        return _Source(path, "images", port=port)
    # A raw file can start with anything, so its name alone decides.
    return _Source(path, "raw" if is_raw(path) else array_format(path) or "table", member, port)


def _assign(sources: list[_Source], ports: Sequence[Port], side: int, how: Reading) -> list[tuple[_Source, list[Port]]]:
    """Each source with the ports that it fills, in the ports' order."""
    what = ("inputs", "outputs")[side]
    if len(sources) == 1 and sources[0].port is None and sources[0].member is None:
        (source,) = sources
        if source.kind == "raw" or (source.kind == "table" and side == 0):
            return [(source, list(ports))]
        if source.kind == "npz":
            names = _members(source.path, ports, side, how.parts)
            if not names:
                raise DataError(f"say which of {array_names(source.path)} to take, as in {source.path}:NAME")
            sources = [dataclasses.replace(source, member=name) for name in names]
    named = {source.port: source for source in sources if source.port}
    others = [source for source in sources if not source.port]
    if len(sources) != len(ports) or len(named) + len(others) != len(ports):
        raise DataError(f"the model's {what} are {[port.name for port in ports]}: give one file or array for each")
    return [(named.get(port) or others.pop(0), [port]) for port in ports]


def _members(path: str, ports: Sequence[Port], side: int, parts: Sequence[str]) -> list[str]:
    """The arrays of a .npz that are named after the ports, or as inputs (side 0) and targets (1) usually are."""
    names = array_names(path)
    by_port = [next((name for name in (port.name, *port.aliases) if name in names), None) for port in ports]
    if all(by_port):
        return [name for name in by_port if name]
    usual = [form.format(pair[side], part) for part in parts for pair in _PAIRS for form in ("{}_{}", "{1}_{0}")]
    usual += [pair[side] for pair in _PAIRS] + ([f"arr_{side}"] if len(names) == 2 else [])
    lowered = {name.lower(): name for name in names}
    found = [lowered[name] for name in usual if name in lowered][:1]
    if found and len(ports) == 1:
        _log.info(f"{('inputs', 'targets')[side]}: {path}:{found[0]}")
        return found
    return []


def _read_inputs(sources: list[_Source], ports: Sequence[Port], how: Reading) -> Dataset:
    parts = [_read_input(source, filled, how) for source, filled in _assign(_sole(sources), ports, 0, how)]
    x = [array for part in parts for array in as_list(part.x)]
    labelled = next((part for part in parts if part.y is not None), parts[0])
    value_range = next((part.input_range for part in parts if part.input_range is not None), None)
    return dataclasses.replace(labelled, x=x[0] if len(x) == 1 else x, input_range=value_range)


def _sole(sources: list[_Source]) -> list[_Source]:
    """A .npz of one array needs no name for it."""
    return [
        dataclasses.replace(source, member=names[0])
        if source.kind == "npz" and source.member is None and len(names := array_names(source.path)) == 1
        else source
        for source in sources
    ]


def _read_input(source: _Source, ports: list[Port], how: Reading) -> Dataset:
    port = ports[0]
    if source.kind == "images":
        return image_dataset(source.path, port, how.pictures, how.range_source)
    if source.kind == "table":
        return table_dataset(source.path, ports, how.table)
    if source.kind == "raw":
        return Dataset(list(map(dequantized, read_raw(source.path, ports), ports)))
    array = read_array(source.path, source.member)
    if array.dtype.kind in "US":
        raise DataError(f"{source.path} holds text, but {port.name!r} takes numbers")
    return array_dataset(array, source.path, port, how.pictures, how.range_source, how.codes)


def _read_targets(sources: list[_Source], ports: Sequence[Port], how: Reading) -> tuple[Any, tuple[str, ...] | None]:
    arrays: list[Any] = []
    classes = None
    for source, filled in _assign(_sole(sources), ports, 1, how):
        if source.kind == "images":
            raise DataError(f"{source.path} is a folder, but targets come from a file or from the names of subfolders")
        if source.kind == "raw":
            arrays += map(dequantized, read_raw(source.path, filled), filled)
            continue
        if source.kind == "table":
            array, classes = table_targets(source.path, how.table)
        else:
            array, classes = _named_classes(read_array(source.path, source.member))
        if classes and len(ports) > 1:
            raise DataError(f"{source.path} holds class names, which need a model with one output: give numbers")
        arrays.append(reshaped(array, filled[0].shape) if array.ndim > 1 else array)
    return arrays[0] if len(arrays) == 1 else arrays, classes


def _named_classes(array: np.ndarray) -> tuple[np.ndarray, tuple[str, ...] | None]:
    if array.dtype.kind not in "US":
        return array, None
    if array.size != len(array):
        raise DataError(f"class names should come one to a sample, not shaped {array.shape}")
    names = array.ravel().tolist()
    return numbered(list(map(clean_name, decoded_names(names) if array.dtype.kind == "S" else names)))
