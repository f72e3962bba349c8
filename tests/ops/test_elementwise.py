import numpy as np
import pytest

from tests.support.operators import Net, check, ints, trainer_for

WIDE, MODERATE, POSITIVE = {"low": -7, "high": 7}, {"low": -3, "high": 3}, {"low": 0.3, "high": 1.3}
UNARY = {
    **dict.fromkeys(["RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH", "ELU", "LOGISTIC", "TANH"], WIDE),
    **dict.fromkeys(["NEG", "ABS", "SQUARE", "EXP", "GELU"], MODERATE),
    **dict.fromkeys(["SQRT", "RSQRT", "LOG"], POSITIVE),
}
BINARY = {
    **{kind: {} for kind in ("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "MAXIMUM", "MINIMUM", "PRELU")},
    **dict.fromkeys(["DIV", "POW", "FLOOR_MOD"], POSITIVE),
}
ACTIVATIONS = {
    "RELU": lambda y: np.maximum(y, 0),
    "RELU6": lambda y: np.clip(y, 0, 6),
    "RELU_N1_TO_1": lambda y: np.clip(y, -1, 1),
    "TANH": np.tanh,
    "SIGN_BIT": lambda y: (y < 0) * 1.0,
}


@pytest.mark.parametrize("kind", UNARY)
def test_unary(kind):
    check(lambda net: net.op(kind, [net.x(3, 19, **UNARY[kind])]))


@pytest.mark.parametrize(
    "kind, options",
    [("GELU", {"approximate": True}), ("LEAKY_RELU", {"alpha": 0.2}), ("LEAKY_RELU", {"alpha": -1.5})],
)
def test_unary_options(kind, options):
    check(lambda net: net.op(kind, [net.x(3, 19, **MODERATE)], **options))


@pytest.mark.parametrize("kind", BINARY)
def test_binary(kind):
    check(lambda net: net.op(kind, [net.x(3, 19, **BINARY[kind]), net.x(3, 19, **BINARY[kind])]))


def test_a_negative_base_with_a_whole_exponent():
    check(lambda net: [net.op("POW", [net.x(19), np.float32(exponent)]) for exponent in (0, 2, 3)])


@pytest.mark.parametrize("kind", ["SUB", "MUL"])
@pytest.mark.parametrize(
    "a, b",
    [
        ((2, 3, 11), (11,)),
        ((2, 1, 11), (1, 3, 1)),
        ((), (3, 9)),
        ((1, 19, 2, 9), (1, 1, 1, 9)),
        ((2, 1, 3, 1, 2), (3, 1, 4, 1)),
        ((1,), (1, 1)),
    ],
    ids=str,
)
@pytest.mark.parametrize("sources", [("x", "x"), ("x", "weight"), ("shared", "x")], ids="-".join)
def test_broadcasting(kind, a, b, sources):
    check(lambda net: net.op(kind, [getattr(net, name)(*shape) for name, shape in zip(sources, (a, b), strict=True)]))


@pytest.mark.parametrize("alpha", [(9,), (3, 1, 9), (1,)])
def test_prelu_shares_its_slopes(alpha):
    check(lambda net: net.op("PRELU", [net.x(1, 3, 2, 9), net.weight(*alpha)]))


@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL"])
def test_one_tensor_as_both_operands(kind):
    check(lambda net: net.op(kind, [net.x(2, 9)] * 2))


def test_add_n():
    def build(net):
        x = net.x(2, 9)
        return net.op("ADD_N", [x, net.x(2, 9), net.shared(2, 9), x])

    check(build)


def _dense(net, activation):
    w, bias = net.weight(9, 7, scale=3), net.weight(9)
    y = net.op("FULLY_CONNECTED", [net.x(4, 7), w, bias], fused_activation_function=activation)
    return y, lambda x: x @ w.T + bias


def _convolution(net, activation):
    w, bias = net.weight(9, 2, 1, 3, scale=3), net.weight(9)
    y = net.op("CONV_2D", [net.x(1, 4, 3, 3), w, bias], padding="VALID", fused_activation_function=activation)
    return y, lambda x: x[:, :-1] @ w[:, 0, 0].T + x[:, 1:] @ w[:, 1, 0].T + bias


def _depthwise(net, activation):
    w, bias = net.weight(1, 1, 3, 3, scale=4), net.weight(3)
    y = net.op(
        "DEPTHWISE_CONV_2D", [net.x(1, 2, 10, 3), w, bias], padding="VALID", fused_activation_function=activation
    )
    return y, lambda x: sum(x[:, :, n : n + 8] * w[0, 0, n] for n in range(3)) + bias


def _pool(kind, reduce):
    def build(net, activation):
        options = {"filter_height": 2, "filter_width": 1, "padding": "VALID", "fused_activation_function": activation}
        return net.op(kind, [net.x(1, 4, 2, 9, low=-8, high=8)], **options), lambda x: reduce([x[:, :-1], x[:, 1:]], 0)

    return build


def _product(net, activation):
    operands = [net.x(3, 9, low=-4, high=4), net.x(3, 9, low=-4, high=4)]
    return net.op("MUL", operands, fused_activation_function=activation), np.multiply


FUSING = {
    "dense": _dense,
    "convolution": _convolution,
    "depthwise": _depthwise,
    "max pool": _pool("MAX_POOL_2D", np.max),
    "average pool": _pool("AVERAGE_POOL_2D", np.mean),
    "product": _product,
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("layer", FUSING)
def test_fused_activations(layer, activation):
    def build(net):
        y, plain = FUSING[layer](net, activation)
        if activation in ("TANH", "SIGN_BIT"):  # the schema has them, but LiteRT's kernels apply only clamps
            net.expect(lambda *operands: ACTIVATIONS[activation](plain(*operands[:-1])) + operands[-1], "circle")
        return net.op("ADD", [y, net.x()])  # something must train, even behind SIGN_BIT

    check(build)


@pytest.mark.parametrize("kind", ["EXP", "LOGISTIC", "TANH", "ELU", "RSQRT", "SQRT"])
def test_a_clamp_after_an_operator_whose_gradient_reads_its_result(kind):
    check(lambda net: net.op("RELU_N1_TO_1", [net.op(kind, [net.x(3, 19, **UNARY[kind])])]))


@pytest.mark.parametrize("kind", ["FLOOR", "CEIL", "ROUND", "SIGN"])
def test_steps_have_no_gradient(kind):
    def build(net):
        x = net.x(3, 19, **WIDE)
        return net.op("ADD", [net.op(kind, [x]), x])

    check(build)


def test_floor_div():
    check(lambda net: net.op("MUL", [net.op("FLOOR_DIV", [net.x(19, **WIDE), net.x(19, **POSITIVE)]), net.x(19)]))


def test_halves_round_to_even():
    def build(net):
        halves = net.op("MUL", [net.real(net.integers(19, low=-9, high=9)), np.float32(0.5)])
        return net.op("MUL", [net.op("ROUND", [halves]), net.x(19)])

    check(build)


@pytest.mark.parametrize("kind", ["LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL"])
def test_comparisons_choose_through_select_v2(kind):
    def build(net):
        condition = net.op(kind, [net.integers(3, 1, high=3), net.integers(9, high=3)], dtype="bool")
        return net.op("SELECT_V2", [condition, net.x(3, 9), net.x(9)])

    check(build)


@pytest.mark.parametrize("shape", [(3, 9), (3,), ()])
def test_select(shape):
    def build(net):
        condition = net.op("GREATER", [net.x(*shape), np.float32(0)], dtype="bool")
        return net.op("SELECT", [condition, net.x(3, 9), net.x(3, 9)])

    check(build)


@pytest.mark.parametrize("kind, count", [("LOGICAL_AND", 2), ("LOGICAL_OR", 2), ("LOGICAL_NOT", 1)])
def test_logic(kind, count):
    def build(net):
        truths = [net.op("CAST", [net.integers(19, low=-1, high=2)], dtype="bool") for _ in range(count)]
        return net.op("MUL", [net.real(net.op(kind, truths, dtype="bool")), net.x(19)])

    check(build)


def test_casts_and_integer_division():
    def build(net):
        x = net.x(19, **WIDE)
        quotient = net.op("DIV", [net.op("CAST", [x], dtype="int32"), ints(-2)], dtype="int32")
        return net.op("MUL", [net.real(quotient), net.real(x)])

    check(build)


@pytest.mark.parametrize("kind, passes", [("RELU", [0, 0, 1, 1, 1]), ("RELU6", [0, 0, 1, 0, 0])])
def test_no_gradient_passes_at_the_ends_of_a_clamp(kind, passes):
    net = Net()
    y = net.op(kind, [net.op("PRELU", [net.input((1, 5)), np.float32([-1, 0, 1, 6, 7])])])
    trainer, x = trainer_for(net.build(y)), np.full((1, 5), -1, np.float32)
    trainer.set_weights({"0/alpha": np.float32([1, 0, -1, -6, -7])})
    gradient = trainer.gradients(x, trainer.predict(x) + 2.5)["0/alpha"]
    np.testing.assert_allclose(gradient, passes, rtol=1e-6)
