import json
from pathlib import Path

import pytest

from ontrain.cli import main


@pytest.fixture
def data(tmp_path, monkeypatch):
    """An empty folder, in the working one."""
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    return Path("data")


@pytest.fixture
def figures(capsys):
    """Runs a command on a model's bytes, and gives its JSON."""

    def run(line, model=None):
        if model is not None:
            Path("model.tflite").write_bytes(model)
        capsys.readouterr()
        assert main([*line.split(), "--json"]) == 0, capsys.readouterr().err
        return json.loads(capsys.readouterr().out)

    return run
