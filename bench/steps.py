"""Training on one repeated batch, as a worker's task."""

from pathlib import Path
from typing import Any

import numpy as np

from bench import peers
from bench.worker import Task, Worker


def random_batch(path: Path, batch: int, loss: str) -> tuple[list[np.ndarray], list[np.ndarray]]:
    import ontrain

    model, random = ontrain.load(path), np.random.default_rng(0)
    x = [random.uniform(-1, 1, (batch, *port.shape)).astype(np.float32) for port in model.inputs]
    y = random.random((batch, *model.outputs[0].shape), np.float32)
    return x, [y if loss == "mean_squared_error" else (y == y.max(-1, keepdims=True)).astype(np.float32)]


def batch_file(path: Path, batch: int, loss: str) -> Path:
    """It is written once, because another worker may be reading it."""
    file = path.with_name(f"{batch}-{loss}.npz")
    if not file.exists():
        x, y = random_batch(path, batch, loss)
        np.savez(file, *x, *y)
    return file


def repeated_step(peer: str, path: str, data: str, loss: str, options: dict[str, Any]) -> Task:
    with np.load(data) as stored:
        *x, y = stored.values()
    step = getattr(peers, peer)(Path(path), len(y), loss, **options)
    return lambda: step(x, [y])


def step_worker(peer: str, path: Path, batch: int, loss: str, env: dict | None = None, **options: Any) -> Worker:
    """Each call is a step, and its result the loss."""
    return Worker(repeated_step, peer, path, batch_file(path, batch, loss), loss, options, env=env)
