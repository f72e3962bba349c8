"""From a file's bytes to a graph whose every index and size has been checked."""

import contextlib
import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ontrain._arithmetic import ceil_div
from ontrain.errors import ModelError
from ontrain.formats import limits, schema, tflite
from ontrain.formats.options import table_name
from ontrain.formats.sparsity import stored_cells
from ontrain.graph import ABSENT, Graph, Operator, Quantization, Shape, Tensor, topological_order
from ontrain.graph.quantization import BIAS_TYPES, CODE_RANGES, PACKED_BITS
from ontrain.ops import op_of
from ontrain.passes.runtime_rules import as_litert_runs
from ontrain.passes.types import with_runtime_types

_NUMPY_TYPES = frozenset(
    {"bool", "float16", "float32", "float64", "complex64", "complex128"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)
_BODY_OPTIONS = ("decomposition_subgraph_index", "cond_subgraph_index", "body_subgraph_index", "init_subgraph_index")
_DEEPEST = 2  # bodies within bodies
_SPARSEST, _SMALL = 1000, 2**16  # a sparse tensor of more cells than the second stores one of the first at least
_DETAILS = {
    "CustomQuantization": "",  # runtimes go by the scales beside it
    "BlockwiseQuantization": "quantized in blocks",
    "MultiAxisQuantization": "quantized along several axes",
    "MXQuantization": "quantized in blocks",
}


def graph_of(model: Any, format: str, index: int = 0, is_main: bool = True) -> Graph:
    """One subgraph of an unpacked .tflite or .circle file. Constants are read-only views of the file's bytes.

    A constant that NumPy cannot show (strings, or values with an `encoding`) has no `data`. Codes of 4 or 2 bits are
    widened to int8, and a sparse tensor is made dense.
    """
    if not model.subgraphs:
        raise ModelError("the file holds no graph")
    if is_main:
        _check_references(model, format)
    graph = _flat_graph(model, format, index, is_main)
    return _with_bodies(graph, functools.cache(lambda number: _flat_graph(model, format, number)), len(model.subgraphs))


def _with_bodies(graph: Graph, subgraph: Callable[[int], Graph], count: int, depth: int = 0) -> Graph:
    """An operator whose subgraphs cannot be read gets none, and so cannot run."""

    @functools.cache
    def body(number: int) -> Graph:
        _check_index(number, count if depth < _DEEPEST else 0, "an operator", "subgraph")
        return _with_bodies(subgraph(number), subgraph, count, depth + 1)

    def whole(operator: Operator) -> Operator:
        with contextlib.suppress(ModelError):
            if numbers := [operator.options[name] for name in _BODY_OPTIONS if name in operator.options]:
                return replace(operator, bodies=tuple(map(body, numbers)))
        return operator

    return replace(graph, operators=tuple(map(whole, graph.operators)))


def _flat_graph(model: Any, format: str, index: int, is_main: bool = False) -> Graph:
    main = model.subgraphs[index]
    operands = sum(len(v) for op in main.operators for v in (op.inputs, op.outputs) if v is not None)
    limits.check(operands, limits.OPERANDS, "the number of operands")
    count = len(main.tensors)
    kinds = [schema.operator_kind(code) for code in model.operatorCodes]
    operators = [_operator(position, operator, kinds, count) for position, operator in enumerate(main.operators)]
    inputs, outputs = _ends(main.inputs, "input", count), _ends(main.outputs, "output", count)
    if is_main and not outputs:
        cause = (
            ": it holds tensors and no operator, as a file of adapter weights does" if count and not operators else ""
        )
        raise ModelError(f"the model has no output{cause}")
    if len(set(inputs)) < len(inputs):
        raise ModelError("the model lists one tensor as an input twice")
    computed = {*inputs, *(number for operator in operators for number in operator.outputs)}
    tensors = tuple(_tensor(n, tensor, model.buffers, n in computed) for n, tensor in enumerate(main.tensors))
    tensors = _with_quant_specs(_with_blocks(tensors, main.tensors, model.buffers), main.operators)
    graph = Graph(_with_signed_hybrids(tensors, operators), topological_order(operators), inputs, outputs)
    stored = {number for number, tensor in enumerate(main.tensors) if _is_stored(tensor, model.buffers)}
    _check_flow(graph, stored)
    return as_litert_runs(with_runtime_types(graph)) if format == "tflite" else graph


def describe(number: int, name: str) -> str:
    return f"tensor {number} ({name[:200]!r})"


def _check_references(model: Any, format: str) -> None:
    """What lies outside the main subgraph, which export follows too."""
    if format == "tflite" and model.version != schema.TFLITE_VERSION:
        raise ModelError(f"the file has schema version {model.version}, and runtimes read only {schema.TFLITE_VERSION}")
    for code in model.operatorCodes:
        if format == "tflite" and schema.builtin_code(code) < 0:
            raise ModelError(f"the file is a .tflite, but lists {schema.operator_kind(code)}, which only circle has")
    for entry in model.metadata:
        _check_index(entry.buffer, len(model.buffers), f"metadata {schema.text(entry.name)!r}", "buffer")
    for subgraph in model.subgraphs:
        for number, tensor in enumerate(subgraph.tensors):
            if tensor.buffer:
                _check_index(tensor.buffer, len(model.buffers), describe(number, schema.text(tensor.name)), "buffer")
        for index, operator in enumerate(subgraph.operators):
            _check_index(operator.opcodeIndex, len(model.operatorCodes), f"operator {index}", "operator code")
    for signature in model.signatureDefs:
        _check_index(signature.subgraphIndex, len(model.subgraphs), "a signature", "subgraph")
        count = len(model.subgraphs[signature.subgraphIndex].tensors)
        for entry in (signature.inputs or []) + (signature.outputs or []):
            _check_index(entry.tensorIndex, count, "a signature", "tensor")


def _check_index(index: int, count: int, owner: object, what: str) -> None:
    if not 0 <= index < count:
        raise ModelError(f"{owner} refers to {what} {index}, which is out of range: there are {count}")


def _ends(vector: Any, what: str, count: int) -> tuple[int, ...]:
    limits.check(0 if vector is None else len(vector), limits.OPERATORS, f"the number of {what}s")
    for number in (ends := tuple(schema.numbers(vector))):
        _check_index(number, count, f"an {what} of the model", "tensor")
    return ends


def _stored_bytes(tensor: Any, buffers: list[Any]) -> np.ndarray | None:
    data = buffers[tensor.buffer].data if buffers else None
    return data if data is not None and len(data) else None


def _is_stored(tensor: Any, buffers: list[Any]) -> bool:
    return bool(getattr(tensor, "externalBuffer", 0)) or _stored_bytes(tensor, buffers) is not None


def _encoding(tensor: Any) -> str:
    if tensor.compressionType:
        return "compressed"
    if getattr(tensor, "externalBuffer", 0):
        return "stored in an external buffer"
    if tensor.quantization is None or not tensor.quantization.detailsType:
        return ""
    return _DETAILS.get(tflite.name_of(tensor.quantization.details), "quantized in an unknown way")


def _tensor(number: int, tensor: Any, buffers: list[Any], computed: bool) -> Tensor:
    name = schema.text(tensor.name)
    label = describe(number, name)
    shape, dynamic_axes = _shape(tensor, label)
    dtype, raw, encoding = schema.type_name(tensor.type), _stored_bytes(tensor, buffers), _encoding(tensor)
    data = None
    if not (encoding or tensor.isVariable):
        if raw is not None and tensor.sparsity is not None:
            data = _dense_values(raw, tensor.sparsity, shape, dtype, label)
        elif raw is not None:
            data = _values(raw, shape, dtype, label)
        elif 0 in shape and not computed and dtype in _NUMPY_TYPES:
            data = np.zeros(shape, dtype)  # such as the shape of a scalar
    quantization = _quantization(tensor.quantization, shape, dtype, data, label)
    is_sparse = tensor.sparsity is not None
    encoding = encoding or ("sparse" if is_sparse and data is None else "")
    return Tensor(
        name, shape, dtype, data, quantization, dynamic_axes, bool(tensor.isVariable), encoding, None, is_sparse
    )


def _dense_values(raw: np.ndarray, sparsity: Any, shape: Shape, dtype: str, label: str) -> np.ndarray | None:
    if dtype not in _NUMPY_TYPES or math.prod(shape) > max(_SPARSEST * len(raw) // np.dtype(dtype).itemsize, _SMALL):
        return None
    try:
        cells = stored_cells(sparsity, shape, label)
    except ModelError:  # what comes before its reader may still be trained
        return None
    dense = np.zeros(shape, dtype)
    dense.reshape(-1)[cells] = _values(raw, cells.shape, dtype, label)
    return dense


def _with_blocks(tensors: tuple[Tensor, ...], stored: list[Any], buffers: list[Any]) -> tuple[Tensor, ...]:
    """The scales of a matrix whose rows are quantized in symmetric blocks are another tensor."""

    def readable(tensor: Tensor, table: Any) -> Tensor:
        details = table.quantization and table.quantization.details
        if tflite.name_of(details) != "BlockwiseQuantization" or not 0 <= details.scales < len(tensors):
            return tensor
        scales, block, raw = tensors[details.scales].data, details.blockSize, _stored_bytes(table, buffers)
        fits = len(tensor.shape) == 2 and block > 0 and not tensor.shape[1] % block and details.zeroPoints < 0
        if not fits or scales is None or scales.dtype != np.float16 or scales.size * block != tensor.size:
            return tensor
        is_codes = tensor.dtype in ("int8", *PACKED_BITS) and not schema.numbers(getattr(details, "blockShape", None))
        if raw is None or not is_codes or table.sparsity or table.compressionType or not np.isfinite(scales).all():
            return tensor
        grid = Quantization(scales.astype(np.float32).ravel(), np.broadcast_to(np.int64(0), scales.size), block=block)
        codes = _values(raw, tensor.shape, tensor.dtype, f"tensor {tensor.name!r}")
        return replace(tensor, data=codes, quantization=grid, encoding="")

    return tuple(map(readable, tensors, stored))


def _with_quant_specs(tensors: tuple[Tensor, ...], operators: list[Any]) -> tuple[Tensor, ...]:
    """A dense layer's `quant_spec` gives the codes of its kernel another meaning."""
    marked = list(tensors)
    for operator in operators:
        if schema.numbers(getattr(operator.builtinOptions, "quantSpec", None)):
            for number in schema.numbers(operator.inputs)[1:2]:
                if tensors[number].dtype != "float32":
                    marked[number] = replace(tensors[number], data=None, encoding="quantized by a quant_spec")
    return tuple(marked)


def _shape(tensor: Any, label: str) -> tuple[Shape, tuple[int, ...]]:
    for vector in (tensor.shape, tensor.shapeSignature):
        limits.check(0 if vector is None else len(vector), limits.RANK, f"the rank of {label}")
    sizes, signature = schema.numbers(tensor.shape), schema.numbers(tensor.shapeSignature)
    if min(sizes, default=0) < -1:
        raise ModelError(f"{label} has a negative dimension: {tuple(sizes)}")
    if len(signature) != len(sizes):
        signature = sizes
    shape = tuple(1 if size == -1 else size for size in sizes)
    limits.check(math.prod(size or 1 for size in shape), limits.TENSOR_ELEMENTS, f"the number of elements in {label}")
    return shape, tuple(axis for axis, pair in enumerate(zip(sizes, signature, strict=True)) if -1 in pair)


def _values(raw: np.ndarray, shape: Shape, dtype: str, label: str) -> np.ndarray | None:
    if dtype not in _NUMPY_TYPES and dtype not in PACKED_BITS:
        return None
    count = math.prod(shape)
    needed = ceil_div(count * PACKED_BITS[dtype], 8) if dtype in PACKED_BITS else count * np.dtype(dtype).itemsize
    if len(raw) < needed:  # some writers pad a buffer
        raise ModelError(f"{label} is {dtype} of shape {shape}, which takes {needed} bytes; its buffer has {len(raw)}")
    if bits := PACKED_BITS.get(dtype):
        codes = np.stack([raw << shift for shift in range(8 - bits, -1, -bits)], axis=1).view(np.int8)  # lowest first
        codes >>= 8 - bits
        return codes.reshape(-1)[:count].reshape(shape)
    return raw[:needed].view(dtype).reshape(shape)


def _quantization(stored: Any, shape: Shape, dtype: str, data: np.ndarray | None, label: str) -> Quantization | None:
    if stored is None or stored.scale is None or not len(stored.scale) or dtype not in CODE_RANGES:
        return None
    scale, axis = stored.scale, stored.quantizedDimension
    zero_point = np.zeros(1, np.int64) if stored.zeroPoint is None or not len(stored.zeroPoint) else stored.zeroPoint
    if len(scale) == 1:
        if scale[0] == 0 and data is None:  # runtimes read this as "not quantized"
            return None
        axis = 0
    else:
        if len(shape) == 1:  # converters give a bias the axis of its kernel
            axis = 0
        if not 0 <= axis < len(shape) or shape[axis] != len(scale):
            raise ModelError(f"{label} has {len(scale)} quantization scales, which do not fit axis {axis} of {shape}")
    if len(zero_point) not in (1, len(scale)):
        raise ModelError(f"{label} has {len(scale)} quantization scales but {len(zero_point)} zero points")
    # Some quantizers give the scale 0 to a channel, or to a whole tensor, of zeros.
    may_be_zero = len(scale) > 1 or dtype in BIAS_TYPES or (data is not None and not data.any())
    with np.errstate(invalid="ignore"):
        bad = scale[~(np.isfinite(scale) & (scale >= 0 if may_be_zero else scale > 0))]
    if len(bad):
        raise ModelError(f"{label} has a quantization scale of {bad[0]}; a scale must be positive and finite")
    lowest, highest = CODE_RANGES[dtype]
    if zero_point.min() < lowest or zero_point.max() > highest:
        raise ModelError(f"{label} has a quantization zero point outside the range of {dtype}")
    return Quantization(scale, np.broadcast_to(zero_point, scale.shape), axis)


def _with_signed_hybrids(tensors: tuple[Tensor, ...], operators: list[Operator]) -> tuple[Tensor, ...]:
    """The first converters of hybrid models marked int8 weights as uint8, and runtimes still read them as signed."""
    corrected = list(tensors)
    for operator in operators:
        if op_of(operator.kind).scales.signed_hybrid and all(tensors[n].dtype == "float32" for n in operator.outputs):
            for number in set(operator.inputs) - {ABSENT}:
                tensor = tensors[number]
                symmetric = tensor.quantization is not None and not tensor.quantization.zero_point.any()
                if tensor.dtype == "uint8" and tensor.data is not None and symmetric:
                    corrected[number] = replace(tensor, dtype="int8", data=tensor.data.view(np.int8))
    return tuple(corrected)


def _operator(index: int, stored: Any, kinds: list[str], tensor_count: int) -> Operator:
    options: dict[str, Any] = {}
    kind = kinds[stored.opcodeIndex]
    # Runtimes ignore the options of another kind of operator.
    table = stored.builtinOptions if tflite.name_of(stored.builtinOptions) == table_name(kind) else None
    for field, value in (vars(table) if table else {}).items():
        if isinstance(value, np.ndarray):
            limits.check(len(value), limits.OPTION_VALUES, f"the length of an option of operator {index}")
            value = tuple(value.tolist())
        options[schema.snake_case(field)] = () if value is None else value
    if tflite.name_of(composite := stored.builtinOptions2) == "StableHLOCompositeOptions":
        options = {"name": schema.text(composite.name), _BODY_OPTIONS[0]: composite.decompositionSubgraphIndex}
    if kind not in schema.OPERATOR_CODES:
        options["custom"] = b"" if stored.customOptions is None else stored.customOptions.tobytes()
    inputs, outputs = tuple(schema.numbers(stored.inputs)), tuple(schema.numbers(stored.outputs))
    operator = Operator(index, kind, inputs, outputs, options)
    for number in (*(number for number in inputs if number != ABSENT), *outputs):
        _check_index(number, tensor_count, operator, "tensor")
    return operator


def _check_flow(graph: Graph, stored: set[int]) -> None:
    """Every tensor that is read has exactly one source."""

    def label(number: int) -> str:
        return describe(number, graph.tensors[number].name)

    sources = {number: "a constant" for number in stored if not graph.tensors[number].variable}
    for number in graph.inputs:
        if number in sources:
            raise ModelError(f"{label(number)} is both an input of the model and a constant")
        sources[number] = "an input of the model"
    for operator in graph.operators:
        for number in operator.outputs:
            if number in sources:
                raise ModelError(f"{operator} writes {label(number)}, which is already {sources[number]}")
            sources[number] = f"the output of {operator}"
    readers = [(operator, operator.inputs) for operator in graph.operators]
    for reader, numbers in [*readers, ("an output of the model", graph.outputs)]:
        for number in numbers:
            if number == ABSENT or number in sources:
                continue
            if not graph.tensors[number].variable and graph.tensors[number].size:
                raise ModelError(f"{reader} needs {label(number)}, which nothing produces")
