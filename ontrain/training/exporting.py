"""Writing what a trainer has learned into its model's file."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ontrain._files import PathLike
from ontrain._startup import frozen
from ontrain.data.batching.samples import Samples
from ontrain.errors import ModelError, OptionError
from ontrain.model import rounded_export
from ontrain.model.coarse_ranges import extremes_probe
from ontrain.model.export import NARROW_TYPES, Export, export, export_bytes, format_for
from ontrain.model.model import Model
from ontrain.model.probe import Invocations
from ontrain.model.quantizing.aware import trained_ranges
from ontrain.model.quantizing.from_float import Scheme, check_forms, quantized
from ontrain.model.quantizing.verification import Outputs
from ontrain.model.rewrite import Values
from ontrain.model.rounded_export import Evidence
from ontrain.training.calibration import CalibrationSet
from ontrain.training.losses import Loss

_log = logging.getLogger("ontrain")


@frozen
class Learned:
    """A model's weights, and what an export must know of how they were trained."""

    weights: Values
    logit_losses: Mapping[int, Loss | None]  # by tensor, for each output that its loss takes as logits
    is_quantization_aware: bool
    followed_ranges: Mapping[str, np.ndarray]


def write_trained(
    model: Model,
    path: PathLike,
    learned: Learned,
    calibration: CalibrationSet | None,
    samples: Samples | None = None,
    *,
    dtype: Any = None,
    ends: str | None = None,
    integer_only: bool = False,
    **options: Any,
) -> None:
    """`samples` replace those that `calibration` kept from training. The options are those of `Export`."""

    scheme = scheme_for(dtype, ends, integer_only)

    def pack(file: Export) -> bytes:
        if scheme is not None:
            _check_samples_serve(model, scheme)
            inputs = calibration.evidence(learned.weights, samples).samples if calibration else _inputs(model, samples)
            is_aware = learned.is_quantization_aware and scheme.dtype == "int8"
            ranges = trained_ranges(model, learned.followed_ranges) if is_aware else None
            return quantized(model.reloaded(file.pack()), scheme, inputs, ranges)
        is_aware, is_coarse = learned.is_quantization_aware, file.has_coarse_changes
        if file.is_float32 or (calibration is None and (is_aware or not is_coarse)):
            return file.pack()
        evidence = calibration.evidence(learned.weights, samples) if calibration else Evidence(None, {})
        try:
            if calibration:
                return rounded_export.pack_rounded(file, evidence, _squashes(model, learned), is_aware)
        except ModelError:
            if not is_coarse:
                raise
        exact = export_bytes(model, learned.weights, **{"format": format_for(model, path), **options}, dtype="float32")
        data = quantized(model.reloaded(exact), Scheme("dynamic"), evidence.samples)
        _log.warning(
            f"weights of under 8 bits cannot hold what was trained, so they are written as int8, in {len(data):,} "
            f"bytes instead of {len(model.source.data):,}. To keep the size, train with_lora or quantization_aware"
        )
        return data

    export(model, path, learned.weights, pack, dtype="float32" if scheme else dtype, **options)


def rehearse(model: Model, path: PathLike, dtype: Any, ends: str | None, integer_only: bool, **options: Any) -> None:
    """Raise now whatever would stop the export for any weights."""
    scheme = scheme_for(dtype, ends, integer_only)
    data = export_bytes(model, {}, format=format_for(model, path), dtype="float32" if scheme else dtype, **options)
    if scheme is not None:
        _check_samples_serve(model, scheme)
        check_forms(model.reloaded(data), scheme)


def scheme_for(dtype: Any, ends: str | None, integer_only: bool) -> Scheme | None:
    """None unless the export is to make a type that is smaller than float32."""
    name = np.dtype(dtype).name if dtype is np.int8 or dtype is np.float16 or isinstance(dtype, np.dtype) else dtype
    if isinstance(name, str) and name in NARROW_TYPES:
        return Scheme(name, ends, integer_only)
    if ends is not None or integer_only:
        raise OptionError('ends and integer_only need dtype "int8" or "int16x8"')
    return None


def _check_samples_serve(model: Model, scheme: Scheme) -> None:
    if model.network.has_other_inputs and scheme.dtype in ("int8", "int16x8"):
        raise OptionError(f"whole sequences cannot calibrate an {scheme.dtype} file, which takes a step at a time")


def _inputs(model: Model, samples: Samples | None) -> Invocations | None:
    if samples is None or model.network.has_other_inputs:
        return None
    batch = model.network.samples_per_invocation
    return Invocations(lambda rows: samples.gather(samples.rows[rows]).inputs, len(samples), batch)


def warm_up_export(model: Model, learned: Learned, trainable: Collection[str]) -> None:
    """Compile what a checkpoint and an export of a model that rounds will run."""
    extremes_probe(model, learned.weights)
    changing = {name: learned.weights[name] for name in trainable}
    rounded_export.warm_up(model, changing, _squashes(model, learned), learned.is_quantization_aware)


def _squashes(model: Model, learned: Learned) -> Outputs:
    losses = {number: learned.logit_losses.get(number) for number in model.network.stored.outputs}
    return {number: loss.absorbs if loss else None for number, loss in losses.items()}
