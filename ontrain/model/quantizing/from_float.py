"""A small file from a float one, by TFLite's quantization specification. It is run before it is handed back."""

import logging
import math
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from ontrain._startup import frozen
from ontrain.errors import DataError, ModelError, OptionError, UnsupportedModelError
from ontrain.formats.conventions import picture_inputs
from ontrain.graph import Operator
from ontrain.graph.quantization import CODE_RANGES, SMALLEST_SCALE, covering, dequantize, symmetric
from ontrain.model.export import NARROW_TYPES
from ontrain.model.model import Model
from ontrain.model.probe import Invocations, computable, source_weights
from ontrain.model.quantizing import integer_forms
from ontrain.model.quantizing.calibrating import Calibration, Values, calibrate, clipped_range, whole_range
from ontrain.model.quantizing.coded_kernels import CodedKernel, coded_kernel
from ontrain.model.quantizing.comparison import Version, size
from ontrain.model.quantizing.integer_file import BIAS_TYPE, Form, IntegerFile, bias_of
from ontrain.model.quantizing.narrow_weights import narrowed_weights, with_narrow_weights
from ontrain.model.storing.ranges import divisors
from ontrain.model.storing.weights import BIAS_CODES
from ontrain.ops import op_of

_log = logging.getLogger("ontrain")

_ACTIVATIONS = {"int8": "int8", "int16x8": "int16"}
_ENDS = {"int8": ("int8", "uint8", "float32"), "int16x8": ("int16", "float32")}  # the first is the default
_MOST_SAMPLES, _MOST_COMPARED = 512, 128
_ROOM_IN_INT16 = 2  # for inputs that the samples do not show: it costs one bit of sixteen
_WORTH_FLOAT = 0.7  # the share of the error that must remain, at most, for operators to be left in float
_MOST_ERROR = 0.5  # of the outputs' size
_STALE = 1.5  # times the error of measured ranges, beyond which trained ones no longer suit the weights

Ranges = Mapping[str, tuple[float, float]]  # by tensor name


@frozen
class Scheme:
    """An export's options for a type that is smaller than float32."""

    dtype: str
    ends: str | None = None
    integer_only: bool = False

    def __post_init__(self) -> None:
        assert self.dtype in NARROW_TYPES
        if self.dtype not in _ENDS and (self.ends is not None or self.integer_only):
            raise OptionError(f'ends and integer_only are for dtype "int8" or "int16x8", not {self.dtype!r}')
        if self.ends is not None and self.ends not in _ENDS[self.dtype]:
            raise OptionError(
                f"the ends of an {self.dtype} file are {' or '.join(_ENDS[self.dtype])}, not {self.ends!r}"
            )


def quantized(model: Model, scheme: Scheme, samples: Invocations | None, trained: Ranges | None = None) -> bytes:
    """`model` is a whole float32 file. It may have been `trained` with these ranges, and kernels rounded to nearest."""
    model.network.check_static()
    samples = samples and samples.at_most(_MOST_SAMPLES)
    if scheme.dtype in _ACTIVATIONS:
        if samples is None:
            raise DataError(
                f"an {scheme.dtype} file needs the ranges of its tensors: pass some inputs as calibration=x"
            )
        return _Quantizer(model, scheme, samples, trained).best()
    if samples is None:
        return with_narrow_weights(model, scheme.dtype, {})
    moments = calibrate(model, (), narrowed_weights(model, scheme.dtype), samples).moments
    data, judge = with_narrow_weights(model, scheme.dtype, moments), _Judge(model, samples)
    judge.accept(judge.error(data), scheme.dtype)
    return data


def check_forms(model: Model, scheme: Scheme) -> set[Operator]:
    """The operators that can compute on codes. This takes no samples, so a command can ask before it trains."""
    if scheme.dtype not in _ACTIVATIONS:
        return set()
    coded = integer_forms.integer_operators(model.network, _ACTIVATIONS[scheme.dtype])
    _check_left(model, scheme, coded)
    return coded


def _left_in_float(model: Model, coded: Collection[Operator]) -> str:
    left = {each.kind: each for each in reversed([*integer_forms.float_operators(model.network)]) if each not in coded}
    return ", ".join(map(str, sorted(left.values(), key=lambda operator: operator.index)))


def _check_left(model: Model, scheme: Scheme, coded: Collection[Operator]) -> None:
    if scheme.integer_only and (left := _left_in_float(model, coded)):
        raise UnsupportedModelError(f"these have no {scheme.dtype} form: {left}. Without integer_only they stay float")


class _Error(NamedTuple):
    """How far a file's outputs are from the float model's, as a share of their size."""

    mean: float
    worst: float  # beyond half of the output's own step


class _Judge:
    def __init__(self, model: Model, samples: Invocations) -> None:
        self._model, self._samples, graph = model, samples.at_most(_MOST_COMPARED), model.network.graph
        self._axes = {
            n: -1 for n in computable(graph).intersection(graph.outputs) if graph.tensors[n].dtype == "float32"
        }
        self._wanted = self._version(model).rows(self._axes, self._samples, rounding=False, only_clipping=False)

    def _version(self, model: Model) -> Version:
        numbers = dict(zip(self._model.network.graph.outputs, model.network.graph.outputs, strict=True))
        return Version(model, source_weights(model.network), numbers)

    def error(self, data: bytes) -> _Error:
        version = self._version(self._model.reloaded(data))
        got, excess, shares = version.rows(self._axes, self._samples, rounding=True, only_clipping=False), [0.0], [0.0]
        for number, wanted in self._wanted.items():
            if np.isfinite(wanted).all():
                error, scale = float(size(got[number] - wanted)), max(float(size(wanted)), 1e-30)
                excess.append((error - version.step(number) / 2) / scale)
                shares.append(error / scale)
        return _Error(sum(shares) / max(len(shares) - 1, 1), max(excess))

    def accept(self, error: _Error, dtype: str) -> None:
        if error.worst > _MOST_ERROR:
            others = [each for each in ("int16x8", "dynamic", "float32") if each != dtype]
            raise ModelError(
                f"nothing was written, since an output of the {dtype} file would be {error.worst:.0%} off the float "
                f"model. Train with quantization_aware=True, or export as {' or '.join(others)}"
            )
        _log.info(
            f"on {self._samples.count} samples, the {dtype} file's outputs are {error.mean:.1%} off the float ones"
        )


class _Quantizer:
    """It tries whole ranges and clipped ones, and a norm's variance in float, and keeps the file that is nearest.

    Ranges that were trained with come first: the weights have learned to make up for those grids and no others.
    """

    def __init__(self, model: Model, scheme: Scheme, samples: Invocations, trained: Ranges | None) -> None:
        self._model, self._scheme, self._dtype, self._trained = model, scheme, _ACTIVATIONS[scheme.dtype], trained
        self._file, self._coded, self._samples = model.network.stored, check_forms(model, scheme), samples
        ends = [
            number for number in self._file.inputs + self._file.outputs if number in computable(model.network.graph)
        ]
        self._ends = [number for number in ends if self._file.tensors[number].dtype == "float32"]
        self._values, self._moments = self._calibration()
        unbounded = {number for number, each in self._values.items() if not math.isfinite(each.high - each.low)}
        self._coded = {each for each in self._coded if unbounded.isdisjoint(each.inputs + each.outputs)}
        self._ends = [number for number in self._ends if number not in unbounded]
        _check_left(model, scheme, self._coded)

    def _calibration(self) -> Calibration:
        groups = integer_forms.sharing_groups(self._file, self._coded)
        tensors = dict.fromkeys([*self._ends, *(number for group in groups for number in group)])
        constants = {n: data for n in tensors if (data := self._file.tensors[n].data) is not None}
        layers = {each.index for each in self._coded if op_of(each.kind).adds_bias and self._trained is None}
        kernels = [each for each in self._model.network.weights if each.layer in layers and not each.is_bias]
        found = calibrate(self._model, (n for n in tensors if n not in constants), kernels, self._samples)
        for number, data in constants.items():
            found.values[number] = Values(float(data.min(initial=0)), float(data.max(initial=0)), np.zeros(0))
        return found

    def best(self) -> bytes:
        judge, coded = _Judge(self._model, self._samples), self._coded
        rules = [self._whole, self._clipped] if self._dtype == "int8" else [self._whole]
        rules += [self._as_trained] * bool(self._trained)
        choices = [self._forms(coded, rule) for rule in rules]
        kernels = self._kernels(choices)
        tried = [self._tried(judge, coded, forms, kernels) for forms in choices]
        chosen = tried.index(min(tried))
        if self._trained and tried[-1][0].mean <= _STALE * tried[chosen][0].mean:
            chosen = -1
        error, data = tried[chosen]
        delicate = divisors(self._file)
        fewer = {each for each in coded if delicate.isdisjoint(each.inputs + each.outputs)}
        if fewer != coded and not self._scheme.integer_only:
            other_error, other = self._tried(judge, fewer, self._forms(fewer, rules[chosen]), kernels)
            if other_error.mean < _WORTH_FLOAT * error.mean:
                error, data, coded = other_error, other, fewer
        judge.accept(error, self._scheme.dtype)
        if left := _left_in_float(self._model, coded):
            _log.info(f"these kinds of operator stay in float32, between conversions: {left}")
        return data

    def _tried(
        self, judge: _Judge, coded: Collection[Operator], forms: Mapping[int, Form], kernels: Mapping[int, CodedKernel]
    ) -> tuple[_Error, bytes]:
        ends = self._scheme.ends or _ENDS[self._scheme.dtype][0]
        data = IntegerFile(self._model, coded, forms, kernels).to_bytes(ends)
        return judge.error(data), data

    def _whole(self, tensors: list[int]) -> tuple[float, float]:
        return whole_range([self._values[number] for number in tensors])

    def _clipped(self, tensors: list[int]) -> tuple[float, float]:
        return clipped_range([self._values[number] for number in tensors], 255)

    def _as_trained(self, tensors: list[int]) -> tuple[float, float]:
        found = self._trained or {}
        lows, highs = zip(*(found.get(self._file.tensors[n].name) or self._whole([n]) for n in tensors), strict=True)
        return min(lows), max(highs)

    def _forms(self, coded: Collection[Operator], rule: Callable[[list[int]], tuple[float, float]]) -> dict[int, Form]:
        file, groups = self._file, integer_forms.sharing_groups(self._file, coded)
        grouped = {number for group in groups for number in group}
        forms: dict[int, Form] = {}
        for group in [*groups, *([number] for number in self._ends if number not in grouped)]:
            makers = {number: maker for number in group if (maker := file.producers.get(number)) in coded and maker}
            sources = [n for n in group if n not in makers or not integer_forms.copies_codes(makers[n])]
            fixed = {self._fixed_form(number, makers.get(number)) for number in sources}
            is_exact = any(
                n in self._ends or file.tensors[n].data is not None for n in group
            )  # an answer is no outlier
            span = self._whole(sources) if is_exact else rule(sources)
            form = fixed.pop() if len(fixed) == 1 else None
            forms |= dict.fromkeys(group, form or self._covering(*span))
        return forms

    def _fixed_form(self, number: int, maker: Operator | None) -> Form | None:
        if maker and (grid := integer_forms.fixed_grid(maker, self._dtype)):
            return Form.of(self._dtype, grid)
        pixels = self._model.conventions.input_range
        if pixels is None or self._dtype != "int8" or number != self._file.inputs[picture_inputs(self._file)[0]]:
            return None
        low, high = float(np.min(pixels[0])), float(np.max(pixels[1]))
        is_even = np.ptp(pixels[0]) == np.ptp(pixels[1]) == 0 and low <= 0 < high
        if self._scheme.ends == "uint8" and not is_even:
            raise OptionError(
                "apps give a uint8 input the pixel bytes, which one scale cannot turn into this model's range of pixel "
                'values: give ends="int8" or "float32"'
            )
        return self._covering(min(low, 0), max(high, 0))

    def _covering(self, low: float, high: float) -> Form:
        if low == high:  # no sample says anything of it, and runtimes bound the ratios between an operator's scales
            high = 1.0
        if self._dtype == "int8":
            return Form.of("int8", covering(np.array([low]), np.array([high]), "int8"))
        return Form.of(
            "int16", symmetric(max(_ROOM_IN_INT16 * max(-low, high) / CODE_RANGES["int16"][1], SMALLEST_SCALE))
        )

    def _kernels(self, choices: Collection[Mapping[int, Form]]) -> dict[int, CodedKernel]:
        """By layer. Every bias fits its type with any of the `choices` of forms."""
        layers: dict[tuple[int, int], list[Operator]] = {}
        for layer in (each for each in self._file.operators if each in self._coded and op_of(each.kind).adds_bias):
            slots = op_of(layer.kind).weights
            layers.setdefault((layer.inputs[slots.kernel], slots.channel_axis), []).append(layer)
        names = {use: weight.name for weight in self._model.network.weights for use in weight.uses}
        kernels: dict[int, CodedKernel] = {}
        for (number, axis), users in layers.items():
            slots, values = op_of(users[0].kind).weights, self._file.tensors[number].data
            assert values is not None
            if self._trained is not None:
                values = dequantize(*coded_kernel(values, axis)[:2])
            room = BIAS_CODES[BIAS_TYPE[self._dtype]]
            needs = (
                np.abs(bias_of(self._model, each)) / (room * forms[each.inputs[slots.input]].scale)
                for each in users
                for forms in choices
            )
            least = np.max(np.broadcast_arrays(*needs), 0)
            moments = self._moments.get(names.get((users[0].index, slots.kernel), "")) if len(users) == 1 else None
            kernels |= dict.fromkeys((each.index for each in users), coded_kernel(values, axis, moments, least, True))
        return kernels
