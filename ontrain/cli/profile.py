"""ontrain profile"""

import argparse
import dataclasses
from typing import Any

import ontrain
from ontrain.cli import trainer_options
from ontrain.cli.arguments import add_model, count
from ontrain.cli.terminal import Terminal

SUMMARY = "time each operator of a training step, and measure memory phase by phase"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [--steps N] [options]"
    add_model(parser)
    parser.add_argument("--steps", type=count, default=5, metavar="N", help="steps to measure (default: 5)")
    trainer_options.add_training(parser)


def run(args: argparse.Namespace, terminal: Terminal) -> dict[str, Any]:
    from ontrain.training.profiling import peak_rss

    after_import = peak_rss()  # `profile` cannot see this, since it is handed a loaded model
    model = trainer_options.load_without_data(args)
    report = ontrain.profile(model, steps=args.steps, **trainer_options.trainer_arguments(args, model))
    first, *later = report.memory
    report = dataclasses.replace(report, memory=(dataclasses.replace(first, peak_rss_bytes=after_import), *later))
    terminal.report(report)
    return report.to_dict()
