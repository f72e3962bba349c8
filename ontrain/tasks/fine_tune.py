"""`fine_tune`, which hands a model and its data to the recipe that suits them."""

import os
from collections.abc import Callable
from typing import Any

from ontrain._files import PathLike, check_writable
from ontrain._options import integer
from ontrain.errors import OptionError
from ontrain.model.model import load
from ontrain.tasks.fine_tuning.job import Job, seconds_in
from ontrain.tasks.fine_tuning.recipe import tune
from ontrain.tasks.fine_tuning.result import FineTuned
from ontrain.tasks.fine_tuning.task import read_task
from ontrain.tasks.language.models import as_spoken, extent_of
from ontrain.tasks.language.recipe import adapt
from ontrain.tasks.language.result import Adapted


def fine_tune(
    model: Any,
    data: PathLike,
    output: PathLike,
    *,
    dtype: str | None = None,
    time: float | str | None = None,
    report: PathLike | None = None,
    input_range: Any = None,
    target_column: Any = None,
    tokenizer: PathLike | None = None,
    length: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    verbose: bool | Callable[[str], None] = True,
    callbacks: Any = None,
) -> FineTuned | Adapted:
    """Train `model` on photos, a table or text, and write the file that does best on held-out samples.

    `dtype` is as for `export`. `time` is a budget, in seconds or as "10m". `report` names an HTML file. `tokenizer`
    is as for `read_text`, and `length` the tokens in a language model's sequence. `verbose` prints each choice, or is
    a function that takes them. `callbacks` join the last stage. After Ctrl-C, the best file so far is written before
    the interrupt is raised again; the same call then carries on.
    """
    job = Job(output, dtype, seconds_in(time), integer("seed", seed, at_least=0), threads, verbose, callbacks)
    _check_destinations(model, [data, tokenizer], output, report)
    model = as_spoken(load(model))
    if extent := extent_of(model):
        _refuse("a language model", input_range=input_range, target_column=target_column)
        adapted = adapt(model, extent, data, job, tokenizer, length)
        if report is not None:
            adapted.write_report(report)
        return adapted
    _refuse("this model", tokenizer=tokenizer, length=length)
    return tune(read_task(model, data, job.say, input_range, target_column), job, report)


def _refuse(owner: str, **options: Any) -> None:
    for name, value in options.items():
        if value is not None:
            raise OptionError(f"--{name.replace('_', '-')} ({name}=) does not apply to {owner}")


def _check_destinations(model: Any, read: list[PathLike | None], output: PathLike, report: PathLike | None) -> None:
    """Only the output may be the model."""
    source = os.path.realpath(model) if isinstance(model, str | os.PathLike) else None
    for path, others in ((output, read), (report, [*read, output, source])):
        if path is not None:
            if os.path.realpath(path) in {os.path.realpath(other) for other in others if other}:
                raise OptionError(f"{os.fspath(path)} is named twice, and writing it would destroy the other file")
            check_writable(path)
