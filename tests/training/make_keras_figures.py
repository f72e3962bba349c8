"""Writes fixtures/keras.json. Run it, with a Python that has Keras and TensorFlow, only to add a case."""

import inspect
import json
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"learning_rate": 0.1, "momentum": 0.9}),
    ("SGD", {"learning_rate": 0.1, "momentum": 0.9, "nesterov": True}),
    ("SGD", {"learning_rate": 0.1, "weight_decay": 0.3}),
    ("SGD", {"learning_rate": 0.1, "clipnorm": 1.5}),
    ("SGD", {"learning_rate": 0.1, "global_clipnorm": 1.5}),
    ("Adam", {}),
    ("Adam", {"learning_rate": 0.05, "beta_1": 0.7, "beta_2": 0.9, "epsilon": 0.01}),
    ("Adam", {"learning_rate": 0.05, "global_clipnorm": 1.5}),
    ("AdamW", {}),
    ("AdamW", {"learning_rate": 0.05, "weight_decay": 0.5, "clipnorm": 1.5}),
    ("RMSprop", {}),
    ("RMSprop", {"learning_rate": 0.02, "rho": 0.8, "momentum": 0.6, "epsilon": 0.01}),
    ("RMSprop", {"learning_rate": 0.02, "centered": True}),
    ("RMSprop", {"learning_rate": 0.02, "centered": True, "momentum": 0.5}),
    ("Adadelta", {"learning_rate": 1.0}),
    ("Adadelta", {"learning_rate": 0.5, "rho": 0.8, "epsilon": 0.001}),
    ("Adam", {"learning_rate": 0.05, "beta_2": 0.5, "amsgrad": True}),
    ("AdamW", {"learning_rate": 0.05, "beta_2": 0.5, "amsgrad": True, "weight_decay": 0.5, "use_ema": True}),
    ("SGD", {"learning_rate": 0.1, "clipvalue": 0.3}),
    ("RMSprop", {"learning_rate": 0.02, "clipvalue": 0.3}),
    ("SGD", {"learning_rate": 0.1, "use_ema": True, "ema_momentum": 0.6}),
    ("Adam", {"learning_rate": 0.05, "use_ema": True, "ema_momentum": 0.6, "ema_overwrite_frequency": 2}),
]
# The loss, its options, the model's last operator, the targets, and the sample weights.
LOSSES = [
    ("MeanSquaredError", {}, None, "values", None),
    ("MeanSquaredError", {"reduction": "sum"}, None, "values", "samples"),
    ("MeanSquaredError", {}, None, "values", "pixels"),
    ("MeanSquaredError", {}, None, "values", "elements"),
    ("MeanAbsoluteError", {}, None, "values", None),
    ("MeanAbsoluteError", {}, "LOGISTIC", "bits", "samples"),
    ("Huber", {}, None, "values", None),
    ("Huber", {"delta": 0.3}, None, "values", "pixels"),
    ("CategoricalCrossentropy", {}, "SOFTMAX", "distributions", None),
    ("CategoricalCrossentropy", {"label_smoothing": 0.2}, "SOFTMAX", "distributions", "samples"),
    ("CategoricalCrossentropy", {"from_logits": True, "reduction": "sum"}, None, "distributions", "pixels"),
    ("CategoricalCrossentropy", {"from_logits": False}, "SQUARE", "distributions", None),
    ("SparseCategoricalCrossentropy", {}, "SOFTMAX", "classes", None),
    ("SparseCategoricalCrossentropy", {"from_logits": True}, None, "classes", "pixels"),
    ("BinaryCrossentropy", {}, "LOGISTIC", "bits", None),
    ("BinaryCrossentropy", {"label_smoothing": 0.2}, "LOGISTIC", "bits", "samples"),
    ("BinaryCrossentropy", {"from_logits": True}, None, "bits", "elements"),
    ("CategoricalFocalCrossentropy", {}, "SOFTMAX", "distributions", None),
    ("CategoricalFocalCrossentropy", {"alpha": [0.1, 0.5, 0.9, 0.3], "gamma": 1.5}, "SOFTMAX", "distributions", None),
    ("CategoricalFocalCrossentropy", {"from_logits": True, "label_smoothing": 0.1}, None, "distributions", "pixels"),
    ("BinaryFocalCrossentropy", {}, "LOGISTIC", "bits", None),
    ("BinaryFocalCrossentropy", {"apply_class_balancing": True, "gamma": 0.5}, "LOGISTIC", "bits", "samples"),
    ("BinaryFocalCrossentropy", {"from_logits": True, "label_smoothing": 0.1}, None, "bits", None),
    ("SparseCategoricalCrossentropy", {"ignore_class": 255}, "SOFTMAX", "voids", None),
    ("SparseCategoricalCrossentropy", {"ignore_class": 255, "reduction": "sum"}, "SOFTMAX", "voids", "pixels"),
    ("SparseCategoricalCrossentropy", {"ignore_class": 0, "from_logits": True}, None, "some_zeros", "samples"),
]

random = np.random.default_rng(0)


def draw(*shape):
    return random.standard_normal(shape).round(2).astype(np.float32)


def listed(array):
    return np.vectorize(lambda value: float(f"{value:.8g}"))(np.asarray(array)).tolist()


data = {
    "kernel": draw(4, 2),
    "bias": draw(4),
    "kernel_gradients": draw(5, 4, 2) * np.float32([1, 0.1, 2, 0.01, 1])[:, None, None],
    "bias_gradients": draw(5, 4) * np.float32([0.1, 0.1, 2, 1, 1])[:, None],
    "x": draw(3, 2, 2),
    "values": draw(3, 2, 4),
    "bits": (draw(3, 2, 4) > 0).astype(np.float32),
    "distributions": random.dirichlet(np.ones(4) / 2, (3, 2)).astype(np.float32),
    "classes": random.integers(0, 4, (3, 2)),
    "samples": abs(draw(3)),
    "pixels": abs(draw(3, 2)),
    "elements": abs(draw(3, 2, 4)),
    "voids": np.array([[255, 1], [3, 0], [255, 255]]),
    "some_zeros": np.array([[0, 1], [3, 0], [2, 2]]),
}
figures = {"keras": keras.__version__, "data": {name: listed(array) for name, array in data.items()}}

figures["optimizers"] = []
for name, options in OPTIMIZERS:
    variables = [keras.Variable(data["kernel"]), keras.Variable(data["bias"])]
    optimizer = getattr(keras.optimizers, name)(**options)
    for gradients in zip(data["kernel_gradients"], data["bias_gradients"], strict=True):
        optimizer.apply([tf.constant(each) for each in gradients], variables)
    kernel, bias = (listed(each.numpy()) for each in variables)
    figures["optimizers"].append(case := {"name": name, "options": options, "kernel": kernel, "bias": bias})
    if options.get("use_ema"):
        optimizer.finalize_variable_values(variables)
        case["average"] = listed(variables[0].numpy())

figures["losses"] = []
for name, options, last, targets, weights in LOSSES:
    kernel = tf.Variable(data["kernel"])
    with tf.GradientTape() as tape:
        output = tf.einsum("npi,oi->npo", data["x"], kernel) + data["bias"]
        output = {None: tf.identity, "SOFTMAX": tf.nn.softmax, "LOGISTIC": tf.sigmoid, "SQUARE": tf.square}[last](
            output
        )
        y, weight = data[targets], data.get(weights)
        if weights == "elements":  # Keras weights elements only when each is on an axis of its own
            y, output = y[..., None], output[..., None]
        value = getattr(keras.losses, name)(**options)(y, output, weight[:, None] if weights == "samples" else weight)
    case = {"name": name, "options": options, "last": last, "targets": targets, "weights": weights}
    figures["losses"].append(case | {"value": listed(value), "gradient": listed(tape.gradient(value, kernel))})

schedules = keras.optimizers.schedules
figures["schedules"] = {
    "cosine": listed([schedules.CosineDecay(0.0, 7, 0.1, warmup_target=0.5, warmup_steps=3)(n) for n in range(13)]),
    "step": listed([schedules.ExponentialDecay(0.5, 4, 0.3, staircase=True)(n) for n in range(13)]),
}

kinds = [getattr(keras.optimizers, case[0]) for case in OPTIMIZERS] + [
    getattr(keras.losses, case[0]) for case in LOSSES
]
figures["arguments"] = {
    kind.__name__: list(inspect.signature(kind.__init__).parameters)[1:] for kind in [*kinds, schedules.CosineDecay]
}

text = json.dumps(figures).replace('{"name"', '\n{"name"')
(Path(__file__).parent / "fixtures" / "keras.json").write_text(text + "\n")
