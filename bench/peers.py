"""One training step of a benchmark model in each trainer: Adam on every layer, float32."""

import contextlib
import importlib.util
import io
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

RATE = 1e-5  # small, so that units stay alive on one repeated batch
Step = Callable[[list[np.ndarray], list[np.ndarray]], float]
TITLES = {"ontrain": "ontrain", "onert": "onert", "torch": "PyTorch", "tensorflow": "TensorFlow"}


def installed() -> list[str]:
    return [name for name in TITLES if importlib.util.find_spec(name)]


def write_outline(path: Path) -> None:
    """The graph as plain values beside the file, so that a framework's process need not load ontrain."""
    import ontrain

    graph = ontrain.load(path).network.stored
    constants = {n: np.array(tensor.data) for n, tensor in enumerate(graph.tensors) if tensor.data is not None}
    operators = [
        (op.kind, op.inputs, op.outputs[0], dict(op.options)) for op in graph.operators if op.kind != "SOFTMAX"
    ]
    path.with_suffix(".outline").write_bytes(pickle.dumps((graph.inputs, operators, constants)))


def _run(outline: Any, rules: dict[str, Any], activations: dict[int, Any], weights: dict, inputs: list) -> Any:
    """The last operator's result: the logits, for a classifier."""
    names, operators, constants = outline
    values = {**constants, **weights, **dict(zip(names, inputs, strict=True))}
    for kind, operands, output, options in operators:
        result = rules[kind](options, *(values[n] for n in operands))
        values[output] = result = activations.get(options.get("fused_activation_function"), lambda x: x)(result)
    return result


_ARITHMETIC = {"ADD": lambda _, a, b: a + b, "SUB": lambda _, a, b: a - b}


def ontrain(path: Path, batch: int, loss: str, **options: Any) -> Step:
    import ontrain

    options = {"optimizer": "adam", "learning_rate": RATE, **options}
    return ontrain.Trainer(path, batch_size=batch, loss=loss, **options).train_step


def onert(path: Path, batch: int, loss: str) -> Step:
    os.environ.setdefault("NUM_THREADS", str(os.cpu_count()))
    from onert.experimental import train

    session = train.session(str(path))
    with contextlib.redirect_stdout(io.StringIO()):
        session.compile(train.optimizer.Adam(RATE), loss, batch_size=batch)
    return lambda x, y: session.train_step(x, y)["loss"][0]


def torch(path: Path, batch: int, loss: str) -> Step:
    """Eager, on channels-last memory, with the fused optimizer."""
    import torch
    from torch.nn import functional

    def convolve(options: dict, x: Any, w: Any, bias: Any) -> Any:
        x, stride, before = x.permute(0, 3, 1, 2), options["stride_h"], 0
        if options["padding"] == 0:
            before, uneven = divmod(max((x.shape[2] - 1) // stride * stride + w.shape[2] - x.shape[2], 0), 2)
            x = functional.pad(x, (0, 1, 0, 1)) if uneven else x
        return functional.conv2d(x, w, bias, stride, before, groups=x.shape[1] // w.shape[1]).permute(0, 2, 3, 1)

    rules = {
        **_ARITHMETIC,
        "CONV_2D": lambda options, x, w, bias: convolve(options, x, w.permute(0, 3, 1, 2), bias),
        "DEPTHWISE_CONV_2D": lambda options, x, w, bias: convolve(options, x, w.permute(3, 0, 1, 2), bias),
        "FULLY_CONNECTED": lambda _, *operands: functional.linear(*operands),
        "MAX_POOL_2D": lambda _, x: functional.max_pool2d(x.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1),
        "MEAN": lambda _, x, axes: x.mean(axes.tolist()),
        "RESHAPE": lambda _, x, shape: x.reshape(shape.tolist()),
    }
    activations = {1: functional.relu_, 3: lambda x: functional.relu6(x, inplace=True)}
    outline = pickle.loads(path.with_suffix(".outline").read_bytes())
    weights = {
        n: torch.from_numpy(value).requires_grad_() for n, value in outline[2].items() if value.dtype.kind == "f"
    }
    optimizer = torch.optim.Adam(weights.values(), RATE, eps=1e-7, fused=True)
    criterion = functional.mse_loss if loss == "mean_squared_error" else functional.cross_entropy

    def step(x: list[np.ndarray], y: list[np.ndarray]) -> float:
        optimizer.zero_grad()
        value = criterion(
            _run(outline, rules, activations, weights, list(map(torch.from_numpy, x))), torch.from_numpy(y[0])
        )
        value.backward()
        optimizer.step()
        return value.item()

    return step


def tensorflow(path: Path, batch: int, loss: str) -> Step:
    """One `tf.function` for the whole step."""
    import tensorflow as tf

    def window(options: dict) -> tuple[list[int], str]:
        return [1, options["stride_h"], options["stride_w"], 1], ("SAME", "VALID")[options["padding"]]

    rules = {
        **_ARITHMETIC,
        "CONV_2D": lambda options, x, w, bias: tf.nn.bias_add(tf.nn.conv2d(x, w, *window(options)), bias),
        "DEPTHWISE_CONV_2D": lambda options, x, w, bias: tf.nn.bias_add(
            tf.nn.depthwise_conv2d(x, w, *window(options)), bias
        ),
        "FULLY_CONNECTED": lambda _, x, w, bias: tf.nn.bias_add(x @ w, bias),
        "MAX_POOL_2D": lambda options, x: tf.nn.max_pool2d(x, 2, *window(options)),
        "MEAN": lambda _, x, axes: tf.reduce_mean(x, axes),
        "RESHAPE": lambda _, x, shape: tf.reshape(x, shape),
    }
    outline = pickle.loads(path.with_suffix(".outline").read_bytes())
    layouts = {"CONV_2D": (1, 2, 3, 0), "DEPTHWISE_CONV_2D": (1, 2, 3, 0), "FULLY_CONNECTED": (1, 0)}
    weights = {}
    for kind, operands, _, _ in outline[1]:
        if kind in layouts:
            weights[operands[1]] = tf.Variable(outline[2][operands[1]].transpose(layouts[kind]))
            weights[operands[2]] = tf.Variable(outline[2][operands[2]])
    optimizer, variables = tf.keras.optimizers.Adam(RATE), list(weights.values())

    @tf.function
    def step(x: list, y: list) -> Any:
        with tf.GradientTape() as tape:
            result = _run(outline, rules, {1: tf.nn.relu, 3: tf.nn.relu6}, weights, x)
            is_squared = loss == "mean_squared_error"
            value = tf.reduce_mean(
                (result - y[0]) ** 2 if is_squared else tf.nn.softmax_cross_entropy_with_logits(y[0], result)
            )
        optimizer.apply(tape.gradient(value, variables), variables)
        return value

    return lambda x, y: float(step(x, y))


def keras_model(path: Path, shape: tuple[int, ...]) -> Any:
    """A convolutional classifier as Keras layers, with the file's weights. It gives logits."""
    import keras
    from keras import layers

    def loaded(layer: Any, x: Any, *weights: np.ndarray) -> Any:
        y = layer(x)
        layer.set_weights(weights)
        return y

    def window(options: dict, w: np.ndarray) -> tuple[Any, ...]:
        return w.shape[1:3], options["stride_h"], ("same", "valid")[options["padding"]]

    rules = {
        **_ARITHMETIC,
        "CONV_2D": lambda options, x, w, bias: loaded(
            layers.Conv2D(len(w), *window(options, w)), x, w.transpose(1, 2, 3, 0), bias
        ),
        "DEPTHWISE_CONV_2D": lambda options, x, w, bias: loaded(
            layers.DepthwiseConv2D(*window(options, w)), x, w.transpose(1, 2, 3, 0), bias
        ),
        "FULLY_CONNECTED": lambda _, x, w, bias: loaded(layers.Dense(len(w)), x, w.T, bias),
        "MEAN": lambda _, x, axes: keras.ops.mean(x, axes.tolist()),
    }
    outline, x = pickle.loads(path.with_suffix(".outline").read_bytes()), keras.Input(shape)
    return keras.Model(x, _run(outline, rules, {1: keras.ops.relu, 3: keras.ops.relu6}, {}, [x]))
