"""Compiles and links the variants that the cache lacks, on every core that memory allows."""

import contextlib
import functools
import importlib.util
import itertools
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence

from ontrain._arithmetic import ceil_div
from ontrain._bars import bar_class
from ontrain._parallel import for_each
from ontrain._reporting import Outlet
from ontrain.errors import CompilerError, Error, OptionError
from ontrain.kernels.jit.compiler import Routine
from ontrain.kernels.machine import linker, workers
from ontrain.kernels.machine.cache import Code, Entry, cache_folder
from ontrain.kernels.machine.cores import default_threads
from ontrain.kernels.target import host

_log = logging.getLogger("ontrain")

_compiler_lock = threading.Lock()  # LLVM's passes are not safe in two threads
if hasattr(os, "register_at_fork"):  # a child must not inherit a compiler that another thread is inside
    os.register_at_fork(
        before=_compiler_lock.acquire, after_in_parent=_compiler_lock.release, after_in_child=_compiler_lock.release
    )


def build(entries: Sequence[Entry]) -> list[Code]:
    """Each is kept as soon as it is made, so a run that is stopped has lost little."""
    _check_compiler(entries)
    _announce()
    most_workers = workers.most_workers(default_threads())
    jobs, keeping = _jobs(entries, most_workers), threading.Lock()
    made: dict[Entry, Code] = {}
    has_failed = threading.Event()

    def make(number: int) -> None:
        try:
            for entry in itertools.takewhile(lambda _: not has_failed.is_set(), jobs[number]):
                code = _compiled(entry)
                with keeping:
                    made[entry] = linked(entry, code)
                    entry.save(made[entry])
                    count()
        except BaseException as problem:
            has_failed.set()
            if isinstance(problem, KeyboardInterrupt):
                workers.stop_busy_workers()
            raise

    with _counting(len(entries)) as count:
        for_each(make, len(jobs), most_workers)
    return [made[entry] for entry in entries]


def _jobs(entries: Sequence[Entry], workers: int) -> list[list[Entry]]:
    """A worker translates a kernel once for many variants, so those stay together as far as a fair share allows."""
    by_routine: dict[Routine, list[Entry]] = {}
    for entry in entries:
        by_routine.setdefault(entry.variant.routine, []).append(entry)
    most = ceil_div(len(entries), 2 * workers)
    jobs = [group[start : start + most] for group in by_routine.values() for start in range(0, len(group), most)]
    # Those with the most arguments tend to take longest, and should not come last.
    return sorted(jobs, key=lambda job: -len(job) * getattr(getattr(job[0].variant.routine, "takes", None), "words", 0))


def _check_compiler(entries: Sequence[Entry]) -> None:
    if os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0"):
        raise OptionError("NUMBA_DISABLE_JIT is set, but ontrain's kernels exist only as compiled code: unset it")
    if importlib.util.find_spec("numba") is None:
        target = entries[0].variant.target
        names = ", ".join(sorted({entry.variant.routine.name for entry in entries}))
        folder = cache_folder(target)
        raise CompilerError(
            f"Numba is not installed, and the cache in {folder and str(folder.parent)!r} lacks kernels that this run "
            f"needs ({names}). On a machine with Numba and this same version of ontrain, run `ontrain warmup MODEL "
            f"--target {target.platform} --cache-dir DIR` with this run's options; then copy DIR here, and name it in "
            "ONTRAIN_CACHE_DIR"
        )


def _compiled(entry: Entry) -> Code:
    try:
        return Code(workers.compile_in_child(entry.variant, entry.symbol))
    except workers.Unavailable as reason:
        if entry.variant.target.platform != host().platform:
            raise CompilerError(f"compiling for another machine takes a child process, but {reason}") from None
        _log.debug("compiling %s in this process: %s", entry.symbol, reason)
    with _compiler_lock:
        from ontrain.kernels.machine import codegen

        return Code(codegen.object_file(entry.variant, entry.symbol))


def linked(entry: Entry, code: Code) -> Code:
    """With a library, if one can be made. Only the host can do without."""
    target = entry.variant.target
    try:
        if command := linker.find_linker(target):
            return Code(code.object_file, linker.link(command, code.object_file))
        reason = f"there is no linker for {target.platform}"
    except (Error, OSError) as problem:
        reason = str(problem)
    if target.platform != host().platform:
        raise CompilerError(f"{reason}: {linker.REMEDY}")
    if target.system == "linux":
        say_that_llvm_loads(f"{reason}: {linker.REMEDY}")
    return code


_said: list[str] = []


def say_that_llvm_loads(reason: str) -> None:
    if not _said:
        _said.append(reason)
        _log.warning("kernels are loaded by the compiler in this process, which takes more memory, because %s", reason)


@functools.cache
def _announce() -> None:
    _log.info("compiling the kernels that this model needs; they are kept, so that later runs start at once")


@contextlib.contextmanager
def _counting(total: int) -> Iterator[Callable[[], object]]:
    """A bar on a terminal, unless the library's log has been quietened."""
    outlet, layout = Outlet("stderr"), "Compiling kernels {n_fmt}/{total_fmt} |{bar}| {elapsed}"
    if not outlet.isatty() or _log.level > logging.INFO:
        yield lambda: None
        return
    with bar_class()(total=total, file=outlet, leave=False, dynamic_ncols=True, bar_format=layout) as bar:
        yield bar.update
