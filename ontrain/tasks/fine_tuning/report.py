"""A fine-tuning's result as one web page, which needs no network."""

from collections.abc import Callable
from typing import Any

from ontrain._files import PathLike
from ontrain._text import as_percent
from ontrain.tasks.fine_tuning import page
from ontrain.tasks.fine_tuning.judging import TITLES
from ontrain.tasks.fine_tuning.result import FineTuned, Outcome, class_table


def write_report(path: PathLike, result: FineTuned, picture: Callable[[dict[str, Any]], Any]) -> None:
    """`picture` gives a Pillow image of a mistake, or None."""
    stages = [(each.name, each.score, "written" * (each.name == result.kept)) for each in result.stages]
    curves = "".join(_curve(stage) for stage in result.stages if stage.epochs)
    mistakes = [
        (
            page.picture(image) if (image := picture(each)) else "",
            *map(each.get, ("name", "actual", "predicted")),
            as_percent(each["confidence"]),
        )
        for each in result.mistakes
    ]
    sections = {
        "Stages, on the validation data": page.table(("Stage", "Its file", ""), stages) + curves,
        "Classes": page.table(*class_table(result.classes)),
        "The worst mistakes": page.table(("", "Sample", "Is", "Taken for", "Confidence"), mistakes),
        "Feeding the model": page.bullets(result.feeding),
        "Choices": page.bullets(result.choices),
    }
    page.write(path, result.output, f"{result.summary()}. Ranges are 95% intervals.", sections)


def _curve(stage: Outcome) -> str:
    is_accuracy = stage.score.accuracy is not None
    caption = f"{stage.name}: {TITLES[stage.score.key]}"
    return page.curve([score.value for score in stage.epochs], caption, stage.best_epoch or 0, is_accuracy)
