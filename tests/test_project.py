"""Rules that hold across the tree."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import ontrain
from tests.support import schemes

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_importing_and_help_leave_numba_alone():
    code = "import sys, ontrain.cli\ntry: ontrain.cli.main(['--help'])\nfinally: assert 'numba' not in sys.modules"
    assert "train" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def test_a_plain_model_leaves_the_rarer_operators_unimported(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(schemes.build(schemes.classifier, "float32"))
    code = (
        f"import sys, ontrain; ontrain.plan_memory({str(path)!r}); print('ontrain.ops.lstm' in sys.modules);"
        "from ontrain.ops import OPS; print('UNIDIRECTIONAL_SEQUENCE_LSTM' in OPS)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False", "True"]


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


@pytest.mark.parametrize("path", ["docs/devices.md", "scripts/emulator.sh"])
def test_a_board_gets_every_dependency_but_the_compiler(path):
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    listed = re.findall(r"[\w-]+", re.search("charset-normalizer.*", (ROOT / path).read_text())[0])
    assert {re.match(r"[\w-]+", need)[0] for need in needs}.difference(listed) == {"numba"}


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


def test_the_files_that_the_architecture_names_exist():
    files = [
        "/" + path.relative_to(ROOT).as_posix()
        for top in ("ontrain", "tests", "scripts")
        for path in (ROOT / top).rglob("*.py")
    ]
    named = set(re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text()))
    missing = {name for name in named if not any(file.endswith(f"/{name}") for file in files)}
    assert missing <= {"ops/conv3d.py", "tests/ops/test_conv3d.py"}  # the worked example
