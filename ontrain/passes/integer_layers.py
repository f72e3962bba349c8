"""Has the large frozen layers of an 8-bit file multiply its codes, as its runtime does."""

from collections.abc import Mapping
from dataclasses import replace

from ontrain.graph import Graph, Operator, Tensor, computed_from
from ontrain.graph.quantization import CODE_RANGES, has_one_range
from ontrain.kernels.calls.coding import Coded, Grid
from ontrain.kernels.calls.integer_products import DEEPEST
from ontrain.kernels.target import Target
from ontrain.ops import OPS, Node, ProductLayer
from ontrain.ops.common.products import W, X
from ontrain.ops.depthwise import DepthwiseConv2D
from ontrain.ops.integer_layers import coded_filters
from ontrain.passes.dependence import random_results

LEAST_MULTIPLICATIONS = 2**19  # for one sample: a smaller layer gains too little to be worth rounding
_BYTES = ("int8", "uint8")
_WIDEST_VECTOR = 16
_PRODUCT, _DEPTHWISE = "INTEGER_PRODUCT", "INTEGER_DEPTHWISE"


def with_integer_layers(graph: Graph, file: Graph, unchanged: Mapping[str, Tensor], target: Target) -> Graph:
    """`graph` is prepared. `unchanged` has the stored tensor of each weight that keeps the file's values.

    The file's ranges hold only for what is computed from those alone.
    """
    changed = [n for n, tensor in enumerate(graph.tensors) if tensor.weight and tensor.weight not in unchanged]
    frozen = computed_from(graph, graph.inputs) - computed_from(graph, [*changed, *random_results(graph)])
    stored, tensors = {each.index: each for each in file.operators}, list(graph.tensors)
    made: dict[Operator, Operator] = {}
    for operator in graph.operators:
        if operator.outputs[0] in frozen and (forms := _forms(operator, stored.get(operator.index), file)):
            made[operator] = _on_codes(operator, forms, unchanged, tensors)
    for number, maker in graph.producers.items():
        readers = graph.consumers[number]
        is_private = len(readers) == 1 and readers[0].inputs[X] == number and number not in graph.outputs
        if is_private and maker in made and (reader := readers[0]) in made:
            made[maker], made[reader] = _passing_codes(made[maker], made[reader], tensors, target)
    operators = (each if _gains_nothing(made.get(each, each)) else made.get(each, each) for each in graph.operators)
    return replace(graph, tensors=tuple(tensors), operators=tuple(operators))


def weights_left_out(before: Graph, after: Graph) -> set[str]:
    """The kernels whose real values nothing reads any more."""

    def read(graph: Graph) -> set[str]:
        used = (tensor for n, tensor in enumerate(graph.tensors) if graph.consumers[n] or n in graph.outputs)
        return {tensor.weight for tensor in used if tensor.weight}

    return read(before) - read(after)


def _forms(operator: Operator, original: Operator | None, file: Graph) -> tuple[Coded, Coded] | None:
    """Of a layer's input and result, if both are bytes in the file and its activation at most clamps."""
    if original is None or original.kind != operator.kind or not isinstance(OPS[operator.kind], ProductLayer):
        return None
    source, result = (_grid(file.tensors[number]) for number in (original.inputs[X], original.outputs[0]))
    is_whole = operator.outputs == original.outputs or "clamp" in operator.options
    return (Coded(source), Coded(result)) if source and result and is_whole else None


def _grid(tensor: Tensor) -> Grid | None:
    if tensor.dtype not in _BYTES or not has_one_range(tensor):
        return None
    assert tensor.quantization is not None
    scale, zero_point = float(tensor.quantization.scale[0]), int(tensor.quantization.zero_point[0])
    low, high = (code - zero_point for code in CODE_RANGES[tensor.dtype])
    return Grid(scale, low, high) if 2**-30 < scale < 2**30 and low <= 0 <= high else None


def _on_codes(
    operator: Operator, forms: tuple[Coded, Coded], unchanged: Mapping[str, Tensor], tensors: list[Tensor]
) -> Operator:
    """The operator as it is, unless it has an integer form. Both of its ends hold real values so far."""
    op, node = OPS[operator.kind], Node(operator, tensors)
    assert isinstance(op, ProductLayer)
    options = {"forms": forms, "clamp": node.option("clamp", None)}
    if isinstance(op, DepthwiseConv2D) and node.shape(W)[3] == node.shape(X)[3]:
        return replace(operator, kind=_DEPTHWISE, options={**options, "window": op.window(node)})
    window = op.as_convolution(node)
    if window is None or (kernel := unchanged.get(node.input(W).weight or "")) is None or not _suits(node, kernel):
        return operator
    tensors.append(kernel)
    inputs = (operator.inputs[X], len(tensors) - 1, *operator.inputs[W + 1 :])
    return replace(operator, kind=_PRODUCT, inputs=inputs, options={**options, "window": window})


def _suits(node: Node, kernel: Tensor) -> bool:
    grid = kernel.quantization
    if grid is None or kernel.data is None or kernel.data.dtype.name not in _BYTES or kernel.shape != node.shape(W):
        return False
    (lowest, highest), depth = CODE_RANGES[kernel.dtype], kernel.size // kernel.shape[0]
    is_by_filter = len(grid.scale) == 1 or grid.axis == 0
    has_zero = lowest <= grid.zero_point.min() and grid.zero_point.max() <= highest
    return is_by_filter and has_zero and depth <= DEEPEST and node.output().size * depth >= LEAST_MULTIPLICATIONS


def _passing_codes(
    maker: Operator, reader: Operator, tensors: list[Tensor], target: Target
) -> tuple[Operator, Operator]:
    """The two, with codes in the tensor between them if one is depthwise and the other a product."""
    number = maker.outputs[0]
    if {maker.kind, reader.kind} != {_PRODUCT, _DEPTHWISE} or tensors[number].shape[-1] % _WIDEST_VECTOR:
        return maker, reader
    (source, result), (taken, given), w = maker.options["forms"], reader.options["forms"], reader.options["window"]
    if reader.kind == _DEPTHWISE:
        form, fits = Coded(result.grid, 4), result.grid.low == 0  # its border of zeros must be zeros
    else:
        form = Coded(result.grid, coded_filters(tensors[reader.inputs[W]]).per_word(target))
        is_plain = (w.taps_y, w.taps_x, w.top, w.left) == (1, 1, 0, 0) and w.channels == tensors[number].shape[-1]
        fits = is_plain and (w.out_height - 1) * w.stride_y < w.height and (w.out_width - 1) * w.stride_x < w.width
    if not fits or result.grid != taken.grid:
        return maker, reader
    *places, channels = tensors[number].shape
    tensors[number] = replace(tensors[number], shape=(*places, channels // form.per_word))
    return (
        replace(maker, options={**maker.options, "forms": (source, form)}),
        replace(reader, options={**reader.options, "forms": (form, given)}),
    )


def _gains_nothing(operator: Operator) -> bool:
    return operator.kind == _DEPTHWISE and not any(form.per_word for form in operator.options["forms"])
