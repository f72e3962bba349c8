import numpy as np
import pytest

from ontrain.passes import shapes
from tests.support.operators import check, check_folded, ints

BLOCK = np.arange(48, dtype=np.int32).reshape(2, 2, 3, 4)


@pytest.mark.parametrize(
    "kind, operands, options",
    [
        ("SHAPE", [BLOCK], {}),
        ("SHAPE", [BLOCK], {"dtype": "int64", "out_type": "int64"}),
        ("RANK", [BLOCK], {}),
        ("ZEROS_LIKE", [BLOCK], {}),
        ("FILL", [ints(2, 3), np.int32(7)], {}),
        ("FILL", [ints(4), np.float32(0.5)], {"dtype": "float32"}),
        ("RANGE", [np.int32(2), np.int32(11), np.int32(3)], {}),
        ("RANGE", [np.int32(5), np.int32(-2), np.int32(-2)], {}),
        ("RANGE", [np.float32(0.5), np.float32(9.6), np.float32(0.1)], {"dtype": "float32"}),
        ("BROADCAST_ARGS", [ints(3, 1, 5), ints(4, 1)], {}),
        ("CONCATENATION", [ints(1, 2), ints(), ints(3)], {}),
        ("CONCATENATION", [BLOCK, BLOCK[:, :, :1]], {"axis": 2}),
        ("PACK", [np.int32(4), np.int32(-1)], {"values_count": 2}),
        ("UNPACK", [BLOCK], {"axis": 2, "num": 3, "outputs": 3}),
        ("SPLIT", [np.int32(3), BLOCK], {"num_splits": 2, "outputs": 2}),
        ("SPLIT_V", [BLOCK, ints(1, 0, -1), np.int32(3)], {"num_splits": 3, "outputs": 3}),
        ("SLICE", [BLOCK, ints(0, 1, 1, 0), ints(-1, 1, 2, 3)], {}),
        ("STRIDED_SLICE", [ints(4, 5, 6), ints(-1), ints(0), ints(1)], {"shrink_axis_mask": 1}),
        ("TRANSPOSE", [BLOCK, ints(2, 0, 3, 1)], {}),
        ("REVERSE_V2", [BLOCK, ints(2)], {}),
        ("TILE", [BLOCK, ints(2, 1, 3, 2)], {}),
        ("BROADCAST_TO", [ints(1, 2), ints(3, 2)], {"version": 2}),
        ("MIRROR_PAD", [BLOCK, ints((1, 0), (0, 1), (2, 2), (0, 3))], {"mode": "REFLECT"}),
        ("MIRROR_PAD", [BLOCK, ints((2, 0), (0, 1), (2, 3), (0, 0))], {"mode": "SYMMETRIC"}),
        ("PAD", [ints(1, 2), ints((1, 2))], {}),
        ("DEPTH_TO_SPACE", [BLOCK], {"block_size": 2}),
        ("SPACE_TO_BATCH_ND", [BLOCK, ints(2, 2), ints((1, 1), (1, 0))], {}),
        ("GATHER", [ints(4, 5, 6), ints(2, 0)], {}),
        ("GATHER", [BLOCK, ints((2, 0), (1, 1))], {"axis": 2, "batch_dims": 1}),
        ("GATHER_ND", [BLOCK, ints((1, 0), (0, 1), (1, 1))], {}),
        ("ARG_MIN", [BLOCK % 5, np.int32(2)], {"output_type": "int32"}),
        ("REDUCE_PROD", [ints(2, 3, 7), ints(0)], {}),
        ("SUM", [BLOCK, ints(0, -1)], {"keep_dims": True}),
        ("REDUCE_MAX", [BLOCK, ints(1)], {}),
        ("DIV", [ints(7, -7, 8), ints(2, 2, -3)], {}),
        ("FLOOR_DIV", [ints(7, -7, 8), ints(2, 2, -3)], {}),
        ("FLOOR_MOD", [ints(7, -7, 8), ints(2, 2, -3)], {}),
        ("MUL", [ints(46341, -3), np.int32(46339)], {}),
        ("CAST", [np.float32([1.9, -1.9])], {}),
        ("LESS", [ints(1, 2, 3), np.int32(2)], {"dtype": "bool"}),
        ("SELECT", [np.array([True, False]), BLOCK, -BLOCK], {}),
        ("ADD_N", [BLOCK, BLOCK, BLOCK], {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_constants_are_folded(kind, operands, options):
    check_folded(kind, operands, **options)


def test_a_shape_that_the_file_computes():
    def build(net):
        x = net.x(1, 3, 4, 5)
        shape = net.op("SHAPE", [x], dtype="int32")
        last = net.op("STRIDED_SLICE", [shape, ints(-1), ints(0), ints(1)], dtype="int32", shrink_axis_mask=1)
        middle = net.op("REDUCE_PROD", [net.op("GATHER", [shape, ints(1, 2)], dtype="int32"), ints(0)], dtype="int32")
        return net.op("RESHAPE", [x, net.op("PACK", [last, middle], dtype="int32", values_count=2)])

    check(build)


def test_fill_with_a_computed_value():
    check(lambda net: net.op("FILL", [ints(2, 9), net.x()]))


def test_what_is_too_large_to_fold_is_computed(monkeypatch):
    def build(net):
        x = net.x(2, 9)
        ramp = net.op("RANGE", [np.float32(0), np.float32(9), np.float32(1)])
        constants = [net.op("ZEROS_LIKE", [x]), net.op("FILL", [ints(2, 9), np.float32(3)])]
        return net.op("ADD_N", [net.op("MUL", [x, ramp]), *constants])

    monkeypatch.setattr(shapes, "_LARGEST_FOLD", 8)
    check(build)
