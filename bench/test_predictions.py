"""`predict` beside LiteRT, on the same threads."""

import importlib.util

import pytest

from bench import predictions
from bench.models import mobilenet_v2, mobilenet_v2_int8
from bench.worker import Worker
from ontrain.kernels.machine.cores import default_threads

# With how far a probability may be from LiteRT's, which rounds every tensor of an int8 model.
MODELS = {"MobileNetV2, float32": (mobilenet_v2, 1e-5), "MobileNetV2, int8": (mobilenet_v2_int8, 4 / 256)}


@pytest.mark.parametrize("title", MODELS)
def test_predict(enter, tmp_path, title):
    path, (build, tolerance), threads = tmp_path / "model.tflite", MODELS[title], default_threads()
    path.write_bytes(build())
    contestants = {"ontrain": predictions.ontrain}
    if importlib.util.find_spec("ai_edge_litert"):
        contestants["LiteRT"] = predictions.litert
    labels = [{"model": title, "peer": peer, "threads": threads} for peer in contestants]
    ours, *others = enter("predict", labels, [Worker(prepare, path, threads) for prepare in contestants.values()])
    assert max(ours.first.result) > tolerance
    for theirs in others:
        assert theirs.first.result == pytest.approx(ours.first.result, abs=tolerance), "they must compute the same"
