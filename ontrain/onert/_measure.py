"""The times and the memory figures that end onert_train's output."""

import contextlib
import re
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

_POLL_SECONDS = 0.1
_RULE = "=" * 35
_SOURCES = {"RSS": ("status", "VmRSS"), "HWM": ("status", "VmHWM"), "PSS": ("smaps_rollup", "Pss")}


class Measure:
    def __init__(self, poll_memory: bool) -> None:
        self.epochs: list[float] = []  # milliseconds in training steps
        self._polls = poll_memory
        self._times: dict[str, float] = {}
        self._peaks: dict[str, dict[str, int]] = {kind: {} for kind in _SOURCES} if poll_memory else {}

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        with self._polling(name) if self._polls else contextlib.nullcontext():
            began = time.perf_counter()
            yield
            self._times[name] = 1000 * (time.perf_counter() - began)

    def report(self) -> str:
        lines = [_RULE, *(f"{name:<12} takes {elapsed:.4f} ms" for name, elapsed in self._times.items())]
        lines += [f"- Epoch {number}      takes {elapsed:.4f} ms" for number, elapsed in enumerate(self.epochs, 1)]
        lines.append(_RULE)
        for kind, peaks in self._peaks.items():
            lines += [kind, *(f"- {name:<12} takes {peak} kb" for name, peak in peaks.items()), _RULE]
        return "\n".join(lines)

    @contextlib.contextmanager
    def _polling(self, name: str) -> Iterator[None]:
        ended = threading.Event()

        def poll() -> None:
            is_last = False
            while not is_last:
                is_last = ended.wait(_POLL_SECONDS)
                for kind, peaks in self._peaks.items():
                    peaks[name] = max(peaks.get(name, 0), _kilobytes(kind))

        poller = threading.Thread(target=poll, daemon=True)
        poller.start()
        try:
            yield
        finally:
            ended.set()
            poller.join()


def _kilobytes(kind: str) -> int:
    """0 where the system does not tell."""
    file, field = _SOURCES[kind]
    with contextlib.suppress(OSError):
        if found := re.search(rf"^{field}:\s*(\d+)".encode(), Path("/proc/self", file).read_bytes(), re.MULTILINE):
            return int(found[1])
    if kind != "HWM" or sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // (1024 if sys.platform == "darwin" else 1)
