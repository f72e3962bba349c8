"""Telling the task from the model and the data."""

import os
from pathlib import Path

from ontrain._files import PathLike
from ontrain.data.readers.opening import reading
from ontrain.errors import OptionError
from ontrain.model.model import Model
from ontrain.tasks.boxes import BoxTask
from ontrain.tasks.fine_tuning.task import Task
from ontrain.tasks.logs import LogTask
from ontrain.tasks.masks import MaskTask
from ontrain.tasks.photos import PhotoTask
from ontrain.tasks.sounds import SoundTask
from ontrain.tasks.tables import TableTask
from ontrain.tasks.text import TextTask

PARTICULAR: tuple[type[Task], ...] = (SoundTask, BoxTask, MaskTask, TextTask, LogTask)
_GENERAL: tuple[type[Task], ...] = (PhotoTask, TableTask)  # any other folder, and any other file


def task_for(model: Model, data: PathLike, name: str | None) -> type[Task]:
    known = {kind.name: kind for kind in (*_GENERAL, *PARTICULAR)}
    if name is not None:
        if not isinstance(name, str) or name not in known:
            raise OptionError(f"the task is one of {', '.join(known)}, not {name!r}")
        return known[name]
    with reading(data):
        os.stat(data)
        fitting = [kind for kind in PARTICULAR if kind.fits(model, Path(data))]
    if len(fitting) > 1:
        names = " or ".join(kind.name for kind in fitting)
        raise OptionError(f"the model and {os.fspath(data)} could be for {names}: choose with --task (task=)")
    return fitting[0] if fitting else next(kind for kind in _GENERAL if kind.fits(model, Path(data)))
