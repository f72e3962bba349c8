"""Writing what a trainer has learned into its model's file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ontrain._files import PathLike
from ontrain.data.batches import Samples
from ontrain.formats.export import export
from ontrain.formats.model import Model
from ontrain.training.calibration import Calibration


def export_trained(
    model: Model,
    path: PathLike,
    weights: Mapping[str, np.ndarray],
    calibration: Calibration | None,
    samples: Samples | None = None,
    **options: Any,
) -> None:
    """`samples` replace those that `calibration` kept from training. The options are `formats.export.export`'s."""
    ranges = None if calibration is None else lambda tensors: calibration.ranges(samples, tensors)
    export(model, path, weights, ranges=ranges, **options)
