"""The last step of an export that rounds: does the file compute what was trained?"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from ontrain.errors import ModelError
from ontrain.formats.calibration import reached_from_inputs
from ontrain.formats.model import Model
from ontrain.graph import Graph
from ontrain.passes.prepare import cut
from ontrain.passes.quantization import has_one_range, real_range
from ontrain.passes.rounding import SQUASHING, as_the_file_runs
from ontrain.passes.weights import CONVERSIONS, RESHAPES, route_to
from ontrain.training.probe import Invocations, Probe, computable, source_weights

AS_FLOAT = 'export with dtype="float32"'
_MOST_SAMPLES = 512
_MOST_CELLS = 1 << 20  # kept of each output; a larger one has its places sampled
_AFTER_SCORES = CONVERSIONS | RESHAPES | {*SQUASHING, "ARG_MAX", "ARG_MIN"}
_MANY_ROWS = 32  # with fewer, a channel's own rounding error is too much a matter of chance to judge it by
_NEGLIGIBLE = 0.02  # of an output's size
_MOST_LOST = 0.5**0.5  # of the distance that training has moved an output: half of it, by squared size
_MOST_NOISE = 0.3  # of an output's size, unless the source's is as high
_WORSE = 1.5  # times the source's error on the same samples
_MOST_POINTS = 0.05  # of accuracy, as the trained model's own probabilities estimate it

Rows = dict[int, np.ndarray]  # [samples x places, channels], by the tensor's number in the source


class _Version:
    """A model under some weights. `numbers` maps the source's tensor numbers to its own."""

    def __init__(self, model: Model, weights: Mapping[str, np.ndarray], numbers: Mapping[int, int]) -> None:
        self.model, self.weights, self.numbers = model, weights, numbers

    def probe(self, tensors: list[int], rounding: bool, only_clipping: bool = False) -> Probe:
        graph = cut(self.model._real, own := [self.numbers[number] for number in tensors])
        return Probe(
            as_the_file_runs(graph, self.model._graph, only_clipping) if rounding else graph, own, self.weights
        )

    def rows(
        self, tensors: list[int], samples: Invocations, rounding: bool = False, only_clipping: bool = False
    ) -> Rows:
        probe, random = self.probe(tensors, rounding, only_clipping), np.random.default_rng(0)
        parts: dict[int, list[np.ndarray]] = {number: [] for number in tensors}
        for inputs in samples.in_groups(probe.invocations_at_once):
            results = probe(inputs)
            for number in tensors:
                values = results[self.numbers[number]]
                channels = values.shape[-1] if values.ndim > 1 else 1
                rows, most = values.reshape(-1, channels), -(-_MOST_CELLS * len(values) // (len(samples) * channels))
                parts[number].append(rows if len(rows) <= most else rows[random.choice(len(rows), most, False)])
        return {number: np.concatenate(each).astype(np.float64) for number, each in parts.items()}


def _size(rows: np.ndarray, axis: int | None = None) -> np.ndarray:
    """The root mean square."""
    return np.nan_to_num(np.sqrt(np.square(rows).mean(axis)), nan=np.inf, posinf=np.inf)


def _by_channel(errors: np.ndarray) -> np.ndarray:
    """The size of each channel's rounding error, with the benefit of the doubt."""
    return np.maximum(_size(errors, 0), _size(errors) if len(errors) < _MANY_ROWS else 0)


def _activations(graph: Graph) -> list[int]:
    varying = reached_from_inputs(graph)
    return [*graph.inputs, *(number for each in graph.operators for number in each.outputs if number in varying)]


class Comparison:
    """The trained model beside files written for it. `source` is not cut, and `weights` has all its weights."""

    def __init__(
        self, source: Model, outputs: tuple[int, ...], weights: Mapping[str, np.ndarray], samples: Invocations
    ) -> None:
        self._file, self._samples, self._order = (
            source._graph,
            samples.at_most(_MOST_SAMPLES),
            _activations(source._graph),
        )
        same = {number: number for number in self._order}
        self._source, self._trained = (_Version(source, each, same) for each in (source_weights(source), weights))
        self._at_hand = at_hand = {n for n in computable(source._real) if source._real.tensors[n].dtype == "float32"}
        # Noise is judged before a softmax or the like, where a near tie does not blow it up.
        scores = {number: route_to(self._file, number, _AFTER_SCORES) for number in outputs}
        self._scores = list(dict.fromkeys(n for n, _ in scores.values() if n in at_hand and n in self._file.producers))
        self._outputs = [number for number in outputs if number in at_hand]
        self._softmaxes = [step for _, route in scores.values() for step in route if step.kind == "SOFTMAX"]
        self._softmaxes = [step for step in self._softmaxes if step.outputs[0] in at_hand]
        self._tensors = list(dict.fromkeys([*self._scores, *self._outputs, *(s.outputs[0] for s in self._softmaxes)]))

    def _rows(self, version: _Version, rounding: bool = False, only_clipping: bool = False) -> Rows:
        return version.rows(self._tensors, self._samples, rounding, only_clipping) if self._tensors else {}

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

    def run(self, data: bytes) -> "Written":
        model = self._source.model._with_data(data)
        version = _Version(
            model, source_weights(model), dict(zip(self._order, _activations(model._graph), strict=True))
        )
        return Written(data, version, self._rows(version, rounding=True))

    def error(self, written: "Written") -> float:
        """A file's distance from the trained model, over all outputs, as a share of their size."""
        pairs = ((written.rows[number], self._wanted[number]) for number in self._scores)
        return sum(float(_size(got - wanted) / max(_size(wanted), 1e-30)) for got, wanted in pairs)

    def check(self, written: "Written", nearest: Mapping[str, np.ndarray]) -> None:
        """Raise unless rounding explains the difference. `nearest` has each trained weight rounded on its own."""
        version, is_coded = written.version, self._source.model._is_quantized
        unrounded = self._rows(version) if is_coded else written.rows
        clipped = self._rows(version, rounding=True, only_clipping=True) if is_coded else written.rows
        plain = self._rows(_Version(self._source.model, nearest, self._source.numbers))
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            for number in self._tensors:
                if not np.isfinite(wanted := self._wanted[number]).all():
                    continue  # such as scores that a mask has set to -inf, for which no file has a code
                # The difference has three parts, from the weights, the ends of the ranges and their steps.
                got, by_weights = written.rows[number], _size(unrounded[number] - wanted, 0)
                by_clipping, noise = _size(clipped[number] - unrounded[number], 0), _by_channel(got - clipped[number])
                slack, expected = self._step(version, number) + _NEGLIGIBLE * _size(wanted, 0), plain[number] - wanted
                allowed = 4 * np.maximum(_size(expected, 0), _size(expected)) + noise + slack
                if (by_weights > allowed).any():
                    parting = self._parting(number, by_weights, allowed)
                    raise ModelError(f"{parting}. The file cannot hold {self._worst_weight(version)}: {AS_FLOAT}")
                if (by_clipping > (allowed := 2 * noise + slack)).any():
                    raise self._clipping(version, self._parting(number, by_clipping, allowed))
                if number in self._scores:
                    self._check_update(version, number, unrounded[number], float(_size(got - unrounded[number])))
                    self._check_noise(version, number, got)
            for softmax in self._softmaxes:
                self._check_choices(written, softmax.inputs[0], softmax.outputs[0])

    def _name(self, number: int) -> str:
        return repr(self._file.tensors[number].name)

    @staticmethod
    def _step(version: _Version, number: int) -> float:
        graph = version.model._graph
        route = route_to(graph, version.numbers[number], CONVERSIONS | RESHAPES)
        grids = (graph.tensors[each].quantization for each in (route[0], *(step.outputs[0] for step in route[1])))
        return max((float(grid.scale.max()) for grid in grids if grid), default=0.0)

    def _parting(self, number: int, errors: np.ndarray, allowed: np.ndarray) -> str:
        channel = int(np.argmax(errors - allowed))
        error, explained = errors[channel], allowed[channel]
        return (
            f"nothing was written, since the quantized file would not compute what was trained: channel {channel} of "
            f"{self._name(number)} would be off by {error:.3g}, where rounding explains {explained:.3g}"
        )

    def _check_update(self, version: _Version, number: int, unrounded: np.ndarray, noise: float) -> None:
        """An update that would drown in the file's own noise is no loss."""
        wanted = self._wanted[number]
        if (lost := _size(unrounded - wanted)) <= _MOST_LOST * (least := max(noise, _NEGLIGIBLE * _size(wanted))):
            return
        if (update := _size(wanted - self._before[number])) > least and lost > _MOST_LOST * update:
            raise ModelError(
                f"nothing was written, since rounding to the file's types would erase the training: it moved "
                f"{self._name(number)} by {update:.3g}, and the file would be {lost:.3g} from that. Most is lost in "
                f"{self._worst_weight(version)}. Train for longer or at a higher rate, or {AS_FLOAT}"
            )

    def _check_noise(self, version: _Version, number: int, got: np.ndarray) -> None:
        wanted = self._wanted[number]
        error = _size(got - wanted)
        if error <= _MOST_NOISE * _size(wanted) + self._step(version, number) / 2:
            return
        before = self._before[number]
        varying = before - before.mean(0)
        usual = _size(self._before_in_file[number] - before) / (_size(varying) or _size(before))
        is_useless = error > _size(wanted) and _size(wanted - before) > _MOST_NOISE * _size(wanted)
        if is_useless or error > _WORSE * usual * _size(wanted):
            raise self._noisy(version, f"put {self._name(number)} {error / _size(wanted):.0%} off the trained model")

    def _check_choices(self, written: "Written", scores: int, probabilities: int) -> None:
        def cost(wanted: Rows, got: Rows) -> float:
            chosen = got[probabilities].argmax(1)[:, None]
            return float((wanted[probabilities].max(1) - np.take_along_axis(wanted[probabilities], chosen, 1).T).mean())

        least = max(_MOST_POINTS, 3 / min(len(self._wanted[probabilities]), self._samples.count))
        if (lost := cost(self._wanted, written.rows)) > least and lost > _WORSE * cost(
            self._before, self._before_in_file
        ):
            raise self._noisy(written.version, f"cost {self._name(scores)} about {100 * lost:.0f} points of accuracy")

    def _noisy(self, version: _Version, effect: str) -> ModelError:
        if not self._source.model._is_quantized:
            cause, remedy = f"Most comes from {self._worst_weight(version)}", AS_FLOAT.capitalize()
        else:
            cause = f"The error grows most at {self._name(self._noisiest(version))}"
            remedy = f"Train with quantization_aware=True, or {AS_FLOAT}"
        return ModelError(f"nothing was written, since quantization would {effect}. {cause}. {remedy}")

    def _coded(self) -> list[int]:
        needed = cut(self._source.model._real, self._tensors)
        read = {number for operator in needed.operators for number in operator.inputs + operator.outputs}
        return [n for n in self._order if n in self._at_hand and n in read and has_one_range(self._file.tensors[n])]

    def _noisiest(self, version: _Version) -> int:
        tensors, some = self._coded(), self._samples.at_most(8)
        probes = self._trained.probe(tensors, rounding=False), version.probe(tensors, rounding=True)
        sums = np.zeros((len(tensors), 2))
        for inputs in some.in_groups(1):
            wanted, got = (probe(inputs) for probe in probes)
            sums += [(_size(got[version.numbers[n]] - wanted[n]) ** 2, _size(wanted[n]) ** 2) for n in tensors]
        shares = dict(zip(tensors, np.sqrt(sums[:, 0] / sums[:, 1].clip(1e-30)), strict=True))

        def growth(number: int) -> float:
            operands = self._file.producers[number].inputs if number in self._file.producers else ()
            return float(shares[number] - max((shares.get(each, 0) for each in operands), default=0))

        return max(tensors, key=growth)

    def _clipping(self, version: _Version, parting: str) -> ModelError:
        tensors, graph = self._coded(), version.model._graph
        coded = [graph.tensors[version.numbers[number]] for number in tensors]
        held = [real_range(tensor.quantization, tensor.dtype) for tensor in coded if tensor.quantization]
        probe, seen, sums = (
            self._trained.probe(tensors, rounding=False),
            np.zeros((len(held), 2)),
            np.zeros((len(held), 2)),
        )
        for inputs in self._samples.in_groups(probe.invocations_at_once):
            for values, ends, extremes, total in zip(probe(inputs).values(), held, seen, sums, strict=True):
                extremes[:] = min(extremes[0], values.min()), max(extremes[1], values.max())
                total += _size(values - values.clip(*ends)) ** 2, _size(values) ** 2
        shares = sums[:, 0] / sums[:, 1].clip(1e-30)
        worst = int(np.argmax(shares >= shares.max() / 4))  # the first that clips badly: the later ones may follow it
        found = "{} takes values from {:.3g} to {:.3g}, and holds only {:.3g} to {:.3g}"
        cause = found.format(self._name(tensors[worst]), *seen[worst], *held[worst])
        return ModelError(f"{parting}. Tensor {cause}. Train with quantization_aware=True, or {AS_FLOAT}")

    def _worst_weight(self, version: _Version) -> str:
        written = version.weights.values()  # their names may have changed, but not their order
        losses = {
            name: float(_size(values - stored) / max(_size(values), 1e-30))
            for (name, values), stored in zip(self._trained.weights.items(), written, strict=False)
            if values.shape == stored.shape and not name.endswith("bias")
        }
        return f"weight {max(losses, key=losses.__getitem__)}" if losses else "the weights"


class Written:
    """A file's bytes, and what it computes."""

    def __init__(self, data: bytes, version: _Version, rows: Rows) -> None:
        self.data, self.version, self.rows = data, version, rows
