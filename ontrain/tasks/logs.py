"""Sensor logs, for a model that takes a window of steps."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from ontrain._extras import require
from ontrain.data.dataset import Dataset
from ontrain.data.pictures import pillow
from ontrain.data.readers import images
from ontrain.data.readers.folders import files_in, part_places
from ontrain.data.readers.logs import SUFFIXES, log_dataset, window_of
from ontrain.data.readers.table_options import TableOptions
from ontrain.data.readers.tables.text import TableText
from ontrain.errors import DataError
from ontrain.graph import Port
from ontrain.model.model import Model
from ontrain.tasks.classes import numbered_for
from ontrain.tasks.fine_tuning.heads import with_head
from ontrain.tasks.fine_tuning.pace import Pace
from ontrain.tasks.fine_tuning.page import COLOURS
from ontrain.tasks.fine_tuning.task import HELD_PARTS, Options, Task


class LogTask(Task):
    name, kinship, pace = "logs", "of the same recording or time", Pace(6e-2)

    @classmethod
    def fits(cls, model: Model, path: Path) -> bool:
        """A table with a whole window in each row is no log."""
        if len(model.inputs) != 1 or window_of(port := model.inputs[0]) is None:
            return False
        if path.is_dir():
            return any(files_in(path, SUFFIXES)) and not any(files_in(path, images.SUFFIXES))
        rows = TableText(path).sample() if path.suffix.lower() in {*SUFFIXES, ".txt"} else []
        return bool(rows) and max(len(row.cells) for row in rows) < math.prod(port.shape) / 2

    @classmethod
    def read(cls, model: Model, path: Path, options: Options) -> Task:
        options.refuse_all_but(cls.name, "target_column", "input_columns")
        model.network.check_static()
        if len(model.inputs) != 1:
            raise DataError(f"a window fills one input, but the model has {len(model.inputs)}")
        places, (port,) = part_places(path, SUFFIXES), model.inputs

        def windows(name: str, order: tuple[str, ...] | None) -> tuple[Dataset, np.ndarray]:
            return log_dataset(
                places[name], port, TableOptions(options.target_column, options.input_columns, order=order)
            )

        data, groups = windows("train", model.conventions.columns)
        options.say(f"{len(data):,} windows, from {groups.max() + 1:,} recordings or pieces of them")
        model, data = with_head(model, data, options)
        held = (
            numbered_for(windows(n, data.columns)[0], model, data.classes or ()) if n in places else None
            for n in HELD_PARTS
        )
        return cls(model, data, next(held), next(held), groups)

    def deep_epochs(self, samples: int) -> int:
        return 8 * super().deep_epochs(samples)

    def variation(self, bears_mirrors: bool) -> tuple[Any, str]:
        return True, "shifts and gain"

    def input_meaning(self, port: Port) -> str:
        steps, _, are_channels_first = window_of(port) or (0, 0, False)
        columns = ", ".join(self.data.columns or ["the table's columns"])
        return f"{steps} steps of {columns}, as logged{', with the steps last' * are_channels_first}"

    def picture(self, data: Dataset, mistake: dict[str, Any]) -> Any:
        steps, channels, are_channels_first = window_of(self.model.inputs[0]) or (0, 0, False)
        cells = data.x[mistake["sample"]]
        lines = cells.reshape(channels, steps) if are_channels_first else cells.reshape(steps, channels).T
        image = pillow().new("RGB", (192, 96), "white")
        draw = require("PIL.ImageDraw", "images", "a report's pictures").Draw(image)
        for line, colour in zip(93 - 90 * (lines - lines.min()) / (np.ptp(lines) or 1), COLOURS, strict=False):
            draw.line(np.column_stack([np.linspace(0, 191, steps), line]).ravel().tolist(), colour)
        return image
