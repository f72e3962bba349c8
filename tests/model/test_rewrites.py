"""Rewrites that the library does not have, served by a trainer that knows nothing of them."""

import pickle
from dataclasses import FrozenInstanceError, dataclass, replace
from functools import partial

import numpy as np
import pytest

import ontrain
from ontrain.formats import schema
from ontrain.formats.builder import ModelBuilder
from ontrain.graph import ABSENT, Tensor
from ontrain.model.export import export_bytes
from ontrain.model.rewrite import Rewrite
from ontrain.onert._untying import untied
from ontrain.passes.expand import Rewriter
from tests.support import litert, schemes
from tests.support.coded import exported
from tests.support.schemes import relative_error
from tests.support.training_models import bits, blobs, drawn, int8_mlp, mlp, trainer_for

X, Y = blobs(48)
IMAGES, DIGITS = 0.99 * schemes.images(), np.arange(32) % 10


def is_kernel(tensor):
    return (tensor.weight or "").endswith("/kernel")


def dense_layers_rewritten(network, spelled):
    """`spelled(add, new_weight, operator, kernel shape)` gives the operator that takes a dense layer's place."""
    rewriter, values = Rewriter(network.graph), {}

    def new_weight(role, start):
        name = f"{rewriter.origin.index}/{role}"
        values[name] = start
        return rewriter.new_tensor(Tensor(name, start.shape, weight=name))

    for operator in network.graph.operators:
        rewriter.origin = operator
        if operator.kind == "FULLY_CONNECTED" and is_kernel(network.graph.tensors[operator.inputs[1]]):
            operator = spelled(rewriter.add, new_weight, operator, network.graph.tensors[operator.inputs[1]].shape)
        rewriter.operators.append(operator)
    return rewriter.finish(), values


def layers_of(added):
    return dict.fromkeys(name.split("/")[0] for name in added)


@dataclass(frozen=True)
class LowRank(Rewrite):
    """Adds `up @ down @ x` to each dense layer, and merges that into its kernel."""

    rank: int = 2

    def apply(self, network):
        def spelled(add, new_weight, dense, shape):
            down = new_weight("down", drawn(dense.index, self.rank, shape[1]) / shape[1] ** 0.5)
            up = new_weight("up", np.zeros((shape[0], self.rank)))
            term = add("FULLY_CONNECTED", add("FULLY_CONNECTED", dense.inputs[0], down, ABSENT), up, ABSENT)
            activation = {"fused_activation_function": dense.options.get("fused_activation_function", 0)}
            return replace(dense, kind="ADD", inputs=(add("FULLY_CONNECTED", *dense.inputs), term), options=activation)

        graph, values = dense_layers_rewritten(network, spelled)
        return replace(network.with_graph(graph, values), default_trainable=(*network.default_trainable, *values))

    def fold(self, draft, added, plain):
        terms = {f"{layer}/kernel": added[f"{layer}/up"] @ added[f"{layer}/down"] for layer in layers_of(added)}
        return draft.with_values({name: draft.values_of(name) + term for name, term in terms.items()})


class LowRankApart(LowRank):
    """Leaves the kernel alone, and writes the two products into the file."""

    def fold(self, draft, added, plain):
        for layer in layers_of(added):
            index = draft.weight(f"{layer}/kernel").layer
            draft = draft.with_operators(partial(self.write, index, added[f"{layer}/down"], added[f"{layer}/up"]))
        return draft

    @staticmethod
    def write(index, down, up, editor):
        dense, sizes = editor.operators[index], {"thin": len(down), "term": len(up), "plain": len(up)}
        thin, term, plain = (editor.add_tensor(f"{name}_{index}", (1, n), "float32") for name, n in sizes.items())
        editor.add_operator("FULLY_CONNECTED", [dense.inputs[0], editor.add_constant("down", down), ABSENT], thin)
        editor.add_operator("FULLY_CONNECTED", [thin, editor.add_constant("up", up), ABSENT], term)
        activation = dense.builtinOptions.fusedActivationFunction
        editor.add_operator("ADD", [plain, term], dense.outputs[0], fused_activation_function=activation)
        dense.outputs, dense.builtinOptions.fusedActivationFunction = [plain], 0


class Affine(Rewrite):
    """Scales each row of a dense layer's kernel, and shifts its bias."""

    def apply(self, network):
        def spelled(add, new_weight, dense, shape):
            kernel = add("MUL", dense.inputs[1], new_weight("gain", np.ones((shape[0], 1))))
            bias = add("ADD", dense.inputs[2], new_weight("shift", np.zeros(shape[0])))
            return replace(dense, inputs=(dense.inputs[0], kernel, bias))

        graph, values = dense_layers_rewritten(network, spelled)
        return network.with_graph(graph, values, biases=[name for name in values if name.endswith("shift")])

    def fold(self, draft, added, plain):
        for layer in layers_of(added):
            kernel, bias = f"{layer}/kernel", f"{layer}/bias"
            scaled = draft.values_of(kernel) * added[f"{layer}/gain"]
            draft = draft.with_values({kernel: scaled, bias: draft.values_of(bias) + added[f"{layer}/shift"]})
        return draft


class Restart(Rewrite):
    def apply(self, network):
        return network.with_graph(network.graph, {w.name: drawn(7, *w.shape) for w in network.weights})


def rewritten(data, *rewrites):
    model = ontrain.load(data)
    for rewrite in rewrites:
        model = model.rewritten(rewrite)
    return model


def trained(model, x=X, y=Y, steps=8, **options):
    trainer = trainer_for(model, **options)
    losses = [trainer.train_step(x, y) for _ in range(steps)]
    assert losses[-1] < 0.98 * losses[0]
    return trainer


def kinds(data):
    return [operator.kind for operator in ontrain.load(data).network.stored.operators]


def test_deriving_a_model_neither_packs_nor_parses(monkeypatch):
    source = ontrain.load(mlp())
    monkeypatch.delattr(schema, "pack")
    monkeypatch.delattr(schema, "unpack")
    model = ontrain.load(source.rewritten(LowRank()), outputs="hidden")
    assert model.source is source.source and model.outputs[0].shape == (8,)
    assert [list(layer.weights) for layer in model.layers] == [["0/kernel", "0/bias", "0/down", "0/up"]]
    assert [len(layer.weights) for layer in source.layers] == [2, 2]
    assert [len(layer.weights) for layer in model.uncut().layers] == [4, 4]


def test_the_parts_of_a_model_cannot_be_changed():
    model = rewritten(mlp(), LowRank())
    for part, name in ((model, "lineage"), (model.source, "weights"), (model.network, "graph")):
        with pytest.raises(FrozenInstanceError):
            setattr(part, name, None)
    with pytest.raises(ValueError, match="read-only"):
        model.network.initial_values(model.network.weights[-1])[...] = 1


def test_an_untrained_rewrite_changes_neither_answers_nor_file(tmp_path):
    trainer = trainer_for(rewritten(mlp(), LowRank(), Affine()))
    assert np.allclose(trainer.predict(X), litert.run(mlp(), X), atol=1e-6)
    assert exported(trainer, tmp_path) == export_bytes(trainer.model, {}) == mlp()


@pytest.mark.parametrize(
    ("trainable", "names"),
    [
        (None, ["0/down", "0/up", "1/down", "1/up"]),
        ("*/up", ["0/up", "1/up"]),
        ("bias", ["0/bias", "1/bias", "0/shift", "1/shift"]),
        (1, ["1/kernel", "1/bias", "1/down", "1/up", "1/gain", "1/shift"]),
        ("hidden", ["0/kernel", "0/bias", "0/down", "0/up", "0/gain", "0/shift"]),
    ],
)
def test_added_weights_are_chosen_as_any_others(trainable, names):
    assert list(trainer_for(rewritten(mlp(), LowRank(), Affine()), trainable=trainable).trainable) == names


def test_an_added_weight_has_the_gradient_that_the_chain_rule_gives():
    trainer = trainer_for(rewritten(mlp(), LowRank()), trainable="all")
    gradients, down = trainer.gradients(X, Y), trainer.get_weights()["0/down"]
    assert relative_error(gradients["0/up"], gradients["0/kernel"] @ down.T) < 1e-5


@pytest.mark.parametrize("trainable", [None, "all"])
@pytest.mark.parametrize(
    "rewrites", [[LowRank()], [Affine()], [LowRank(), Affine()], [LowRankApart()], [LowRankApart(), Affine()]]
)
def test_what_is_exported_is_what_was_trained(tmp_path, rewrites, trainable):
    trainer = trained(rewritten(mlp(), *rewrites), trainable=trainable, learning_rate=0.03)
    data = exported(trainer, tmp_path)
    assert np.allclose(litert.run(data, X), trainer.predict(X), atol=1e-5)
    assert len(kinds(data)) == (9 if isinstance(rewrites[0], LowRankApart) else 3)


@pytest.mark.parametrize("dtype", [None, "float32"])
@pytest.mark.parametrize(
    ("rewrite", "scheme"),
    [(LowRank(), "float16"), (LowRank(), "int8"), (LowRankApart(), "float16"), (LowRankApart(), "dequantize")],
)
@pytest.mark.parametrize("trainable", [None, "all"])
def test_a_rewrite_folds_into_a_file_that_rounds(tmp_path, rewrite, scheme, dtype, trainable):
    source = schemes.build(schemes.logits, scheme)
    trainer = trained(rewritten(source, rewrite), IMAGES, DIGITS, trainable=trainable, learning_rate=0.02)
    got, want = litert.run(exported(trainer, tmp_path, dtype=dtype), IMAGES), trainer.predict(IMAGES)
    assert relative_error(got, want) < (1e-5 if dtype else 0.04)
    assert relative_error(litert.run(source, IMAGES), want) > 0.15


@pytest.mark.parametrize("quantization_aware", [False, True])
def test_a_checkpoint_has_the_ranges_of_the_folded_file(tmp_path, quantization_aware):
    model, x = rewritten(int8_mlp(), LowRank()), np.round(X * 16) / 16
    trainer = trained(model, x, learning_rate=0.1, quantization_aware=quantization_aware)
    trainer.warmup()
    trainer.save_checkpoint(tmp_path / "run")
    again = trainer_for(model, quantization_aware=quantization_aware)
    again.load_checkpoint(tmp_path / "run")
    assert relative_error(litert.run(exported(again, tmp_path), x), trainer.predict(x)) < 0.05


def test_a_run_resumes_with_the_same_bits_and_only_on_its_own_model(tmp_path):
    first = trained(rewritten(mlp(), LowRank()))
    first.save_checkpoint(tmp_path / "run")
    second = trainer_for(pickle.loads(pickle.dumps(first.model)))
    second.load_checkpoint(tmp_path / "run")
    assert first.train_step(X, Y) == second.train_step(X, Y) and bits(first) == bits(second)
    for other in (mlp(), rewritten(mlp(), LowRank(3))):
        with pytest.raises(ontrain.CheckpointError, match="another model"):
            trainer_for(other).load_checkpoint(tmp_path / "run", weights_only=True)


def test_fit_with_its_defaults_trains_added_weights(tmp_path):
    model = rewritten(schemes.build(schemes.classifier, "float32"), LowRank())
    trainer = ontrain.Trainer(model, batch_size=8, threads=1)
    losses = trainer.fit(IMAGES, DIGITS, epochs=4, verbose=False)["loss"]
    assert losses[-1] < losses[0]
    assert np.allclose(litert.run(exported(trainer, tmp_path), IMAGES), trainer.predict(IMAGES), atol=1e-5)


def test_added_weights_can_be_set(tmp_path):
    trainer = trainer_for(rewritten(mlp(), Affine()))
    kernel = trainer.get_weights()["1/kernel"]
    trainer.set_weights({"1/gain": np.full((3, 1), 2)})
    assert np.array_equal(trainer_for(exported(trainer, tmp_path)).get_weights()["1/kernel"], 2 * kernel)
    with pytest.raises(ontrain.DataError, match="1/gain has values that are not finite"):
        export_bytes(trainer.model, {"1/gain": np.full((3, 1), np.nan)})


def test_a_weight_of_the_file_can_start_anew(tmp_path):
    trainer = trainer_for(rewritten(mlp(), Restart()))
    assert np.array_equal(trainer.get_weights()["0/kernel"], drawn(7, 8, 4))
    assert np.allclose(litert.run(exported(trainer, tmp_path), X), trainer.predict(X), atol=1e-6)


def test_a_new_head_goes_under_the_rewrites(tmp_path):
    trainer = trained(rewritten(mlp(), LowRank()).with_new_head(5))
    assert set(trainer.trainable) == {"0/down", "0/up", "1/kernel", "1/bias", "1/down", "1/up"}
    assert np.allclose(litert.run(exported(trainer, tmp_path), X), trainer.predict(X), atol=1e-5)


def test_a_cut_model_folds_into_the_whole_file(tmp_path):
    model = ontrain.load(rewritten(mlp(), LowRankApart()), outputs="hidden")
    trainer = trained(model, y=np.ones((len(X), 8)), loss="mse")
    hidden = litert.run(data := exported(trainer, tmp_path), X, tensors=model.network.stored.outputs)
    assert np.allclose(hidden, trainer.predict(X), atol=1e-5) and kinds(data)[-1] == "SOFTMAX"


def test_recorded_settings_follow_operators_that_a_fold_has_moved(tmp_path):
    trainer = trained(rewritten(mlp(), LowRankApart()), trainable=1)
    trainer.export(tmp_path / "out.circle", training_metadata=True)
    written = ontrain.load(tmp_path / "out.circle")
    assert written.source.training_defaults.trainable_ops == (4, 5, 6, 7, 8)
    assert trainer_for(written).trainable[:2] == ("4/kernel", "4/bias")


def test_untied_copies_fold_back_beside_another_rewrite(tmp_path):
    b = ModelBuilder()
    y, kernel, bias = b.input((1, 4)), b.constant(drawn(1, 4, 4)), b.constant(drawn(2, 4))
    for _ in range(2):
        y = b.op("FULLY_CONNECTED", [y, kernel, bias], (1, 4))
    model = untied(ontrain.load(b.build(y))).rewritten(LowRankApart())
    trainer = trained(model, y=X, loss="mse", trainable="all")
    assert len(trainer.get_weights()) == 8
    assert np.allclose(litert.run(exported(trainer, tmp_path), X), trainer.predict(X), atol=1e-5)


def test_a_faulty_rewrite_is_refused():
    class Unfolding(LowRank):
        fold = Rewrite.fold

    network = ontrain.load(mlp()).network
    unread = replace(network.graph, tensors=(*network.graph.tensors, Tensor("w", (2,), weight="0/w")))
    for graph, values, cause in [
        (unread, {}, "no values to start from"),
        (unread, {"0/w": np.ones(2)}, "nothing reads it"),
        (network.graph, {"0/bias": np.ones(2)}, "no weight 0/bias of shape"),
    ]:
        with pytest.raises(ValueError, match=cause):
            network.with_graph(graph, values)
    with pytest.raises(NotImplementedError, match="Unfolding adds weights"):
        export_bytes(rewritten(mlp(), Unfolding()), {})
    with pytest.raises(ValueError, match="unused"):
        ontrain.load(mlp()).lineage.fold({}).with_operators(lambda editor: editor.add_constant("idle", X))
