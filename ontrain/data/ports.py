"""Matching the names, numbers and lists that a caller gives to a model's ports."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ontrain.graph import Port


def position_of(name: Any, ports: Sequence[Port]) -> int | None:
    """Which port has this name, signature name or number."""
    if isinstance(name, int | np.integer) and not isinstance(name, bool):
        return int(name) if 0 <= name < len(ports) else None
    matches = [position for position, port in enumerate(ports) if port.name == name]
    matches = matches or [position for position, port in enumerate(ports) if name in port.aliases]
    return matches[0] if matches else None
