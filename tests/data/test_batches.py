import numpy as np
import pytest

from ontrain.data.arrays import Layout
from ontrain.data.batches import Samples
from ontrain.graph import Port


@pytest.mark.parametrize("classes", [np.repeat([0, 1, 2], 300), np.tile([0, 1, 2], 300)], ids=["sorted", "in turns"])
def test_a_limited_pass_stands_for_all_the_rows(classes):
    layout = Layout([Port("x", (1,), "float32")], [Port("y", (3,), "float32")], {0: "classes"})
    samples = Samples(layout, *layout.arrange(np.zeros((900, 1)), classes))
    first, second = (np.concatenate([batch.indices for batch in samples.in_order(50, 3)]) for _ in range(2))
    assert first.tolist() == second.tolist() and len(set(first.tolist())) == 150
    assert np.bincount(classes[first]).min() >= 40
    assert np.concatenate([batch.indices for batch in samples.in_order(50, 99)]).tolist() == list(range(900))
