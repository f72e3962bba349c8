"""Reports on a run. One that cannot be made is logged as a warning, and never ends the run."""

import contextlib
import errno
import logging
import os
import sys
from collections.abc import Iterator
from typing import Any, Literal, TextIO

from ontrain.errors import Error

_log = logging.getLogger("ontrain")

_STANDARD = {"stdout": "standard output", "stderr": "standard error"}


class Report:
    """Something that is made again and again, such as a history file."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.failure: str | None = None  # the first one's message
        self.reader_has_left = False

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """A block whose exception ends only the block. The first is logged."""
        try:
            yield
        except Exception as problem:
            if self.failure is not None:
                return
            reason = getattr(problem, "strerror", None) or problem
            self.failure = str(problem) if isinstance(problem, Error) else f"cannot write {self._name}: {reason}"
            self.reader_has_left = isinstance(problem, BrokenPipeError)
            with contextlib.suppress(ValueError):  # logging does not expect a closed standard error
                _log.warning("%s; the work goes on", self.failure)
            _drop_unwritten(sys.stderr)


class Outlet(Report):
    """A text stream that takes any text and raises nothing. "stdout" and "stderr" are looked up at each write."""

    def __init__(self, file: TextIO | Literal["stdout", "stderr"]) -> None:
        super().__init__("to " + (_STANDARD[file] if isinstance(file, str) else _name_of(file)))
        self._file = file

    @property
    def stream(self) -> Any:
        return getattr(sys, self._file) if isinstance(self._file, str) else self._file

    @property
    def encoding(self) -> str:
        return getattr(self.stream, "encoding", None) or "utf-8"

    def say(self, line: str) -> bool:
        """False if the line was lost."""
        return self.write(line + "\n") > 0

    def write(self, text: str) -> int:
        stream = self.stream
        with self.attempt():
            if stream is None:
                raise OSError(errno.EBADF, "it is closed")
            try:
                try:
                    stream.write(text.encode(self.encoding, "backslashreplace").decode(self.encoding))
                except UnicodeEncodeError:  # it has not told its encoding
                    stream.write(text.encode("ascii", "backslashreplace").decode())
                getattr(stream, "flush", bool)()
            except OSError:
                _drop_unwritten(stream)
                raise
            return len(text)
        return 0

    def flush(self) -> None:
        """Every write has done so."""

    def fileno(self) -> int:
        return int(self.stream.fileno())

    def isatty(self) -> bool:
        with contextlib.suppress(AttributeError, OSError, ValueError):
            return bool(self.stream.isatty())
        return False


def _name_of(file: TextIO) -> str:
    name = getattr(file, "name", None)
    return repr(name) if isinstance(name, str) else "the progress stream"


def _drop_unwritten(stream: Any) -> None:
    """Empty a buffer that cannot be written. Python would try it again on leaving, and then exit with status 120."""
    with contextlib.suppress(AttributeError, OSError, ValueError), contextlib.ExitStack() as stack:
        try:
            stream.flush()
        except OSError:
            descriptor, nowhere = stream.fileno(), os.open(os.devnull, os.O_WRONLY)
            stack.callback(os.close, nowhere)
            real = os.dup(descriptor)
            stack.callback(os.close, real)
            stack.callback(os.dup2, real, descriptor, os.get_inheritable(descriptor))
            os.dup2(nowhere, descriptor)
            stream.flush()
