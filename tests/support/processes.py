"""Python code in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path


def python(code, *arguments, without=(), **settings):
    """What it prints. `settings` are environment variables."""
    environment = {name: value for name, value in os.environ.items() if name not in without} | settings
    command, root = [sys.executable, "-c", code, *map(str, arguments)], Path(__file__).parents[2]
    ended = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True, timeout=600)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout
