"""ontrain warmup"""

import argparse
import time
from typing import Any

import ontrain
from ontrain.cli import trainer_options
from ontrain.cli.arguments import add_model
from ontrain.cli.terminal import Terminal

SUMMARY = "compile the kernels that training a model needs, ahead of time"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [the options that training will have]"
    add_model(parser)
    trainer_options.add_training(parser)


def run(args: argparse.Namespace, terminal: Terminal) -> dict[str, Any]:
    from ontrain.data.geometry import geometry_of
    from ontrain.kernels.cropping import compiled_crop
    from ontrain.kernels.machine import cache
    from ontrain.kernels.target import host

    began = time.perf_counter()
    model = trainer_options.load_without_data(args)
    options = trainer_options.trainer_arguments(args, model)
    earlier_failures = len(cache.failures)
    ontrain.Trainer(model, **options).warmup()
    if model.network.is_quantized:  # `train` and `evaluate` also run the file with its rounding
        options.update(trainable="none", quantization_aware=True)
        ontrain.Trainer(model, **options).warmup()
    if any(geometry_of(port.shape) for port in model.inputs):
        compiled_crop()
    if len(cache.failures) > earlier_failures:
        raise ontrain.Error(f"the compiled kernels could not be kept: {cache.failures[-1]}")
    folder = str(cache.cache_folder(host()))
    seconds = time.perf_counter() - began
    terminal.say(f"the kernels for {args.model} are in {folder} ({seconds:.1f} s)")
    return {"cache_folder": folder, "seconds": seconds}
