"""The figures of a run, epoch by epoch."""

import csv
import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ontrain._extras import require
from ontrain._files import PathLike, atomic_write
from ontrain._text import as_html, printable
from ontrain.backend.figures import save_figure


class History(Mapping[str, list[float]]):
    """What `fit` returns: `history["loss"]` and `history["val_accuracy"]` hold a float for each finished epoch."""

    def __init__(self, figures: Mapping[str, Iterable[float]] | None = None, seconds: Iterable[float] = ()) -> None:
        self._figures = {name: [float(each) for each in values] for name, values in (figures or {}).items()}
        self.seconds = [float(each) for each in seconds]  # the time that each epoch took, validation included
        self.interrupted = False  # by Trainer.stop(); fit(resume=True) carries on
        self.stopped_early = False  # by a callback, or because a stream ran out
        self.best_epoch: int | None = None  # the index of the epoch whose weights were restored, if any were

    def __getitem__(self, name: str) -> list[float]:
        return self._figures[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._figures)

    def __len__(self) -> int:
        return len(self._figures)

    @property
    def epochs(self) -> int:
        """The number of finished epochs."""
        return len(self.seconds)

    @property
    def history(self) -> dict[str, list[float]]:
        """The figures as a plain dict, under the name that Keras gives it."""
        return {name: list(values) for name, values in self._figures.items()}

    def to_csv(self, path: PathLike | None = None) -> str:
        """A row for each epoch, counted from 1; also written to `path` if given."""
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        # A spreadsheet would run a name from the model file that starts like a formula.
        writer.writerow(["epoch", *("'" + name if name.startswith(tuple("=+-@\t\r")) else name for name in self)])
        writer.writerows(self._rows())
        return _written(text.getvalue(), path)

    def to_json(self, path: PathLike | None = None) -> str:
        """An object of lists, with null for a missing figure; also written to `path` if given."""
        figures = {name: [each if math.isfinite(each) else None for each in values] for name, values in self.items()}
        return _written(json.dumps(figures, indent=2) + "\n", path)

    def plot(self, path: PathLike | None = None) -> Any:
        """A Matplotlib figure with a panel for each metric; also saved, in the format of its suffix, to `path`."""
        figure_module = require("matplotlib.figure", "plot", "Plotting a history")
        ticker = require("matplotlib.ticker", "plot", "Plotting a history")
        names = [name for name in self if not (name.startswith("val_") and name[4:] in self)] or ["loss"]
        columns = min(len(names), 3)
        rows = math.ceil(len(names) / columns)
        figure = figure_module.Figure(figsize=(4.5 * columns, 3.4 * rows), layout="constrained")
        for position, name in enumerate(names, 1):
            axes = figure.add_subplot(rows, columns, position)
            for label, key in (("training", name), ("validation", "val_" + name)):
                if key in self:
                    axes.plot(range(1, self.epochs + 1), self[key], marker="o" if self.epochs < 30 else "", label=label)
            if "val_" + name in self:
                axes.legend()
            axes.set_title(printable(name), parse_math=False, usetex=False)
            axes.set_xlabel("epoch")
            axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
            axes.grid(alpha=0.3)
        if path is not None:
            save_figure(figure, path)
        return figure

    def __repr__(self) -> str:
        last = describe({name: values[-1] for name, values in self.items() if values})
        return f"<History of {self.epochs} epoch{'' if self.epochs == 1 else 's'}{': ' + last if last else ''}>"

    def _repr_html_(self) -> str:
        header = "".join(f"<th>{as_html(printable(name))}</th>" for name in ["epoch", *self])
        body = "".join(
            f"<tr><th>{epoch}</th>{''.join(f'<td>{_rounded(value)}</td>' for value in values)}</tr>"
            for epoch, *values in self._rows()
        )
        return f"<table><thead><tr>{header}</tr></thead><tbody>{body}</tbody></table>"

    def _rows(self) -> Iterator[tuple[float, ...]]:
        return zip(range(1, self.epochs + 1), *self.values(), strict=True)

    def add_epoch(self, figures: Mapping[str, float], seconds: float) -> None:
        for values in self._figures.values():
            values.append(math.nan)
        self.seconds.append(seconds)
        self.amend_epoch(figures)

    def amend_epoch(self, figures: Mapping[str, float]) -> None:
        """Set figures of the last epoch."""
        for name, value in figures.items():
            self._figures.setdefault(name, [math.nan] * len(self.seconds))[-1] = float(value)


def describe(figures: Mapping[str, float]) -> str:
    return " - ".join(f"{printable(name)}: {_rounded(value)}" for name, value in figures.items())


def _rounded(value: float) -> str:
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e6 else f"{value:.3e}"


def _written(text: str, path: PathLike | None) -> str:
    if path is not None:
        with atomic_write(path) as file:
            file.write(text.encode(errors="backslashreplace"))
    return text
