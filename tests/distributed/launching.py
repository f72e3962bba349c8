"""Starting MPI jobs whose ranks talk through shared memory and loopback only."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
LOCAL = {"UCX_TLS": "self,sm", "PYTHONPATH": str(ROOT)}


@contextlib.contextmanager
def job(ranks, folder, *arguments):
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent)
    command = [mpiexec, "-hosts", "127.0.0.1", "-localhost", "127.0.0.1", "-launcher", "fork", "-n", str(ranks)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*command, sys.executable, *arguments], cwd=folder, env=os.environ | LOCAL, **pipes
    ) as process:
        try:
            yield process
        finally:
            process.kill()  # its helper then ends the ranks


def finish(process):
    """The status, standard output and standard error. A job that hangs fails the test."""
    printed = process.communicate(timeout=240)
    return process.returncode, *printed
