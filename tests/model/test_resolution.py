"""Another resolution for a network that ends in a global pool."""

import numpy as np
import pytest

import ontrain
from bench import models
from tests.support import litert
from tests.support.coded import exported
from tests.support.training_models import drawn


def pooled(size, net=None):
    net = net or models.Net()
    x = net.conv(net.conv(net.start(*size, 3), 8, 3, 2), 0, 3)
    _, height, width, _ = net.shapes[x]
    x = net.apply("AVERAGE_POOL_2D", [x], (1, 1, 1, 8), filter_height=height, filter_width=width, padding="VALID")
    return net.classifier(net.apply("RESHAPE", [x, np.int32([1, 8])], (1, 8)), 4)


@pytest.mark.parametrize("size", [(7, 10), (24, 17)])
def test_it_is_the_network_that_was_built_at_that_size(size, tmp_path):
    x = drawn(0, 6, *size, 3)
    trainer = ontrain.Trainer(ontrain.load(pooled((12, 12)), input_shapes=(1, *size, 3)))
    np.testing.assert_allclose(trainer.predict(x), litert.run(pooled(size), x), atol=1e-6)
    trainer.train_step(x, np.arange(6) % 4)
    np.testing.assert_allclose(litert.run(exported(trainer, tmp_path), x), trainer.predict(x), atol=1e-6)


def test_a_quantized_file_with_a_new_head_keeps_both(tmp_path):
    model = ontrain.load(ontrain.load(models.mobilenet_v2_int8()).with_new_head(3), input_shapes=(32, 48, 3))
    trainer, x = ontrain.Trainer(model), drawn(0, 8, 32, 48, 3).clip(-1, 1)
    assert len(trainer.trainable) == 2
    assert litert.run(exported(trainer, tmp_path, calibration=x), x).shape == (8, 3)


def test_a_network_that_flattens_is_refused():
    with pytest.raises(ontrain.OptionError, match=r"32 x 32.*global pool.*RESHAPE"):
        ontrain.load(models.small_cnn(), input_shapes=(32, 32, 1))
