"""Makes a shared library of one object file. It names no other library: the process has the C library already."""

import importlib.util
import shutil
import subprocess
import tempfile
from pathlib import Path

from ontrain._files import writing_temporary
from ontrain.errors import CompilerError
from ontrain.kernels.target import Target, host

CROSS_EXTRA = 'run pip install ".[cross]" in a clone of ontrain'
REMEDY = f"install binutils, or {CROSS_EXTRA}"


def zig() -> str | None:
    """The program in the `ziglang` package, which links and compiles C for every target."""
    package = importlib.util.find_spec("ziglang")
    return shutil.which("zig", path=Path(package.origin).parent) if package and package.origin else None


def find_linker(target: Target) -> list[str] | None:
    if target.system != "linux":
        return None
    own = "ld" if target.platform == host().platform else f"{target.instructions.machine}-linux-gnu-ld"
    if found := shutil.which(own) or shutil.which("ld.lld"):
        return [found]
    return [found, "ld.lld"] if (found := zig()) else None


def link(linker: list[str], object_file: bytes) -> bytes:
    with writing_temporary("a kernel"), tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.o").write_bytes(object_file)
        command = [*linker, "-shared", "-z", "noexecstack", "-o", "kernel.so", "kernel.o"]
        ended = subprocess.run(command, cwd=folder, input=b"", capture_output=True, start_new_session=True)
        if ended.returncode:
            raise CompilerError(f"{linker[0]} failed: {' '.join(ended.stderr.decode(errors='replace').split())}")
        return Path(folder, "kernel.so").read_bytes()
