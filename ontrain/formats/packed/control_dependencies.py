"""The entry `model_control_dependencies`: pairs of operators, by position, that a delegate must run in order.

It is a row of varints: a version, the number of subgraphs, and for each a count and that many zigzag-coded pairs.
"""

import re
from collections.abc import Mapping

from ontrain.errors import ModelError

ENTRY_NAME = "model_control_dependencies"
_VERSION = 1


def renumbered(entry: bytes, positions: Mapping[int, Mapping[int, int]]) -> bytes:
    """`positions` has, for each subgraph that changed, the new position of each operator that is left."""
    varints = re.findall(rb"[\x80-\xff]{0,4}[\0-\x7f]", entry)
    numbers = (sum((byte & 127) << 7 * n for n, byte in enumerate(varint)) for varint in varints)

    def take() -> int:
        if (number := next(numbers, None)) is None:
            raise ModelError(f"the model's {ENTRY_NAME} is truncated, so its operators cannot be renumbered")
        return number

    written = [take(), take()]
    if written[0] != _VERSION:
        raise ModelError(f"the model's {ENTRY_NAME} has version {written[0]}, so its operators cannot be renumbered")
    for subgraph in range(written[1]):
        edges = [(take() // 2, take() // 2) for _ in range(take())]
        if (moved := positions.get(subgraph)) is not None:
            edges = [(moved[first], moved[then]) for first, then in edges if first in moved and then in moved]
        written += [len(edges), *(2 * end for edge in edges for end in edge)]
    return b"".join(map(_varint, written))


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
