"""A Flower client made from a trainer and its data."""

import inspect
import math
from collections.abc import Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from ontrain._extras import require
from ontrain._options import number
from ontrain.data.batching.samples import Samples
from ontrain.distributed._parameters import get_parameters, set_parameters
from ontrain.errors import DataError, OptionError
from ontrain.training.trainer import Trainer

if TYPE_CHECKING:
    from flwr.client import NumPyClient
else:
    NumPyClient = require("flwr.client", "flower", "Federated training").NumPyClient

# What a round's configuration may set. Flower's own examples spell these in several ways.
_CONFIG = {
    "epochs": "epochs",
    "local_epochs": "epochs",
    "batch_size": "batch_size",
    "steps_per_epoch": "steps_per_epoch",
    "learning_rate": "learning_rate",
    "lr": "learning_rate",
}
# Flower's own mods clip too, and tell the server whether they had to. This much is left for them to find.
_CLIPPING_MARGIN = 1.0001


class FlowerClient(NumPyClient):
    """Trains on arrays that stay here. Only the trainable weights, the number of samples and mean figures are sent.

    `evaluate` uses `validation_data`, a pair of arrays, or else the training data. Other options go to `Trainer.fit`
    in every round. The server's configuration may set "epochs", "batch_size", "steps_per_epoch" and "learning_rate".
    FedProx's "proximal_mu" and the "clipping_norm" of differential privacy are applied.
    """

    def __init__(self, trainer: Trainer, x: Any, y: Any, *, validation_data: Any = None, **fit_options: Any) -> None:
        if not isinstance(trainer, Trainer) or not trainer.trainable:
            raise OptionError("a Flower client needs a Trainer with weights that train")
        known = set(inspect.signature(Trainer.fit).parameters) - {"self", "resume", "validation_split"}
        if unknown := sorted(set(fit_options) - known):
            raise OptionError(f"{unknown[0]} is not an option for a round of training")
        if validation_data is not None and not (
            isinstance(validation_data, tuple | list) and len(validation_data) == 2
        ):
            raise OptionError("validation_data is a pair, (x, y)")
        if fit_options.get("checkpoint") is not None:  # each round may have a new client, and writes it again
            trainer.parts.runs.claim_checkpoint(fit_options["checkpoint"])
        self._trainer, self._options = trainer, {"verbose": False, **fit_options}
        self._training, self._validation = (x, y), validation_data or (x, y)
        self._training_count = _count(trainer, x, y, fit_options.get("sample_weight"), fit_options.get("class_weight"))
        self._validation_count = _count(trainer, *validation_data) if validation_data else self._training_count

    def get_parameters(self, config: Mapping[str, Any]) -> list[np.ndarray]:
        return get_parameters(self._trainer)

    def fit(self, parameters: Any, config: Mapping[str, Any]) -> tuple[list[np.ndarray], int, dict[str, Any]]:
        """Train from these weights. Returns the new ones, the number of samples, and the last epoch's figures."""
        trainer = self._trainer
        given = {key.replace("-", "_"): value for key, value in config.items()}
        options = self._options | {_CONFIG[name]: value for name, value in given.items() if name in _CONFIG}
        pull = number("proximal_mu", given.get("proximal_mu", 0), at_least=0)
        longest = number("clipping_norm", given["clipping_norm"], above=0) if "clipping_norm" in given else None
        set_parameters(trainer, parameters)
        if "learning_rate" in options:
            trainer.learning_rate = options.pop("learning_rate")
        start = get_parameters(trainer) if longest else []
        with trainer.parts.engine.anchored(pull) if pull else nullcontext():
            history = trainer.fit(*self._training, **options)
        figures = {name: values[-1] for name, values in history.items() if values}
        trained = get_parameters(trainer)
        if longest:
            figures["norm_bit"] = int(_clip_update(trained, start, longest))
        return trained, self._training_count, figures

    def evaluate(self, parameters: Any, config: Mapping[str, Any]) -> tuple[float, int, dict[str, Any]]:
        """The loss of these weights, the number of samples, and the metrics."""
        set_parameters(self._trainer, parameters)
        figures = self._trainer.evaluate(*self._validation)
        return figures.pop("loss"), self._validation_count, figures

    def reply(self, message: Any) -> Any:
        """The answer to a train or evaluate `Message` of a strategy from `flwr.serverapp`."""
        app = require("flwr.app", "flower", "Answering Flower's messages")
        kind, records = message.metadata.message_type.partition(".")[0], message.content.array_records
        if kind not in ("train", "evaluate") or len(records) != 1:
            raise OptionError(
                f"expected a train or evaluate message with one ArrayRecord, not {kind} with {len(records)}"
            )
        ((key, arrays),), content = records.items(), app.RecordDict()
        config = {name: value for record in message.content.config_records.values() for name, value in record.items()}
        if kind == "train":
            trained, count, figures = self.fit(arrays, config)
            content[key] = app.ArrayRecord(dict(zip(arrays, map(app.Array, trained), strict=True)))
            if "loss" in figures:
                figures["train_loss"] = figures["loss"]  # where QFedAvg looks for it
        else:
            loss, count, figures = self.evaluate(arrays, config)
            figures = {"loss": loss, **figures}
        content["metrics"] = app.MetricRecord({**figures, "num-examples": count})
        return app.Message(content, reply_to=message)


def _clip_update(trained: list[np.ndarray], start: list[np.ndarray], longest: float) -> bool:
    """Move `trained` back to within that distance of `start`. False if it was already."""
    changes = [new.astype(np.float64) - old for new, old in zip(trained, start, strict=True)]
    length = math.hypot(*map(np.linalg.norm, changes))
    if length > longest * _CLIPPING_MARGIN:
        for new, old, change in zip(trained, start, changes, strict=True):
            new[...] = old + change * (longest * _CLIPPING_MARGIN / length)
    return length > longest


def _count(trainer: Trainer, x: Any, y: Any, sample_weight: Any = None, class_weight: Any = None) -> int:
    """Bad data shows now, and a default loss is settled now, and not in the middle of a round."""
    samples = trainer.parts.intake.samples(x, y, sample_weight, class_weight, for_training=True)
    if not isinstance(samples, Samples):
        raise DataError("a Flower client takes arrays, not a stream: the server weighs it by its number of samples")
    return len(samples)
