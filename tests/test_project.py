"""Rules that hold across the tree."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ontrain
from tests.support import schemes

ROOT = Path(__file__).resolve().parent.parent
LAYERS = [
    {"errors"},
    {"_extras", "_files", "_text"},
    {"kernels"},
    {"graph"},
    {"ops"},
    {"passes"},
    {"backend"},
    {"formats"},
    {"data"},
    {"training"},
    {"tasks"},
    {"onert", "distributed"},
    {"cli"},
    {"__init__", "__main__"},
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    wrong = []
    for path in (ROOT / "ontrain").rglob("*.py"):
        home = path.relative_to(ROOT / "ontrain").parts[0].removesuffix(".py")
        for name in imported(path):
            top, package, *_ = [*name.split("."), ""]
            # The names that `ontrain` itself exports are for the adapters and the command.
            if (
                top == "ontrain"
                and package != "__version__"
                and HEIGHT.get(package, HEIGHT["tasks"] + 1) > HEIGHT[home]
            ):
                wrong.append(f"{path.relative_to(ROOT)} imports {name}")
    assert not wrong


def test_importing_and_help_leave_numba_alone():
    code = "import sys, ontrain.cli\ntry: ontrain.cli.main(['--help'])\nfinally: assert 'numba' not in sys.modules"
    assert "train" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def test_every_public_name_loads_and_is_in_the_manual():
    manual = (ROOT / "docs/api.md").read_text()
    for name in ontrain.__all__:
        assert getattr(ontrain, name).__doc__, name
        assert re.search(rf"\b{name}\b", manual), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
    assert page.name == "README.md" or f"docs/{page.name}" in (ROOT / "README.md").read_text()


def examples(page):
    return re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text())


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    x, y = random.random((100, 8, 8, 1), np.float32), np.arange(100) % 10
    Path("model.tflite").write_bytes(schemes.build(schemes.classifier, "float32"))
    Path("model_int8.tflite").write_bytes(schemes.build(schemes.classifier, "int8"))
    names = {"ontrain": ontrain, "np": np, "x": x, "y": y}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)
