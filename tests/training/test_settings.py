"""Defaults, names and the choice of what trains."""

import numpy as np
import pytest

import ontrain
from ontrain.formats.builder import ModelBuilder
from ontrain.formats.packed.traininfo import METADATA_NAME, TrainingInfo, write_training_info
from tests.support.training_models import blobs, dense, int8_mlp, mlp, trainer_for, two_heads


@pytest.mark.parametrize(
    ("model", "loss", "figures"),
    [
        (mlp(), ontrain.CategoricalCrossentropy(), ["loss", "accuracy"]),
        (int8_mlp(), ontrain.CategoricalCrossentropy(), ["loss", "accuracy"]),
        (mlp(last="LOGISTIC"), ontrain.BinaryCrossentropy(), ["loss", "accuracy"]),
        (mlp(last=None), ontrain.MeanSquaredError(), ["loss"]),
    ],
    ids=["softmax", "int8", "logistic", "plain"],
)
def test_defaults_follow_the_last_operator(model, loss, figures):
    trainer = ontrain.Trainer(model)
    assert list(trainer.loss.values()) == [loss]
    assert (trainer.optimizer, trainer.batch_size) == (ontrain.Adam(0.001), 32)
    assert trainer.trainable == ("0/kernel", "0/bias", "1/kernel", "1/bias")
    assert list(trainer.evaluate(blobs()[0], np.full((50, 3), 1 / 3))) == figures


def test_a_new_head_trains_alone_with_cross_entropy():
    trainer = ontrain.Trainer(ontrain.load(mlp(last=None)).with_new_head(5))
    assert list(trainer.loss.values()) == [ontrain.CategoricalCrossentropy()]
    assert [trainer.get_weights()[name].shape[0] for name in trainer.trainable] == [5, 5]


def test_circle_plus_fills_in_what_is_not_given():
    info = TrainingInfo("sgd", 0.25, "mean_squared_error", "sum", batch_size=5, trainable_ops=(1, 2))
    model = mlp(metadata={METADATA_NAME: write_training_info(info)})
    trainer = ontrain.Trainer(model)
    assert (trainer.optimizer, trainer.batch_size, trainer.trainable) == (ontrain.SGD(0.25), 5, ("1/kernel", "1/bias"))
    assert trainer.loss == {"result": ontrain.MeanSquaredError(reduction="sum")}
    other = ontrain.Trainer(model, optimizer="adam", loss=ontrain.Huber(), batch_size=7, trainable="bias")
    assert (other.optimizer, other.loss, other.batch_size) == (ontrain.Adam(0.25), {"result": ontrain.Huber()}, 7)


@pytest.mark.parametrize(("trainable", "operators"), [(1, (1, 2)), ("layers", (0, 1, 2)), (["0/*"], (0,))])
def test_circle_plus_is_written_on_request(tmp_path, trainable, operators):
    trainer = ontrain.Trainer(mlp(), optimizer=ontrain.Adam(0.02, 0.8), batch_size=6, trainable=trainable)
    trainer.export(tmp_path / "plain.circle")
    trainer.export(tmp_path / "plus.circle", training_metadata=True)
    assert ontrain.Trainer(tmp_path / "plain.circle").batch_size == 32
    again = ontrain.Trainer(tmp_path / "plus.circle")
    assert (again.optimizer, again.batch_size, again.trainable) == (trainer.optimizer, 6, trainer.trainable)
    assert again.model.source.training_defaults.trainable_ops == operators
    with pytest.raises(ontrain.OptionError, match="SGD and Adam only"):
        ontrain.Trainer(mlp(), optimizer="rmsprop").export(tmp_path / "no.circle", training_metadata=True)


def scaled():
    builder = ModelBuilder()
    y = dense(builder, builder.input((1, 4)), 4, 3, "first", 1)
    y = builder.op("MUL", [y, np.float32([1, 2, 3])], (1, 3))
    return builder.build(dense(builder, y, 3, 3, "second[0]", 2))


@pytest.mark.parametrize(
    ("trainable", "names"),
    [
        ("layers", "0/kernel 0/bias 2/kernel 2/bias"),
        ("all", "0/kernel 0/bias 1/scale 2/kernel 2/bias"),
        ("bias", "0/bias 2/bias"),
        ("none", ""),
        (1, "2/kernel 2/bias"),
        (9, "0/kernel 0/bias 2/kernel 2/bias"),
        (["2/bias", "0/kernel"], "0/kernel 2/bias"),
        ("*/kernel", "0/kernel 2/kernel"),
        (["first/w*"], "0/kernel"),
        (["second[0]"], "2/kernel 2/bias"),
    ],
)
def test_only_the_selected_weights_move(trainable, names):
    trainer = trainer_for(scaled(), trainable=trainable)
    before = trainer.get_weights()
    trainer.train_step(*blobs())
    assert list(trainer.trainable) == names.split()
    assert {name for name, array in trainer.get_weights().items() if (array != before[name]).any()} == {*names.split()}
    assert set(trainer.gradients(*blobs())) == {*names.split()}


def test_a_dict_of_losses_chooses_outputs_and_their_weights():
    x, y = blobs()
    trainer = trainer_for(two_heads(), loss={"boxes": "mae"}, trainable=1)
    assert trainer.trainable == ("1/kernel", "1/bias")
    boxes = trainer.evaluate(x, x[:, :2])["loss"]
    assert boxes == pytest.approx(np.abs(trainer.predict(x) - x[:, :2]).mean(), rel=1e-5)
    classes = trainer_for(two_heads(), loss={"classes": "categorical_crossentropy"}).evaluate(x, y)["loss"]
    both = trainer_for(two_heads(), loss=["mae", "categorical_crossentropy"], loss_weights={"boxes": 3})
    assert both.evaluate(x, {"classes": y, "boxes": x[:, :2]})["loss"] == pytest.approx(3 * boxes + classes, rel=1e-5)


def test_metrics():
    x, y = blobs()
    trainer = trainer_for(metrics=["accuracy", ontrain.TopKAccuracy(2), "mae"])
    figures, scores = trainer.evaluate(x, y), trainer.predict(x)
    assert figures["accuracy"] == pytest.approx(np.mean(scores.argmax(1) == y))
    assert figures["top_2_accuracy"] == pytest.approx(np.mean(scores.argmin(1) != y))
    assert figures["mae"] == pytest.approx(np.abs(scores - np.eye(3)[y]).mean(), rel=1e-5)


def test_plan_memory_gives_the_trainers_plan():
    options = {"optimizer": "sgd", "batch_size": 4, "memory_budget": "1MiB", "threads": 1}
    assert (
        ontrain.plan_memory(mlp(), **options).total_bytes == ontrain.Trainer(mlp(), **options).memory_plan.total_bytes
    )
    with pytest.raises(ontrain.MemoryBudgetError):
        ontrain.plan_memory(mlp(), memory_budget="0.1 kB")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trainable": ["0/kernel", "9/*"]}, r"'9/\*' matches nothing"),
        ({"trainable": 0}, "selects nothing"),
        ({"trainable": []}, "selects nothing"),
        ({"trainable": -1}, "trainable is one of"),
        ({"trainable": True}, "trainable is one of"),
        ({"loss": "hubber"}, "did you mean 'huber'"),
        ({"loss": ontrain.Huber}, "loss must be"),
        ({"loss": {"nothing": "mse"}}, "the outputs are"),
        ({"loss": {}}, "no output"),
        ({"loss_weights": [1, 2]}, "list of 1"),
        ({"optimizer": "lion"}, "unknown optimizer"),
        ({"optimizer": ontrain.Optimizer()}, "optimizer must be"),
        ({"metrics": ["f1"]}, "unknown metric"),
        ({"metrics": ["mae", "mae"]}, "different names"),
        ({"learning_rate": -1}, "learning_rate"),
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": 2.5}, "batch_size"),
        ({"seed": -1}, "seed"),
        ({"memory_budget": "a lot"}, "80MiB"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ontrain.OptionError, match=message):
        ontrain.Trainer(mlp(), **options)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ontrain.Adam(float("nan")),
        lambda: ontrain.Adam(beta_1=1),
        lambda: ontrain.SGD(clipnorm=1, global_clipnorm=1),
        lambda: ontrain.RMSprop(centered="yes"),
        lambda: ontrain.Huber(0),
        lambda: ontrain.MeanSquaredError(reduction="none"),
        lambda: ontrain.BinaryCrossentropy(label_smoothing=2),
        lambda: ontrain.TopKAccuracy(0),
        lambda: ontrain.CosineDecay(0.1, 0),
    ],
)
def test_bad_settings(make):
    with pytest.raises(ontrain.OptionError):
        make()
