"""The C that users read: the header, and the example."""

import importlib.resources
import re
import string
import textwrap
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from ontrain._version import __version__
from ontrain.errors import OptionError
from ontrain.kernels.target import Target
from ontrain.native import statuses
from ontrain.native.c_text import defines, quoted
from ontrain.native.ports import CPort, Ports

# The example is compiled as C, which shows any other clash.
_TAKEN = re.compile(
    "c|m|dl|rt|pthread|std|and|bool|catch|class|delete|explicit|export|false|friend|mutable|namespace|new|not|operator"
    "|or|private|protected|public|template|this|throw|true|try|typename|using|virtual|xor"
)


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise OptionError(f"the name must be a letter and up to 63 more letters, digits or underscores, not {name!r}")
    if _TAKEN.fullmatch(name):
        raise name_is_taken(name)


def name_is_taken(name: str) -> OptionError:
    return OptionError(f"the name {name!r} has a meaning of its own in C or C++: choose another")


def header(name: str, target: Target, ports: Ports, sizes: Mapping[str, Any], summary: list[str]) -> str:
    counts = {group.upper(): len(members) for group, members in ports._asdict().items()}
    cells = {f"{_label(group, n).upper()}_CELLS": port.cells for group, n, port in _each(ports)}
    return _filled(
        "header.h",
        name,
        version=__version__,
        platform=target.platform,
        instructions=target.instructions.name,
        summary="\n".join(
            textwrap.fill(line, 116, initial_indent=" * ", subsequent_indent=" *   ") for line in summary
        ),
        tensors="\n".join(f" *   {group}[{n}]: {_description(port)}" for group, n, port in _each(ports)),
        macros="\n".join(defines({**sizes, **counts, **cells}, f"{name.upper()}_")),
        statuses=",\n".join(f"    {name.upper()}_{status} = {n}" for n, status in enumerate(statuses.STATUSES)),
    )


def example(name: str, ports: Ports) -> str:
    arrays, filling, upper = [], [], name.upper()
    for group, n, port in _each(ports._replace(outputs=[])):
        label = _label(group, n)
        size = f"{upper}_BATCH_SIZE * (size_t){upper}_{label.upper()}_CELLS"
        arrays.append(f"static {port.c_type} {label}[{size}];")
        made_up = f"(int32_t)(n % {port.classes})" if port.is_whole else "(float)(n * 37 % 101) / 100"
        filling.append(f"    for (size_t n = 0; n < sizeof {label} / sizeof *{label}; n++) {label}[n] = {made_up};")
    lists = {group: ", ".join(_label(group, n) for n in range(len(each))) for group, each in ports._asdict().items()}
    text = _filled("example.c", name, arrays="\n".join(arrays), filling="\n".join(filling), **lists)
    return text + _seal(text.encode()).decode()


def _seal(text: bytes) -> bytes:
    return b"/* ontrain compile replaces this file only if it is unedited: %08x */\n" % zlib.crc32(text)


def is_unedited(example: bytes) -> bool:
    return example.endswith(_seal(example[: -len(_seal(b""))]))


def _filled(template: str, name: str, **values: str) -> str:
    text = (importlib.resources.files("ontrain.native") / "templates" / template).read_text()
    return string.Template(text).substitute(name=name, NAME=name.upper(), **values)


def _each(ports: Ports) -> Iterator[tuple[str, int, CPort]]:
    return ((group, n, port) for group, members in ports._asdict().items() for n, port in enumerate(members))


def _label(group: str, position: int) -> str:
    return f"{group.removesuffix('s')}_{position}"


def _description(port: CPort) -> str:
    notes = [
        f"{port.c_type} [{', '.join(map(str, ('samples', *port.shape)))}] for {quoted(port.port.name)}",
        f"class numbers from 0 to {port.classes - 1}" if port.classes > 1 else "",
        "from 0 to 1" if port.is_probability else "",
        "" if port.void_label is None else f"or {port.void_label} for no answer",
        "real values, not codes" if port.port.quantization and not port.is_whole else "",
    ]
    return ", ".join(filter(None, notes))
