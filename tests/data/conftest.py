import json
from pathlib import Path

import pytest

from ontrain.cli import main


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file of lines, or of bytes, into a fresh working folder."""
    monkeypatch.chdir(tmp_path)

    def write(name, *lines):
        Path(name).write_bytes(lines[0] if isinstance(lines[0], bytes) else "".join(f"{n}\n" for n in lines).encode())
        return name

    return write


@pytest.fixture
def command(capsys):
    """The JSON of a command line, which has a "message" if it was refused."""

    def command(line):
        main([*line.split(), "--json", *([] if line.startswith("convert") else ["--threads", "1"])])
        return json.loads(capsys.readouterr().out)

    return command
