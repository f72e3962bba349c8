"""A fine-tuning's result as one web page, which needs no network."""

import numpy as np

from ontrain._files import PathLike
from ontrain._text import as_percent
from ontrain.data.dataset import Dataset
from ontrain.data.geometry import channels_last, geometry_of
from ontrain.data.pictures import Pictures, as_image
from ontrain.tasks.fine_tuning import page
from ontrain.tasks.fine_tuning.result import FineTuned, Outcome

_THUMBNAIL = 96


def write_report(path: PathLike, result: FineTuned, data: Dataset) -> None:
    """`data` is what the result was measured on."""
    stages = [(each.name, each.score, "written" * (each.name == result.kept)) for each in result.stages]
    curves = "".join(_curve(stage) for stage in result.stages if stage.epochs)
    shares = ("recall", "precision", "f1")
    classes = [(row["name"], row["samples"], *(as_percent(row[key]) for key in shares)) for row in result.classes]
    mistakes = [
        (
            _thumbnail(data, each["sample"]),
            *map(each.get, ("name", "actual", "predicted")),
            as_percent(each["confidence"]),
        )
        for each in result.mistakes
    ]
    sections = {
        "Stages, on the validation data": page.table(("Stage", "Its file", ""), stages) + curves,
        "Classes": page.table(("Class", "Samples", "Recall", "Precision", "F1"), classes),
        "The worst mistakes": page.table(("", "Sample", "Is", "Taken for", "Confidence"), mistakes),
        "Feeding the model": page.bullets(result.feeding),
        "Choices": page.bullets(result.choices),
    }
    page.write(path, result.output, f"{result.summary()}. Ranges are 95% intervals.", sections)


def _curve(stage: Outcome) -> str:
    is_accuracy = stage.score.accuracy is not None
    caption = f"{stage.name}: {'accuracy' if is_accuracy else 'RMS error'}"
    return page.curve([score.value for score in stage.epochs], caption, stage.best_epoch or 0, is_accuracy)


def _thumbnail(data: Dataset, row: int) -> str:
    """The picture as the model saw it."""
    if not isinstance(data.x, Pictures) or (geometry := geometry_of(data.x.shape[1:])) is None:
        return ""
    low, high = (np.asarray(end) for end in data.x.input_range)
    values = channels_last(np.asarray(data.x[row : row + 1]), geometry)[0]
    pixels = ((values - low) * 255 / (high - low)).round().clip(0, 255).astype(np.uint8)
    return page.picture(as_image(pixels).resize((_THUMBNAIL, _THUMBNAIL)))
