"""Writing what a trainer has learned into its model's file."""

import contextlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ontrain._files import PathLike, atomic_write, check_writable
from ontrain.data.batches import Samples
from ontrain.errors import DataError, ModelError
from ontrain.graph.quantization import dequantize, is_quantized, quantize, real_range, refit
from ontrain.model.export import asks_for_float32, changed_weights, export_bytes, format_for
from ontrain.model.model import Model
from ontrain.model.probe import Invocations, Probe, blank, source_weights, uncut
from ontrain.model.quantizing.aware import behind_blank_head, with_fixed_ranges
from ontrain.model.quantizing.headroom import with_room
from ontrain.model.quantizing.survey import survey
from ontrain.model.quantizing.verification import AS_FLOAT, Comparison, Written
from ontrain.model.storing.ranges import Span, divisors, downstream
from ontrain.passes.real import ahead_of_layers
from ontrain.passes.weights import weight_values
from ontrain.training.calibration import Calibration

Weights = Mapping[str, np.ndarray]
Pack = Callable[..., bytes]  # `export_bytes`, but for the weights and what they need
Ends = Mapping[int, tuple[float, float]]
_GIVE_SAMPLES = f"pass some inputs as export(path, calibration=x), or {AS_FLOAT}"
_NEGLIGIBLE_UPDATE = 1e-3  # of a weight's size
_HALF = float(np.finfo(np.float16).max)
_SMALL_ERROR = 0.1  # of the outputs' size
_PRICE_OF_ROOM = 2  # times the error on the samples
_LEAST_FILLED = 1 / 16  # of an output's range; with less, only samples can tell whether its scale has changed


def export_trained(
    model: Model,
    path: PathLike,
    weights: Weights,
    calibration: Calibration | None,
    samples: Samples | None = None,
    **options: Any,
) -> None:
    """`samples` replace those that `calibration` kept from training. The options are those of `export_bytes`."""
    check_writable(path)
    pack: Pack = partial(export_bytes, model, **{"format": format_for(model, path), **options})
    if calibration is None or asks_for_float32(options.get("dtype")):
        data = pack(weights)
    else:
        changed = changed_weights(model, weights)
        if calibration.is_quantization_aware:  # its forward pass never saw them unrounded
            changed = changed_weights(model, _nearest(model, changed))
        inputs = calibration.samples(samples)
        if not changed:
            data = pack(changed)
        elif inputs is None:
            data = pack(changed, ranges=_without_samples(model, changed, calibration.noted_ranges()))
        else:
            data = _with_samples(model, calibration, changed, inputs, samples is None, pack)
    with atomic_write(path) as file:
        file.write(data)


def _with_samples(
    model: Model, calibration: Calibration, changed: Weights, samples: Invocations, are_kept: bool, pack: Pack
) -> bytes:
    is_aware = calibration.is_quantization_aware
    whole = with_fixed_ranges(uncut(model)) if is_aware else uncut(model)
    weights = source_weights(whole, but=changed)
    spans, outliers, roomy, moments = survey(whole, weights, changed, behind_blank_head(model), samples)
    for number, (low, high) in calibration.earlier_ranges().items() if are_kept else ():
        for each in (spans, roomy):
            if span := each.get(number):
                each[number] = Span(min(low, span.low), max(high, span.high), span.gain)
    comparison = Comparison(whole, calibration.outputs, weights, samples, is_aware)
    nearest = {**weights, **_nearest(model, changed)}

    def best_of(needed: Mapping[int, Span]) -> Written:
        choices = _choices(whole, needed)
        written = [comparison.run(pack(changed, ranges=lambda _, each=each: each, moments=moments)) for each in choices]
        best = min(written, key=comparison.error)
        comparison.check(best, nearest, may_clip=best is not written[0])
        return best

    def passing(wider: Mapping[int, Span]) -> Written:
        if outliers.difference(wider):
            with contextlib.suppress(ModelError):  # the outliers may be what an output depends on
                return best_of({**{n: span for n, span in spans.items() if n not in outliers}, **wider})
        return best_of({**spans, **wider})

    # The samples come first: room for other inputs must not cost them much.
    spacious = None
    with contextlib.suppress(ModelError):
        spacious = passing(roomy) if roomy else None
    if spacious and comparison.error(spacious) <= _SMALL_ERROR:
        return spacious.data
    try:
        tight = passing({})
    except ModelError:
        if spacious is None:
            raise
        return spacious.data
    is_as_good = spacious and comparison.error(spacious) <= _PRICE_OF_ROOM * comparison.error(tight)
    return spacious.data if spacious and is_as_good else tight.data


def _choices(model: Model, spans: Mapping[int, Span]) -> list[dict[int, Span]]:
    """Sets of ranges to try, the widest first.

    Where a norm divides by a variance, a wider range can do more harm than clipping: the variances of quiet channels
    round to 0, and their reciprocal roots go to the top of the next range. Only running the file tells which is worse.
    """
    delicate, hidden = divisors(model.network.stored), ahead_of_layers(model.network.stored)
    choices = [dict(spans)]
    if delicate:
        widened = {number for number, span in spans.items() if span.gain == 1 and _exceeds(model, number, span)}
        for held in (widened & delicate, widened & (delicate | hidden)):
            if (choice := {number: span for number, span in spans.items() if number not in held}) not in choices:
                choices.append(choice)
    return choices


def _nearest(model: Model, weights: Weights) -> dict[str, np.ndarray]:
    """Each weight at the nearest values that its own type can hold."""
    rounded = dict(weights)
    for weight in model.network.weights:
        stored, values = model.network.stored.tensors[weight.tensor], weights.get(weight.name)
        if values is not None and stored.quantization and is_quantized(stored):
            grid = refit(values, weight_values(model.network.stored, weight), stored.quantization, stored.dtype)
            rounded[weight.name] = dequantize(quantize(values, grid, stored.dtype), grid)
        elif values is not None and stored.dtype == "float16":  # storing refuses what it cannot hold
            halves = values.clip(-_HALF, _HALF).astype(np.float16)
            rounded[weight.name] = np.where(np.abs(values) > _HALF, values, halves)
    return rounded


def _without_samples(model: Model, changed: Weights, noted: Ends | None) -> Callable[[Any], Mapping[int, Span]]:
    """Nothing can be checked, so this takes only what plain rounding keeps, and ranges that a checkpoint measured."""
    rounded, cells, erased = _nearest(model, changed), 0, {}
    for weight in (weight for weight in model.network.weights if weight.name in changed):
        values = changed[weight.name]
        before, kept = weight_values(model.network.stored, weight), rounded[weight.name]
        update, lost = np.linalg.norm(values - before), np.linalg.norm(values - kept)
        cells += values.size
        if update > _NEGLIGIBLE_UPDATE * np.linalg.norm(values):
            erased[weight.name] = values.size * min(float(lost / update), 1) ** 2
    if sum(erased.values()) > cells / 2:
        raise DataError(
            f"plain rounding would erase most of the update, above all in weight {max(erased, key=erased.__getitem__)}"
            f", and this trainer has no inputs by which to round better: {_GIVE_SAMPLES}"
        )

    def ranges(tensors: Any) -> dict[int, Span]:
        whole = uncut(model)
        fresh, hidden = behind_blank_head(model), ahead_of_layers(whole.network.stored)
        spans = {n: Span(*noted[n], gain=n not in fresh) for n in tensors if n in noted} if noted else {}
        is_unclear = any(n not in hidden and span.gain and _is_sparse(whole, n, span) for n, span in spans.items())
        if not noted or is_unclear or len(_choices(whole, spans)) > 1:
            raise DataError(
                "the weights have changed, so the quantized ranges must be measured again, and this trainer has seen "
                f"no inputs (a checkpoint holds none): {_GIVE_SAMPLES}"
            )
        # With no samples to show what room costs, only the answers get it.
        moved = downstream(whole.network.stored, [weight for weight in whole.network.weights if weight.name in changed])
        answers = {n: span for n, span in spans.items() if n in moved and n not in hidden and span.gain}
        if not answers:
            return spans
        trained, source = (
            Probe(whole.network.graph, answers, source_weights(whole, but=each)) for each in (changed, {})
        )
        return spans | with_room(whole.network.stored, answers, trained, source, blank(whole))

    return ranges


def _old_range(model: Model, number: int) -> tuple[float, float]:
    tensor = model.network.stored.tensors[number]
    assert tensor.quantization is not None
    return real_range(tensor.quantization, tensor.dtype)


def _exceeds(model: Model, number: int, span: Span) -> bool:
    low, high = _old_range(model, number)
    return span.low < 1.001 * low or span.high > 1.001 * high


def _is_sparse(model: Model, number: int, span: Span) -> bool:
    low, high = _old_range(model, number)
    return span.high - span.low < _LEAST_FILLED * (high - low)
