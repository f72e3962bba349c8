"""Exporting to a file that rounds: its ranges are measured, and what it computes is checked before it is written."""

import contextlib
from collections.abc import Mapping, Sequence

import numpy as np

from ontrain._startup import frozen
from ontrain.errors import DataError, ModelError
from ontrain.graph.quantization import dequantize, is_quantized, quantize, range_of, refit
from ontrain.model.coarse_ranges import Ends
from ontrain.model.export import Export, changed_weights
from ontrain.model.model import Model
from ontrain.model.probe import Invocations, Probe, blank, source_weights
from ontrain.model.quantizing.aware import behind_blank_head, with_fixed_ranges
from ontrain.model.quantizing.headroom import with_room
from ontrain.model.quantizing.survey import survey
from ontrain.model.quantizing.verification import AS_FLOAT, Comparison, Outputs, Written
from ontrain.model.rewrite import Values
from ontrain.model.storing.ranges import Ranges, Span, divisors
from ontrain.passes.dependence import ahead_of_layers, downstream

_GIVE_SAMPLES = f"pass some inputs as export(path, calibration=x), or {AS_FLOAT}"
_NEGLIGIBLE_UPDATE = 1e-3  # of a weight's size
_HALF = float(np.finfo(np.float16).max)
_SMALL_ERROR = 0.1  # of the outputs' size
_PRICE_OF_ROOM = 2  # times the error on the samples
_LEAST_FILLED = 1 / 16  # of an output's range; with less, only samples can tell whether its scale has changed
_HAIR = 1.001  # times a range's end, which a value may reach and still count as held


@frozen
class Evidence:
    """What is known of the inputs that a model is for."""

    samples: Invocations | None
    ranges: Ends  # measured on samples that are gone; if there are none now, under the very weights to be written


def pack_rounded(export: Export, evidence: Evidence, outputs: Outputs, is_aware: bool) -> bytes:
    """`is_aware` is for weights that were trained with the file's rounding in the forward pass."""
    model, changed = export.model, export.changed
    if is_aware:  # its forward pass never saw them unrounded
        changed = changed_weights(model, _nearest(model, changed))
    if not changed:
        return export.pack(changed)
    if evidence.samples is None:
        return export.pack(changed, _without_samples(model, changed, evidence.ranges))
    return _with_samples(export, changed, evidence.samples, evidence.ranges, outputs, is_aware)


def warm_up(model: Model, weights: Values, outputs: Outputs, is_aware: bool) -> None:
    """Compile what `pack_rounded` will run, once these weights have changed."""
    plain, draft = model.folded(weights)
    whole = _as_trained(plain, is_aware)
    weights = source_weights(whole.network, but=draft.values)
    survey(whole, weights, draft.values, behind_blank_head(plain), blank(whole.network))
    Comparison(whole, outputs, weights, blank(whole.network), is_aware).warmup()


def _as_trained(model: Model, is_aware: bool) -> Model:
    """An export writes the whole file, so what follows a cut must keep up with the training too."""
    return with_fixed_ranges(model.uncut()) if is_aware else model.uncut()


def _with_samples(
    export: Export, changed: Values, samples: Invocations, earlier: Ends, outputs: Outputs, is_aware: bool
) -> bytes:
    model, whole = export.model, _as_trained(export.model, is_aware)
    weights = source_weights(whole.network, but=changed)
    spans, outliers, roomy, moments = survey(whole, weights, changed, behind_blank_head(model), samples)
    for number, (low, high) in earlier.items():
        for each in (spans, roomy):
            if span := each.get(number):
                each[number] = Span(min(low, span.low), max(high, span.high), span.gain)
    comparison = Comparison(whole, outputs, weights, samples, is_aware)
    nearest = {**weights, **_nearest(model, changed)}

    def best_of(needed: Mapping[int, Span]) -> Written:
        choices = _choices(whole, needed)
        written = [comparison.run(export.pack(changed, _always(each), moments)) for each in choices]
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


def _always(spans: Mapping[int, Span]) -> Ranges:
    return lambda tensors: spans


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


def _nearest(model: Model, weights: Values) -> dict[str, np.ndarray]:
    """Each weight at the nearest values that its own type can hold."""
    rounded = dict(weights)
    for weight in model.network.weights:
        stored, values = model.network.stored_form(weight), weights.get(weight.name)
        if values is not None and stored.quantization and is_quantized(stored):
            grid = refit(values, model.network.initial_values(weight), stored.quantization, stored.dtype)
            rounded[weight.name] = dequantize(quantize(values, grid, stored.dtype), grid)
        elif values is not None and stored.dtype == "float16":  # storing refuses what it cannot hold
            halves = values.clip(-_HALF, _HALF).astype(np.float16)
            rounded[weight.name] = np.where(np.abs(values) > _HALF, values, halves)
    return rounded


def _without_samples(model: Model, changed: Values, noted: Ends) -> Ranges:
    """Nothing can be checked, so this takes only what plain rounding keeps, and ranges that a checkpoint measured."""
    rounded, cells, erased = _nearest(model, changed), 0, {}
    for weight in (weight for weight in model.network.weights if weight.name in changed):
        values = changed[weight.name]
        before, kept = model.network.initial_values(weight), rounded[weight.name]
        update, lost = np.linalg.norm(values - before), np.linalg.norm(values - kept)
        cells += values.size
        if update > _NEGLIGIBLE_UPDATE * np.linalg.norm(values):
            erased[weight.name] = values.size * min(float(lost / update), 1) ** 2
    if sum(erased.values()) > cells / 2:
        raise DataError(
            f"plain rounding would erase most of the update, above all in weight {max(erased, key=erased.__getitem__)}"
            f", and this trainer has no inputs by which to round better: {_GIVE_SAMPLES}"
        )

    def ranges(tensors: Sequence[int]) -> dict[int, Span]:
        whole = model.uncut()
        fresh, hidden = behind_blank_head(model), ahead_of_layers(whole.network.stored)
        spans = {n: Span(*noted[n], gain=n not in fresh) for n in tensors if n in noted}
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
            Probe(whole.network.graph, answers, source_weights(whole.network, but=each)) for each in (changed, {})
        )
        return spans | with_room(whole.network.stored, answers, trained, source, blank(whole.network))

    return ranges


def _exceeds(model: Model, number: int, span: Span) -> bool:
    low, high = range_of(model.network.stored.tensors[number])
    return span.low < _HAIR * low or span.high > _HAIR * high


def _is_sparse(model: Model, number: int, span: Span) -> bool:
    low, high = range_of(model.network.stored.tensors[number])
    return span.high - span.low < _LEAST_FILLED * (high - low)
