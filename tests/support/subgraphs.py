"""Files with several subgraphs: signatures, loops, composites and the set-up of variables."""

import numpy as np

from ontrain.formats import schema
from ontrain.formats.builder import ModelBuilder
from tests.support.operators import ints


def joined(files, signatures=None, names=None):
    """One file with the subgraph of each, which stores equal constants once, as converters do.

    `signatures` has subgraphs by key. Their ports are named as their tensors are, or else by the two `names`.
    """
    model, buffers = schema.unpack(files[0]), {}
    model.subgraphs, model.signatureDefs, model.operatorCodes, model.buffers = [], [], [], [schema.new("Buffer")]
    for part in map(schema.unpack, files):
        subgraph = part.subgraphs[0]
        for tensor in (tensor for tensor in subgraph.tensors if tensor.buffer):
            stored = part.buffers[tensor.buffer]
            tensor.buffer = buffers.setdefault(stored.data.tobytes(), len(model.buffers))
            model.buffers += [stored] * (tensor.buffer == len(model.buffers))
        for operator in subgraph.operators:
            operator.opcodeIndex += len(model.operatorCodes)
        model.subgraphs.append(subgraph)
        model.operatorCodes += part.operatorCodes
    for key, index in (signatures or {}).items():
        subgraph, ends = model.subgraphs[index], {}
        for position, side in enumerate(("inputs", "outputs")):
            numbers = schema.numbers(getattr(subgraph, side))
            own = [names[position]] if names else [schema.text(subgraph.tensors[n].name).strip("'") for n in numbers]
            ends[side] = [schema.new("TensorMap", name=a, tensorIndex=n) for a, n in zip(own, numbers, strict=False)]
        model.signatureDefs.append(schema.new("SignatureDef", signatureKey=key, subgraphIndex=index, **ends))
    return schema.pack(model, "tflite")


def composite(b, name, inputs, shape, body):
    result = b.op("STABLEHLO_COMPOSITE", inputs, shape)
    operator = b.main.operators[-1]
    operator.builtinOptions2Type = schema.enum("BuiltinOptions2")["StableHLOCompositeOptions"]
    options = {"name": name, "decompositionSubgraphIndex": body, "compositeAttributes": np.zeros(0, np.uint8)}
    operator.builtinOptions2 = schema.new("StableHLOCompositeOptions", **options)
    return result


def recurrent(steps, layers, first=1, width=4, seed=0):
    """The subgraphs of stacked WHILE loops as Keras 3 writes them, given the number of the `first` condition.

    Every layer has the same bias, which a converter stores once.
    """
    rng, main, inner = np.random.default_rng(seed), ModelBuilder(), []
    carried = [((), "int32"), ((steps, 1, width), "float32"), ((1, width), "float32"), ((steps, 1, width), "float32")]
    x = main.op("RESHAPE", [main.input((1, steps, width), "x"), ints(steps, 1, width)], (steps, 1, width))
    for layer in range(layers):
        condition, body = ModelBuilder(), ModelBuilder()
        counter, *_ = (condition.input(shape, dtype=dtype) for shape, dtype in carried)
        inner.append(condition.build(condition.op("LESS", [counter, np.array(steps, np.int32)], (), dtype="bool")))
        counter, rows, state, given = (body.input(shape, dtype=dtype) for shape, dtype in carried)
        terms = [
            body.op("FULLY_CONNECTED", [each, rng.normal(0, 0.4, (width, width)), None], (1, width))
            for each in (body.op("GATHER", [given, counter], (1, width)), state)
        ]
        total = body.op("ADD", [body.op("ADD", terms, (1, width)), np.arange(width) / 10], (1, width))
        state, zero = body.op("TANH", [total], (1, width)), np.array(0, np.int32)
        start = body.op("PACK", [counter, zero, zero], (3,), dtype="int32", values_count=3)
        row = body.op("RESHAPE", [state, ints(1, 1, width)], (1, 1, width))
        rows = body.op("DYNAMIC_UPDATE_SLICE", [rows, row, start], (steps, 1, width))
        inner.append(
            body.build([body.op("ADD", [counter, np.array(1, np.int32)], (), dtype="int32"), rows, state, given])
        )
        starts = [zero, np.zeros((steps, 1, width)), np.zeros((1, width)), x]
        bodies = {"cond_subgraph_index": first + 2 * layer, "body_subgraph_index": first + 2 * layer + 1}
        counter, x, state, _ = main.op("WHILE", starts, [shape for shape, _ in carried], 4, **bodies)
        main.main.tensors[counter].type = schema.TYPE_CODES["int32"]
    return [
        main.build(main.op("FULLY_CONNECTED", [state, rng.normal(size=(3, width)), None], (1, 3), name="y")),
        *inner,
    ]


def streaming(coded=False):
    """A detector that sees each chunk with the two before it, and each hidden row with the one before it."""
    rng, main, setup = np.random.default_rng(0), ModelBuilder(), ModelBuilder()

    def form(scale, zero=0):
        return {"dtype": "int8", "quantization": (scale, zero)} if coded else {}

    def constant(b, values, scale):
        return b.constant(np.rint(values / scale).astype(np.int8), None, (scale, 0)) if coded else b.constant(values)

    def with_past(x, name, cells, width, scale):
        start = constant(setup, np.full((1, cells * width), 0.25), scale)
        setup.op(
            "ASSIGN_VARIABLE", [setup.op("VAR_HANDLE", [], (), dtype="resource", shared_name=name), start], outputs=0
        )
        handle = main.op("VAR_HANDLE", [], (), dtype="resource", shared_name=name)
        past = main.op("READ_VARIABLE", [handle], (1, cells * width), **form(scale))
        whole = main.op("CONCATENATION", [past, x], (1, (cells + 1) * width), axis=1, **form(scale))
        kept = main.op("SLICE", [whole, ints(0, width), ints(1, cells * width)], (1, cells * width), **form(scale))
        main.op("ASSIGN_VARIABLE", [handle, kept], outputs=0)
        return whole

    def dense(x, shape, scale):
        kernel = constant(main, rng.uniform(-0.5, 0.5, shape), 1 / 250)
        return main.op("FULLY_CONNECTED", [x, kernel, None], (1, shape[0]), **form(scale))

    main.op("CALL_ONCE", [], outputs=0, init_subgraph_index=1)
    hidden = dense(with_past(main.input((1, 3), "x", **form(1 / 64)), "chunks", 2, 3, 1 / 64), (4, 9), 1 / 64)
    score = dense(with_past(hidden, "rows", 1, 4, 1 / 64), (1, 8), 1 / 32)
    return joined([main.build(main.op("LOGISTIC", [score], (1, 1), **form(1 / 256, -128))), setup.build([])])
