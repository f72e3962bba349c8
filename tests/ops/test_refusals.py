import re
import struct

import numpy as np
import pytest

import ontrain
from ontrain.formats import schema
from ontrain.formats.builder import ModelBuilder
from tests.support.finite_differences import check_gradients
from tests.support.lstm import lstm_inputs, lstm_weights
from tests.support.operators import Net, ints, refusal, trainer_for

HUGE = 2**31 - 1
IMAGE, POOL = (1, 4, 4, 2), {"filter_height": 2, "filter_width": 2}
ZERO, ONE = np.int32(0), np.int32(1)


def zeros(*shape):
    return np.zeros(shape, np.float32)


# A tuple among the inputs is the shape of a computed tensor.
MALFORMED = [
    ("ADD", [(2, 3), (4,)], {}, "do not broadcast"),
    ("ADD", [(2, 3)], {}, "has 1 inputs"),
    ("ADD", [(2,), ints(1, 2)], {}, "one type"),
    ("ADD", [(2,), (2,)], {"fused_activation_function": 9}, "fused activation is 9"),
    ("ADD_N", [(2,), (3,)], {}, "one shape"),
    ("SELECT_V2", [(2,), (2,), (2,)], {}, "not bool"),
    ("CONV_2D", [IMAGE, zeros(3, 1, 1, 5), None], {}, "does not fit"),
    ("CONV_2D", [IMAGE, zeros(3, 1, 1, 2), zeros(2)], {}, "bias has shape"),
    ("CONV_2D", [IMAGE, zeros(3, 1, 1, 2), None], {"stride_h": 0}, "stride_h is 0"),
    ("CONV_2D", [IMAGE, zeros(3, 5, 1, 2), None], {"padding": "VALID"}, "spans 5 cells"),
    ("CONV_2D", [IMAGE, zeros(3, 2, 1, 2), None], {"dilation_h_factor": HUGE}, "dilation"),
    ("CONV_2D", [(4, 2), zeros(3, 1, 1, 2), None], {}, "4 dimensions"),
    ("DEPTHWISE_CONV_2D", [IMAGE, zeros(1, 1, 1, 3), None], {}, "does not fit"),
    ("FULLY_CONNECTED", [(1, 5), zeros(3, 4), None], {}, "does not fit"),
    ("FULLY_CONNECTED", [(1, 5), None, None], {}, "input 1 is missing"),
    ("MAX_POOL_2D", [IMAGE], POOL | {"padding": 7}, "neither SAME nor VALID"),
    ("AVERAGE_POOL_2D", [IMAGE], {}, "filter_height is 0"),
    ("SOFTMAX", [(3,)], {"beta": np.inf}, "beta is inf"),
    ("MEAN", [(2, 3), ints(2)], {}, "axis 2 is out of range"),
    ("RESHAPE", [(2, 3), ints(4, -1)], {}, "cannot reshape"),
    ("SQUEEZE", [(2, 3)], {"squeeze_dims": (0,)}, "cannot squeeze"),
    ("PAD", [(3,), ints((-1, 0))], {}, "negative"),
    ("PAD", [(3,), ints((HUGE, HUGE))], {}, "the limits are"),
    ("CONCATENATION", [(2, 3), (3, 2)], {}, "cannot join"),
    ("CONCATENATION", [(2, 3), (2,)], {"axis": 1}, "cannot join"),
    ("CONCATENATION", [(2, 3), None], {}, "input 1 is missing"),
    ("PACK", [(2,), (3,)], {"values_count": 2}, "one shape"),
    ("PACK", [(2,)], {"values_count": HUGE}, "values_count"),
    ("UNPACK", [(2, 3)], {"num": HUGE}, "has 1 outputs"),
    ("UNPACK", [(2, 3)], {"num": 1}, "axis has 2 cells"),
    ("SPLIT", [ZERO, (5,)], {"num_splits": 2, "outputs": 2}, "evenly"),
    ("SPLIT", [ZERO, (5,)], {"num_splits": HUGE}, "has 1 outputs"),
    ("SPLIT", [ints(0, 0), (5,)], {"num_splits": 1}, "one number"),
    ("SPLIT_V", [(5,), ints(-1, -1), ZERO], {"num_splits": 2, "outputs": 2}, "cannot split"),
    ("SPLIT_V", [(5,), ints(7, -2), ZERO], {"num_splits": 2, "outputs": 2}, "cannot split"),
    ("SLICE", [(5,), ints(3), ints(3)], {}, "do not lie within"),
    ("SLICE", [(5,), ints(-1), ints(1)], {}, "do not lie within"),
    ("SLICE", [(5,), zeros(1), ints(1)], {}, "must hold integers"),
    ("STRIDED_SLICE", [(5,), ints(0), ints(1), ints(0)], {}, "hold a zero"),
    ("STRIDED_SLICE", [(5,), ints(5), ints(6), ints(1)], {"shrink_axis_mask": 1}, "takes cell 5"),
    ("STRIDED_SLICE", [(5,), ints(0, 0), ints(1, 1), ints(1, 1)], {}, "cuts 2 axes"),
    ("STRIDED_SLICE", [(5,), ints(0, 0), ints(1, 1), ints(1, 1)], {"ellipsis_mask": 3}, "more than one ellipsis"),
    ("TRANSPOSE", [(2, 3), ints(0, 0)], {}, "not a permutation"),
    ("TRANSPOSE", [(2, 3), ints(0)], {}, "a vector of 2"),
    ("REVERSE_V2", [(2, 3), ints(1, -1)], {}, "twice"),
    ("TILE", [(2, 3), ints(-1, 1)], {}, "negative size"),
    ("TILE", [(2, 3), ints(HUGE, HUGE)], {}, "the limits are"),
    ("BROADCAST_TO", [(2, 3), ints(3)], {}, "cannot broadcast"),
    ("FILL", [ints(HUGE, HUGE, HUGE), np.float32(1)], {}, "the limits are"),
    ("FILL", [ints(0, HUGE, HUGE), np.float32(1)], {}, "the limits are"),
    ("FILL", [np.ones(1000, np.int32), np.float32(1)], {}, "a short vector"),
    ("FILL", [ints(2), zeros(2)], {}, "one number"),
    ("MIRROR_PAD", [(3,), ints((3, 0))], {"mode": "REFLECT"}, "cannot mirror 3"),
    ("MIRROR_PAD", [(3,), ints((1, 0))], {"mode": 2}, "mode is 2"),
    ("DEPTH_TO_SPACE", [IMAGE], {"block_size": HUGE}, "does not divide"),
    ("SPACE_TO_DEPTH", [IMAGE], {"block_size": 0}, "block_size is 0"),
    ("SPACE_TO_BATCH_ND", [IMAGE, ints(3, 1), ints((0, 0), (0, 0))], {}, "does not divide"),
    ("SPACE_TO_BATCH_ND", [IMAGE, ints(0, 1), ints((0, 0), (0, 0))], {}, "do not fit"),
    ("SPACE_TO_BATCH_ND", [IMAGE, ints(HUGE, HUGE), ints((HUGE - 4, 0), (HUGE - 4, 0))], {}, "the limits are"),
    ("BATCH_TO_SPACE_ND", [IMAGE, ints(1, 1), ints((3, 3), (0, 0))], {}, "does not divide"),
    ("SHAPE", [(2,)], {}, "int32 or int64"),
    ("RANGE", [np.float32(0), np.float32(1), np.float32(0)], {}, "never lead"),
    ("RANGE", [np.float32(0), np.float32(np.nan), np.float32(1)], {}, "never lead"),
    ("BROADCAST_ARGS", [ints(2), ints(3)], {"dtype": "int32"}, "do not broadcast"),
    ("BATCH_MATMUL", [(2, 3), (2, 3)], {}, "cannot multiply"),
    ("BATCH_MATMUL", [(3,), (3, 2)], {}, "must be matrices"),
    ("BATCH_MATMUL", [(2, 1, 1), (3, 1, 1)], {}, "do not broadcast"),
    ("TRANSPOSE_CONV", [ints(1, 9, 4, 3), zeros(3, 2, 2, 2), IMAGE], {}, "cannot take its input"),
    ("TRANSPOSE_CONV", [ints(1, 4, 4, 5), zeros(3, 2, 2, 2), IMAGE], {}, "cannot take its input"),
    ("TRANSPOSE_CONV", [ints(1, 4, 4, 3), zeros(3, 2, 2, 1), IMAGE], {}, "does not fit"),
    ("Convolution2DTransposeBias", [IMAGE, zeros(1, 2, 2, 2), zeros(1)], {"custom": b"\1"}, "have 1 bytes"),
    (
        "Convolution2DTransposeBias",
        [IMAGE, zeros(1, 2, 2, 2), zeros(1)],
        {"custom": struct.pack("<3i", 1, -2, 2)},
        "-2",
    ),
    ("GATHER", [(3, 2), ints(0, 3)], {}, "index 3 is out of range"),
    ("GATHER", [(3, 2), ints(-1)], {}, "index -1 is out of range"),
    ("GATHER", [(3, 2), zeros(1)], {}, "must be integers"),
    ("GATHER", [(3, 2), ints((0,), (0,))], {"axis": 1, "batch_dims": 1}, "batch_dims"),
    ("GATHER_ND", [(3, 2), ints((0, 2))], {}, "index 2 is out of range"),
    ("GATHER_ND", [(3, 2), ints((0, 0, 0))], {}, "do not fit"),
    ("EMBEDDING_LOOKUP", [ints(0), (3,)], {}, "at least 2 dimensions"),
    ("RESIZE_BILINEAR", [IMAGE, ints(0, 2)], {}, "must be positive"),
    ("RESIZE_BILINEAR", [IMAGE, ints(2, 2)], {"align_corners": True, "half_pixel_centers": True}, "both"),
    ("L2_NORMALIZATION", [()], {}, "scalar"),
    ("INSTANCE_NORM", [IMAGE, zeros(3), zeros(2)], {}, "2 channels"),
    ("INSTANCE_NORM", [(2, 2), zeros(2), zeros(2)], {}, "3 or 4 dimensions"),
    ("RMS_NORM", [IMAGE, zeros(2)], {"epsilon": -1.0}, "epsilon is -1"),
    ("ARG_MAX", [(3,), ZERO], {}, "int32 or int64"),
]
UNSUPPORTED = [
    ("RANGE", [ZERO, np.int32(HUGE), ONE], {"dtype": "int32"}, "more than"),
    ("RANGE", [np.float32(-3e38), np.float32(3e38), np.float32(1e-30)], {}, "more than"),
    ("RESIZE_NEAREST_NEIGHBOR", [IMAGE, ints(2**24, 1)], {}, "longer than"),
    ("TRANSPOSE_CONV", [ints(1, 4000, 4, 3), zeros(3, 2, 2, 2), IMAGE], {"stride_h": 1000}, "stride is above"),
    ("BATCH_MATMUL", [(1,) * 7, (1, 1)], {}, "more than 6 dimensions"),
    ("SLICE", [(5,), ints(2), ints(0)], {}, "empty"),
    ("REDUCE_PROD", [(5,), ints(0)], {}, "only on constants"),
    ("CONV_2D", [IMAGE, (3, 1, 1, 2), None], {}, "the same for every sample"),
    ("FULLY_CONNECTED", [(1, 4), zeros(3, 4), None], {"weights_format": 1}, "shuffled"),
]


def one_operator(kind, inputs, options):
    def build(net):
        net.format = "circle"
        spare = net.x(1)
        results = net.op(kind, [net.x(*each) if isinstance(each, tuple) else each for each in inputs], **options)
        return [spare, *results] if isinstance(results, list) else [spare, results]

    return build


def name_of(value):
    return value if isinstance(value, str) else ""


@pytest.mark.parametrize("kind, inputs, options, cause", MALFORMED, ids=name_of)
def test_malformed(kind, inputs, options, cause):
    assert re.search(rf"operator \d+ \({kind}\): .*{cause}", refusal(one_operator(kind, inputs, options)))


@pytest.mark.parametrize("kind, inputs, options, cause", UNSUPPORTED, ids=name_of)
def test_unsupported(kind, inputs, options, cause):
    message = refusal(one_operator(kind, inputs, options), ontrain.UnsupportedModelError)
    assert re.search(rf"{kind} \(operator \d+\): .*{cause}", message)


@pytest.mark.parametrize(
    "changes, options, cause",
    [
        ({2: zeros(4, 2)}, {}, "input 2 has shape [4, 2], but must have [4, 3]"),
        ({7: zeros(4, 3)}, {}, "input 7 has shape [4, 3], but must have [4, 4]"),
        ({13: None}, {}, "input 13 is missing"),
        ({1: None}, {}, "has input 5, but not the others"),
        ({11: zeros(4)}, {}, "input 9 is missing"),
        ({17: zeros(4)}, {}, "has input 17, but not the others"),
        ({21: zeros(4)}, {}, "has input 21, but not the others"),
        ({19: zeros(1, 4)}, {}, "must be a variable"),
        ({}, {"cell_clip": -1.0}, "cell_clip is -1"),
    ],
)
def test_malformed_lstm(changes, options, cause):
    def build(net):
        operands = lstm_inputs(net, net.x(1, 2, 3), lstm_weights(net, 3, 4), 1)
        operands = [changes.get(slot, operand) for slot, operand in enumerate(operands)]
        return net.op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, **options)

    message = refusal(build)
    assert "(UNIDIRECTIONAL_SEQUENCE_LSTM)" in message and cause in message


def test_bounds_that_depend_on_the_data():
    message = refusal(
        lambda net: net.op("SLICE", [net.x(5), net.integers(1, high=2), ints(2)]), ontrain.UnsupportedModelError
    )
    assert "depends on the data" in message


@pytest.mark.parametrize(
    "kind, count, options", [("RECURRENCE", 2, {}), ("CLAMP", 1, {"custom": b"1"}), ("IDENTITY", 1, {})]
)
def test_a_file_cannot_name_an_internal_operator(kind, count, options):
    def build(net):
        return net.op(kind, [net.x(1, 2, 4)] * count, (1, 2, 4), **options)

    assert kind in refusal(build, ontrain.UnsupportedModelError)


def with_unsupported_ends(net):
    scores = net.op("FULLY_CONNECTED", [net.x(1, 4), net.weight(3, 4), None], name="scores")
    ends = [net.op(kind, [scores], (1, 3)) for kind in ("CUMSUM", "FlexErf", "CUMSUM", "MyDecoder")]
    return [net.op("TANH", [scores], name="good"), *ends]


def test_one_error_lists_every_unsupported_operator_and_where_to_cut():
    message = refusal(with_unsupported_ends, ontrain.UnsupportedModelError)
    for part in ("CUMSUM (operators 4, 6)", "FlexErf (operator 5)", "MyDecoder (operator 7)", "outputs=['scores'"):
        assert part in message


def test_unsupported_operators_that_no_loss_needs_are_left_alone():
    net = Net()
    model, _ = net.finish(with_unsupported_ends(net))
    ontrain.load(model).network.check_runnable()
    with pytest.raises(ontrain.UnsupportedModelError, match="MyDecoder"):
        ontrain.load(model, outputs=ontrain.load(model).network.stored.outputs[1:]).network.check_runnable()
    for trainer in (trainer_for(ontrain.load(model, outputs=["scores"])), ontrain.Trainer(model, loss={"good": "mse"})):
        check_gradients(trainer, net.data, net.rng)


def test_a_loss_that_no_gradient_can_leave():
    def build(net):
        return net.op("NEG", [net.real(net.op("ARG_MAX", [net.x(1, 4), ONE], dtype="int64"))])

    assert "no gradient reaches" in refusal(build, ontrain.UnsupportedModelError)


def test_operators_are_not_blamed_for_what_an_unsupported_one_hands_them():
    def build(net):
        unsized = net.op("FlexErf", [net.x(1, 4)])
        spectrum = net.op("RESHAPE", [net.op("RFFT2D", [unsized], dtype="complex64"), ints(-1)], dtype="complex64")
        sizes = net.op("CUMSUM", [ints(1, 3), ZERO], (2,), dtype="int32")
        reshaped = net.op("RESHAPE", [net.op("COMPLEX_ABS", [spectrum]), sizes])
        return net.op("FULLY_CONNECTED", [net.op("ADD", [reshaped, unsized]), net.weight(3, 4), None])

    lines = refusal(build, ontrain.UnsupportedModelError).splitlines()[1:-2]
    assert [line.split()[0] for line in lines] == ["FlexErf", "CUMSUM"]


def test_a_suggested_cut_says_what_it_leaves():
    b = ModelBuilder()
    y = b.op("CUMSUM", [b.op("FULLY_CONNECTED", [b.input((1, 4)), zeros(3, 4), None], name="first")], (1, 3))
    with pytest.raises(ontrain.UnsupportedModelError, match=r"\['first'\]\)\n.* 1 of its 3 weights.* 12 of its 20 par"):
        ontrain.Trainer(b.build(b.op("FULLY_CONNECTED", [y, zeros(2, 3), zeros(2)])))


@pytest.mark.parametrize("trainable", [None, "all", 1, ["0/kernel"]])
@pytest.mark.parametrize("cause", ["compiled for the Edge TPU", "input 1 is quantized in blocks"])
def test_weights_that_cannot_be_read_are_not_said_to_be_missing(cause, trainable):
    b = ModelBuilder()
    x, kernel = b.input((1, 4)), b.constant(np.zeros(4, np.int8), quantization=(1, 0))
    stored = b.main.tensors[kernel]
    stored.shape, stored.type = [2, 4], schema.TYPE_CODES["int4"]
    if "blocks" in cause:
        stored.quantization.details = schema.new("BlockwiseQuantization", blockSize=4)
    y = b.op("edgetpu-custom-op", [x], (1, 2)) if "TPU" in cause else b.op("FULLY_CONNECTED", [x, kernel, None], (1, 2))
    with pytest.raises(ontrain.UnsupportedModelError, match=cause):
        ontrain.Trainer(b.build(y), trainable=trainable)
    with pytest.raises(ontrain.UnsupportedModelError, match=cause):
        ontrain.load(b.build(b.op("SOFTMAX", [y]))).with_new_head(3)
