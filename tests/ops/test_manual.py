import re
from pathlib import Path

from ontrain.ops import OPS
from ontrain.passes.weights import LAYER_ROLES

HERE = Path(__file__).parent
PUBLIC = sorted((kind for kind, op in OPS.items() if not op.internal), key=str.upper)


def table_rows():
    """The operators of one family share a row."""
    families = {}
    for kind in PUBLIC:
        families.setdefault((type(OPS[kind]), kind in LAYER_ROLES), []).append(kind)
    return [
        f"| {', '.join(f'`{kind}`' for kind in kinds)} | {'yes' if is_layer else ''} | {family.limits} |"
        for (family, is_layer), kinds in families.items()
    ]


def test_the_manual_lists_every_operator_with_its_limits():
    page = (HERE.parents[1] / "docs" / "operators.md").read_text(encoding="utf-8")
    section = page.split("## Supported operators")[1].split("\n## ")[0]
    listed = [line for line in section.splitlines() if line.startswith("| `")]
    assert listed == table_rows(), "the table should read:\n" + "\n".join(table_rows())


def test_every_operator_appears_in_a_test_of_its_values():
    sources = [path.read_text(encoding="utf-8") for path in HERE.glob("test_*.py") if path.stem != "test_refusals"]
    assert set(PUBLIC) - set(re.findall(r'"(\w+)"', "".join(sources))) == set()
