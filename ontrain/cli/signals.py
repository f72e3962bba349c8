"""Ctrl-C, SIGTERM and a terminal that closes. Only the command installs handlers, and it puts the old ones back."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class Interrupted(KeyboardInterrupt):
    """The command ends because of the signal with this number."""

    def __init__(self, number: int, message: str = "") -> None:
        super().__init__(message)
        self.number = number


@contextmanager
def on_signals(stop: Callable[[], None] | None) -> Iterator[list[int]]:
    """The first signal calls `stop`; a second, or any if there is no `stop`, raises. Gives the signals received."""
    received: list[int] = []

    def handle(number: int, frame: Any) -> None:
        # A supervisor may signal both the process and its group, so only a person's Ctrl-C counts as a second.
        if stop is None or (received and number == signal.SIGINT):
            raise Interrupted(number)
        received.append(number)
        stop()

    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as nohup leaves it
        numbers.append(signal.SIGHUP)
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handle) for number in numbers if is_main}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
