import re
import warnings
from pathlib import Path

from scripts.operator_table import PAGE, entries, listed, updated

REMEDY = "run python scripts/operator_table.py"


def test_what_the_manual_says_of_an_operator_is_true():
    said, true = listed(PAGE.read_text(encoding="utf-8")), entries()
    assert "CONV_2D" in said
    assert said == {kind: true.get(kind) for kind in said}, REMEDY
    if missing := sorted(true.keys() - said.keys()):
        warnings.warn(f"the manual does not list {', '.join(missing)} yet: {REMEDY}", stacklevel=1)


def test_the_script_restores_a_row_and_touches_nothing_else():
    page = updated(PAGE.read_text(encoding="utf-8"))
    assert listed(page) == entries()
    shortened = re.sub(r"(?m)^\| `CONV_2D`.*\n", "", page)
    assert "CONV_2D" not in listed(shortened)
    assert updated(shortened) == page


def test_every_operator_appears_in_a_test_of_its_values():
    paths = (path for path in Path(__file__).parent.glob("test_*.py") if path.stem != "test_refusals")
    named = re.findall(r'"(\w+)"', "".join(path.read_text(encoding="utf-8") for path in paths))
    assert entries().keys() - set(named) == set()
