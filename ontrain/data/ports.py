"""Matching the names, numbers and lists that a caller gives to a model's ports."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ontrain.data.arrays import Quantized
from ontrain.errors import DataError
from ontrain.graph import Port


def position_of(name: Any, ports: Sequence[Port]) -> int | None:
    """Which port has this name, signature name or number."""
    if isinstance(name, int | np.integer) and not isinstance(name, bool):
        return int(name) if 0 <= name < len(ports) else None
    matches = [position for position, port in enumerate(ports) if port.name == name]
    matches = matches or [position for position, port in enumerate(ports) if name in port.aliases]
    return matches[0] if matches else None


def by_port(given: Any, ports: Sequence[Port], chosen: Sequence[int], what: str, optional: bool = False) -> list[Any]:
    """What one array, a list or a dict holds for each of the `chosen` ports."""
    names = [ports[position].name for position in chosen]
    if isinstance(given, Mapping):
        found = {}
        for name, array in given.items():
            if (position := position_of(name, ports)) is None:
                raise DataError(f"there is no {what} called {name!r}; the names are {names}")
            if position in found:
                raise DataError(f"the {what} for {ports[position].name!r} is given twice")
            found[position] = array
        if not optional and (missing := [ports[position].name for position in chosen if position not in found]):
            raise DataError(f"the {what} for {missing[0]!r} is missing")
        return [found.get(position) for position in chosen]
    if isinstance(given, list | tuple):
        holds_arrays = all(
            each is None or isinstance(each, Quantized) or len(getattr(each, "shape", ())) for each in given
        )
        if len(given) == len(chosen) and (holds_arrays or len(chosen) > 1):
            return list(given)
        if len(given) == len(ports) and (holds_arrays or len(chosen) > 1):
            return [given[position] for position in chosen]
    if len(chosen) > 1:
        count = len(given) if isinstance(given, list | tuple) else 1
        raise DataError(f"expected {len(chosen)} {what} arrays, as a list or a dict, for {names}; got {count}")
    return [given]
