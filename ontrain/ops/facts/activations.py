"""The activations that a file can fuse into an operator."""

import math
from enum import Enum, auto

FUSED_ACTIVATIONS = (None, "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT")  # by the schema's numbers
FUSED_RELU, FUSED_RELU6, FUSED_TANH, FUSED_SIGN_BIT = map(
    FUSED_ACTIVATIONS.index, ("RELU", "RELU6", "TANH", "SIGN_BIT")
)
NOT_CLAMPS = (FUSED_TANH, FUSED_SIGN_BIT)
CLAMPS = {"RELU": (0.0, math.inf), "RELU_N1_TO_1": (-1.0, 1.0), "RELU6": (0.0, 6.0), "RELU_0_TO_1": (0.0, 1.0)}


class Fused(Enum):
    """What LiteRT does with the operator's `fused_activation_function`."""

    APPLIED = auto()
    ONLY_CLAMPS = auto()  # any other is ignored
    CLAMPS_UNLESS_HYBRID = auto()  # any other is refused, unless the input is float and the kernel quantized
    REFUSED = auto()
    INNER = auto()  # the operator uses it inside, and not on its output
