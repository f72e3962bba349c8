"""An emulated Cortex-A76 with Python and no Numba, which `scripts/emulator.sh` sets up."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CPU = "cortex-a76"
_FOLDER = Path(sys.prefix, "arm")
X86_EMULATOR = _FOLDER / "tools/usr/bin/qemu-x86_64-static"

needs_board = pytest.mark.skipif(
    not (_FOLDER / "qemu").exists() and not os.environ.get("ONTRAIN_REQUIRE_EMULATOR"),
    reason="there is no Arm emulator: `sh scripts/emulator.sh` sets one up",
)


def python(*arguments, **options):
    return run(_FOLDER / "root/usr/bin/python3", *arguments, **options)


def run(program, *arguments, cwd=ROOT, **settings):
    """The ended process. `settings` are environment variables."""
    command = [_FOLDER / "qemu", "-cpu", CPU, "-L", _FOLDER / "root", program, *arguments]
    environment = {name: os.environ[name] for name in ("PATH", "HOME", "TMPDIR") if name in os.environ}
    environment |= {"PYTHONPATH": f"{_FOLDER / 'packages'}:{ROOT}", "NUMBA_NUM_THREADS": "4", **settings}
    return subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
