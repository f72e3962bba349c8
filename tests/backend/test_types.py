"""Tensors have a type, from the caller's arrays to the arena."""

import numpy as np
import pytest

import ontrain
from bench import models
from ontrain.kernels.calls.elementwise import copy
from ontrain.kernels.calls.views import INT32
from tests.support.random_graphs import assert_same_gradients, batch_for

CLASSES = 1000
NUMBERS = np.array([3, 0, 127, 64])


def classifier(**options):
    net = models.Net()
    model = net.build(net.dense(net.start(8), CLASSES))
    return ontrain.Trainer(model, loss="categorical_crossentropy", batch_size=4, threads=1, **options)


def test_a_kernel_refuses_a_tensor_of_another_type():
    context = classifier().parts.engine.session.plan.context
    with pytest.raises(TypeError, match=r"takes float32 .* of int32"), context.recording("mistyped"):
        copy(context, context.scratch((4,), dtype=INT32), context.scratch((4,)))


def test_class_numbers_reach_the_arena_as_int32_and_no_one_hot_rows_are_made():
    plan = classifier(metrics=["accuracy"]).memory_plan
    (targets,) = (tensor for tensor in plan.tensors if tensor.name.startswith("@loss"))
    assert (targets.dtype, targets.bytes) == ("int32", 4 * plan.micro_batch)
    assert {tensor.dtype for tensor in plan.tensors if tensor.kind != "layer-scope"} == {"float32"}


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "u4", "i8", "u8", ">i4", "f4", "f8"])
def test_class_numbers_of_any_type_give_the_bits_of_one_hot_rows(dtype):
    trainer = classifier(metrics=["accuracy", "top_5_accuracy", "mae"])
    x, rows = batch_for(trainer.model, 4)[0], np.eye(CLASSES, dtype="f")[NUMBERS]
    np.testing.assert_equal(trainer.gradients(x, NUMBERS.astype(dtype)), trainer.gradients(x, rows))
    assert trainer.evaluate(x, NUMBERS.astype(dtype)) == trainer.evaluate(x, rows)


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_a_huge_class_number_does_not_wrap_round_into_a_good_one(dtype):
    trainer = classifier()
    x, numbers = batch_for(trainer.model, 4)[0], NUMBERS.astype(dtype)
    trainer.train_step(x, numbers)
    numbers[2] = 2**32 + 1
    with pytest.raises(ontrain.DataError, match="sample 2"):
        trainer.train_step(x, numbers)
    assert trainer.step == 1


TABLE = np.arange(40, dtype="f").reshape(10, 4)


def embedding(shift):
    """Rows of the table by three token ids, to which the model first adds `shift`, if that is not 0."""
    net = models.Net()
    ids = net.input((1, 3), dtype="int32")
    if shift:
        ids = net.op("ADD", [ids, np.array([shift], np.int32)], (1, 3), dtype="int32")
    return ontrain.Trainer(net.build(net.op("GATHER", [TABLE, ids], (1, 3, 4))), loss="mse", batch_size=2)


@pytest.mark.parametrize(("shift", "types"), [(0, ["int32"]), (2, ["float32", "float32", "int32"])])
def test_token_ids_reach_a_lookup_as_int32_and_are_floats_only_where_they_are_computed_with(shift, types):
    trainer, ids = embedding(shift), np.array([[7, 0, 3], [1, 1, 5]])
    activations = [tensor for tensor in trainer.memory_plan.tensors if tensor.kind == "activation"]
    assert [tensor.dtype for tensor in activations[:-1]] == types
    for dtype in ("i4", "i8", "u1", "f4"):
        np.testing.assert_equal(trainer.predict(ids.astype(dtype)), TABLE[ids + shift])
    with pytest.raises(ontrain.DataError):
        trainer.predict(ids + 3)


def test_token_ids_are_fed_again_where_their_lookup_is_computed_again():
    net = models.Net()
    x = net.apply(
        "GATHER", [net.random.standard_normal((10, 16), "f"), net.input((1, 9, 9), dtype="int32")], (1, 9, 9, 16)
    )
    for _ in range(8):
        x = net.conv(x, 16)
    model, ids, y = net.build(net.mean(x)), net.random.integers(10, size=(3, 9, 9)), np.ones((3, 16))
    with pytest.raises(ontrain.MemoryBudgetError) as refusal:
        ontrain.plan_memory(model, memory_budget=1)
    tight = ontrain.Trainer(model, loss="mse", memory_budget=refusal.value.smallest_bytes)
    assert sum(tensor.dtype == "int32" for tensor in tight.memory_plan.tensors) == 2
    assert_same_gradients(tight.gradients(ids, y), ontrain.Trainer(model, loss="mse").gradients(ids, y))
