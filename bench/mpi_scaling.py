"""How much faster several MPI ranks of one thread each are than one, at the same whole batch.

    python -m bench.mpi_scaling [MODEL] [--ranks 2 --batch-size 32 --steps 10 --repeats 3]

With no MODEL, it trains a MobileNetV2. The two jobs take turns, so that a busy machine slows both alike.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from bench.models import mobilenet_v2
from ontrain.distributed import MPITrainer


def work(args: argparse.Namespace) -> None:
    trainer = MPITrainer(args.model or mobilenet_v2(), batch_size=args.batch_size, learning_rate=1e-4, threads=1)
    random, model = np.random.default_rng(0), trainer.model
    x = [random.uniform(-1, 1, (args.batch_size, *port.shape)).astype(np.float32) for port in model.inputs]
    y = [random.dirichlet(np.ones(port.shape[-1]), (args.batch_size, *port.shape[:-1])) for port in model.outputs]
    y = [array.astype(np.float32) for array in y]
    first_loss, seconds = trainer.train_step(x, y), []
    for _ in range(args.steps):
        began = time.perf_counter()
        trainer.train_step(x, y)
        seconds.append(time.perf_counter() - began)
    if trainer.rank == 0:
        weights = trainer.get_weights()
        gradient_bytes = sum(weights[name].nbytes for name in trainer.trainable)
        print(json.dumps({"seconds": seconds, "loss": first_loss, "gradient_bytes": gradient_bytes}))


def launch(ranks: int) -> dict:
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    command = [mpiexec, "-n", str(ranks), sys.executable, "-m", "bench.mpi_scaling", *sys.argv[1:], "--work"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", type=Path)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--work", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.work:
        return work(args)

    turns = [(launch(1), launch(args.ranks)) for _ in range(args.repeats)]
    medians = []
    for ranks, runs in zip((1, args.ranks), zip(*turns, strict=True), strict=True):
        medians.append(statistics.median(seconds for run in runs for seconds in run["seconds"]))
        print(f"{ranks} rank{'s' * (ranks > 1)}: {1000 * medians[-1]:.1f} ms a step, first loss {runs[0]['loss']:.6g}")
    print(f"batch {args.batch_size}, gradient {turns[0][0]['gradient_bytes'] / 1e6:.2f} MB")
    print(f"speed-up: {medians[0] / medians[1]:.2f}")


if __name__ == "__main__":
    main()
