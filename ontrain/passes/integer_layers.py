"""Has the large frozen layers of an 8-bit file multiply its codes, as its runtime does."""

from collections.abc import Mapping
from dataclasses import replace

from ontrain.graph import Graph, Operator, Tensor, computed_from
from ontrain.graph.quantization import CODE_RANGES, has_one_range
from ontrain.kernels.calls.integer_products import DEEPEST, Grid
from ontrain.ops import OPS, Node, ProductLayer
from ontrain.ops.common.products import W, X

_BYTES = ("int8", "uint8")
LEAST_MULTIPLICATIONS = 2**19  # for one sample: a smaller layer gains too little to be worth rounding


def with_integer_layers(graph: Graph, file: Graph, unchanged: Mapping[str, Tensor]) -> Graph:
    """`graph` is prepared. `unchanged` has the stored tensor of each weight that keeps the file's values.

    The file's ranges hold only for what is computed from those alone.
    """
    changed = [n for n, tensor in enumerate(graph.tensors) if tensor.weight and tensor.weight not in unchanged]
    frozen = computed_from(graph, graph.inputs) - computed_from(graph, changed)
    stored, tensors, operators = {each.index: each for each in file.operators}, list(graph.tensors), []
    for operator in graph.operators:
        op, original = OPS[operator.kind], stored.get(operator.index)
        if isinstance(op, ProductLayer) and operator.outputs[0] in frozen and _stands_for(operator, original):
            assert original is not None
            node = Node(operator, graph.tensors)
            kernel = unchanged.get(node.input(W).weight or "")
            grids = _grid(file.tensors[original.inputs[X]]), _grid(file.tensors[original.outputs[0]])
            if kernel and all(grids) and _suits(node, kernel) and (window := op.as_convolution(node)):
                tensors.append(kernel)
                options = {"window": window, "grids": grids, "clamp": node.option("clamp", None)}
                inputs = (operator.inputs[X], len(tensors) - 1, *operator.inputs[W + 1 :])
                operator = replace(operator, kind="INTEGER_PRODUCT", inputs=inputs, options=options)
        operators.append(operator)
    return replace(graph, tensors=tuple(tensors), operators=tuple(operators))


def weights_left_out(before: Graph, after: Graph) -> set[str]:
    """The kernels whose real values nothing reads any more."""

    def read(graph: Graph) -> set[str]:
        used = (tensor for n, tensor in enumerate(graph.tensors) if graph.consumers[n] or n in graph.outputs)
        return {tensor.weight for tensor in used if tensor.weight}

    return read(before) - read(after)


def _stands_for(operator: Operator, original: Operator | None) -> bool:
    """Not if an activation other than a clamp comes between it and the tensor that has the range."""
    if original is None or original.kind != operator.kind:
        return False
    return operator.outputs == original.outputs or "clamp" in operator.options


def _grid(tensor: Tensor) -> Grid | None:
    if tensor.dtype not in _BYTES or not has_one_range(tensor):
        return None
    assert tensor.quantization is not None
    scale, zero_point = float(tensor.quantization.scale[0]), int(tensor.quantization.zero_point[0])
    low, high = (code - zero_point for code in CODE_RANGES[tensor.dtype])
    return Grid(scale, low, high) if 2**-100 < scale < 2**100 and low <= 0 <= high else None


def _suits(node: Node, kernel: Tensor) -> bool:
    grid = kernel.quantization
    if grid is None or kernel.data is None or kernel.data.dtype.name not in _BYTES or kernel.shape != node.shape(W):
        return False
    lowest, highest = CODE_RANGES[kernel.dtype]
    is_by_filter = len(grid.scale) == 1 or grid.axis == 0
    depth = kernel.size // kernel.shape[0]
    is_large = node.output().size * depth >= LEAST_MULTIPLICATIONS
    return (
        is_by_filter
        and is_large
        and depth <= DEEPEST
        and lowest <= min(grid.zero_point) <= max(grid.zero_point) <= highest
    )
