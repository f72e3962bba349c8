"""python -m examples.tasks.logs: a model over 16 steps of three axes learns three motions from their recordings."""

from pathlib import Path

import numpy as np

from examples.tasks.common import Net, run


def model() -> bytes:
    net = Net()
    return net.classifier(net.conv(net.reshape(net.input((1, 16, 3)), 1, 1, 16, 3), 12))


def recording(axis: int, seed: int) -> np.ndarray:
    values = np.random.default_rng([axis, seed]).normal(0, 0.1, (80, 3))
    values[:, axis] += np.sin(np.arange(80) + seed)
    return values.round(3)


def write_data(folder: Path) -> None:
    for axis, name in enumerate(("nod", "shake", "tilt")):
        (folder / name).mkdir()
        for number in range(5):
            rows = np.column_stack([np.arange(80) * 20, recording(axis, number)])
            np.savetxt(folder / name / f"{number}.csv", rows, "%g", ",", header="time_ms,ax,ay,az", comments="")


if __name__ == "__main__":
    run(model(), write_data)
