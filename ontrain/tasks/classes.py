"""Numbering the data's classes as a model numbers them."""

from collections.abc import Sequence
from typing import Literal

from ontrain.data.classes import matched
from ontrain.data.dataset import Dataset
from ontrain.errors import OptionError
from ontrain.formats.model import Model

Classes = Literal["model", "data"] | Sequence[str]


def check_arguments(model: Model, classes: Classes) -> None:
    if not isinstance(model, Model):
        raise OptionError(f"the second argument is a model from ontrain.load, not {type(model).__name__}")
    is_list = isinstance(classes, list | tuple) and all(isinstance(name, str) for name in classes)
    if not is_list and not (isinstance(classes, str) and classes in ("model", "data")):
        raise OptionError(f'classes is "model", "data" or a list of names, not {classes!r}')


def numbered_for(data: Dataset, model: Model, classes: Classes) -> Dataset:
    if classes == "data" or data.classes is None:
        return data
    return matched(data, model.labels if classes == "model" else classes, model.outputs[0])
