"""Keeping a model's head where the data has its classes, and otherwise making one."""

import math
from collections.abc import Sequence

from ontrain.data.classes import listed
from ontrain.data.dataset import Dataset
from ontrain.data.targets import class_count
from ontrain.errors import DataError, OptionError
from ontrain.model.head.classes import Labels
from ontrain.model.model import Model
from ontrain.tasks.classes import numbered_for, own_labels
from ontrain.tasks.fine_tuning.task import Options


def with_head(model: Model, data: Dataset, options: Options) -> tuple[Model, Dataset]:
    """The data has its classes in its own order, and gets those of the model that is returned."""
    names = data.classes or ()
    if len(model.outputs) != 1:
        raise OptionError(f"this task needs a model with one output, and this has {len(model.outputs)}: use train")
    if options.new_head is False:
        return model, numbered_for(data, model, "model")
    if len(names) < 2:
        raise DataError("the data has one class, and a classifier needs at least two")
    if not options.new_head and (own := _in_own_classes(model, data)):
        options.say(f"keeping the head, since the {len(names)} classes are the file's own")
        return model, own
    options.say(f"making a head for {len(names)} classes: {listed(names)}")
    model = model.with_new_head(names)
    if math.prod(model.outputs[0].shape) != len(names):
        raise DataError(f"the model gives {model.outputs[0].shape} scores for a sample, and the data has one class")
    return model, numbered_for(data, model, "model")


def _in_own_classes(model: Model, data: Dataset) -> Dataset | None:
    output, names = model.outputs[0], data.classes or ()
    if len(names) != class_count(output) or math.prod(output.shape) > len(names):
        return None
    labels = Labels(own_labels(model, output))
    if len(labels) and not all(map(labels.find, names)) and not labels.are_class_numbers(names, len(names)):
        return None
    try:
        return numbered_for(data, model, "model")
    except DataError:  # its answers do not show that it knows these classes
        return None


def kept_numbers(names: Sequence[str], labels: Sequence[str] | None, count: int, options: Options) -> list[int] | None:
    """For a model with `count` classes at many places: its number for each name, or None if it needs a new head."""
    found = list(map(Labels(labels).find, names)) if labels else []
    numbers = [own[0] for own in found] if found and all(found) else None
    if numbers is None and not labels and len(names) == count:
        numbers = list(range(count))
    elif numbers is None and all(name.isdecimal() and int(name) < count for name in names):
        numbers = list(map(int, names))
    if options.new_head is False and numbers is None:
        raise DataError(f"the data has the classes {listed(names)}, and the model has others: it needs --new-head")
    if options.new_head is False:
        return numbers
    if options.new_head or numbers is None or len(names) != count:
        options.say(f"making a head for {len(names)} classes: {listed(names)}")
        return None
    options.say(f"keeping the head, since the {count} classes are the file's own")
    return numbers
