"""`fine_tune`, which hands a model and its data to the recipe that suits them."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ontrain._files import PathLike, check_writable
from ontrain._options import integer
from ontrain.errors import OptionError
from ontrain.model.model import load
from ontrain.tasks.choosing import task_for
from ontrain.tasks.fine_tuning.job import Job, seconds_in
from ontrain.tasks.fine_tuning.recipe import tune
from ontrain.tasks.fine_tuning.result import FineTuned
from ontrain.tasks.fine_tuning.task import Options
from ontrain.tasks.language.models import as_spoken, extent_of
from ontrain.tasks.language.recipe import adapt
from ontrain.tasks.language.result import Adapted


def fine_tune(
    model: Any,
    data: PathLike,
    output: PathLike,
    *,
    task: str | None = None,
    dtype: str | None = None,
    time: float | str | None = None,
    report: PathLike | None = None,
    input_range: Any = None,
    target_column: Any = None,
    tokenizer: PathLike | None = None,
    length: int | None = None,
    input_columns: Any = None,
    features: str | None = None,
    sample_rate: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    verbose: bool | Callable[[str], None] = True,
    callbacks: Any = None,
) -> FineTuned | Adapted:
    """Train `model` on photos, boxes, masks, sounds, text, logs or a table, and write the file that does best.

    `task` is told from the two unless it is given. `dtype` is as for `export`. `time` is a budget, in seconds or as
    "10m". `report` names an HTML file. `length` is the tokens that train at once; the other options for the data are
    those of the readers. `verbose` prints each choice, or is a function that takes them. `callbacks` join the last
    stage. After Ctrl-C, the best file so far is written before the interrupt is raised again; the same call carries on.
    """
    job = Job(output, dtype, seconds_in(time), integer("seed", seed, at_least=0), threads, verbose, callbacks)
    _check_destinations(model, [data, tokenizer], output, report)
    model = as_spoken(load(model))
    options = Options(
        job.say, None, input_range, target_column, input_columns, tokenizer, features, sample_rate, length
    )
    if task in (None, "text") and (extent := extent_of(model)):
        options.refuse_all_but("text", "tokenizer", "length")
        adapted = adapt(model, extent, data, job, tokenizer, length)
        if report is not None:
            adapted.write_report(report)
        return adapted
    kind = task_for(model, data, task)
    job.say(f"the task is {kind.name}")
    return tune(kind.read(model.before_decisions(), Path(data), options).for_tuning(), job, report)


def _check_destinations(model: Any, read: list[PathLike | None], output: PathLike, report: PathLike | None) -> None:
    """Only the output may be the model."""
    source = os.path.realpath(model) if isinstance(model, str | os.PathLike) else None
    for path, others in ((output, read), (report, [*read, output, source])):
        if path is not None:
            if os.path.realpath(path) in {os.path.realpath(other) for other in others if other}:
                raise OptionError(f"{os.fspath(path)} is named twice, and writing it would destroy the other file")
            check_writable(path)
