"""ontrain fine-tune"""

from __future__ import annotations

import argparse
from typing import Any

import ontrain
from ontrain.cli import rewrites, task_options
from ontrain.cli.arguments import add_model, check_destinations, count, load_file, several
from ontrain.cli.data_options import input_range
from ontrain.cli.evaluate import show_classes
from ontrain.cli.exporting import add_dtype, add_output
from ontrain.cli.terminal import Terminal

SUMMARY = "make the best file for your data, with no options to choose"
_SHOWN = 160  # characters, from the end of a sample


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL DATA --output FILE [options]"
    add_model(parser)
    add = parser.add_argument_group("data").add_argument
    add("data", metavar="DATA", help="a folder or a file of photos, boxes, masks, sounds, text or logs, or a table")
    add("--input-range", nargs="+", metavar=("LOW", "HIGH"), help="what pixel values 0 and 255 become, if not found")
    add("--target-column", **several("COLUMN"), help="a table's targets, by name or by number from 0")
    add("--input-columns", **several("COLUMN"), help="a table's or a log's inputs (default: the other numbers)")
    task_options.add_task(parser)
    rewrites.add_adapters(parser)
    add = parser.add_argument_group("results").add_argument
    add_output(add, required=True)
    add_dtype(add)
    add("--report", metavar="FILE", help="a web page with the figures, the curves and the worst mistakes")
    add = parser.add_argument_group("the run").add_argument
    add("--time", metavar="TIME", help="plan to end within such as 90s, 10m or 1.5h")
    add("--seed", type=int, default=0, metavar="N", help="for the held-out share, the order and the augmentation")
    add("--threads", type=count, metavar="N", help="(default: one for each core)")


def run(args: argparse.Namespace, terminal: Terminal) -> dict[str, Any]:
    check_destinations([args.output], keep=[args.data])
    check_destinations([args.report], keep=[args.data, args.model, args.output])
    plain = (
        "dtype",
        "time",
        "report",
        "target_column",
        "input_columns",
        *task_options.NAMES,
        "length",
        "seed",
        "threads",
    )
    result = ontrain.fine_tune(
        _model(args),
        args.data,
        args.output,
        **{name: vars(args)[name] for name in plain},
        input_range=input_range(args.input_range),
        verbose=terminal.note,
        callbacks=None if terminal.quiet else [ontrain.Progress(terminal.stream)],
    )
    if isinstance(result, ontrain.Adapted):
        _show_samples(result, terminal)
    else:
        _show_mistakes(result, terminal)
    for line in ("", f"wrote {args.output}: {result.summary()}"):
        terminal.say(line)
    if args.report:
        terminal.say(f"wrote {args.report}")
    return result.as_dict()


def _model(args: argparse.Namespace) -> ontrain.Model:
    from ontrain.passes.attention import projections
    from ontrain.tasks.language.models import as_spoken

    model = as_spoken(load_file(args))
    if args.lora and args.lora_targets is None and projections(model.network.graph):
        args.lora_targets = ["attention"]  # as in the recipes
    return rewrites.with_adapters(args, model)


def _show_samples(result: ontrain.Adapted, terminal: Terminal) -> None:
    for sample in result.samples:
        terminal.say("")
        for name, text in sample.items():
            terminal.say(f"{name:>7}: {'...' * (len(text) > _SHOWN)}{text[-_SHOWN:]!r}")


def _show_mistakes(result: ontrain.FineTuned, terminal: Terminal) -> None:
    show_classes(terminal, result.classes)
    rows = [
        (row["name"], row["actual"], row["predicted"], "" if row["confidence"] is None else f"{row['confidence']:.0%}")
        for row in result.mistakes
    ]
    terminal.table(("Worst mistakes", "Is", "Taken for", "Confidence"), rows, "lllr")
    for line in ("", *result.feeding):
        terminal.say(line)
