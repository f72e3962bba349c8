"""Choosing the subcommand, and turning its end into an exit status."""

import argparse
import re
import signal
from collections.abc import Sequence
from typing import Any, NoReturn

import ontrain
from ontrain._text import printable
from ontrain.cli import compile, convert_data, demo, evaluate, fine_tune, inspect, profile, train, warmup
from ontrain.cli.arguments import own_destinations
from ontrain.cli.signals import Interrupted, on_signals
from ontrain.cli.terminal import Terminal

_COMMANDS = {
    "fine-tune": fine_tune,
    "train": train,
    "evaluate": evaluate,
    "inspect": inspect,
    "profile": profile,
    "convert-data": convert_data,
    "warmup": warmup,
    "compile": compile,
    "demo": demo,
}
_ONLY_PRINTING = (None, "evaluate", "inspect", "profile")  # the others have done their work if they cannot print
_REFUSED, _WRONG_CALL, _SIGNALLED = 1, 2, 128


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # so that -1,1 and -1e3 are values, not options

    def error(self, message: str) -> NoReturn:
        self.exit(_WRONG_CALL, f"{self.prog}: error: {printable(message)}\nSee {self.prog} --help.\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="ontrain", description="Train .tflite and .circle model files on the CPU.")
    parser.add_argument("--version", action="store_true", help="show the version, lanes, threads and cache folder")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    parser.set_defaults(quiet=False, verbose=False, run=_version)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, module in _COMMANDS.items():
        command = commands.add_parser(
            name, help=module.SUMMARY, description=f"{module.SUMMARY[0].upper()}{module.SUMMARY[1:]}."
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
        group = command.add_argument_group("messages")
        group.add_argument(
            "--json",
            action="store_true",
            default=argparse.SUPPRESS,
            help="print the result as one JSON object, and all else on standard error",
        )
        group.add_argument("-q", "--quiet", action="store_true", help="print only results, warnings and errors")
        group.add_argument("-v", "--verbose", action="store_true", help="also print the library's debug log")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line. The status is 0, 1 for a refused input, 2 for a wrong call, or 128 plus a signal's number."""
    parser = build_parser()
    try:
        args = parser.parse_args(argv)
        if args.command is None and not args.version:
            parser.error(f"name a command: {', '.join(_COMMANDS)}")
    except SystemExit as ending:
        return int(ending.code or 0)
    with Terminal(as_json=args.json, quiet=args.quiet, verbose=args.verbose) as terminal:
        try:
            with on_signals(None), own_destinations(args):
                terminal.finish(args.run(args, terminal))
            if args.command in _ONLY_PRINTING:
                terminal.check_printed()
            return 0
        except Interrupted as stop:
            terminal.fail(stop, str(stop) or f"stopped by {signal.Signals(stop.number).name}")
            return _SIGNALLED + stop.number
        except (ontrain.Error, OSError, MemoryError) as problem:
            terminal.fail(problem, "error: " + (str(problem) or "there is not enough memory"))
            return _WRONG_CALL if isinstance(problem, ontrain.OptionError) else _REFUSED


def _version(args: argparse.Namespace, terminal: Terminal) -> dict[str, Any]:
    from ontrain.kernels.machine.settings import describe

    settings = describe()
    terminal.say(f"ontrain {ontrain.__version__}")
    for name, value in settings.items():
        terminal.say(f"{name.replace('_', ' ')}: {'none' if value is None else value}")
    return {"version": ontrain.__version__, **settings}
