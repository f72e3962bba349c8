import itertools

import numpy as np
import pytest

import ontrain
from tests.support.operators import Net, check, ints, run_litert


@pytest.mark.parametrize(
    "shapes, axis",
    [
        ([(2, 3, 5), (1, 3, 5)], 0),
        ([(2, 3, 5), (2, 1, 5), (2, 4, 5)], 1),
        ([(1, 3, 2, 11), (1, 3, 2, 1), (1, 3, 2, 17)], -1),
        ([(7,)], 0),
        ([(2, 3), (2, 0), (2, 2)], 1),
    ],
)
def test_concatenation(shapes, axis):
    def build(net):
        operands = [net.x(*shape) if all(shape) else np.zeros(shape, np.float32) for shape in shapes]
        return net.op("CONCATENATION", operands, axis=axis)

    check(build)


def test_concatenation_of_a_constant_a_weight_and_one_tensor_twice():
    def build(net):
        x = net.x(1, 3, 5)
        return net.op("CONCATENATION", [x, net.weight(1, 2, 5), net.shared(1, 1, 5), x], axis=1)

    check(build)


def test_concatenation_with_a_fused_activation():
    def build(net):
        net.expect(lambda a, b: np.maximum(np.concatenate([a, b], 1), 0), "circle")
        return net.op("CONCATENATION", [net.x(2, 3), net.x(2, 9)], axis=1, fused_activation_function="RELU")

    check(build)


@pytest.mark.parametrize(
    "shape, axis, count", [((3, 5), 0, 2), ((3, 5), 1, 3), ((3, 9), -1, 2), ((), 0, 3), ((4,), 0, 1)]
)
def test_pack(shape, axis, count):
    check(lambda net: net.op("PACK", [net.x(*shape) for _ in range(count)], axis=axis, values_count=count))


@pytest.mark.parametrize("shape, axis", [((3, 2, 5), 0), ((3, 2, 9), 1), ((9, 2, 3), -1), ((3,), 0), ((1, 5), 0)])
def test_unpack(shape, axis):
    check(lambda net: net.op("UNPACK", [net.x(*shape)], outputs=shape[axis], num=shape[axis], axis=axis))


@pytest.mark.parametrize("axis, count", [(0, 2), (1, 3), (-1, 2), (2, 1)])
def test_split(axis, count):
    check(lambda net: net.op("SPLIT", [np.int32(axis), net.x(4, 3, 18)], outputs=count, num_splits=count))


@pytest.mark.parametrize("axis, sizes", [(0, (1, 3)), (-1, (2, -1, 9)), (1, (-1, 1))])
def test_split_v(axis, sizes):
    count = len(sizes)
    check(lambda net: net.op("SPLIT_V", [net.x(4, 3, 18), ints(*sizes), np.int32(axis)], None, count, num_splits=count))


def test_split_with_outputs_that_no_loss_needs():
    check(lambda net: net.op("SPLIT", [np.int32(1), net.x(2, 12)], outputs=3, num_splits=3)[1])


@pytest.mark.parametrize(
    "begin, size", [((0, 1, 2), (2, 3, 9)), ((1, 0, 0), (-1, -1, -1)), ((0, 0, 0), (3, 4, 11)), ((2, 3, 10), (1, 1, 1))]
)
def test_slice(begin, size):
    check(lambda net: net.op("SLICE", [net.x(3, 4, 11), ints(*begin), ints(*size)]))


@pytest.mark.parametrize(
    "begin, end, strides, options",
    [
        ((0, 1, 2), (3, 4, 11), (1, 2, 3), {}),
        ((-1, 9, -2), (-9, 0, 1), (-1, -2, -1), {}),
        ((1, 1, 1), (2, 2, 2), (1, -1, 2), {"begin_mask": 0b011, "end_mask": 0b110}),
        ((1, -1, 0), (2, 0, 99), (1, 1, 1), {"shrink_axis_mask": 0b011}),
        ((1, 2, 3), (2, 3, 4), (1, 1, 1), {"shrink_axis_mask": 0b111}),
        ((1,), (3,), (1,), {}),
        ((0, 1), (0, 9), (1, 2), {"ellipsis_mask": 0b01}),
        ((1, 0, 0, 2), (3, 0, 0, 7), (1, 1, 1, 1), {"new_axis_mask": 0b0010, "ellipsis_mask": 0b0100}),
        ((0, 1), (0, 3), (1, 1), {"new_axis_mask": 0b01}),
        ((1, 1, 3), (2, 2, 6), (1, 1, 2), {"offset": True}),
        ((2, -1, 8), (-1, -2, -5), (-1, -1, -2), {"offset": True}),
    ],
)
def test_strided_slice(begin, end, strides, options):
    check(lambda net: net.op("STRIDED_SLICE", [net.x(3, 4, 11), ints(*begin), ints(*end), ints(*strides)], **options))


def test_an_offset_may_reach_back_to_the_first_cell():
    def build(net):
        net.expect(lambda x: x[2::-1])  # LiteRT gives this shape, but leaves the cells unwritten
        return net.op("STRIDED_SLICE", [net.x(5), ints(2), ints(-3), ints(-1)], offset=True)

    check(build)


@pytest.mark.parametrize("stride", [-3, -1, 1, 2])
@pytest.mark.parametrize("masks", [{}, {"begin_mask": 1}, {"end_mask": 1}], ids=str)
def test_strided_slice_clamps_its_bounds_as_litert_does(stride, masks):
    net = Net()
    cells, bounds = net.x(3), list(itertools.product(range(-5, 6), repeat=2))
    digits = net.constant(ints(1, 2, 3))
    pieces = [
        net.op("STRIDED_SLICE", [digits, ints(a), ints(b), ints(stride)], dtype="int32", **masks) for a, b in bounds
    ]
    # Joined between zeros, because LiteRT cannot hand out an empty tensor.
    joined = net.op("CONCATENATION", [each for piece in pieces for each in (piece, ints(0))], dtype="int32")
    model, _ = net.finish([joined, cells])
    np.testing.assert_array_equal(
        ontrain.load(model).network.graph.tensors[joined].data, run_litert(model, net.data)[0][0]
    )


@pytest.mark.parametrize(
    "shape, order",
    [
        ((9, 11), (1, 0)),
        ((1, 7, 3, 10), (0, 2, 1, 3)),
        ((2, 7, 3, 5), (0, 3, 1, 2)),
        ((2, 7, 3, 5), (0, -2, -1, 1)),
        ((2, 3, 2, 3, 2, 3), (5, 4, 3, 2, 1, 0)),
        ((1, 6, 1), (2, 1, 0)),
    ],
)
def test_transpose(shape, order):
    check(lambda net: net.op("TRANSPOSE", [net.x(*shape), ints(*order)]))


@pytest.mark.parametrize("axes", [(0,), (-1,), (1, 2), (0, 1, 2)])
def test_reverse(axes):
    check(lambda net: net.op("REVERSE_V2", [net.x(3, 4, 11), ints(*axes)]))


@pytest.mark.parametrize(
    "shape, times",
    [
        ((3, 9), (2, 1)),
        ((3, 9), (1, 3)),
        ((1, 3, 1, 3, 10), (1, 1, 2, 1, 1)),
        ((2, 2, 2, 2, 3), (2,) * 5),
        ((5,), (1,)),
    ],
)
def test_tile(shape, times):
    check(lambda net: net.op("TILE", [net.x(*shape), ints(*times)]))


@pytest.mark.parametrize("shape, to", [((9,), (2, 3, 9)), ((3, 1), (2, 3, 10)), ((), (2, 2)), ((2, 3), (1, 2, 3))])
def test_broadcast_to(shape, to):
    check(lambda net: net.op("BROADCAST_TO", [net.x(*shape), ints(*to)], version=2))


@pytest.mark.parametrize("mode", ["REFLECT", "SYMMETRIC"])
@pytest.mark.parametrize(
    "amounts", [[(0, 0), (1, 2), (2, 0), (0, 0)], [(1, 1), (2, 2), (3, 3), (1, 8)], [(0, 0), (0, 0), (0, 0), (0, 1)]]
)
def test_mirror_pad(mode, amounts):
    check(lambda net: net.op("MIRROR_PAD", [net.x(2, 3, 4, 9), ints(*amounts)], mode=mode))


def test_symmetric_padding_may_mirror_a_whole_axis():
    check(lambda net: net.op("MIRROR_PAD", [net.x(1, 3), ints((1, 1), (3, 3))], mode="SYMMETRIC"))


@pytest.mark.parametrize(
    "kind, shape, block",
    [
        ("SPACE_TO_DEPTH", (2, 4, 6, 3), 2),
        ("SPACE_TO_DEPTH", (1, 3, 6, 1), 3),
        ("DEPTH_TO_SPACE", (2, 2, 3, 20), 2),
        ("DEPTH_TO_SPACE", (1, 3, 2, 9), 3),
    ],
)
def test_space_and_depth(kind, shape, block):
    check(lambda net: net.op(kind, [net.x(*shape)], block_size=block))


@pytest.mark.parametrize(
    "kind, shape, blocks, margins",
    [
        ("SPACE_TO_BATCH_ND", (1, 4, 6, 3), (2, 2), [(0, 0), (0, 0)]),
        ("SPACE_TO_BATCH_ND", (2, 5, 9, 9), (2, 3), [(2, 3), (1, 2)]),
        ("SPACE_TO_BATCH_ND", (1, 2, 1, 2), (5, 4), [(1, 2), (6, 1)]),
        ("SPACE_TO_BATCH_ND", (2, 7, 3), (4,), [(3, 2)]),
        ("BATCH_TO_SPACE_ND", (4, 2, 3, 3), (2, 2), [(0, 0), (0, 0)]),
        ("BATCH_TO_SPACE_ND", (12, 4, 3, 9), (2, 3), [(3, 0), (1, 1)]),
        ("BATCH_TO_SPACE_ND", (8, 3, 2), (4,), [(1, 2)]),
    ],
)
def test_space_and_batch(kind, shape, blocks, margins):
    check(lambda net: net.op(kind, [net.x(*shape), ints(*blocks), ints(*margins)]))


@pytest.mark.parametrize("amounts", [[(0, 0), (1, 2), (2, 0), (0, 0)], [(1, 0), (0, 1), (0, 0), (3, 9)]])
@pytest.mark.parametrize("kind, filler", [("PAD", []), ("PADV2", [np.float32([1.5])])])
def test_pad(kind, filler, amounts):
    check(lambda net: net.op(kind, [net.x(2, 3, 4, 5), ints(*amounts), *filler]))


@pytest.mark.parametrize(
    "kind, operands, options",
    [
        ("RESHAPE", [ints(3, -1)], {}),
        ("RESHAPE", [], {"new_shape": (2, 9)}),
        ("SQUEEZE", [], {}),
        ("SQUEEZE", [], {"squeeze_dims": (-2,)}),
        ("EXPAND_DIMS", [np.int32(-1)], {}),
        ("EXPAND_DIMS", [ints(2)], {}),
    ],
)
def test_views(kind, operands, options):
    check(lambda net: net.op(kind, [net.x(1, 6, 1, 3), *operands], **options))


def test_integers_move_at_run_time():
    def build(net):
        flipped = net.op("TRANSPOSE", [net.integers(3, 5, low=-9, high=9), ints(1, 0)], dtype="int32")
        return net.op("MUL", [net.real(net.op("TILE", [flipped, ints(1, 2)], dtype="int32")), net.x(5, 6)])

    check(build)
