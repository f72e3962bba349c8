"""All that a command prints. Names from files stay text, and with --json standard output holds the result alone."""

import json
import logging
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from ontrain._reporting import Outlet
from ontrain._text import printable
from ontrain.errors import Error

# The library's messages give advice in Python's terms.
_OPTIONS = {
    "ontrain.Quantized(": "--input-codes",
    "input_shapes=": "--input-shape",
    "outputs=": "--outputs",
    "calibration=": "--calibration",
    'dtype="float32"': "--dtype float32",
    "resume=True": "--resume",
    "weights_only=True": "--initial-weights",
    "loss=": "--loss",
    "quantization_aware=True": "--quantization-aware",
    "trainable=": "--trainable",
}


class Terminal(logging.Handler):
    """While entered, it also prints the library's log and warnings."""

    def __init__(self, *, as_json: bool = False, quiet: bool = False, verbose: bool = False) -> None:
        super().__init__(logging.DEBUG if verbose else logging.WARNING if quiet else logging.INFO)
        self.as_json, self.quiet = as_json, quiet
        self._logger = logging.getLogger("ontrain")
        self._logged: set[str] = set()
        self._out, self._errors = Outlet("stdout"), Outlet("stderr")

    def __enter__(self) -> Self:
        self._previous_level = self._logger.level
        self._logger.setLevel(self.level)
        self._logger.addHandler(self)
        self._previous_show, warnings.showwarning = warnings.showwarning, self._show_warning
        return self

    def __exit__(self, *exception: object) -> None:
        self._errors.write("")  # what another library failed to write there must not change the exit status
        self._logger.removeHandler(self)
        self._logger.setLevel(self._previous_level)
        warnings.showwarning = self._previous_show

    def _show_warning(self, message: Warning | str, *where: Any, **more: Any) -> None:
        self.warn(str(message))

    @property
    def stream(self) -> Outlet:
        """Where text for people goes."""
        return self._errors if self.as_json else self._out

    def check_printed(self) -> None:
        """For a command whose result is what it prints. A reader that has left, as `head` does, has all it wants."""
        if self._out.failure is not None and not self._out.reader_has_left:
            raise Error(self._out.failure)

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.INFO:
            self._errors.say(printable(message))
        elif message not in self._logged:  # training and validation data give the same notes
            self._logged.add(message)
            (self.note if record.levelno == logging.INFO else self.warn)(message)

    def say(self, line: str) -> None:
        """A line of the result, which --json replaces."""
        self.report(printable(line))

    def report(self, text: object) -> None:
        """Several lines of the result."""
        if not self.as_json:
            self._out.say(_printable_lines(text))

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[object]], align: str) -> None:
        """`align` has an l or an r for each column."""
        from tabulate import tabulate

        if cells := [list(map(printable, row)) for row in rows]:
            sides = ["left" if side == "l" else "right" for side in align]
            self.report("\n" + tabulate(cells, headers, disable_numparse=True, colalign=sides))

    def note(self, line: str) -> None:
        """What is being done, which --quiet drops."""
        if not self.quiet:
            self.stream.say(printable(line))

    def warn(self, line: str) -> None:
        self._complain(f"warning: {printable(_with_options(line))}")

    def fail(self, problem: BaseException, message: str) -> None:
        lines = [message, *getattr(problem, "__notes__", ())]
        self._complain("ontrain: " + _printable_lines("\n".join(map(_with_options, lines))))
        self.finish({"error": type(problem).__name__, "message": "\n".join(lines).removeprefix("error: ")})

    def finish(self, result: Mapping[str, Any]) -> None:
        if self.as_json:
            self._out.say(json.dumps(_plain(result), indent=2))

    def _complain(self, text: str) -> None:
        """On standard output, if standard error is there but fails."""
        if not self._errors.say(text) and self._errors.stream is not None and not self.as_json:
            self._out.say(text)


def _with_options(message: str) -> str:
    options = [option for argument, option in _OPTIONS.items() if argument in message]
    return f"{message} (on the command line: {', '.join(options)})" if options else message


def _printable_lines(text: object) -> str:
    return "\n".join(map(printable, str(text).split("\n")))


def _plain(value: Any) -> Any:
    """`value` in JSON's types, with null for a number that is not finite."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
