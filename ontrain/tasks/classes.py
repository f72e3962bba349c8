"""Numbering the data's classes as a model numbers them."""

from collections.abc import Sequence
from typing import Literal

from ontrain.data.classes import by_value, labelled, matched
from ontrain.data.dataset import Dataset
from ontrain.data.described import DataOrder
from ontrain.data.targets import class_count
from ontrain.errors import OptionError
from ontrain.graph import Port
from ontrain.model.model import Model
from ontrain.tasks.class_order import class_order

Classes = Literal["model", "data"] | Sequence[str]


def check_arguments(model: Model, classes: Classes) -> None:
    if not isinstance(model, Model):
        raise OptionError(f"the second argument is a model from ontrain.load, not {type(model).__name__}")
    is_list = isinstance(classes, list | tuple) and all(isinstance(name, str) for name in classes)
    if not is_list and not (isinstance(classes, str) and classes in ("model", "data")):
        raise OptionError(f'classes is "model", "data" or a list of names, not {classes!r}')


def own_labels(model: Model, output: Port) -> Sequence[str] | None:
    """The names that the file has for this output's classes."""
    labels = model.labels or model.conventions.labels
    return labels if labels and len(labels) == class_count(output) else None


def known_labels(model: Model, classes: Classes) -> Sequence[str] | None:
    return None if classes == "data" else own_labels(model, model.outputs[0]) if classes == "model" else classes


def numbered_for(data: Dataset, model: Model, classes: Classes) -> Dataset:
    if classes == "data":
        return labelled(data, data.classes, DataOrder) if data.classes else data
    if classes == "model" and data.classes is None:
        return by_value(data, known_labels(model, classes) or ())
    return numbered_as(data, known_labels(model, classes), model, model.outputs[0])


def numbered_as(data: Dataset, labels: Sequence[str] | None, model: Model, output: Port) -> Dataset:
    """The data with the class numbers that these labels give, or else that the model's own answers show."""
    return matched(data, labels, output, lambda: class_order(data, model, output))
