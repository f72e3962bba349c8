"""The last step of an export that rounds: does the file compute what was trained?"""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ontrain.errors import ModelError
from ontrain.graph import computed_from
from ontrain.graph.quantization import has_one_range
from ontrain.model.model import Model
from ontrain.model.probe import Invocations, computable, source_weights
from ontrain.model.quantizing.aware import with_fixed_ranges
from ontrain.model.quantizing.comparison import Rows, Version, activations, noisiest, size, worst_clipping, worst_weight
from ontrain.ops import Trait, has
from ontrain.passes.dependence import downstream
from ontrain.passes.prepare import cut
from ontrain.passes.weights import route_to

AS_FLOAT = 'export with dtype="float32"'
_MOST_SAMPLES = 512
_FEWEST_ROWS = 8  # by which to judge a channel's size
_FEW_CHANNELS = 64  # each is then an answer of its own, and not one feature among many
_MANY_ROWS = 32  # with fewer, a channel's own rounding error is too much a matter of chance to judge it by
_NEGLIGIBLE = 0.02  # of an output's size
_MOST_LOST = 0.5**0.5  # of the distance that training has moved an output: half of it, by squared size
_MOST_NOISE = 0.3  # of an output's size, unless the source's is as high
_WORSE = 1.5  # times the source's error on the same samples
_MOST_POINTS = 0.05  # of accuracy, as the trained model's own probabilities estimate it

Outputs = Mapping[int, str | None]  # by tensor: the SOFTMAX or LOGISTIC that a loss applies to it, if any


class Written(NamedTuple):
    """A file's bytes, and what it computes."""

    data: bytes
    version: Version
    rows: Rows


def _by_channel(errors: np.ndarray) -> np.ndarray:
    """The size of each channel's rounding error, with the benefit of the doubt."""
    return np.maximum(size(errors, 0), size(errors) if len(errors) < _MANY_ROWS else 0)


def _channel_axis(model: Model, number: int) -> int:
    """The last, unless a few kinds of value are joined along another, as boxes and scores are by some detectors."""
    joined = model.network.stored.producers.get(route_to(model.network.stored, number, Trait.CONVERTS)[0])
    shape = model.network.graph.tensors[number].shape
    if joined is None or joined.kind != "CONCATENATION":
        return -1
    axis = joined.options.get("axis", 0) % len(shape) - len(shape)
    return axis if 1 < shape[axis] < shape[-1] and axis > -len(shape) else -1


def _before_jumps(model: Model, outputs: Iterable[int]) -> list[int]:
    """The outputs; for one that a near tie can send anywhere, such as a decoded place, the smooth tensors behind it."""
    graph, trained = cut(model.network.stored, list(outputs)), downstream(model.network.stored, model.network.weights)
    jumps = (each for each in graph.operators if has(each, Trait.JUMPS) and not trained.isdisjoint(each.inputs))
    after = computed_from(graph, [number for operator in jumps for number in operator.outputs])
    read = [number for each in graph.operators if not after.isdisjoint(each.outputs) for number in each.inputs]
    return [number for number in (*graph.outputs, *filter(trained.__contains__, read)) if number not in after]


class Comparison:
    """The trained model beside files written for it. `source` is not cut, and `weights` has all its weights."""

    def __init__(
        self, source: Model, outputs: Outputs, weights: Mapping[str, np.ndarray], samples: Invocations, is_aware: bool
    ) -> None:
        self._file, self._samples, self._is_aware = source.network.stored, samples.at_most(_MOST_SAMPLES), is_aware
        self._order = activations(source.network.stored)
        same = {number: number for number in self._order}
        self._source, self._trained = (
            Version(source, each, same) for each in (source_weights(source.network), weights)
        )
        self._remedy = AS_FLOAT.capitalize()
        if source.network.is_quantized and not is_aware:
            self._remedy = f"Train with quantization_aware=True, or {AS_FLOAT}"
        self._at_hand = at_hand = {
            n for n in computable(source.network.graph) if source.network.graph.tensors[n].dtype == "float32"
        }
        outputs = {number: outputs.get(number) for number in _before_jumps(source, outputs)}
        # Noise is judged before a softmax or the like, where a near tie does not blow it up.
        scores = {number: route_to(self._file, number, Trait.RELABELS | Trait.SATURATES) for number in outputs}
        self._scores = list(dict.fromkeys(n for n, _ in scores.values() if n in at_hand and n in self._file.producers))
        self._classifiers: dict[int, str] = {}  # scores, and what makes probabilities of them
        for output, (number, route) in scores.items():
            squash = next((link.kind for link in route if has(link, Trait.GIVES_PROBABILITIES)), outputs[output])
            shapes = (source.network.graph.tensors[each].shape[-1:] for each in (number, output))
            if squash and number in self._scores and len(set(shapes)) == 1:
                self._classifiers[number] = squash
        tensors = [*self._scores, *filter(at_hand.__contains__, outputs)]
        self._axes = {
            number: -1 if number in self._classifiers else _channel_axis(source, number) for number in tensors
        }

    def _rows(self, version: Version, rounding: bool = False, only_clipping: bool = False) -> Rows:
        return version.rows(self._axes, self._samples, rounding, only_clipping)

    @cached_property
    def _wanted(self) -> Rows:
        return self._rows(self._trained)

    @cached_property
    def _before(self) -> Rows:
        return self._rows(self._source)

    @cached_property
    def _before_in_file(self) -> Rows:
        return self._rows(self._source, rounding=True)

    def warmup(self) -> None:
        _ = self._before, self._before_in_file
        if self._source.model.network.is_quantized:
            self._rows(self._source, rounding=True, only_clipping=True)

    def run(self, data: bytes) -> Written:
        model = self._source.model.reloaded(data)
        model = with_fixed_ranges(model) if self._is_aware else model
        numbers = dict(zip(self._order, activations(model.network.stored), strict=True))
        version = Version(model, source_weights(model.network), numbers)
        return Written(data, version, self._rows(version, rounding=True))

    def error(self, written: Written) -> float:
        """A file's distance from the trained model, over all outputs, as a share of their size."""
        pairs = ((written.rows[number], self._wanted[number]) for number in self._scores)
        return sum(float(size(got - wanted) / max(size(wanted), 1e-30)) for got, wanted in pairs)

    def check(self, written: Written, nearest: Mapping[str, np.ndarray], may_clip: bool) -> None:
        """Raise unless rounding explains the difference. `nearest` has each trained weight rounded on its own.

        `may_clip` is for a file that has proved nearer than one with wider ranges: its clipping counts as noise.
        """
        version, is_coded = written.version, self._source.model.network.is_quantized
        unrounded = self._rows(version) if is_coded else written.rows
        clipped = self._rows(version, rounding=True, only_clipping=True) if is_coded else written.rows
        plain = self._rows(Version(self._source.model, nearest, self._source.numbers))
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            for number in self._axes:
                if not np.isfinite(wanted := self._wanted[number]).all():
                    continue  # such as scores that a mask has set to -inf, for which no file has a code
                # The difference has three parts, from the weights, the ends of the ranges and their steps.
                got, by_weights = written.rows[number], size(unrounded[number] - wanted, 0)
                by_clipping, noise = size(clipped[number] - unrounded[number], 0), _by_channel(got - clipped[number])
                slack, expected = version.step(number) + _NEGLIGIBLE * size(wanted, 0), plain[number] - wanted
                allowed = 4 * np.maximum(size(expected, 0), size(expected)) + noise + slack
                if (by_weights > allowed).any():
                    cause = f"The file cannot hold {worst_weight(self._trained, version)}"
                    raise ModelError(f"{self._parting(number, by_weights, allowed)}. {cause}: {AS_FLOAT}")
                if not may_clip and (by_clipping > (allowed := 2 * noise + slack)).any():
                    cause = worst_clipping(self._trained, version, self._coded(number), self._samples)
                    raise ModelError(f"{self._parting(number, by_clipping, allowed)}. {cause}. {self._remedy}")
                if number in self._scores:
                    self._check_update(version, number, unrounded[number], float(size(got - unrounded[number])))
                    self._check_noise(version, number, got)
                if number in self._classifiers:
                    self._check_choices(written, number, self._classifiers[number])
                elif number in self._scores:
                    self._check_small_channels(version, number, got)

    def _name(self, number: int) -> str:
        return repr(self._file.tensors[number].name)

    def _parting(self, number: int, errors: np.ndarray, allowed: np.ndarray) -> str:
        channel = int(np.argmax(errors - allowed))
        error, explained = errors[channel], allowed[channel]
        return (
            f"nothing was written, since the quantized file would not compute what was trained: channel {channel} of "
            f"{self._name(number)} would be off by {error:.3g}, where rounding explains {explained:.3g}"
        )

    def _check_update(self, version: Version, number: int, unrounded: np.ndarray, noise: float) -> None:
        """An update that would drown in the file's own noise is no loss."""
        wanted = self._wanted[number]
        if (lost := size(unrounded - wanted)) <= _MOST_LOST * (least := max(noise, _NEGLIGIBLE * size(wanted))):
            return
        if (update := size(wanted - self._before[number])) > least and lost > _MOST_LOST * update:
            raise ModelError(
                f"nothing was written, since rounding to the file's types would erase the training: it moved "
                f"{self._name(number)} by {update:.3g}, and the file would be {lost:.3g} from that. Most is lost in "
                f"{worst_weight(self._trained, version)}. Train for longer or at a higher rate, or {AS_FLOAT}"
            )

    def _check_noise(self, version: Version, number: int, got: np.ndarray) -> None:
        wanted = self._wanted[number]
        error = size(got - wanted)
        if error <= _MOST_NOISE * size(wanted) + version.step(number) / 2:
            return
        before = self._before[number]
        varying = before - before.mean(0)
        usual = size(self._before_in_file[number] - before) / (size(varying) or size(before))
        is_useless = error > size(wanted) and size(wanted - before) > _MOST_NOISE * size(wanted)
        if is_useless or error > _WORSE * usual * size(wanted):
            raise self._noisy(
                version, number, f"put {self._name(number)} {error / size(wanted):.0%} off the trained model"
            )

    def _check_choices(self, written: Written, number: int, squash: str) -> None:
        """Scores that are near the trained ones may still choose other classes."""

        def cost(wanted: Rows, got: Rows) -> float:
            scores, chosen = wanted[number], got[number]
            if squash == "LOGISTIC":
                return float((np.abs(np.tanh(scores / 2)) * ((scores > 0) != (chosen > 0))).mean())
            odds = np.exp(scores - scores.max(1, keepdims=True))
            return float(((1 - odds[np.arange(len(odds)), chosen.argmax(1)]) / odds.sum(1)).mean())

        least = max(_MOST_POINTS, 3 / min(len(self._wanted[number]), self._samples.count))
        lost = cost(self._wanted, written.rows)
        if lost > least and lost > _WORSE * cost(self._before, self._before_in_file):
            raise self._noisy(
                written.version, number, f"cost {self._name(number)} about {100 * lost:.0f} points of accuracy"
            )

    def _check_small_channels(self, version: Version, number: int, got: np.ndarray) -> None:
        """A range that has widened for one channel can leave another with no steps."""
        wanted = self._wanted[number]
        errors, sizes = size(got - wanted, 0), size(wanted, 0)
        if len(wanted) < _FEWEST_ROWS or len(sizes) > _FEW_CHANNELS or not (drowned := errors > sizes / 2).any():
            return
        before = size(self._before[number], 0)
        usual = np.maximum(size(self._before_in_file[number] - self._before[number], 0), self._source.step(number) / 4)
        # One that training has all but silenced is right at 0.
        if (drowned := drowned & (usual < before / 10) & (errors > 4 * usual) & (sizes > before / 2)).any():
            raise ModelError(
                f"{self._parting(number, errors * drowned, usual)} in the source. Its values are about "
                f"{sizes[np.argmax(errors * drowned - usual)]:.3g}, and share steps of {version.step(number):.3g} with "
                f"larger channels. Bring the channels to one scale, or {AS_FLOAT}"
            )

    def _noisy(self, version: Version, number: int, effect: str) -> ModelError:
        if coded := self._coded(number):
            tensor = noisiest(self._trained, version, coded, self._samples.at_most(_FEWEST_ROWS))
            cause = f"The error grows most at {self._name(tensor)}"
        else:
            cause = f"Most comes from {worst_weight(self._trained, version)}"
        return ModelError(f"nothing was written, since quantization would {effect}. {cause}. {self._remedy}")

    def _coded(self, number: int) -> list[int]:
        """The quantized tensors on the way to this one."""
        needed = cut(self._source.model.network.graph, [number])
        read = {each for operator in needed.operators for each in operator.inputs + operator.outputs}
        return [n for n in self._order if n in self._at_hand and n in read and has_one_range(self._file.tensors[n])]
