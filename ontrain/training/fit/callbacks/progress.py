"""Showing a run as it goes."""

from typing import Any, TextIO

from ontrain._bars import bar_class
from ontrain._reporting import Outlet
from ontrain.errors import OptionError
from ontrain.kernels.machine.loading import clock_without_compiling
from ontrain.training.fit.callbacks.base import Callback, Logs
from ontrain.training.fit.history import describe

_BAR_SECONDS = 0.1
_LINE_SECONDS = 30.0


class Progress(Callback):
    """A line for each epoch on `file` (standard output), and within an epoch a bar, if that is a terminal.

    Elsewhere a long epoch gets a plain line every half minute. `fit` adds one of these unless it is given one, or
    `verbose=False`.
    """

    def __init__(self, file: TextIO | Outlet | None = None, *, bar: bool | None = None) -> None:
        if file is not None and not hasattr(file, "write"):
            raise OptionError(f"Progress writes to an open text file, not to {file!r}")
        self._chosen_file, self._chosen_bar = file, bar
        self._bar: Any = None

    def on_train_begin(self, logs: Logs) -> None:
        file = self._chosen_file
        self._outlet = file if isinstance(file, Outlet) else Outlet("stdout" if file is None else file)
        self._draws = self._outlet.isatty() if self._chosen_bar is None else self._chosen_bar
        self._interval = _BAR_SECONDS if self._draws else _LINE_SECONDS

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        self._title = f"Epoch {epoch + 1}/{self.params['epochs']}"
        self._epochs_after = self.params["epochs"] - epoch - 1
        self._samples = self._steps = 0
        self._loss_sum = 0.0
        self._began = self._last_step_at = clock_without_compiling()
        self._due = self._began if self._draws else self._began + self._interval

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        self.count_step(batch, logs["loss"], int(logs["size"]))

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self.close_bar()
        elapsed = clock_without_compiling() - self._began
        self.say(f"{self._title} - {elapsed:.1f} s - {self._speed()} - {describe(logs)}")

    def on_train_end(self, logs: Logs) -> None:
        if self.history.interrupted:
            self.say(f"Stopped at step {self.trainer.step}")
        elif self.history.stopped_early:
            self.say(f"Stopped early, after epoch {self.history.epochs}")
        if self.history.best_epoch is not None:
            self.say(f"Kept the weights of epoch {self.history.best_epoch + 1}")

    def say(self, line: str) -> None:
        self._outlet.say(line)

    def count_step(self, batch: int, loss: float, size: int) -> None:
        self._steps += 1
        self._samples += size
        self._loss_sum += loss * size
        self._last_step_at = now = clock_without_compiling()
        if now >= self._due:
            self._due = now + self._interval
            self._show(batch + 1)

    def close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _show(self, done: int) -> None:
        total = self.params["steps"]
        status = f"{describe({'loss': self._loss_sum / self._samples})} - {self._speed()}"
        if total:
            steps_left = max(total - done, 0) + total * self._epochs_after
            status += (
                f" - {bar_class().format_interval(steps_left * (self._last_step_at - self._began) / self._steps)} left"
            )
        if not self._draws:
            self.say(f"{self._title} - step {done}{f'/{total}' if total else ''} - {status}")
        elif self._bar is None:
            layout = "{desc} {n_fmt}/{total_fmt} |{bar}| {unit}" if total else "{desc} step {n_fmt} - {unit}"
            self._bar = bar_class()(
                desc=self._title,
                total=total,
                initial=done,
                file=self._outlet,
                leave=False,
                dynamic_ncols=True,
                bar_format=layout,
                unit=status,
            )
        else:
            self._bar.n, self._bar.unit = done, status
            self._bar.refresh()

    def _speed(self) -> str:
        rate = self._samples / max(self._last_step_at - self._began, 1e-9)
        return f"{rate:,.{0 if rate >= 100 else 1}f} samples/s"
