"""Valid models with one field changed, mostly to a value that might have been there."""

import numpy as np

from ontrain.formats import schema
from ontrain.formats.builder import ModelBuilder
from ontrain.formats.options import set_options
from tests.support import schemes
from tests.support.operators import ints

EDGES = [0, 1, 2, 3, 5, 127, 255, 2**15, 2**31 - 1, -1, -2, -(2**31)]
_ALIKE = [
    ["ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"],
    ["RELU", "RELU6", "TANH", "LOGISTIC", "ABS", "NEG", "SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "HARD_SWISH"],
    ["MAX_POOL_2D", "AVERAGE_POOL_2D"],
    ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REVERSE_V2"],
    ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"],
    ["PAD", "MIRROR_PAD"],
]


def _convolutions(net):
    """It ends in a mean, so that most changes of size leave it valid."""
    x = schemes.features(net)
    x = net.op("PAD", [x, ints((0, 0), (1, 1), (1, 1), (0, 0))], "padded", like="sum")
    x = net.layer("CONV_2D", x, (4, 2, 3, 6), "second", padding="VALID")
    x = net.op("MEAN", [x, ints(1, 2)], "mean")
    return net.op("SOFTMAX", [net.layer("FULLY_CONNECTED", x, (3, 4), "logits")], "probabilities")


def _movements():
    """Each operator has an output of its own, so that none limits another's shape."""
    b, rng = ModelBuilder(), np.random.default_rng(0)
    x = b.op("CONV_2D", [b.input((1, 4, 6, 2)), rng.normal(size=(4, 1, 1, 2)), rng.normal(size=4)])
    ends = [
        b.op("STRIDED_SLICE", [x, ints(0, 1, 0, 0), ints(1, 4, 5, 4), ints(1, 1, 2, 1)]),
        b.op("SLICE", [x, ints(0, 1, 1, 0), ints(1, 2, 3, 2)]),
        b.op("MIRROR_PAD", [x, ints((0, 0), (1, 2), (2, 1), (0, 0))]),
        b.op("RESIZE_BILINEAR", [x, ints(5, 3)]),
        b.op("GATHER", [x, ints(1, 0, 2)], axis=2),
        b.op("TILE", [x, ints(1, 2, 1, 2)]),
        b.op("CONCATENATION", [x, b.op("TANH", [x])], axis=3),
        b.op("REDUCE_MAX", [x, ints(2)]),
        b.op("SPACE_TO_DEPTH", [x], block_size=2),
        b.op("BATCH_MATMUL", [x, rng.normal(size=(4, 4))]),
        b.op("TRANSPOSE_CONV", [ints(1, 8, 12, 2), rng.normal(size=(2, 3, 3, 4)), x], stride_h=2, stride_w=2),
        b.op("AVERAGE_POOL_2D", [b.op("MUL", [x, rng.normal(size=4)])], filter_height=3, filter_width=2),
    ]
    return b.build(ends)


def source(name):
    return _movements() if name == "movements" else schemes.build(_convolutions, name)


def _pick(rng, items):
    return items[rng.integers(len(items))]


def _near(rng, value):
    return int(_pick(rng, EDGES)) if rng.random() < 0.1 else int(value) + int(_pick(rng, [-1, 1, 1, 2]))


def _option(model, main, rng):
    table = _pick(rng, [op.builtinOptions for op in main.operators if op.builtinOptions and vars(op.builtinOptions)])
    field, value = _pick(rng, list(vars(table).items()))
    if isinstance(value, bool | float):
        setattr(table, field, not value if isinstance(value, bool) else float(_pick(rng, [0, -1, 0.5, 3, np.inf])))
    elif isinstance(value, int):
        is_enum = field in ("padding", "mode") or field.endswith(("Function", "Type", "Format"))
        setattr(table, field, (value + 1) % int(_pick(rng, [2, 2, 4, 7])) if is_enum else _near(rng, value))


def _kind(model, main, rng):
    kinds = {op: schema.operator_kind(model.operatorCodes[op.opcodeIndex]) for op in main.operators}
    operator, group = _pick(rng, [(op, group) for op, kind in kinds.items() for group in _ALIKE if kind in group])
    kind = str(_pick(rng, group if rng.random() < 0.9 else list(schema.OPERATOR_CODES)))
    operator.opcodeIndex = len(model.operatorCodes)
    model.operatorCodes.append(schema.new_operator_code(kind))
    if "POOL" not in kind and rng.random() < 0.8:
        set_options(operator, kind, {})


def _integer_constant(model, main, rng):
    sizes = [t for t in main.tensors if t.type == schema.TYPE_CODES["int32"] and t.buffer and not t.quantization]
    buffer = model.buffers[_pick(rng, sizes).buffer]
    values = buffer.data.view(np.int32).copy()
    place = rng.integers(len(values))
    values[place] = _near(rng, values[place])
    buffer.data = schema.as_bytes(values)


def _size(model, main, rng):
    """Of an input or a weight, whose buffer follows."""
    tensor = _pick(rng, [t for n, t in enumerate(main.tensors) if (t.buffer or n in main.inputs) and len(t.shape) == 4])
    shape, axis = schema.numbers(tensor.shape), int(_pick(rng, [1, 2, 1, 2, 1, 2, 0, 3]))
    cells, shape[axis] = np.prod(shape), _near(rng, shape[axis])
    if tensor.buffer and 0 <= shape[axis] < 256:
        buffer = model.buffers[tensor.buffer]
        buffer.data = np.resize(buffer.data, len(buffer.data) // cells * np.prod(shape))
    tensor.shape = shape


def _wire(model, main, rng):
    operator = _pick(rng, main.operators[1:])
    earlier = [op.outputs[0] for op in main.operators[: main.operators.index(operator)]]
    operator.inputs = inputs = schema.numbers(operator.inputs)
    if rng.random() < 0.7:
        inputs[next((n for n, number in enumerate(inputs) if number in earlier), 0)] = int(_pick(rng, earlier))
    else:
        inputs[-1] = int(_pick(rng, [-1, -1, rng.integers(len(main.tensors))]))


def _tensor(model, main, rng):
    tensor = _pick(rng, main.tensors)
    if (table := tensor.quantization) is None or rng.random() < 0.2:
        tensor.type = int(_pick(rng, list(schema.TYPE_CODES.values())))
    elif rng.random() < 0.5:
        table.scale = table.scale * np.float32(_pick(rng, [0, 0.5, 2, 1e-9, 1e9]))
    else:
        table.zeroPoint = table.zeroPoint + _pick(rng, [-1, 1, 5, 200])


def with_changed_field(data, rng):
    model = schema.unpack(data)
    change = _pick(rng, [_option, _option, _option, _kind, _kind, _integer_constant, _size, _size, _wire, _tensor])
    change(model, model.subgraphs[0], rng)
    return schema.pack(model, "tflite")
