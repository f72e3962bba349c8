"""The options of `load`: cutting a graph at inner tensors, and giving sizes to its dynamic axes."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ontrain._text import close_matches
from ontrain.errors import OptionError
from ontrain.formats import limits
from ontrain.graph import Graph, Shape, Tensor, needed_for

Aliases = Mapping[int, tuple[str, ...]]


def is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _find(graph: Graph, aliases: Aliases, name: object, among: Iterable[int], what: str) -> int:
    known = [(label, n) for n in among for label in (graph.tensors[n].name, *aliases.get(n, ()))]
    matches = sorted({number for label, number in known if label == name})
    if len(matches) > 1:
        raise OptionError(f"{name!r} names several tensors; give one of their numbers instead: {matches}")
    if not matches:
        labels = [label for label, _ in known]
        close = labels if len(labels) <= 8 else [label for label in labels if str(name) in label][:3]
        close = close or close_matches(str(name), labels)
        hint = f"; try {' or '.join(map(repr, close))}" if close else ""
        raise OptionError(f"the model has no {what} named {name!r}{hint}")
    return matches[0]


def ending_at(graph: Graph, aliases: Aliases, outputs: Any) -> Graph:
    """The graph that ends at these tensors, given by name or number."""
    wanted = [outputs] if isinstance(outputs, str) or not isinstance(outputs, Iterable) else list(outputs)
    numbers = [
        int(name) if is_integer(name) else _find(graph, aliases, name, graph.producers, "computed tensor")
        for name in wanted
    ]
    if not numbers or len(set(numbers)) < len(numbers):
        raise OptionError("outputs= must name at least one tensor, and each only once")
    for number in numbers:
        if number not in graph.producers:
            raise OptionError(f"outputs= names tensor {number}, which no operator computes")
    return Graph(graph.tensors, needed_for(graph.operators, numbers), graph.inputs, tuple(numbers))


def with_input_shapes(graph: Graph, aliases: Aliases, shapes: Any) -> Graph:
    tensors = list(graph.tensors)
    for number, shape in _by_input(graph, aliases, shapes).items():
        tensors[number] = _resized(tensors[number], shape)
    return Graph(tuple(tensors), graph.operators, graph.inputs, graph.outputs)


def other_resolutions(graph: Graph, aliases: Aliases, shapes: Any) -> dict[int, Shape]:
    """The whole shapes of the inputs that are given another height or width than the file has fixed."""
    found: dict[int, Shape] = {}
    for number, given in _by_input(graph, aliases, shapes).items():
        tensor = graph.tensors[number]
        if len(tensor.shape) == 4 and not any(tensor.dynamic_axes):
            shape = _resized(tensor, given, opened=(1, 2)).shape
            found |= {number: shape} if shape != tensor.shape else {}
    return found


def _by_input(graph: Graph, aliases: Aliases, shapes: Any) -> dict[int, Any]:
    """`shapes` is a dict by name, a list in the file's order, or the one input's shape."""
    if isinstance(shapes, Mapping):
        chosen = {_find(graph, aliases, name, graph.inputs, "input"): shape for name, shape in shapes.items()}
    elif isinstance(shapes, list | tuple):
        listed = shapes if any(isinstance(shape, list | tuple) for shape in shapes) else [shapes]
        if len(listed) != len(graph.inputs):
            raise OptionError(f"input_shapes= has {len(listed)} shapes, and the model has {len(graph.inputs)} inputs")
        chosen = {number: shape for number, shape in zip(graph.inputs, listed, strict=True) if shape is not None}
    else:
        raise OptionError(f"input_shapes= is a dict by name, a list of shapes or one shape, not {shapes!r}")
    return chosen


def open_shape(tensor: Tensor) -> tuple[int | None, ...]:
    """With None for each dynamic axis."""
    return tuple(None if axis in tensor.dynamic_axes else size for axis, size in enumerate(tensor.shape))


def _resized(tensor: Tensor, given: Any, opened: Iterable[int] = ()) -> Tensor:
    misfit = OptionError(f"input_shapes= gives {given!r} for {tensor.name!r}, whose shape is {open_shape(tensor)}")
    rank = len(tensor.shape)
    if not isinstance(given, list | tuple) or len(given) not in (rank, rank - 1):
        raise misfit
    shape, dynamic = list(tensor.shape), {*tensor.dynamic_axes, *opened}
    for axis, size in enumerate(given, start=rank - len(given)):
        if size is None or (is_integer(size) and size == -1):
            continue
        if not is_integer(size) or size < 1 or (axis not in dynamic and size != shape[axis]):
            raise misfit
        if axis > 0 or rank == 1:  # a dynamic batch stays so
            shape[axis] = int(size)
            dynamic.discard(axis)
    resized = replace(tensor, shape=tuple(shape), dynamic_axes=tuple(sorted(dynamic)))
    if resized.size > limits.TENSOR_ELEMENTS:
        raise OptionError(f"input_shapes= makes {tensor.name!r} larger than {limits.TENSOR_ELEMENTS:,} elements")
    return resized
