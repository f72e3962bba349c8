import zipfile

import numpy as np
import pytest

import ontrain
from ontrain.data.pixel_range import BYTES, CENTRED, IMAGENET, UNIT
from ontrain.formats.builder import ModelBuilder
from ontrain.tasks.photos import range_source
from tests.support.pictures import blotches, colour_model, recording, save_photos
from tests.support.shared import MODELS, SHARED, needs_models

PICTURES = blotches()


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return save_photos(tmp_path_factory.mktemp("photos"), PICTURES)


def assert_read_as(photos, model, expected, **options):
    data = ontrain.read_images(photos, model, classes="data", **options)
    low, high = map(np.array, expected)
    np.testing.assert_allclose(data.input_range, expected, atol=1e-5)
    np.testing.assert_allclose(data.x[:], low + PICTURES / 255 * (high - low), atol=1e-4)


def arithmetic(*steps):
    def front(b, x):
        for kind, constant in steps:
            x = b.op(kind, [x, np.asarray(constant, np.float32)])
        return x

    return front


def quantizing(scale, zero_point):
    return lambda b, x: b.op("DEQUANTIZE", [b.op("QUANTIZE", [x], dtype="int8", quantization=(scale, zero_point))])


@pytest.mark.parametrize(
    ("front", "expected"),
    [
        (arithmetic(("MUL", 1 / 127.5), ("ADD", -1)), BYTES),
        (arithmetic(("DIV", 255)), BYTES),
        (arithmetic(("SUB", [123.7, 116.8, 103.9])), BYTES),
        (arithmetic(("MUL", 2), ("SUB", 1)), UNIT),
        (arithmetic(("SUB", [0.49, 0.48, 0.45]), ("DIV", [0.25, 0.24, 0.26])), UNIT),
        (arithmetic(("MUL", 255)), UNIT),
        (arithmetic(("ADD", 1), ("MUL", 0.5)), CENTRED),
        (lambda b, x: b.op("MUL", [x, b.op("DEQUANTIZE", [np.float16([1 / 255])], (1,))]), BYTES),
        (quantizing(1 / 255, -128), UNIT),
        (quantizing(0.95 / 255, -128), UNIT),
        (quantizing(2 / 255, -1), CENTRED),
        (quantizing(1, -128), BYTES),
        (quantizing(0.018658, -14), IMAGENET),
    ],
)
def test_the_first_operators_tell_the_range(photos, front, expected):
    assert_read_as(photos, colour_model(front), expected)


@pytest.mark.parametrize("front", [arithmetic(), arithmetic(("MUL", 3)), quantizing(0.05, 0)])
def test_a_range_that_nothing_shows_is_asked_for(photos, front):
    with pytest.raises(ontrain.OptionError, match="--input-range"):
        ontrain.read_images(photos, colour_model(front), classes="data")
    assert_read_as(photos, colour_model(front), (-3, 5), input_range=(-3, 5))


def test_the_metadata_comes_before_the_graph_and_after_the_caller(photos):
    model = recording(colour_model(arithmetic(("MUL", 2), ("SUB", 1))), input_range=CENTRED)
    assert_read_as(photos, model, CENTRED)
    assert_read_as(photos, model, UNIT, input_range=UNIT)


def test_a_uint8_input_gets_the_bytes_whatever_is_said(photos):
    model = recording(colour_model(dtype="uint8", quantization=(0.02, 100)), input_range=CENTRED)
    assert_read_as(photos, model, (-2, 3.1))
    assert_read_as(photos, model, (-2, 3.1), input_range=(-2.01, 3.11))
    assert_read_as(photos, colour_model(dtype="uint8"), BYTES)
    with pytest.raises(ontrain.OptionError, match="bytes themselves"):
        ontrain.read_images(photos, model, classes="data", input_range=CENTRED)


@pytest.mark.parametrize(
    ("quantization", "recorded", "expected"),
    [
        ((0.02, -28), None, (-2, 3.1)),
        ((0.02, -28), CENTRED, CENTRED),
        ((1 / 255, -128), BYTES, UNIT),
        ((0.018658, -14), None, IMAGENET),
    ],
)
def test_an_int8_input_follows_the_metadata_where_it_can_hold_that(photos, quantization, recorded, expected):
    model = recording(colour_model(dtype="int8", quantization=quantization), input_range=recorded)
    assert_read_as(photos, model, expected)


@pytest.mark.parametrize(
    ("factor", "offset", "expected"), [(1, 0, UNIT), (2, -1, UNIT), (1 / 255, 0, BYTES), (1 / 127.5, -1, BYTES)]
)
def test_fresh_weights_take_any_range_but_keep_to_a_folded_rescaling(photos, factor, offset, expected):
    kernel = np.random.default_rng(0).uniform(-0.7, 0.7, (8, 3))
    assert_read_as(photos, colour_model(kernel=kernel * factor, bias=offset * kernel.sum(1)), expected)


def normalized_network(value_range, darkening=1):
    """Convolutions into which a batch norm was folded that had seen pictures in this range."""
    rng, b = np.random.default_rng(1), ModelBuilder()
    low, high = map(np.array, value_range)
    tensor, x = b.input((1, 16, 16, 3)), low + blotches(32, seed=5) // darkening / 255 * (high - low)
    for _ in range(4):
        kernel = rng.normal(size=(16, 3, 3, x.shape[-1])) + rng.normal(size=(16, 1, 1, x.shape[-1]))
        y = np.einsum("nyxchw,ohwc->nyxo", np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2)), kernel)
        scale = rng.uniform(0.8, 1.2, 16) / y.std((0, 1, 2))
        bias = rng.normal(0, 0.1, 16) - y.mean((0, 1, 2)) * scale
        operands = [tensor, kernel * scale[:, None, None, None], bias]
        tensor, x = (
            b.op("CONV_2D", operands, padding="VALID", fused_activation_function="RELU"),
            (y * scale + bias).clip(0),
        )
    return ontrain.load(b.build(b.op("MEAN", [tensor, [1, 2]])))


@pytest.mark.parametrize("true_range", [UNIT, CENTRED, BYTES, IMAGENET])
def test_layers_with_a_folded_batch_norm_show_their_range(photos, true_range):
    assert_read_as(photos, normalized_network(true_range).with_new_head(2), true_range)


@pytest.mark.parametrize("true_range", [(-0.5, 0.5), (-120, 135)])
def test_an_unusual_range_is_not_taken_for_a_usual_one(photos, true_range):
    with pytest.raises(ontrain.OptionError, match="--input-range"):
        ontrain.read_images(photos, normalized_network(true_range), classes="data")


def test_a_range_that_standardizes_the_data_is_not_taken_for_a_usual_one(tmp_path):
    dark = PICTURES // 3
    model = normalized_network((-dark.mean() / dark.std(), (255 - dark.mean()) / dark.std()), darkening=3)
    with pytest.raises(ontrain.OptionError, match="--input-range"):
        ontrain.read_images(save_photos(tmp_path, dark), model, classes="data")


def test_later_data_gets_the_range_of_the_first():
    model = normalized_network(CENTRED)
    ranges = range_source(model)
    assert ranges.find(model.inputs[0], lambda count: PICTURES[:count]).range == CENTRED
    assert ranges.find(model.inputs[0], lambda count: 0 * PICTURES[:count]).range == CENTRED


@needs_models
@pytest.mark.parametrize(
    ("name", "expected"), [("imagenet_mobilenetv1_025_128_keras_f32", CENTRED), ("resnet8_cifar10_f32", BYTES)]
)
def test_published_files_without_metadata(tmp_path, name, expected):
    with zipfile.ZipFile(SHARED / "data/clothing_photos.zip") as archive:
        archive.extractall(tmp_path, sorted(name for name in archive.namelist() if "/train/" in name)[1::9])
    model = ontrain.load(MODELS / f"float/{name}.tflite")
    assert ontrain.read_images(tmp_path / "clothing_photos/train", model, classes="data").input_range == expected
