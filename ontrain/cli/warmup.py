"""ontrain warmup"""

import argparse
import time
from typing import Any

import ontrain
from ontrain.cli import trainer_options
from ontrain.cli.arguments import add_model, add_target, check_destinations, load_model
from ontrain.cli.terminal import Terminal

SUMMARY = "compile the kernels that training a model needs, ahead of time or for another machine"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [--target NAME --cache-dir DIR] [the options that training will have]"
    add_model(parser)
    add = add_target(parser).add_argument
    add("--cache-dir", metavar="DIR", help="the folder for ONTRAIN_CACHE_DIR there (default: this machine's cache)")
    trainer_options.add_training(parser)


def run(args: argparse.Namespace, terminal: Terminal) -> dict[str, Any]:
    from ontrain.kernels.machine import cache, loading
    from ontrain.kernels.target import named_target
    from ontrain.tasks import warmup

    began, target = time.perf_counter(), named_target(args.target, args.cpu)
    folder, model = cache.cache_folder(target, args.cache_dir), trainer_options.load_without_data(args)
    if args.cache_dir and folder:
        folder.mkdir(parents=True, exist_ok=True)
        check_destinations([str(folder / "kernel")])
    trainer = ontrain.Trainer(model, **trainer_options.trainer_arguments(args, model))
    earlier_failures = len(cache.failures)
    reading = model if args.new_head is None else load_model(args)  # data is read before a head is made for it
    variants = warmup.for_training(trainer, target) + warmup.for_reading(reading, target)
    kernels = loading.machine_code(variants, args.cache_dir)
    if len(cache.failures) > earlier_failures:
        raise ontrain.Error(f"the compiled kernels could not be kept: {cache.failures[-1]}")
    seconds = time.perf_counter() - began
    terminal.say(f"the {len(kernels)} kernels for {args.model} are in {folder} ({seconds:.1f} s)")
    return {"cache_folder": str(folder), "kernels": len(kernels), "target": target.platform, "seconds": seconds}
