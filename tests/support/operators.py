"""Testing an operator through the public API: a small model is built around it, run, and differentiated."""

import math
from unittest import mock

import numpy as np
import pytest

import ontrain
from ontrain.formats.builder import ModelBuilder
from ontrain.kernels.calls import emitter
from tests.support import litert
from tests.support.finite_differences import check_gradients

SAMPLES, BATCH = 5, 4  # so that some micro-batch is short


def ints(*values):
    return np.array(values, np.int32)


class Net(ModelBuilder):
    """A model whose operands are an input plus a weight, so that their gradients show in `Trainer.gradients`.

    When `crowded`, each operand is also clamped and has a second reader. The operator under test must then add to a
    gradient that is already there, and take the sum through the clamp's gate.
    """

    def __init__(self, crowded=False):
        super().__init__()
        self.crowded, self.rng, self.format = crowded, np.random.default_rng(int(crowded)), "tflite"
        self.data, self.operands, self.reference, self._flat = [], [], None, []

    def weight(self, *shape, scale=0.5):
        return self.rng.normal(0, scale, shape).astype(np.float32)

    def shared(self, *shape):
        """A tensor that is computed from a weight alone."""
        size = math.prod(shape)
        return self.reshape(self.op("PRELU", [np.full(size, -1, np.float32), self.weight(size)]), shape)

    def x(self, *shape, low=-1.15, high=1.15):
        size = math.prod(shape)
        offset = self.rng.uniform(-0.05, 0.05, size).astype(np.float32)
        self.data.append(self.rng.uniform(low, high, (SAMPLES, size)).astype(np.float32))
        added = self.op("PRELU", [np.full(size, -1, np.float32), -offset])
        activation = "RELU_N1_TO_1" if self.crowded else "NONE"
        self._flat.append(self.op("ADD", [self.input((1, size)), added], fused_activation_function=activation))
        values = np.clip(self.data[-1] + offset, -1, 1) if self.crowded else self.data[-1] + offset
        self.operands.append(values.astype(np.float64).reshape(SAMPLES, *shape))
        return self.reshape(self._flat[-1], shape)

    def integers(self, *shape, low=0, high, dtype="int32"):
        self.data.append(self.rng.integers(low, high, (SAMPLES, math.prod(shape))).astype(dtype))
        self.operands.append(self.data[-1].reshape(SAMPLES, *shape))
        return self.reshape(self.input((1, math.prod(shape)), dtype=dtype), shape, dtype)

    def reshape(self, tensor, shape, dtype="float32"):
        return self.op("RESHAPE", [tensor, ints(*shape)], shape, dtype=dtype)

    def real(self, tensor):
        return self.op("CAST", [tensor])

    def expect(self, reference, format="tflite"):
        """Be judged by a function of one sample's operands, in float64, and not by LiteRT."""
        self.reference, self.format = reference, format

    def finish(self, outputs):
        """The file, and how many of its outputs are the operator's."""
        outputs = outputs if isinstance(outputs, list) else [outputs]
        others = [self.op("NEG", [tensor]) for tensor in self._flat if self.crowded]
        return self.build(outputs + others, self.format), len(outputs)


def run_litert(model, data, delegate=False):
    """For each sample, each output in the shape that LiteRT gives it."""
    runtime, rows = litert.interpreter(model, reference=not delegate), []
    runtime.allocate_tensors()
    for sample in zip(*data, strict=True):
        runtime.reset_all_variables()
        for detail, x in zip(runtime.get_input_details(), sample, strict=True):
            runtime.set_tensor(detail["index"], x.reshape(detail["shape"]))
        runtime.invoke()
        rows.append([runtime.get_tensor(detail["index"]) for detail in runtime.get_output_details()])
    return rows


def trainer_for(model, parallel="samples"):
    # Tests are too small to be worth sharing between threads, so every call is made to look worth it.
    with mock.patch.object(emitter, "_WORTH_SHARING", 1e-3):
        trainer = ontrain.Trainer(model, loss="mse", trainable="all", batch_size=BATCH, threads=2, parallel=parallel)
    trainer.parts.engine.session.executor.arenas.view(np.float32)[...] = (
        np.nan
    )  # so that a cell read before it is written shows
    return trainer


def check_predictions(net, model, count, trainer, delegate=False):
    if net.reference:
        rows = [net.reference(*operands) for operands in zip(*net.operands, strict=True)]
        rows = [row if isinstance(row, list) else [row] for row in rows]
    else:
        rows = run_litert(model, net.data, delegate)
    predictions = trainer.predict(net.data)
    for position, got in enumerate(predictions[:count] if isinstance(predictions, list) else [predictions]):
        wanted = np.stack([row[position] for row in rows])
        wanted = wanted[:, 0] if wanted.shape[1:2] == (1,) else wanted
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=4e-6 * max(np.abs(wanted).max(), 1))


def check(build, delegate=False):
    """`build(net)` adds operators and returns the outputs. `delegate` lets LiteRT use XNNPACK."""
    for crowded, parallel in ((False, "samples"), (True, "operators")):
        net = Net(crowded)
        model, count = net.finish(build(net))
        trainer = trainer_for(model, parallel)
        check_predictions(net, model, count, trainer, delegate)
        check_gradients(trainer, net.data, net.rng)


def check_folded(kind, inputs, dtype="int32", outputs=1, **options):
    """An operator on constants must be worked out when the model is loaded, to what LiteRT computes."""
    net = Net()
    results = net.op(kind, inputs, outputs=outputs, dtype=dtype, **options)
    results = results if outputs > 1 else [results]
    model, _ = net.finish([*results, net.x(1)])
    tensors = ontrain.load(model).network.graph.tensors
    for result, wanted in zip(results, run_litert(model, net.data)[0], strict=False):
        assert tensors[result].data is not None
        np.testing.assert_array_equal(tensors[result].data, wanted, strict=True)


def refusal(build, error=ontrain.ModelError):
    """The message of the error that stops a model from being trained, which must be of exactly this class."""
    net = Net()
    model, _ = net.finish(build(net))
    with pytest.raises(error) as caught:
        trainer_for(model)
    assert type(caught.value) is error
    return str(caught.value)
