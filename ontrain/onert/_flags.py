"""onert_train's command line."""

import argparse
import json
import math
import os
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import ontrain
from ontrain._files import check_writable

BAD_VALUE = 1
_SWITCH_VALUES = {"0": False, "false": False, "1": True, "true": True}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_VALUE, f"{self.prog}: {message}\nSee {self.prog} --help.\n")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """The checked flags. A bad one raises SystemExit, as do --help and --version."""
    parser = _parser()
    args = parser.parse_args(_without_switch_values(argv))
    if (args.path is None) == (args.named_path is None):
        parser.error("name one model file or nnpackage folder")
    args.path = args.path or args.named_path
    read = [args.checkpoint, args.input, args.expected]
    for path in (args.path, *read):
        if path is not None and not os.path.exists(path):
            parser.error(f"cannot find {path!r}")
    for flag, others in (
        ("export_checkpoint", [args.path, args.input, args.expected, args.export_circle, args.export_circleplus]),
        ("export_circle", read),
        ("export_circleplus", read),
    ):
        if path := getattr(args, flag):
            if os.path.realpath(path) in [os.path.realpath(other) for other in others if other]:
                parser.error(f"{path!r} is named twice, and --{flag} would destroy the other file")
            try:
                check_writable(path)
            except ontrain.OptionError as problem:
                parser.error(str(problem))
    return args


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="onert_train",
        usage="%(prog)s MODEL --load_input:raw FILE --load_expected:raw FILE [options]",
        description="Train a model with the flags, files and output of onert's command of this name.",
        epilog="NUM_THREADS sets the number of threads, and ENABLE_LOG=1 prints the debug log.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("path", nargs="?", metavar="MODEL", help="a .circle or .tflite file, or an nnpackage folder")
    add("--modelfile", "--nnpackage", "--path", dest="named_path", metavar="MODEL", help="older ways to name it")
    add("--version", action="version", version=f"onert_train (nnfw runtime: v{ontrain.__version__})")
    add("--mem_poll", "-m", action="store_true", help="also report the peak memory of each phase")
    add("--verbose_level", "-v", type=int, metavar="N", help="has no effect")
    add("--output_sizes", type=_output_sizes, metavar="JSON", help="[index, bytes, ...]; has no effect")

    count = _number(int, lambda value: value > 0, "a whole number above 0")
    add = parser.add_argument_group("data").add_argument
    add("--load_input:raw", dest="input", metavar="FILE", help="all samples of the first input, then of the second")
    add("--load_expected:raw", dest="expected", metavar="FILE", help="the same for the outputs")
    add("--data_length", type=count, metavar="N", help="use only the first N samples")
    share = _number(float, lambda value: 0 <= value <= 1, "a number from 0 to 1")
    add("--validation_split", type=share, default=0.0, metavar="X", help="hold out this share, at the end of the data")

    add = parser.add_argument_group("training", "What has no default comes from circle+ metadata.").add_argument
    epochs = _number(int, lambda value: value >= 0, "a whole number, 0 or more")
    add("--epoch", type=epochs, default=5, metavar="N", help="passes over the data (default: 5)")
    add("--batch_size", type=count, metavar="N", help="samples in a step; those left over are dropped")
    add("--learning_rate", type=_number(float, lambda value: 0 < value < math.inf, "a number above 0"), metavar="X")
    add("--loss", type=int, choices=(1, 2), help="1: mean squared error, 2: categorical crossentropy")
    add("--loss_reduction_type", type=int, choices=(1, 2), help="1: sum over batch size, 2: sum")
    add("--optimizer", type=int, choices=(1, 2), help="1: sgd, 2: adam")
    add(
        "--num_of_trainable_ops",
        type=_number(int, lambda value: value >= -1, "-1, 0 or a number of operators"),
        metavar="N",
        help="train the last N operators, or all with -1 (default: the circle+ list, or else all)",
    )
    add("--metric", type=int, default=-1, metavar="N", help="0: categorical accuracy (default: -1, none)")

    add = parser.add_argument_group("checkpoints and export").add_argument
    add("--checkpoint", metavar="FILE", help="start from this checkpoint")
    add("--export_checkpoint", metavar="FILE", help="rewritten after every step")
    add("--export_circle", "--export_path", metavar="FILE", help="the trained model")
    add("--export_circleplus", metavar="FILE", help="the trained model, with these settings as circle+ metadata")
    return parser


def _without_switch_values(argv: Sequence[str]) -> list[str]:
    """--mem_poll once took a value. argparse cannot make that optional without swallowing the model's path."""
    words: list[str] = []
    for word in argv:
        flag, _, value = word.partition("=")
        if flag == "--mem_poll" and value.lower() in _SWITCH_VALUES:
            words, word = [*words, flag], value
        if words[-1:] not in (["--mem_poll"], ["-m"]) or word.lower() not in _SWITCH_VALUES:
            words.append(word)
        elif not _SWITCH_VALUES[word.lower()]:
            words.pop()
    return words


def _number(kind: type, fits: Callable[[Any], bool], wanted: str) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            if fits(value := kind(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")

    return convert


def _output_sizes(text: str) -> list[int]:
    try:
        sizes = json.loads(text)
    except (ValueError, RecursionError):
        sizes = None
    if not isinstance(sizes, list) or len(sizes) % 2 or not all(type(size) is int and size >= 0 for size in sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not a JSON list of indices and sizes, such as [0, 40, 2, 80]")
    return sizes
