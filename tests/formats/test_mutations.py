"""A damaged file ends in a result or an ontrain.Error. ONTRAIN_MUTATIONS sets how many are tried."""

import contextlib
import os

import numpy as np
import pytest

import ontrain
from ontrain.formats import schema
from ontrain.formats.export import export_bytes
from ontrain.formats.traininfo import TrainingInfo
from tests.support import schemes

COUNT = int(os.environ.get("ONTRAIN_MUTATIONS", 600))
SOURCES = ("float32", "float16", "int8", "uint8")
EDGES = [0, 1, 2, 3, 5, 127, 255, 2**15, 2**31 - 1, -1, -2, -(2**31)]


def source(scheme):
    model = ontrain.load(schemes.build(schemes.classifier, scheme)).with_new_head(["a", "b"])
    return export_bytes(model, {}, training=TrainingInfo("adam", 0.1, trainable_ops=(5, 6)))


def with_damaged_bytes(data, rng):
    damaged = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        place = int(rng.integers(len(data) - 4))
        if rng.random() < 0.5:
            damaged[place] ^= 1 << int(rng.integers(8))
        else:
            damaged[place & ~3 : (place & ~3) + 4] = int(rng.choice(EDGES)).to_bytes(4, "little", signed=True)
    return bytes(damaged)


def with_damaged_graph(data, rng):
    """Still a sound flatbuffer, so that the damage reaches the later checks."""
    model = schema.unpack(data)
    main = model.subgraphs[0]
    operator, tensor = (items[rng.integers(len(items))] for items in (main.operators, main.tensors))
    owner, field = [(operator, "inputs"), (operator, "outputs"), (tensor, "shape"), (main, "outputs")][rng.integers(4)]
    values, action = schema.numbers(getattr(owner, field)), rng.integers(6)
    value, place = int(rng.integers(-1, len(main.tensors))), int(rng.integers(len(values) or 1))
    if action == 0:
        operator.opcodeIndex = len(model.operatorCodes)
        model.operatorCodes.append(schema.new_operator_code(str(rng.choice(list(schema.OPERATOR_CODES)))))
    elif action == 1:
        tensor.type = int(rng.integers(-2, 20))
    elif action == 2:
        tensor.quantization = main.tensors[value].quantization
    else:
        values[place : place + (action != 3)] = [] if action == 4 else [value]
        setattr(owner, field, values)
    return schema.pack(model, "tflite")


def train(model):
    """Through the planner and into the kernels, which check nothing."""
    trainer = ontrain.Trainer(model, batch_size=model._samples_per_invocation, memory_budget="64MiB")
    x, y = ([np.zeros((trainer.batch_size, *port.shape)) for port in side] for side in (model.inputs, model.outputs))
    trainer.train_step(x, y)


def use(data, trains):
    model = ontrain.load(data)
    assert repr(model) and model._repr_html_() and model._fingerprint
    with np.errstate(all="ignore"):
        weights = {name: np.nan_to_num(values) / 2 + 0.1 for name, values in schemes.weights_of(model).items()}
    for action in (
        lambda: export_bytes(model, weights, ranges=lambda tensors: dict.fromkeys(tensors, (-3, 9))),
        lambda: export_bytes(model, weights, dtype="float32", format="circle"),
        lambda: model.with_new_head(["c", "a", "d"], keep=True),
        lambda: trains and train(model),
    ):
        with contextlib.suppress(ontrain.Error):
            action()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scheme", SOURCES)
def test_mutations(scheme):
    data, outcomes = source(scheme), set()
    for seed in range(COUNT // len(SOURCES)):
        damage = with_damaged_graph if seed % 2 else with_damaged_bytes
        damaged = damage(data, np.random.default_rng(seed))
        try:
            use(damaged, trains=seed % 8 < 2)
            outcomes.add("loaded")
        except ontrain.Error:
            outcomes.add("refused")
        except Exception as problem:
            problem.add_note(f"seed {seed}")
            raise
    assert outcomes == {"loaded", "refused"}
