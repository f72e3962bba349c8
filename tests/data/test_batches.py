import numpy as np
import pytest

from ontrain.data.batching.layout import Layout
from ontrain.data.batching.samples import Samples
from ontrain.data.batching.streams import Stream
from ontrain.data.targets import ClassTargets, Targets
from ontrain.graph import Port


@pytest.mark.parametrize("classes", [np.repeat([0, 1, 2], 300), np.tile([0, 1, 2], 300)], ids=["sorted", "in turns"])
def test_a_limited_pass_stands_for_all_the_rows(classes):
    output = Port("y", (3,), "float32")
    layout = Layout([Port("x", (1,), "float32")], [output], {0: ClassTargets(output)})
    samples = Samples(layout, *layout.arrange(np.zeros((900, 1)), classes))
    first, second = (np.concatenate([batch.indices for batch in samples.in_order(50, 3)]) for _ in range(2))
    assert first.tolist() == second.tolist() and len(set(first.tolist())) == 150
    assert np.bincount(classes[first]).min() >= 40
    assert np.concatenate([batch.indices for batch in samples.in_order(50, 99)]).tolist() == list(range(900))


@pytest.mark.parametrize("one_shot", [True, False])
def test_a_preview_uses_no_batch_up(one_shot):
    output = Port("y", (1,), "float32")
    layout = Layout([Port("x", (1,), "float32")], [output], {0: Targets(output)})
    openings = []

    def batches():
        openings.append(1)
        return ((np.full((1, 1), n), np.zeros((1, 1))) for n in range(5))

    stream = Stream(layout, batches() if one_shot else batches)
    assert [batch.inputs[0].item() for batch in stream.preview(2)] == [0, 1]
    assert [batch.inputs[0].item() for batch in stream.preview(3)] == [0, 1, 2]
    assert [batch.inputs[0].item() for batch, *_ in stream.for_training(None, 0, 0, False, bool)] == [0, 1, 2, 3, 4]
    assert len(openings) == 1
