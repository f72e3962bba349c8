"""ontrain convert-data"""

from __future__ import annotations

import argparse
import os
from typing import TYPE_CHECKING, Any

import ontrain
from ontrain.cli import data_options
from ontrain.cli.arguments import add_model, check_destinations, count, load_model
from ontrain.cli.terminal import Terminal

if TYPE_CHECKING:
    from ontrain.graph import Port

SUMMARY = "write any data that train reads as the raw files that onert_train takes"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL --inputs FILE [--targets FILE] --output PREFIX [options]"
    add_model(parser)
    data_options.add_data(parser)
    add = parser.add_argument_group("raw files").add_argument
    add("-o", "--output", required=True, metavar="PREFIX", help="write PREFIX.input.bin and PREFIX.output.bin")
    add("--shuffle", action="store_true", help="shuffle the samples, which onert_train does not do")
    add("--seed", type=int, metavar="N", help="for shuffling (default: 0)")
    add("--limit", type=count, metavar="N", help="write only the first N samples, after any shuffling")


def run(args: argparse.Namespace, terminal: Terminal) -> dict[str, Any]:
    import numpy as np

    from ontrain._options import integer
    from ontrain.data.dataset import as_list
    from ontrain.data.lazy import selected

    if args.seed is not None and not args.shuffle:
        raise ontrain.OptionError("--seed needs --shuffle")
    paths = [f"{args.output}.{side}.bin" for side in ("input", "output")]
    check_destinations(paths, keep=[args.model, *args.inputs, *(args.targets or ()), args.labels])
    model = load_model(args)
    how = data_options.reading(args, model, ("train",))
    data = data_options.read(args.inputs, args.targets, model, model.outputs, how)
    data = data_options.match(data, data_options.labels(args, model), model.outputs, model)
    targets = list(map(_like_output, as_list(data.y), model.outputs))
    rows = np.arange(len(data))
    if args.shuffle:
        np.random.default_rng(integer("--seed", args.seed or 0, at_least=0)).shuffle(rows)
    elif _is_grouped(data.y):
        if len(np.unique(data.y[: args.limit])) < len(np.unique(data.y)):
            raise ontrain.DataError("the samples come class by class, so --limit would leave some out: add --shuffle")
        terminal.warn("the samples come class by class, and onert_train takes them in order: add --shuffle")
    rows = rows[: args.limit]
    sides = [
        (path, [selected(array, rows) for array in arrays], ports)
        for path, arrays, ports in zip(paths, (as_list(data.x), targets), (model.inputs, model.outputs), strict=True)
    ]
    ontrain.write_raw(os.devnull, *sides[1][1:])  # bad targets must not leave new inputs beside old targets
    for path, arrays, ports in sides:
        ontrain.write_raw(path, arrays, ports)
        terminal.say(f"wrote {path}: {len(rows):,} samples, {os.path.getsize(path):,} bytes")
    return {"samples": len(rows), "inputs": paths[0], "targets": paths[1], "classes": data.classes}


def _like_output(targets: Any, output: Port) -> Any:
    from ontrain.data.lazy import one_hot, reshaped

    return (
        one_hot(targets, output) if data_options.has_class_numbers(targets, output) else reshaped(targets, output.shape)
    )


def _is_grouped(targets: Any) -> bool:
    import numpy as np

    if not isinstance(targets, np.ndarray) or targets.ndim != 1:
        return False
    runs = 1 + np.count_nonzero(targets[1:] != targets[:-1])
    return bool(1 < runs == len(np.unique(targets)) <= len(targets) / 2)
