"""Small dense models, and data that they can learn."""

import numpy as np

import ontrain
from ontrain.formats.builder import ModelBuilder

CENTRES = np.float32([[2, 0, 0, 1], [0, 2, 1, 0], [-1, -1, -1, -1]])


def drawn(seed, *shape):
    return (np.random.default_rng(seed).standard_normal(shape) / 2).astype(np.float32)


def dense(builder, x, inputs, outputs, name, seed, **options):
    kernel = builder.constant(drawn(seed, outputs, inputs), f"{name}/weights")
    bias = builder.constant(drawn(seed + 100, outputs) / 4, f"{name}/offsets")
    return builder.op("FULLY_CONNECTED", [x, kernel, bias], (1, outputs), name=name, **options)


def mlp(outputs=3, last="SOFTMAX", hidden=8, metadata=None):
    """4 inputs, a hidden layer (operator 0), an output layer (operator 1), and `last`."""
    builder = ModelBuilder()
    y = dense(builder, builder.input((1, 4), "features"), 4, hidden, "hidden", 1, fused_activation_function="RELU")
    y = dense(builder, y, hidden, outputs, "scores", 2)
    if last is not None:
        y = builder.op(last, [y], (1, outputs), name="result")
    for name, data in (metadata or {}).items():
        builder.metadata(name, data)
    return builder.build(y)


def two_heads():
    """A shared layer (operator 0), "boxes" (operator 1) and "classes" (operator 2, then a softmax)."""
    builder = ModelBuilder()
    shared = dense(builder, builder.input((1, 4), "features"), 4, 16, "shared", 1, fused_activation_function="RELU")
    boxes = dense(builder, shared, 16, 2, "boxes", 2)
    classes = builder.op("SOFTMAX", [dense(builder, shared, 16, 3, "scores", 3)], (1, 3), name="classes")
    return builder.build([boxes, classes])


def two_inputs():
    builder = ModelBuilder()
    left = dense(builder, builder.input((1, 4), "left"), 4, 3, "from_left", 1)
    right = dense(builder, builder.input((1, 2), "right"), 2, 3, "from_right", 2)
    return builder.build(builder.op("ADD", [left, right], (1, 3), name="sum"))


def int8_mlp():
    """Like `mlp`, fully quantized; its input runs from -8 to 7.9375."""
    builder = ModelBuilder()
    y, scale = builder.input((1, 4), "features", "int8", (1 / 16, 0)), 1 / 16
    for seed, shape, result, activation in ((1, (8, 4), (1 / 32, -128), "RELU"), (2, (3, 8), (1 / 16, 0), "NONE")):
        kernel = builder.constant(np.int8(np.clip(drawn(seed, *shape) * 64, -127, 127)), quantization=(1 / 64, 0))
        bias = builder.constant(np.int32(drawn(seed + 100, shape[0]) * 200), quantization=(scale / 64, 0))
        options = {"dtype": "int8", "quantization": result, "fused_activation_function": activation, "version": 4}
        y, scale = builder.op("FULLY_CONNECTED", [y, kernel, bias], (1, shape[0]), **options), result[0]
    return builder.build(builder.op("SOFTMAX", [y], (1, 3), dtype="int8", quantization=(1 / 256, -128), version=2))


def blobs(count=50, seed=0):
    """Points round three centres, and their class numbers."""
    y = np.arange(count) % 3
    return CENTRES[y] + drawn(seed, count, 4), y


def trainer_for(model=None, **options):
    return ontrain.Trainer(model or mlp(), **{"batch_size": 8, "learning_rate": 0.01, "threads": 1, **options})


def bits(trainer):
    """Everything that an update changes."""
    slots = [trainer.get_weights(), *trainer.get_optimizer_state().values()]
    return trainer.step, [{name: array.tobytes() for name, array in slot.items()} for slot in slots]


class StopAt(ontrain.Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_end(self, batch, logs):
        if self.trainer.step == self.step:
            self.trainer.stop()


class Lazy:
    """A lazy array that records which samples are read, and with which seeds."""

    def __init__(self, array):
        self.array, self.shape, self.dtype, self.reads = array, array.shape, array.dtype, []

    def __len__(self):
        return len(self.array)

    def __getitem__(self, indices):
        self.reads.append(indices.tolist())
        return self.array[indices]


class Noisy(Lazy):
    varies = True

    def __init__(self, array):
        super().__init__(array)
        self.seeds = []

    def augmented(self, indices, seed):
        self.seeds.append(seed)
        return self.array[indices] + drawn(seed, len(indices), *self.shape[1:]) / 10
