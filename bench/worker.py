"""A trainer in a process of its own, so that its threads and its peak memory are its own."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from bench import peers

_MARK = "@bench "  # frameworks print lines of their own
ROOT = Path(__file__).resolve().parent.parent


def random_batch(path: Path, batch: int, loss: str) -> tuple[list[np.ndarray], list[np.ndarray]]:
    import ontrain

    model, random = ontrain.load(path), np.random.default_rng(0)
    x = [random.uniform(-1, 1, (batch, *port.shape)).astype(np.float32) for port in model.inputs]
    y = random.random((batch, *model.outputs[0].shape), np.float32)
    return x, [y if loss == "mean_squared_error" else (y == y.max(-1, keepdims=True)).astype(np.float32)]


class Worker:
    """It has taken its first step when the constructor returns."""

    def __init__(self, peer: str, path: Path, batch: int, loss: str, env: dict | None = None, **options: Any) -> None:
        x, y = random_batch(path, batch, loss)
        np.savez(path.with_suffix(".npz"), *x, *y)
        self.batch_bytes = sum(array.nbytes for array in x + y)
        job, start = json.dumps([peer, str(path), batch, loss, options]), time.perf_counter()
        self._process = subprocess.Popen(
            [sys.executable, "-m", "bench.worker", job],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=ROOT,
            env=env,
        )
        self.first = self._answer()
        self.ready_seconds = time.perf_counter() - start

    def _answer(self) -> dict[str, float]:
        for line in self._process.stdout:
            if _MARK in line:
                return json.loads(line.split(_MARK)[1])
        raise RuntimeError(f"the worker ended with status {self._process.wait()}")

    def run(self, steps: int) -> dict[str, float]:
        """The seconds that these steps took, the last loss, and the process's RSS now and at its peak."""
        print(steps, file=self._process.stdin, flush=True)
        return self._answer()

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()


def _serve(peer: str, path: str, batch: int, loss: str, options: dict) -> None:
    with np.load(Path(path).with_suffix(".npz")) as stored:
        *x, y = stored.values()
    step, steps = getattr(peers, peer)(Path(path), batch, loss, **options), "1"
    while steps:
        start = time.perf_counter()
        for _ in range(int(steps)):
            value = step(x, [y])
        seconds, status = time.perf_counter() - start, Path("/proc/self/status").read_text()
        peak, now = (int(re.findall(rf"{name}:\s*(\d+)", status)[0]) / 1024 for name in ("VmHWM", "VmRSS"))
        print(_MARK + json.dumps({"seconds": seconds, "loss": value, "peak_mib": peak, "rss_mib": now}), flush=True)
        steps = sys.stdin.readline()


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
