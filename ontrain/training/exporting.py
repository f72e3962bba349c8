"""Writing what a trainer has learned into its model's file."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from ontrain._files import PathLike
from ontrain.data.batching.samples import Samples
from ontrain.model import rounded_export
from ontrain.model.coarse_ranges import extremes_probe
from ontrain.model.export import Export, export
from ontrain.model.model import Model
from ontrain.model.quantizing.verification import Outputs
from ontrain.model.rewrite import Values
from ontrain.training.calibration import CalibrationSet
from ontrain.training.losses import Loss


@dataclass(frozen=True)
class Learned:
    """A model's weights, and what an export must know of how they were trained."""

    weights: Values
    logit_losses: Mapping[int, Loss | None]  # by tensor, for each output that its loss takes as logits
    is_quantization_aware: bool


def write_trained(
    model: Model,
    path: PathLike,
    learned: Learned,
    calibration: CalibrationSet | None,
    samples: Samples | None = None,
    **options: Any,
) -> None:
    """`samples` replace those that `calibration` kept from training. The options are those of `Export`."""

    def pack(file: Export) -> bytes:
        if calibration is None or file.is_float32:
            return file.pack()
        evidence = calibration.evidence(learned.weights, samples)
        return rounded_export.pack_rounded(file, evidence, _squashes(model, learned), learned.is_quantization_aware)

    export(model, path, learned.weights, pack, **options)


def warm_up_export(model: Model, learned: Learned, trainable: Collection[str]) -> None:
    """Compile what a checkpoint and an export of a model that rounds will run."""
    extremes_probe(model, learned.weights)
    changing = {name: learned.weights[name] for name in trainable}
    rounded_export.warm_up(model, changing, _squashes(model, learned), learned.is_quantization_aware)


def _squashes(model: Model, learned: Learned) -> Outputs:
    losses = {number: learned.logit_losses.get(number) for number in model.network.stored.outputs}
    return {number: loss.absorbs if loss else None for number, loss in losses.items()}
