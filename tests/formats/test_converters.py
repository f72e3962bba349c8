"""Files from today's converters, beside which lie LiteRT's answers."""

import numpy as np
import pytest

import ontrain
from tests.support import litert
from tests.support.shared import model_files, needs_models

pytestmark = needs_models


def by_port(ports, arrays):
    named = (next(arrays[name] for name in port.aliases if name in arrays) for port in ports)
    return [array.reshape(-1, *port.shape) for array, port in zip(named, ports, strict=True)]


def joined(outputs):
    return np.concatenate([each.ravel() for each in (outputs if isinstance(outputs, list) else [outputs])])


@pytest.mark.parametrize("path", model_files("modern/*"), ids=lambda path: path.stem)
def test_each_signature_predicts_trains_and_is_written_as_litert_runs_it(path, tmp_path):
    known = np.load(path.with_suffix(".npz"))
    tolerance = 0.04 if "int" in path.stem else 1e-5  # LiteRT rounds the inputs of a layer with coded weights
    for signature in ontrain.load(path).signatures:
        model = ontrain.load(path, signature=signature)
        inputs, outputs = (
            {key.split("/", 2)[2]: known[key] for key in known if key.startswith(f"{signature}/{side}/")}
            for side in ("in", "out")
        )
        x, wanted = by_port(model.inputs, inputs), by_port(model.outputs, outputs)
        trainer = ontrain.Trainer(model, loss=["mse"] * len(wanted), batch_size=1, threads=1, learning_rate=3e-3)
        assert np.abs(joined(trainer.predict(x)) - joined(wanted)).max() < tolerance * max(joined(wanted).max(), 1)
        losses = [trainer.train_step(x, [np.zeros_like(each) for each in wanted]) for _ in range(5)]
        assert losses[-1] < losses[0]
        trainer.export(tmp_path / "out.tflite")
        got = litert.interpreter(tmp_path / "out.tflite").get_signature_runner(signature)(**inputs)
        error = joined(by_port(model.outputs, got)) - joined(trainer.predict(x))
        assert np.abs(error).max() < tolerance * max(joined(wanted).max(), 1)
