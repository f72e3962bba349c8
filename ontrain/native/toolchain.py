"""The C compiler that makes a library of the runtime, a plan and its kernels."""

import importlib.resources
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ontrain._files import writing_temporary
from ontrain.errors import CompilerError
from ontrain.kernels.machine.linker import CROSS_EXTRA, zig
from ontrain.kernels.target import Target, host

_OLDEST_GLIBC = "2.17"  # the first for 64-bit Arm
_EXPORTS = "exports.map"


def find_compiler(target: Target) -> list[str]:
    if target.system != "linux":
        raise CompilerError("a library can be made only for Linux: give --target")
    machine, is_own = target.instructions.machine, target.platform == host().platform
    command = shlex.split(os.environ.get("CC") or "cc") if is_own else [f"{machine}-linux-gnu-gcc"]
    if command and shutil.which(command[0]):
        return command
    if found := zig():
        return [found, "cc", "-target", f"{machine}-linux-gnu.{_OLDEST_GLIBC}"]
    raise CompilerError(f"there is no C compiler for {target.platform}: install gcc, or {CROSS_EXTRA}")


def compiles(compiler: list[str], files: Mapping[str, bytes], source: str) -> bool:
    try:
        _run([*compiler, "-c", source], files, "checked.o")
    except CompilerError:
        return False
    return True


def shared_library(compiler: list[str], files: Mapping[str, bytes], file_name: str, exported: list[str]) -> bytes:
    """`files` are those of the plan, and the kernels' objects."""
    runtime = importlib.resources.files("ontrain.native") / "runtime"
    files = {**files, **{each.name: each.read_bytes() for each in runtime.iterdir()}}
    files[_EXPORTS] = f"{{ global: {' '.join(f'{name};' for name in exported)} local: *; }};".encode()
    sources = sorted(name for name in files if name.endswith((".c", ".o")))
    compiling = ["-std=gnu11", "-O2", "-fPIC", "-ffp-contract=off", "-pthread"]
    linking = ["-shared", "-s", "-lm", f"-Wl,-soname,{file_name},--version-script={_EXPORTS},-z,defs,-z,noexecstack"]
    return _run([*compiler, *compiling, *sources, *linking], files, file_name)


def _run(command: list[str], files: Mapping[str, bytes], result: str) -> bytes:
    with writing_temporary("a library's sources"), tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        settings = {**os.environ, "ZIG_LOCAL_CACHE_DIR": os.path.join(folder, "cache")}
        ended = subprocess.run([*command, "-o", result], cwd=folder, env=settings, input=b"", capture_output=True)
        if ended.returncode:
            reason = " ".join(ended.stderr.decode(errors="replace").split())
            raise CompilerError(f"{command[0]} failed: {reason[:2000]}")
        return Path(folder, result).read_bytes()
