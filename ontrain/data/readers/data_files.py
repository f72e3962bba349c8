"""The files that a command line names, and which of a model's tensors each is for."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from ontrain.data.readers.archives import ArchiveReader
from ontrain.data.readers.array_inputs import ArrayReader
from ontrain.data.readers.images import FolderReader
from ontrain.data.readers.raw import RawReader
from ontrain.data.readers.reader import DataFile, Reader
from ontrain.data.readers.tables.reader import TableReader
from ontrain.errors import DataError
from ontrain.graph import Port

# The first that recognizes a path reads it.
READERS: tuple[type[Reader], ...] = (FolderReader, RawReader, ArchiveReader, ArrayReader, TableReader)


def data_file(text: str, ports: Sequence[Port] = ()) -> DataFile:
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
    reader = next(reader for reader in READERS if reader.recognizes(path))
    return reader.data_file(path, member, (port,) if port else ())


def _called(name: str, ports: Sequence[Port]) -> Port | None:
    return next((port for port in ports if name in (port.name, *port.aliases)), None)


def assigned(files: Sequence[DataFile], ports: Sequence[Port], side: int, parts: Sequence[str]) -> list[DataFile]:
    """Each file with the ports that it fills, in the ports' order."""
    is_alone = len(files) == 1 and not files[0].ports and files[0].member is None
    if is_alone and (spread := files[0].reader.for_all(files[0], ports, side, parts)):
        return spread
    named = {each.ports[0]: each for each in files if each.ports}
    others = [each for each in files if not each.ports]
    if len(files) != len(ports) or len(named) + len(others) != len(ports):
        what = ("inputs", "outputs")[side]
        raise DataError(f"the model's {what} are {[port.name for port in ports]}: give one file or array for each")
    for each in list(others):  # a file or an array that is called after a tensor is that tensor's
        if (port := _called(each.member or Path(each.path).stem, ports)) and port not in named:
            named[port] = each
            others.remove(each)
    return [dataclasses.replace(named.get(port) or others.pop(0), ports=(port,)) for port in ports]
