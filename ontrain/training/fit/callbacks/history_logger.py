"""Writing the history to a file as the run goes."""

from pathlib import Path

from ontrain._files import PathLike, check_writable
from ontrain._reporting import Report
from ontrain.training.fit.callbacks.base import Callback, Logs
from ontrain.training.fit.history import History

_PICTURES = (".png", ".svg", ".pdf")


class HistoryLogger(Callback):
    """Rewrite `path` after every epoch: as JSON for .json, a plot for .png, .svg and .pdf, and otherwise as CSV."""

    def __init__(self, path: PathLike) -> None:
        self._path = Path(path)

    def on_train_begin(self, logs: Logs) -> None:
        check_writable(self._path)
        self._report = Report(repr(str(self._path)))
        if self._path.suffix.lower() in _PICTURES:
            History().plot()  # a missing extra shows now, not after the first epoch

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self._write()

    def on_train_end(self, logs: Logs) -> None:
        if self.history.epochs:
            self._write()

    def _write(self) -> None:
        suffix, history = self._path.suffix.lower(), self.history
        write = history.plot if suffix in _PICTURES else history.to_json if suffix == ".json" else history.to_csv
        with self._report.attempt():
            write(self._path)
