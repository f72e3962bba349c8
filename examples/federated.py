"""Federated training: a Flower server and three clients, each a process of its own, on this machine's loopback.

    python examples/federated.py [--data digits] [--rounds 20] [--output federated.tflite]

Each client holds a third of the classes and never sends a sample. The averaged model is written to a file, and
compared with what each client reaches alone in the same number of epochs. Needs the "flower" extra, and either
Fashion-MNIST (Zalando Research, MIT licence; Debian's dataset-fashion-mnist) or scikit-learn, for its digits.
"""

import argparse
import multiprocessing
import multiprocessing.connection
import os
import socket
import sys
import time
from pathlib import Path

import numpy as np

import ontrain
from ontrain import distributed
from ontrain.formats.builder import ModelBuilder

# Flower reads these when it is imported. With them, nothing leaves this machine.
os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1", "no_grpc_proxy": "127.0.0.1"}
os.environ.setdefault("FLWR_LOG_LEVEL", "ERROR")

HOST = "127.0.0.1"
CLASSES = ([0, 1, 2], [3, 4, 5], [6, 7, 8, 9])  # of each client
Data = tuple[np.ndarray, np.ndarray]


def read_data(source: str, part: str) -> Data:
    """Flat images from 0 to 1 and their class numbers, of the part "train" or "t10k"."""
    if source == "digits":
        from sklearn.datasets import load_digits

        x, y = load_digits(return_X_y=True)
        rows = (np.arange(len(y)) % 5 == 0) != (part == "train")
        return x[rows].astype(np.float32) / 16, y[rows]
    x, y = (ontrain.read_array(Path(source, f"{part}-{kind}-ubyte.gz")) for kind in ("images-idx3", "labels-idx1"))
    return x.reshape(len(x), -1) / np.float32(255), np.asarray(y)


def local_data(source: str, client: int) -> Data:
    x, y = read_data(source, "train")
    rows = np.isin(y, CLASSES[client])
    return x[rows], y[rows]


def build_model(pixels: int) -> bytes:
    """An untrained classifier. In real use, this is the file that the devices already run."""
    random, builder = np.random.default_rng(0), ModelBuilder()
    x = builder.input((1, pixels))
    for size, units, activation in ((pixels, 128, "RELU"), (128, 10, "NONE")):
        operands = [x, random.normal(0, (2 / size) ** 0.5, (units, size)), np.zeros(units)]
        x = builder.op("FULLY_CONNECTED", operands, (1, units), fused_activation_function=activation)
    return builder.build(builder.op("SOFTMAX", [x], (1, 10)))


def make_trainer(model: bytes | Path) -> ontrain.Trainer:
    return ontrain.Trainer(model, optimizer=ontrain.SGD(0.05), threads=1)


def serve(model: bytes, port: int, args: argparse.Namespace) -> None:
    import flwr

    trainer, everyone = make_trainer(model), len(CLASSES)

    def write_model(server_round: int, parameters: list[np.ndarray], config: dict) -> None:
        if server_round:  # round 0 is the model as it came
            distributed.set_parameters(trainer, parameters)
            trainer.export(args.output)

    strategy = flwr.server.strategy.FedAvg(
        min_fit_clients=everyone,
        min_available_clients=everyone,
        fraction_evaluate=0,
        accept_failures=False,
        initial_parameters=flwr.common.ndarrays_to_parameters(distributed.get_parameters(trainer)),
        on_fit_config_fn=lambda server_round: {"epochs": 1},
        evaluate_fn=write_model,
    )
    config = flwr.server.ServerConfig(num_rounds=args.rounds)
    flwr.server.start_server(server_address=f"{HOST}:{port}", config=config, strategy=strategy)


def take_part(model: bytes, port: int, source: str, number: int) -> None:
    import flwr

    client = distributed.FlowerClient(make_trainer(model), *local_data(source, number))
    while not is_listening(port):
        time.sleep(0.1)
    flwr.client.start_client(server_address=f"{HOST}:{port}", client=client.to_client(), insecure=True)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def federate(model: bytes, args: argparse.Namespace) -> None:
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    start = multiprocessing.get_context("spawn").Process
    processes = [start(target=serve, args=(model, port, args), name="the server")]
    processes += [
        start(target=take_part, args=(model, port, args.data, n), name=f"client {n}") for n in range(len(CLASSES))
    ]
    running = {}
    try:
        for process in processes:
            process.start()
            running[process.sentinel] = process
        while running:
            for sentinel in multiprocessing.connection.wait(running):
                ended = running.pop(sentinel)
                ended.join()
                if ended.exitcode:
                    sys.exit(f"{ended.name} failed")
    finally:
        for process in running.values():
            process.kill()
            process.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", default="/usr/share/datasets/fashion-mnist", help='its folder, or "digits"')
    parser.add_argument("--rounds", type=int, default=20, help="of one epoch each (default: 20)")
    parser.add_argument("--output", type=Path, default=Path("federated.tflite"))
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.data != "digits" and not Path(args.data).is_dir():
        parser.error(f"there is no folder {args.data}; install Fashion-MNIST, or use --data digits")

    test = read_data(args.data, "t10k")
    model = build_model(test[0].shape[1])
    for number, classes in enumerate(CLASSES):
        alone = make_trainer(model)
        alone.fit(*local_data(args.data, number), epochs=args.rounds, verbose=False)
        print(f"client {number} alone, with classes {classes}: {alone.evaluate(*test)['accuracy']:.1%}", flush=True)
    federate(model, args)
    print(f"federated, in {args.output}: {make_trainer(args.output).evaluate(*test)['accuracy']:.1%}")


if __name__ == "__main__":
    main()
