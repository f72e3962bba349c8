"""A trainer's trainable weights, in the forms that Flower carries them in."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ontrain._extras import require
from ontrain.errors import OptionError

if TYPE_CHECKING:
    from ontrain.training.trainer import Trainer

_ADVICE = "the server and every client need the same model and the same trainable="


def _names(trainer: Trainer) -> list[str]:
    return list(dict.fromkeys([*trainer.trainable, *trainer.parts.engine.session.learning]))


def get_parameters(trainer: Trainer) -> list[np.ndarray]:
    """A copy of each weight that trains, in the order of `trainer.trainable`; and of any moving statistics."""
    engine = trainer.parts.engine
    with engine.locked():
        return [engine.session.weight_views[name].copy() for name in _names(trainer)]


def set_parameters(trainer: Trainer, parameters: Any) -> None:
    """Replace the weights that train, from a list of arrays, or from Flower's `Parameters` or `ArrayRecord`.

    `trainer.export` then writes them into the model file.
    """
    if hasattr(parameters, "to_numpy_ndarrays"):
        parameters = parameters.to_numpy_ndarrays()
    elif hasattr(parameters, "tensors"):
        parameters = require("flwr.common", "flower", "Reading Flower's parameters").parameters_to_ndarrays(parameters)
    if not isinstance(parameters, list | tuple):
        raise OptionError(f"parameters are a list of arrays, Parameters or an ArrayRecord, not {type(parameters)}")
    if len(parameters) != len(names := _names(trainer)):
        raise OptionError(f"there are {len(parameters)} arrays, but {len(names)} weights train; {_ADVICE}")
    engine = trainer.parts.engine
    with engine.locked():
        trainer.set_weights(dict(zip(names, parameters, strict=True)))
        engine.session.restart_average()  # that of an earlier round would draw this one's result back
