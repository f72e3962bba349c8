"""circle+: the training settings that onert keeps in a model's metadata."""

import math
from typing import Any

import numpy as np

from ontrain._startup import frozen
from ontrain.errors import ModelError, OptionError
from ontrain.formats import flatbuffer_dicts

METADATA_NAME = "CIRCLE_TRAINING"
_IDENTIFIER = b"CTR0"
_WHAT = "the circle+ training metadata"
# Each in the order of its enum, which is also that of its union of options.
_CHOICES = {
    "optimizer": ("sgd", "adam"),
    "loss": ("sparse_categorical_crossentropy", "categorical_crossentropy", "mean_squared_error"),
    "reduction": ("sum_over_batch_size", "sum"),
}
_TABLES: flatbuffer_dicts.Description = {
    "ModelTraining": {
        "version": "uint32",
        "optimizer": "int8",
        "optimizer_options": _CHOICES["optimizer"],
        "loss": "int8",
        "loss_options": _CHOICES["loss"],
        "epochs": "int32",
        "batch_size": "int32",
        "reduction": "int8",
        "trainable_ops": "[int32]",
    },
    "sgd": {"learning_rate": "float32"},
    "adam": dict.fromkeys(("learning_rate", "beta_1", "beta_2", "epsilon"), "float32"),
    "sparse_categorical_crossentropy": {"from_logits": "bool"},
    "categorical_crossentropy": {"from_logits": "bool"},
    "mean_squared_error": {},
}


@frozen
class TrainingInfo:
    """None is "not given", which the file spells as 0."""

    optimizer: str = "sgd"  # or "adam"
    learning_rate: float | None = None
    loss: str = "mean_squared_error"  # or "categorical_crossentropy", "sparse_categorical_crossentropy"
    reduction: str = "sum_over_batch_size"  # or "sum"
    batch_size: int | None = None
    trainable_ops: tuple[int, ...] = ()  # operator indices in the file
    beta_1: float | None = None
    beta_2: float | None = None
    epsilon: float | None = None
    from_logits: bool = False
    epochs: int | None = None
    version: int = 0


def read_training_info(data: bytes, operator_count: int) -> TrainingInfo:
    stored = flatbuffer_dicts.Reader(_TABLES, _WHAT).read(data, "ModelTraining", _IDENTIFIER)
    values: dict[str, Any] = {}
    for field, choices in _CHOICES.items():
        if not 0 <= (code := stored.get(field, 0)) < len(choices):
            raise ModelError(f"{_WHAT} names an unknown {field}: {code}")
        values[field] = choices[code]
    amounts = dict(stored.get("optimizer_options", ("", {}))[1])
    # The shortest decimal that rounds to the stored float32 is the number that was meant.
    amounts = {field: float(str(np.float32(value))) for field, value in amounts.items()}
    amounts |= {field: stored.get(field, 0) for field in ("batch_size", "epochs")}
    for field, value in amounts.items():
        if not 0 <= value < (1 if field.startswith("beta") else math.inf):
            raise ModelError(f"{_WHAT} has a {field} of {value}")
        values[field] = value or None
    trainable = np.array(sorted(set(stored.get("trainable_ops", ()))), np.int32)
    if len(outside := trainable[(trainable < 0) | (trainable >= operator_count)]):
        raise ModelError(f"{_WHAT} trains operator {outside[0]}, but the model has {operator_count} operators")
    from_logits = bool(stored.get("loss_options", ("", {}))[1].get("from_logits"))
    return TrainingInfo(
        **values, trainable_ops=tuple(trainable.tolist()), from_logits=from_logits, version=stored.get("version", 0)
    )


def write_training_info(info: TrainingInfo) -> bytes:
    fields = dict(vars(info))
    for field, choices in _CHOICES.items():
        if fields[field] not in choices:
            raise OptionError(f"circle+ cannot record the {field} {fields[field]!r}, only {' or '.join(choices)}")
        fields[field] = choices.index(fields[field])
    fields |= {"optimizer_options": (info.optimizer, vars(info)), "loss_options": (info.loss, vars(info))}
    return flatbuffer_dicts.write(_TABLES, "ModelTraining", fields, _IDENTIFIER)
