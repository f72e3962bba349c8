"""Writes the table of supported operators in docs/operators.md, from what their classes state."""

import re
from pathlib import Path

from ontrain.ops import OPS

PAGE = Path(__file__).resolve().parent.parent / "docs" / "operators.md"
TABLE = re.compile(r"(?m)^(\| Operators \| Layer \| Limits \|\n.*\n)((?:\|.*\n)*)")  # its header, and its rows


def entries() -> dict[str, tuple[str, str]]:
    """The cells "Layer" and "Limits" of each operator that a file can hold."""
    kinds = sorted((kind for kind, op in OPS.items() if not op.internal), key=str.upper)
    return {kind: ("yes" if OPS[kind].weights.roles else "", OPS[kind].limits) for kind in kinds}


def listed(page: str) -> dict[str, tuple[str, str]]:
    """The same, as a page has them."""
    rows = (row[2:-2].split(" | ") for row in TABLE.findall(page)[0][1].splitlines())
    return {kind.strip("`"): (layer, limits) for kinds, layer, limits in rows for kind in kinds.split(", ")}


def updated(page: str) -> str:
    """Operators share a row if they share a file and their cells."""
    rows: dict[tuple[str, ...], list[str]] = {}
    for kind, cells in entries().items():
        rows.setdefault((type(OPS[kind]).__module__, *cells), []).append(f"`{kind}`")
    table = "".join(f"| {', '.join(kinds)} | {layer} | {limits} |\n" for (_, layer, limits), kinds in rows.items())
    return TABLE.sub(lambda found: found[1] + table, page)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
