"""The files that a command line names, and which of a model's tensors each is for."""

import dataclasses
import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ontrain.data.readers.array_files import array_format, array_names
from ontrain.errors import DataError
from ontrain.graph import Port

_log = logging.getLogger(__name__)
INPUTS, TARGETS = 0, 1
_PAIRS = (("x", "y"), ("inputs", "targets"), ("images", "labels"), ("features", "labels"), ("data", "target"))
_PARTS = ("train", "val", "valid", "validation", "test")


@dataclass(frozen=True, eq=False)
class Source:
    path: str
    kind: str  # images, raw, table, npy, npz or idx
    member: str | None = None
    ports: tuple[Port, ...] = ()  # those that it fills

    @property
    def is_array(self) -> bool:
        return self.kind in ("npy", "npz", "idx")


def part_of(member: str | None) -> str | None:
    """The part of a data set that an array's name tells, as in x_test."""
    return next((word for word in re.split("[^a-z]", (member or "").lower()) if word in _PARTS), None)


def is_raw(path: str) -> bool:
    return path.lower().endswith((".bin", ".raw"))


def source(text: str, ports: Sequence[Port] = ()) -> Source:
    """From `[TENSOR=]PATH[:ARRAY]`."""
    path, port, member = text, None, None
    if not os.path.exists(path):
        name, _, rest = text.partition("=")
        if rest and (port := _called(name, ports)):
            path = rest
        elif rest and os.path.exists(rest):
            raise DataError(f"{name!r} is none of the tensors {[port.name for port in ports]}")
    if not os.path.exists(path) and (end := path.lower().rfind(".npz:")) >= 0:
        path, member = path[: end + 4], path[end + 5 :]
    # A raw file can start with anything, so its name alone decides.
    kind = "images" if os.path.isdir(path) else "raw" if is_raw(path) else array_format(path) or "table"
    if kind == "npz" and member is None and len(names := array_names(path)) == 1:
        member = names[0]
    return Source(path, kind, member, (port,) if port else ())


def _called(name: str, ports: Sequence[Port]) -> Port | None:
    return next((port for port in ports if name in (port.name, *port.aliases)), None)


def assigned(sources: Sequence[Source], ports: Sequence[Port], side: int, parts: Sequence[str]) -> list[Source]:
    """Each source with the ports that it fills, in the ports' order."""
    if len(sources) == 1 and not sources[0].ports and sources[0].member is None:
        (only,) = sources
        if only.kind == "raw" or (only.kind == "table" and side == INPUTS):
            return [dataclasses.replace(only, ports=tuple(ports))]
        if only.kind == "npz" and not (sources := members(only, ports, side, parts)):
            raise DataError(f"say which of {array_names(only.path)} to take, as in {only.path}:NAME")
    named = {each.ports[0]: each for each in sources if each.ports}
    others = [each for each in sources if not each.ports]
    if len(sources) != len(ports) or len(named) + len(others) != len(ports):
        what = ("inputs", "outputs")[side]
        raise DataError(f"the model's {what} are {[port.name for port in ports]}: give one file or array for each")
    for each in list(others):  # a file or an array that is called after a tensor is that tensor's
        if (port := _called(each.member or Path(each.path).stem, ports)) and port not in named:
            named[port] = each
            others.remove(each)
    return [dataclasses.replace(named.get(port) or others.pop(0), ports=(port,)) for port in ports]


def members(archive: Source, ports: Sequence[Port], side: int, parts: Sequence[str]) -> list[Source]:
    """The arrays of a .npz that are named after the ports, or as inputs or targets usually are."""
    names = dict.fromkeys(array_names(archive.path))
    by_port = [next((name for name in (port.name, *port.aliases) if name in names), None) for port in ports]
    if all(by_port):
        return [Source(archive.path, "npz", name, (port,)) for name, port in zip(by_port, ports, strict=True)]
    usual = [form.format(pair[side], part) for part in parts for pair in _PAIRS for form in ("{}_{}", "{1}_{0}")]
    usual += [pair[side] for pair in _PAIRS] + ([f"arr_{side}"] if len(names) == 2 else [])
    lowered = {name.lower(): name for name in names}
    found = [lowered[name] for name in usual if name in lowered]
    if not found or len(ports) > 1:
        return []
    _log.info(f"{('inputs', 'targets')[side]}: {archive.path}:{found[0]}")
    return [Source(archive.path, "npz", found[0], tuple(ports))]
