"""A damaged file ends in a result or an ontrain.Error. ONTRAIN_MUTATIONS sets how many are tried."""

import contextlib
import os
from collections import Counter

import numpy as np
import pytest

import ontrain
from ontrain.formats import schema
from ontrain.formats.packed.traininfo import TrainingInfo
from ontrain.model.export import export_bytes
from tests.support import mutants, schemes
from tests.support.mutants import EDGES

COUNT = int(os.environ.get("ONTRAIN_MUTATIONS", 400))  # of damaged files; a fifth as many have a field changed
SOURCES = ("float32", "float16", "int8", "uint8")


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
    samples = model.network.samples_per_invocation
    trainer = ontrain.Trainer(
        model, loss="mse", learning_rate=0.01, batch_size=samples, threads=1, memory_budget="64MiB"
    )
    x, y = ([np.zeros((samples, *port.shape)) for port in side] for side in (model.inputs, model.outputs))
    return trainer.train_step(x, y) >= 0


def use(data, trains):
    """Whether a step was run."""
    model = ontrain.load(data)
    assert repr(model) and model._repr_html_() and model.network.fingerprint
    with np.errstate(all="ignore"):
        weights = {name: np.nan_to_num(values) / 2 + 0.1 for name, values in schemes.weights_of(model).items()}
    for action in (
        lambda: export_bytes(model, weights, ranges=lambda tensors: dict.fromkeys(tensors, (-3, 9))),
        lambda: export_bytes(model, weights, dtype="float32", format="circle"),
        lambda: model.with_new_head(["c", "a", "d"], keep=True),
    ):
        with contextlib.suppress(ontrain.Error):
            action()
    with contextlib.suppress(ontrain.Error):
        return trains and train(model)
    return False


def outcomes(data, count, mutate, trains):
    found = Counter()
    for seed in range(count):
        try:
            found["trained" if use(mutate(seed)(data, np.random.default_rng(seed)), trains(seed)) else "loaded"] += 1
        except ontrain.Error:
            found["refused"] += 1
        except Exception as problem:
            problem.add_note(f"seed {seed}")
            raise
    return found


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scheme", SOURCES)
def test_damaged_files(scheme):
    damage = with_damaged_bytes, with_damaged_graph
    found = outcomes(source(scheme), COUNT // len(SOURCES), lambda seed: damage[seed % 2], lambda seed: seed % 8 < 2)
    assert found["loaded"] and found["refused"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["float32", "int8", "uint8", "movements"])
def test_most_models_with_a_changed_field_reach_the_kernels(name):
    found = outcomes(mutants.source(name), COUNT // 20, lambda seed: mutants.with_changed_field, lambda seed: True)
    print(dict(found))
    assert found["trained"] > found.total() / 2
