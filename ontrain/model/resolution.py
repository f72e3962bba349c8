"""Another size of picture, for a convolutional network that ends in a global pool. No weight depends on that size."""

from collections.abc import Mapping
from dataclasses import replace

from ontrain.errors import ModelError, OptionError
from ontrain.graph import Graph, Operator, Shape, computed_from
from ontrain.model.source import Source
from ontrain.passes.prepare import check_supported
from ontrain.passes.real import to_real
from ontrain.passes.shapes import infer, infer_shapes

Windows = dict[int, tuple[int, int]]  # the new height and width of each global pool, by operator index


def at_resolution(source: Source, shapes: Mapping[int, Shape]) -> Source:
    """The file with these shapes for its numbered inputs. Operators, tensors and weights keep their numbers."""
    old = infer_shapes(to_real(source.graph, source.weights))
    sizes = " and ".join(f"{source.graph.tensors[n].name!r} {shape[1]} x {shape[2]}" for n, shape in shapes.items())
    try:
        check_supported(old)
        if any(operator.bodies for operator in source.graph.operators):
            raise ModelError("some operators have subgraphs, whose sizes are fixed")
        new, windows = _resized(old, shapes)
        if any(new.tensors[number].shape != old.tensors[number].shape for number in old.outputs):
            raise ModelError("its outputs would have other shapes")
    except ModelError as problem:
        raise OptionError(
            f"input_shapes= cannot make {sizes}: only a convolutional network that ends in a global pool can take "
            f"another resolution, and here {problem}"
        ) from None
    editor = source.editor()
    for number in computed_from(source.graph, shapes):
        if new.tensors[number].shape != old.tensors[number].shape:
            editor.set_shape(number, new.tensors[number].shape, source.graph.tensors[number].dynamic_axes)
    for index, (height, width) in windows.items():
        options = editor.operators[index].builtinOptions
        options.filterHeight, options.strideH, options.filterWidth, options.strideW = height, height, width, width
    resized = source.edited(editor.to_bytes(source.format))
    return replace(resized, path=source.path, new_head=source.new_head, head_keeps_rows=source.head_keeps_rows)


def _resized(old: Graph, shapes: Mapping[int, Shape]) -> tuple[Graph, Windows]:
    tensors, windows, varying = list(old.tensors), Windows(), computed_from(old, shapes)
    for number, tensor in enumerate(tensors):
        if number in varying:  # what was folded from a shape must be folded anew
            tensors[number] = replace(tensor, shape=shapes.get(number, tensor.shape), data=None)
    for operator in old.operators:
        if operator.outputs[0] in varying:
            if _is_global_pool(old, operator):
                _, height, width, _ = tensors[operator.inputs[0]].shape
                windows[operator.index] = height, width
                whole = {"filter_height": height, "stride_h": height, "filter_width": width, "stride_w": width}
                operator = replace(operator, options={**operator.options, **whole})
            infer(operator, tensors)
    return replace(old, tensors=tuple(tensors)), windows


def _is_global_pool(graph: Graph, operator: Operator) -> bool:
    if "filter_height" not in operator.options:
        return False
    (_, height, width, _), options = graph.tensors[operator.inputs[0]].shape, operator.options
    covers = options["filter_height"] >= height and options["filter_width"] >= width
    return covers and graph.tensors[operator.outputs[0]].shape[1:3] == (1, 1)
