"""A C library takes the very steps that Python takes."""

import threading

import numpy as np
import pytest

import ontrain
from bench import models
from ontrain.formats.builder import ModelBuilder
from tests.support import litert, schemes
from tests.support.c_library import CTrainer, Refused, compile_into
from tests.support.training_models import bits, blobs, dense, drawn, mlp, two_heads, two_inputs
from tests.training import test_integer_layers

X, Y = blobs(12)[0], np.int32(blobs(12)[1])


def assert_same_steps(c, python, x, y, steps=3):
    for _ in range(steps):
        assert c.train_step(x, y) == np.float32(python.train_step(x, y))


def python_export(trainer, folder):
    trainer.export(folder / "python.tflite")
    return (folder / "python.tflite").read_bytes()


@pytest.mark.parametrize("parallel", ["samples", "operators"])
def test_a_convolutional_model_trains_evaluates_predicts_and_exports(parallel, tmp_path):
    model, x, y = models.small_cnn(), drawn(0, 11, 28, 28, 1), np.arange(11, dtype=np.int32) % 10
    c = CTrainer(compile_into(tmp_path, model, f"--batch-size 8 --parallel {parallel}"))
    python = ontrain.Trainer(model, batch_size=8, parallel=parallel)
    for count in (8, 11, 1):
        assert_same_steps(c, python, x[:count], y[:count], steps=1)
    assert c.evaluate(x[:8], y[:8]) == np.float32(python.evaluate(x[:8], y[:8])["loss"])
    np.testing.assert_array_equal(c.predict(x[:8], wanted := python.predict(x[:8])), wanted)
    assert c.export() == python_export(python, tmp_path) != model
    np.testing.assert_allclose(litert.run(c.export(), x[:8]), wanted, atol=1e-5)
    np.testing.assert_array_equal(CTrainer(tmp_path, c.export()).predict(x[:8], wanted), wanted)


def tokens():
    builder = ModelBuilder()
    rows = builder.op("GATHER", [drawn(5, 7, 4), builder.input((1, 1), "ids", "int32")], (1, 1, 4))
    return builder.build(builder.op("SOFTMAX", [dense(builder, rows, 4, 3, "scores", 1)], (1, 3)))


FLAGS = np.float32(drawn(1, 12, 3) > 0)
CASES = {
    "two inputs": (two_inputs, "", {}, [X, drawn(1, 12, 2)], drawn(2, 12, 3)),
    "two outputs": (two_heads, "--loss-weights boxes=3", {"loss_weights": {"boxes": 3}}, X, [drawn(1, 12, 2), Y]),
    "token ids": (tokens, "", {}, np.arange(12, dtype=np.int32)[:, None] % 7, Y),
    "void classes": (mlp, "--ignore-class 1", {"loss": ontrain.CategoricalCrossentropy(ignore_class=1)}, X, Y),
    "yes or no": (lambda: mlp(last="LOGISTIC"), "", {}, X, FLAGS),
    "a frozen layer": (
        mlp,
        "--trainable 1 --optimizer sgd --momentum 0.9 --clipnorm 0.1",
        {"trainable": 1, "optimizer": ontrain.SGD(momentum=0.9, clipnorm=0.1)},
        X,
        Y,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_kinds_of_tensor_and_options(case, tmp_path):
    build, flags, options, x, y = CASES[case]
    c, python = CTrainer(compile_into(tmp_path, build(), flags)), ontrain.Trainer(build(), **options)
    assert_same_steps(c, python, x, y)
    assert c.export() == python_export(python, tmp_path)


@pytest.mark.parametrize(
    ("scheme", "flags"),
    [("int8", ""), ("uint8", ""), ("int16", ""), ("float16", ""), ("hybrid", ""), ("int8", "--quantization-aware")],
)
def test_python_exports_the_state_of_a_model_that_is_not_float32(scheme, flags, tmp_path):
    model, x, y = schemes.build(schemes.classifier, scheme), schemes.images(), np.arange(32, dtype=np.int32) % 10
    c = CTrainer(compile_into(tmp_path, model, flags))
    python, loading = (ontrain.Trainer(model, quantization_aware=bool(flags)) for _ in range(2))
    assert_same_steps(c, python, x, y)
    with pytest.raises(Refused, match=r"CANNOT_EXPORT.*Python can export"):
        c.export()
    (tmp_path / "state").write_bytes(c.state())
    loading.load_checkpoint(tmp_path / "state")
    for name, trainer in (("python.tflite", python), ("c.tflite", loading)):
        trainer.export(tmp_path / name, calibration=x)
    assert (tmp_path / "c.tflite").read_bytes() == (tmp_path / "python.tflite").read_bytes() != model


def test_a_new_head_on_frozen_integer_layers(tmp_path):
    model, x, y = test_integer_layers.file_of(), test_integer_layers.X, Y[:8]
    compile_into(tmp_path, model, "--new-head 3 --batch-size 8")
    with pytest.raises(Refused, match="WRONG_MODEL"):
        CTrainer(tmp_path)
    c = CTrainer(tmp_path, (tmp_path / "trainer.tflite").read_bytes())
    python, loading = (ontrain.Trainer(ontrain.load(model).with_new_head(3), batch_size=8) for _ in range(2))
    assert_same_steps(c, python, x, y)
    (tmp_path / "state").write_bytes(c.state())
    loading.load_checkpoint(tmp_path / "state")
    assert bits(loading) == bits(python)


def test_weights_that_share_bytes_are_exported_into_a_copy_that_comes_with_the_library(tmp_path):
    builder = ModelBuilder()
    y = builder.input((1, 4))
    biases = [builder.constant(np.zeros(4, np.float32)) for _ in range(2)]
    builder.main.tensors[biases[1]].buffer = builder.main.tensors[biases[0]].buffer
    for seed, bias in enumerate(biases):
        y = builder.op("FULLY_CONNECTED", [y, drawn(seed, 4, 4), bias], (1, 4))
    model = builder.build(y)
    c, python = CTrainer(compile_into(tmp_path, model)), ontrain.Trainer(model)
    assert_same_steps(c, python, X, drawn(3, 12, 4))
    with pytest.raises(Refused, match=r"CANNOT_EXPORT.*copy beside the library"):
        c.export()
    copy = (tmp_path / "trainer.tflite").read_bytes()
    np.testing.assert_array_equal(litert.run(copy, X), litert.run(model, X))
    np.testing.assert_allclose(litert.run(c.export(copy), X), python.predict(X), atol=1e-6)
    np.testing.assert_array_equal(CTrainer(tmp_path, c.export(copy)).predict(X, X), python.predict(X))


def test_the_export_has_the_moving_average(tmp_path):
    c = CTrainer(compile_into(tmp_path, mlp(), "--use-ema --ema-momentum 0.5"))
    python = ontrain.Trainer(mlp(), optimizer=ontrain.Adam(use_ema=True, ema_momentum=0.5))
    assert c.export() == mlp()
    assert_same_steps(c, python, X, Y)
    np.testing.assert_equal(ontrain.Trainer(c.export()).get_weights(), python.get_optimizer_state()["average"])


def test_two_trainers_run_side_by_side_on_more_threads_than_cores(tmp_path):
    compile_into(tmp_path, models.small_cnn(), "--batch-size 10 --threads 5 --parallel samples")
    assert "#define TRAINER_THREAD_COUNT 5\n" in (tmp_path / "trainer.h").read_text()
    x, y, trainers = drawn(0, 10, 28, 28, 1), np.arange(10, dtype=np.int32), [CTrainer(tmp_path) for _ in range(3)]

    def train(trainer):
        for _ in range(20):
            trainer.train_step(x, y)

    threads = [threading.Thread(target=train, args=[each]) for each in trainers[1:]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    train(trainers[0])
    assert len({trainer.state() for trainer in trainers}) == 1
