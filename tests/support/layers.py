"""One call that takes an operator with weights all the way: loaded, differentiated, trained and exported."""

import tempfile
from pathlib import Path

import numpy as np

import ontrain
from ontrain.formats.builder import ModelBuilder
from ontrain.graph.quantization import covering
from ontrain.ops import op_of
from tests.support import litert
from tests.support.operators import check
from tests.support.schemes import relative_error

SAMPLES, STEPS = 64, 40
INPUT_SCALE = 1 / 127
TOLERANCES = {
    "float32": 1e-5,
    "int8 weights": 0.02,
    "int8": 0.04,
}  # of an exported file's error, over its output's size


def check_layer(kind, operands, *, reference=None, format="tflite", **options):
    """`operands` has, in slot order, the input's shape as a tuple, `Drawn` for each weight, and other constants.

    Values are judged by LiteRT, or by `reference(*operands)` for an operator that it lacks, and gradients by finite
    differences. Then the weights must train and export: as float32, as int8 behind a DEQUANTIZE, and in a file that
    computes in int8 if the operator's `types` list that. Returns the names of the schemes that were tried.
    """
    random = np.random.default_rng(0)
    operands = [each.values(random) if isinstance(each, Drawn) else each for each in operands]

    def build(net):
        if reference:
            net.expect(lambda x: reference(*_with_input(operands, x)), format)
        return net.op(kind, _with_input(operands, net.x(*_input_shape(operands))), **options)

    check(build)
    for slot in () if reference else _weight_slots(operands):
        _check_computed(kind, operands, slot, options)
    types, run = op_of(kind).types, _predict if reference else _run_in_litert
    x = random.uniform(-1, 1, (SAMPLES, *_input_shape(operands)[1:])).astype(np.float32)
    answers = run(_file(kind, operands, options, "float32", format), x)
    larger = [1.5 * each if slot in _weight_slots(operands) else each for slot, each in enumerate(operands)]
    targets = run(_file(kind, larger, options, "float32", format), x)  # so that some weights do reach them
    schemes = [scheme for scheme in TOLERANCES if scheme != "int8" or (types.are_stated and types.takes("int8"))]
    for scheme in schemes:
        source = _file(kind, operands, options, scheme, format, answers)
        trainer = _trained(source, kind, operands, x, targets)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"model.{format}")
            for dtype, tolerance in ((None, TOLERANCES[scheme]), ("float32", TOLERANCES["float32"])):
                trainer.export(path, dtype=dtype, calibration=x)
                assert relative_error(run(path, x), trainer.predict(x)) < tolerance, f"{scheme}, exported as {dtype}"
    return schemes


def _check_computed(kind, operands, slot, options):
    """A weight that depends on the sample gives the right values and gradients, or is refused."""

    def build(net):
        inputs = _with_input(operands, net.x(*_input_shape(operands)))
        inputs[slot] = net.x(*operands[slot].shape)
        return net.op(kind, inputs, **options)

    try:
        check(build)
    except ontrain.UnsupportedModelError as refusal:
        assert "the same for every sample" in str(refusal)


class Drawn:
    """A weight of this shape, with random values."""

    def __init__(self, *shape):
        self.shape = shape

    def values(self, random):
        return random.normal(0, 0.5, self.shape).astype(np.float32)


def _input_shape(operands):
    return next(each for each in operands if isinstance(each, tuple))


def _with_input(operands, x):
    return [x if isinstance(each, tuple) else each for each in operands]


def _weight_slots(operands):
    return [slot for slot, each in enumerate(operands) if isinstance(each, np.ndarray) and each.dtype == np.float32]


def _predict(model, x):
    return ontrain.Trainer(model, trainable="none", threads=1).predict(x)


def _run_in_litert(model, x):
    return litert.run(model, x, reference=True)


def _file(kind, operands, options, scheme, format, answers=None):
    b, op, is_coded = ModelBuilder(), op_of(kind), scheme == "int8"
    taken = {"dtype": "int8", "quantization": (INPUT_SCALE, 0)} if is_coded else {}
    inputs, scales = _with_input(operands, b.input(_input_shape(operands), **taken)), {}
    for slot in _weight_slots(operands) if scheme != "float32" else ():
        values = operands[slot]
        if is_coded and op.adds_bias and slot == op.weights.bias:
            scale = INPUT_SCALE * scales[op.weights.kernel]
            inputs[slot] = b.constant(np.rint(values / scale).astype(np.int32), quantization=(scale, 0))
            continue
        axis = op.weights.channel_axis % values.ndim
        others = tuple(n for n in range(values.ndim) if n != axis or not op.adds_bias)
        scale = np.abs(values).max(others, keepdims=True) / 127
        scales[slot] = scale.ravel()
        inputs[slot] = b.constant(np.rint(values / scale).astype(np.int8), quantization=(scales[slot], 0, axis))
        if not is_coded:
            inputs[slot] = b.op("DEQUANTIZE", [inputs[slot]], values.shape)
    if is_coded:
        taken["quantization"] = covering(np.array([answers.min(initial=0)]), np.array([answers.max(initial=0)]), "int8")
        if fixed := op.scales.results.get("int8"):
            taken["quantization"] = fixed[0], -128 if fixed[1] is None else fixed[1]
    return b.build(b.op(kind, inputs, **taken, **options), format)


def _trained(source, kind, operands, x, y):
    trainer = ontrain.Trainer(source, loss="mse", optimizer=ontrain.Adam(0.01), batch_size=SAMPLES, threads=1)
    roles, before = op_of(kind).weights.roles, trainer.get_weights()
    assert set(_weight_slots(operands)) <= roles.keys(), "the operator's `weights` give some of them no role"
    assert len(trainer.trainable) == len(_weight_slots(operands)), "each weight must train by default"
    losses = [trainer.train_step(x, y) for _ in range(STEPS)]
    assert losses[-1] < losses[0] / 2
    assert not any(np.array_equal(before[name], values) for name, values in trainer.get_weights().items())
    return trainer
