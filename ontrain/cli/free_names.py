"""Names for the files that a command writes without being told where."""

import itertools
import os
from pathlib import Path


def free_name(wanted: Path) -> str:
    """`wanted` if nothing has that name, and else the first free one of name-2, name-3 and so on."""
    numbered = (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))
    return str(next(path for path in itertools.chain([wanted], numbered) if not os.path.lexists(path)))
