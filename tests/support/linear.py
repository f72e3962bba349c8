"""One dense layer with given weights, so that a test knows every answer."""

import numpy as np

from ontrain.formats.builder import ModelBuilder

TELLS_APART = 4 * np.eye(3, 4)  # answers with the number of the largest of its first three inputs


def linear(kernel=TELLS_APART, bias=None, last="SOFTMAX", shape=None):
    builder, (classes, size) = ModelBuilder(), np.shape(kernel)
    weights = [np.float32(kernel), np.zeros(classes, np.float32) if bias is None else np.float32(bias)]
    y = builder.op("FULLY_CONNECTED", [builder.input((1, *(shape or [size])), "x"), *weights], (1, classes))
    return builder.build(builder.op(last, [y], (1, classes), name="y") if last else y)
