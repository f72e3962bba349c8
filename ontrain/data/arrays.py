"""Fitting the caller's arrays to a model's inputs and outputs."""

import copy
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ontrain.data import values
from ontrain.data.described import Described
from ontrain.data.given import any_array, batch_shape, is_one_sample, squeezed, unequal
from ontrain.data.ports import position_of
from ontrain.errors import DataError
from ontrain.graph import Port, Shape

Arrays = list[np.ndarray]
Weights = list[np.ndarray | None] | None
_SIGNATURE = operator.attrgetter("__class__", "shape", "dtype")


@dataclass(frozen=True, eq=False)
class Quantized:
    """Marks an array as the raw codes of a quantized input or output. Others hold real values, or a picture's bytes."""

    codes: Any


class NamedArrays(list[Any]):
    """Targets for the user's own loss that came as a dict, and go back to it as one."""

    def __init__(self, arrays: Sequence[Any], names: Sequence[Any]) -> None:
        super().__init__(arrays)
        self.names = names


class Converted:
    """A lazy array: `source`, with `convert(values, indices)` applied to the samples that are read."""

    def __init__(self, source: Any, shape: Shape, convert: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> None:
        self.shape, self.dtype = (len(source), *shape), np.dtype(np.float32)
        self.varies, self.jitter = varies(source), getattr(source, "jitter", None)
        self._source, self._convert = source, convert

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return self._convert(read(self._source, indices), indices)

    def augmented(self, indices: np.ndarray, seed: int) -> np.ndarray:
        return self._convert(read(self._source, indices, seed), indices)


def varies(array: Any) -> bool:
    """Whether training sees other values in each epoch."""
    return hasattr(array, "augmented") and bool(getattr(array, "varies", True))


def read(array: Any, indices: np.ndarray, seed: int | None = None) -> np.ndarray:
    """Some samples of an array or a lazy array; with a seed, as training should see them."""
    if isinstance(array, np.ndarray):
        return np.asarray(array[indices])
    if seed is not None and hasattr(array, "augmented"):
        chosen = np.asarray(array.augmented(indices, seed))
    elif hasattr(array, "__array__"):  # HDF5 data sets take rising indices only
        rising, positions = np.unique(indices, return_inverse=True)
        chosen = np.asarray(array[rising])
        chosen = chosen[positions] if chosen.shape[:1] == rising.shape else chosen
    else:
        chosen = np.asarray(array[indices])
    # A lazy array is the caller's code, and kernels trust shapes.
    shape = (len(indices), *array.shape[1:])
    if chosen.shape != shape or (chosen.dtype.kind not in "biuf" and chosen.dtype != array.dtype):
        raise DataError(f"{type(array).__name__} gave {chosen.dtype} values shaped {chosen.shape}, not {shape}")
    return chosen


def plain(value: Any) -> Any:
    """A table's rows as the bare array that the short ways through a step ask for."""
    return np.asarray(value) if type(value) is Described else value


def is_array(value: Any) -> bool:
    return isinstance(value, Quantized) or hasattr(value, "shape")


class Layout:
    """What a trainer takes: arrays for `inputs`, and targets for those of `all_outputs` that `rules` has.

    An output's rule is "classes" (a loss over its last axis), "binary" (targets from 0 to 1), "values", or "free"
    (any array, for the user's own loss). With `free`, one such loss takes any number of target arrays.
    `ignored` has, for each of these outputs, the labels that its loss leaves out.
    """

    def __init__(
        self,
        inputs: Sequence[Port],
        all_outputs: Sequence[Port],
        rules: Mapping[int, str],
        free: bool = False,
        ignored: Sequence[tuple[int, ...]] = (),
    ) -> None:
        self.inputs, self._all_outputs, self._chosen = tuple(inputs), tuple(all_outputs), tuple(rules)
        self.outputs = tuple(all_outputs[position] for position in rules)
        self.rules, self.free = tuple(rules.values()), free
        self.ignored = tuple(ignored) or ((),) * len(self.rules)
        self._weightless: tuple[int, ...] = ()  # labels that `arrange` gives a weight of 0
        self.adapt: Callable[[Port, Any], Any] = lambda port, given: given  # sees each input before it is checked
        # The kernels notice every other fault by themselves.
        self._scans = "binary" in self.rules or any(port.quantization is not None for port in inputs)
        self._ready: list[tuple[type, Shape, np.dtype]] | None = None

    def taking_voids_of(self, class_weight: Any) -> tuple["Layout", Any]:
        """A layout that takes the labels beyond the classes to which `class_weight` gives 0, and the other weights."""
        if not isinstance(class_weight, Mapping) or len(self.rules) > 1 or self.rules[0] == "free":
            return self, class_weight
        classes = range(max((2, *self.outputs[0].shape[-1:])))
        labels = tuple(
            int(key)
            for key, weight in class_weight.items()
            if isinstance(key, int | np.integer) and key not in classes and np.array_equal(weight, 0)
        )
        layout = copy.copy(self)
        layout._weightless, layout.ignored = labels, (self.ignored[0] + labels,)
        return layout, {key: weight for key, weight in class_weight.items() if key not in labels}

    def batch(self, x: Any, y: Any, sample_weight: Any = None) -> tuple[Arrays, Arrays, Weights]:
        """One step's arrays. Those with the types and shapes of the last call's go straight through."""
        x, y = plain(x), plain(y)
        inputs = [x] if type(x) is np.ndarray else list(x) if type(x) is tuple else x
        targets = [y] if type(y) is np.ndarray else list(y) if type(y) is tuple else y
        signature = None
        if sample_weight is None and type(inputs) is list and type(targets) is list:
            try:
                signature = list(map(_SIGNATURE, inputs + targets))
            except AttributeError:
                pass
            else:
                if signature == self._ready and len(inputs) == len(self.inputs):
                    return inputs, targets, None
        fitted_inputs, fitted_targets, weights = self.in_memory(x, y, sample_weight)
        if self._scans or weights is not None:
            self.check_values(fitted_inputs, fitted_targets, weights)
        elif signature and list(map(id, fitted_inputs + fitted_targets)) == list(map(id, inputs + targets)):
            self._ready = signature
        return fitted_inputs, fitted_targets, weights

    def passes_unchecked(self, inputs: Arrays, targets: Arrays) -> bool:
        """Whether `batch` now lets arrays like these straight through."""
        return list(map(_SIGNATURE, [*inputs, *targets])) == self._ready

    def in_memory(self, x: Any, y: Any, sample_weight: Any, copy: bool = False) -> tuple[Arrays, Arrays, Weights]:
        """Like `arrange`, with lazy arrays read."""
        inputs, targets, weights = self.arrange(x, y, sample_weight)

        def whole(array: Any) -> np.ndarray:
            if isinstance(array, np.ndarray):
                return np.array(array) if copy else np.asarray(array)
            return read(array, np.arange(len(array)))

        return each(inputs, whole), each(targets, whole), each(weights, whole)

    def arrange(self, x: Any, y: Any, sample_weight: Any = None) -> tuple[list[Any], list[Any], Any]:
        """Inputs, targets and weights as lists in port order, with checked shapes and equal counts."""
        inputs, targets = self.arrange_inputs(x), self._arrange_targets(y)
        weights = None if sample_weight is None else self._arrange_weights(sample_weight)
        for what, arrays in (("targets", targets), ("sample weights", weights or ())):
            for array in arrays:
                if array is not None and len(array) != len(inputs[0]):
                    raise unequal(len(inputs[0]), "inputs", len(array), what)
        if self._weightless and (self.rules[0] == "binary" or not _has_classes(targets[0], self.outputs[0])):
            weights = [_without(self._weightless, targets[0], weights and weights[0])]
        return inputs, targets, weights

    def arrange_inputs(self, x: Any) -> list[Any]:
        if isinstance(x, list | tuple) and len(x) == len(self.inputs) == 1 and is_one_sample(x[0], self.inputs[0]):
            x = np.asarray(x[0])[None]
        arrays = []
        for port, given in zip(self.inputs, _by_port(x, self.inputs, range(len(self.inputs)), "input"), strict=True):
            what = f"input {port.name!r}"
            array = _real_array(self.adapt(port, given), what, port)
            if squeezed(array.shape[1:]) != squeezed(port.shape):
                hint = "; add a first axis for the samples" if is_one_sample(array, port) else ""
                raise DataError(f"{what} takes arrays shaped {batch_shape(port.shape)}, not {array.shape}{hint}")
            arrays.append(_reshaped(array, port.shape))
            if len(array) != len(arrays[0]):
                raise unequal(len(arrays[0]), f"samples of {self.inputs[0].name!r}", len(array), f"of {port.name!r}")
        return arrays

    def check_values(self, inputs: Any, targets: Any, weights: Any, indices: np.ndarray | None = None) -> None:
        """Raise a DataError that names the first bad sample. Lazy arrays and memory maps are passed over."""
        checks = [(array, values.for_input(port)) for port, array in zip(self.inputs, inputs or (), strict=False)]
        for slot, (port, rule, array) in enumerate(zip(self.outputs, self.rules, targets or (), strict=False)):
            given = weights[slot] if weights else None
            # Weights that are read later may excuse a target, which is then checked with them.
            if rule != "free" and (given is None or type(given) is np.ndarray or self._weightless):
                bounds = values.for_target(port, array.shape[1:] != port.shape, rule == "binary", self.ignored[slot])
                checks.append((array, bounds._replace(weights=given if type(given) is np.ndarray else None)))
        checks += [(array, values.FOR_WEIGHTS) for array in weights or ()]
        values.check([(array, bounds) for array, bounds in checks if type(array) is np.ndarray], indices)

    def _arrange_targets(self, y: Any) -> list[Any]:
        if self.free:
            if isinstance(y, Mapping):
                return NamedArrays([any_array(array, f"target {name!r}") for name, array in y.items()], list(y))
            several = isinstance(y, list | tuple) and all(len(getattr(array, "shape", ())) for array in y)
            return [] if y is None else [any_array(array, "the targets") for array in (y if several else [y])]
        if y is None:
            raise DataError("there are inputs but no targets: give y, or a stream of (x, y) batches")
        given = _by_port(y, self._all_outputs, self._chosen, "target")
        return [_target(*parts) for parts in zip(given, self.outputs, self.rules, strict=True)]

    def _arrange_weights(self, sample_weight: Any) -> list[Any]:
        if "free" in self.rules:
            raise DataError("a loss function is given no sample weights; pass them among its targets")
        several = isinstance(sample_weight, list | tuple) and all(
            array is None or len(getattr(array, "shape", ())) for array in sample_weight
        )
        if isinstance(sample_weight, Mapping) or several:
            given = _by_port(sample_weight, self._all_outputs, self._chosen, "sample weight", optional=True)
        else:
            given = [sample_weight] * len(self.outputs)
        return [
            None if array is None else _weight(array, port, rule)
            for array, port, rule in zip(given, self.outputs, self.rules, strict=True)
        ]


def each(arrays: Any, function: Callable[[Any], Any]) -> Any:
    """`function` applied to a list of arrays, keeping its Nones and its names."""
    if arrays is None:
        return None
    results = [None if array is None else function(array) for array in arrays]
    return NamedArrays(results, arrays.names) if type(arrays) is NamedArrays else results


def _by_port(given: Any, ports: Sequence[Port], chosen: Sequence[int], what: str, optional: bool = False) -> list[Any]:
    names = [ports[position].name for position in chosen]
    if isinstance(given, Mapping):
        found = {}
        for name, array in given.items():
            if (position := position_of(name, ports)) is None:
                raise DataError(f"there is no {what} called {name!r}; the names are {names}")
            if position in found:
                raise DataError(f"the {what} for {ports[position].name!r} is given twice")
            found[position] = array
        if not optional and (missing := [ports[position].name for position in chosen if position not in found]):
            raise DataError(f"the {what} for {missing[0]!r} is missing")
        return [found.get(position) for position in chosen]
    if isinstance(given, list | tuple):
        holds_arrays = all(
            each is None or isinstance(each, Quantized) or len(getattr(each, "shape", ())) for each in given
        )
        if len(given) == len(chosen) and (holds_arrays or len(chosen) > 1):
            return list(given)
        if len(given) == len(ports) and (holds_arrays or len(chosen) > 1):
            return [given[position] for position in chosen]
    if len(chosen) > 1:
        count = len(given) if isinstance(given, list | tuple) else 1
        raise DataError(f"expected {len(chosen)} {what} arrays, as a list or a dict, for {names}; got {count}")
    return [given]


def _real_array(given: Any, what: str, port: Port | None = None) -> Any:
    if isinstance(given, Quantized) and port is not None:
        return _dequantized(_real_array(given.codes, what), what, port)
    array = any_array(given, what)
    kind = np.dtype(array.dtype).kind
    if kind == "O" and isinstance(array, np.ndarray):  # as a table with columns of several types gives
        for sample, row in enumerate(array):
            if not all(isinstance(cell, int | float | np.integer | np.floating | np.bool_) for cell in np.ravel(row)):
                raise DataError(f"sample {sample} of {what} is not made of numbers: {str(row)[:60]!r}")
        return any_array(array.tolist(), what)
    if kind not in "biuf":
        raise DataError(f"{what}: expected real numbers, not {'text' if kind in 'SUT' else array.dtype}")
    return array


def _dequantized(codes: Any, what: str, port: Port) -> Any:
    if port.quantization is None:
        if port.dtype.startswith("float"):
            raise DataError(f"{what} is not quantized: pass its values without ontrain.Quantized")
        return codes
    scale, zero_point = np.float32(port.quantization.scale[0]), np.float32(port.quantization.zero_point[0])
    bounds = values.for_codes(what, port.dtype)

    def convert(chosen: np.ndarray, indices: np.ndarray) -> np.ndarray:
        values.check([(chosen, bounds)], indices)
        return (chosen.astype(np.float32) - zero_point) * scale

    return Converted(codes, tuple(codes.shape[1:]), convert)


def _target(given: Any, port: Port, rule: str) -> Any:
    what = f"the target for {port.name!r}"
    if rule == "free":
        return any_array(given, what)
    array = _real_array(given, what, port)
    has_classes = bool(port.shape) and port.shape[-1] > 1
    if squeezed(array.shape[1:]) == squeezed(port.shape):
        return _reshaped(array, port.shape)
    if has_classes and squeezed(array.shape[1:]) == squeezed(port.shape[:-1]):
        return _reshaped(array, port.shape[:-1])
    numbers = f", or {batch_shape(port.shape[:-1])} for class numbers" if has_classes else ""
    raise DataError(f"{what} must be shaped {batch_shape(port.shape)}{numbers}, not {array.shape}")


def _weight(given: Any, port: Port, rule: str) -> Any:
    what = f"the sample weights for {port.name!r}"
    array = _real_array(given, what)
    shapes = [port.shape[:rank] for rank in range(len(port.shape) + (rule != "classes"))] or [()]
    for shape in shapes:
        if squeezed(array.shape[1:]) == squeezed(shape):
            return _reshaped(array, shape)
    raise DataError(f"{what} must be shaped {' or '.join(map(batch_shape, shapes))}, not {array.shape}")


def _has_classes(targets: Any, port: Port) -> bool:
    """Whether there is a value for each of several classes, and not one label."""
    return tuple(targets.shape[1:]) == port.shape and port.shape[-1:] not in ((), (1,))


def _without(labels: tuple[int, ...], targets: Any, weights: Any) -> Converted:
    """Lazy weights, which are 0 for these labels."""

    def convert(chosen: np.ndarray, indices: np.ndarray) -> np.ndarray:
        kept = np.isin(chosen, labels, invert=True).astype(np.float32)
        return values.weighted(kept, None if weights is None else read(weights, indices))

    return Converted(targets, max(targets.shape[1:], () if weights is None else weights.shape[1:], key=len), convert)


def _reshaped(array: Any, shape: Shape) -> Any:
    """Only axes of size 1 come and go, so an ndarray is never copied."""
    if tuple(array.shape[1:]) == shape:
        return array
    if isinstance(array, np.ndarray):
        return array.reshape(len(array), *shape)
    return Converted(array, shape, lambda chosen, indices: chosen.reshape(len(indices), *shape))
