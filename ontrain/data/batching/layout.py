"""Putting what the caller gave into the order and the shapes of a model's ports."""

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ontrain.data import values
from ontrain.data.arrays import Converted, NamedArrays, each, read
from ontrain.data.batching.batches import Batch
from ontrain.data.batching.port_arrays import any_array, as_input, as_target, as_weights, is_one_sample
from ontrain.data.described import Described
from ontrain.data.pixel_arrays import PixelInputs
from ontrain.data.ports import by_port
from ontrain.data.targets import Targets
from ontrain.errors import DataError
from ontrain.graph import Port, Shape

_SIGNATURE = operator.attrgetter("__class__", "shape", "dtype")


class Layout:
    """What a trainer takes: arrays for `inputs`, and targets for those of `all_outputs` that `expected` has.

    With `is_joint`, one loss function takes any number of target arrays. The labels in `weightless` get a weight of 0.
    `pixels` brings pictures to the model's range.
    """

    def __init__(
        self,
        inputs: Sequence[Port],
        all_outputs: Sequence[Port],
        expected: Mapping[int, Targets],
        is_joint: bool = False,
        pixels: PixelInputs | None = None,
        weightless: tuple[int, ...] = (),
    ) -> None:
        self.inputs, self._all_outputs, self._chosen = tuple(inputs), tuple(all_outputs), tuple(expected)
        self.expected, self.is_joint = tuple(expected.values()), is_joint
        self.outputs = tuple(each.output for each in self.expected)
        self._pixels, self._weightless = pixels, weightless
        # The kernels notice every other fault by themselves.
        is_quantized = any(port.quantization is not None for port in inputs)
        self._scans = is_quantized or any(each.need_scan for each in self.expected)
        self._ready: list[tuple[type, Shape, np.dtype]] | None = None

    def taking_voids_of(self, class_weight: Any) -> tuple["Layout", Any]:
        """A layout that takes the labels beyond the classes to which `class_weight` gives 0, and the other weights."""
        if not isinstance(class_weight, Mapping) or len(self.expected) > 1 or self.expected[0].are_free:
            return self, class_weight
        classes = range(max((2, *self.outputs[0].shape[-1:])))
        labels = tuple(
            int(key)
            for key, weight in class_weight.items()
            if isinstance(key, int | np.integer) and key not in classes and np.array_equal(weight, 0)
        )
        expected = {self._chosen[0]: dataclasses.replace(self.expected[0], void=self.expected[0].void + labels)}
        layout = Layout(self.inputs, self._all_outputs, expected, self.is_joint, self._pixels, labels)
        return layout, {key: weight for key, weight in class_weight.items() if key not in labels}

    def batch(self, x: Any, y: Any, sample_weight: Any = None) -> Batch:
        """All these samples as one batch. Arrays with the types and shapes of the last call's go straight through."""
        x, y = np.asarray(x) if type(x) is Described else x, np.asarray(y) if type(y) is Described else y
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
                    return Batch(inputs, targets)
        batch = self.in_memory(x, y, sample_weight)
        if self._scans or batch.weights is not None:
            self.check_values(batch)
        elif signature and list(map(id, batch.inputs + batch.targets)) == list(map(id, inputs + targets)):
            self._ready = signature
        return batch

    def passes_unchecked(self, batch: Batch) -> bool:
        """Whether arrays like this batch's now go straight through."""
        return batch.weights is None and list(map(_SIGNATURE, [*batch.inputs, *batch.targets])) == self._ready

    def in_memory(self, x: Any, y: Any, sample_weight: Any, copy: bool = False) -> Batch:
        """Like `arrange`, with lazy arrays read."""
        inputs, targets, weights = self.arrange(x, y, sample_weight)

        def whole(array: Any) -> np.ndarray:
            if isinstance(array, np.ndarray):
                return np.array(array) if copy else np.asarray(array)
            return read(array, np.arange(len(array)))

        return Batch(each(inputs, whole), each(targets, whole), each(weights, whole))

    def arrange(self, x: Any, y: Any, sample_weight: Any = None) -> tuple[list[Any], list[Any], Any]:
        """Inputs, targets and weights as lists in port order, with checked shapes and equal counts."""
        inputs, targets = self.arrange_inputs(x), self._arrange_targets(y)
        weights = None if sample_weight is None else self._arrange_weights(sample_weight)
        for what, arrays in (("targets", targets), ("sample weights", weights or ())):
            for array in arrays:
                if array is not None and len(array) != len(inputs[0]):
                    raise _unequal(len(inputs[0]), "inputs", len(array), what)
        if self._weightless and self.expected[0].are_labels(targets[0]):
            weights = [_without(self._weightless, targets[0], weights and weights[0])]
        return inputs, targets, weights

    def arrange_inputs(self, x: Any) -> list[Any]:
        if isinstance(x, list | tuple) and len(x) == len(self.inputs) == 1 and is_one_sample(x[0], self.inputs[0]):
            x = np.asarray(x[0])[None]
        inputs = []
        for port, array in zip(self.inputs, by_port(x, self.inputs, range(len(self.inputs)), "input"), strict=True):
            array = as_input(array if self._pixels is None else self._pixels.in_range(array, port), port)
            inputs.append(array)
            if len(array) != len(inputs[0]):
                raise _unequal(len(inputs[0]), f"samples of {self.inputs[0].name!r}", len(array), f"of {port.name!r}")
        return inputs

    def check_values(self, batch: Batch) -> None:
        """Raise a DataError that names the first bad sample. Lazy arrays and memory maps are passed over."""
        inputs, targets, weights = batch.inputs, batch.targets, batch.weights
        checks = [(array, values.for_input(port)) for port, array in zip(self.inputs, inputs or (), strict=False)]
        for slot, (expected, array) in enumerate(zip(self.expected, targets or (), strict=False)):
            given = weights[slot] if weights else None
            # Weights that are read later may excuse a target, which is then checked with them.
            if not expected.are_free and (given is None or type(given) is np.ndarray or self._weightless):
                bounds = expected.bounds(array)
                checks.append((array, bounds._replace(weights=given if type(given) is np.ndarray else None)))
        checks += [(array, values.FOR_WEIGHTS) for array in weights or ()]
        values.check([(array, bounds) for array, bounds in checks if type(array) is np.ndarray], batch.indices)

    def _arrange_targets(self, y: Any) -> list[Any]:
        if self.is_joint:
            if isinstance(y, Mapping):
                return NamedArrays([any_array(array, f"target {name!r}") for name, array in y.items()], list(y))
            several = isinstance(y, list | tuple) and all(len(getattr(array, "shape", ())) for array in y)
            return [] if y is None else [any_array(array, "the targets") for array in (y if several else [y])]
        if y is None:
            raise DataError("there are inputs but no targets: give y, or a stream of (x, y) batches")
        given = by_port(y, self._all_outputs, self._chosen, "target")
        return [as_target(*parts) for parts in zip(given, self.expected, strict=True)]

    def _arrange_weights(self, sample_weight: Any) -> list[Any]:
        if any(each.are_free for each in self.expected):
            raise DataError("a loss function is given no sample weights; pass them among its targets")
        several = isinstance(sample_weight, list | tuple) and all(
            array is None or len(getattr(array, "shape", ())) for array in sample_weight
        )
        if isinstance(sample_weight, Mapping) or several:
            given = by_port(sample_weight, self._all_outputs, self._chosen, "sample weight", optional=True)
        else:
            given = [sample_weight] * len(self.outputs)
        return [
            None if array is None else as_weights(array, expected)
            for array, expected in zip(given, self.expected, strict=True)
        ]


def _without(labels: tuple[int, ...], targets: Any, weights: Any) -> Converted:
    """Lazy weights, which are 0 for these labels."""

    def convert(chosen: np.ndarray, indices: np.ndarray) -> np.ndarray:
        kept = np.isin(chosen, labels, invert=True).astype(np.float32)
        return values.weighted(kept, None if weights is None else read(weights, indices))

    return Converted(targets, max(targets.shape[1:], () if weights is None else weights.shape[1:], key=len), convert)


def _unequal(count: int, what: str, other_count: int, other: str) -> DataError:
    return DataError(
        f"there are {count} {what} but {other_count} {other}: sample {min(count, other_count)} is incomplete"
    )
