import numpy as np
import pytest

import ontrain
from ontrain.data.pictures import PictureOptions
from ontrain.data.pixel_range import BYTES, CENTRED, IMAGENET, UNIT
from ontrain.data.readers.array_inputs import array_dataset
from ontrain.formats.builder import ModelBuilder
from ontrain.graph import Port
from ontrain.tasks.photos import range_source
from tests.support.pictures import blotches, colour_model, recording, save_photos

PICTURES, Y = blotches(), np.arange(16) // 8
RESIZED = 0.6 * PICTURES + 0.4 * np.roll(PICTURES, 1, 2)
TOLD = recording(colour_model(), input_range=CENTRED)


def trainer(model):
    return ontrain.Trainer(model, learning_rate=1e-3, batch_size=16, threads=1)


def written_range(trained, tmp_path):
    trained.export(tmp_path / "out.tflite")
    return ontrain.load(tmp_path / "out.tflite").conventions.input_range


def from_file(array, model, **options):
    return array_dataset(array, "x.npy", model.inputs[0], PictureOptions(**options), range_source(model), False)


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32])
def test_pixel_values_in_a_file_get_the_models_range(dtype, flip):
    data = from_file(PICTURES.astype(dtype), TOLD, flip=flip)
    np.testing.assert_allclose(data.x[:], PICTURES / 127.5 - 1, atol=1e-6)
    assert data.input_range == CENTRED


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("array", [PICTURES // 128, PICTURES / np.float32(255)], ids=["black and white", "real"])
def test_other_values_in_a_file_mean_themselves(array, flip):
    np.testing.assert_array_equal(from_file(array, TOLD, flip=flip).x[:], array)


def test_pixel_values_in_a_file_are_not_given_a_guessed_range():
    with pytest.raises(ontrain.OptionError, match="--input-range"):
        from_file(PICTURES, colour_model())


@pytest.mark.parametrize(("shape", "most"), [((50, 3), 255), ((64,), 255), ((20, 20), 9)])
def test_bytes_that_are_no_pictures_stay(shape, most):
    array = np.random.default_rng(0).integers(most + 1, size=(4, *shape), dtype=np.uint8)
    assert array_dataset(array, "x.npy", Port("x", shape, "float32"), PictureOptions(), None, False).x is array


@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.uint8])
def test_whole_readings_that_a_quantized_input_holds_are_no_pixels(dtype):
    builder = ModelBuilder()
    x = builder.input((1, 10, 12), dtype="int8", quantization=(180 / 255, -128))
    model = ontrain.load(builder.build(builder.op("DEQUANTIZE", [x], (1, 10, 12))))
    readings = np.random.default_rng(0).integers(65, 170, (4, 10, 12)).astype(dtype)
    assert from_file(readings, model).x is readings
    np.testing.assert_allclose(ontrain.Trainer(model, trainable="none").predict(readings), readings, atol=0.4)


def test_a_trainer_gives_bytes_the_files_range():
    told, plain, real = trainer(TOLD), trainer(colour_model()), np.float32(PICTURES / 127.5 - 1)
    np.testing.assert_allclose(told.predict(PICTURES), plain.predict(real), atol=1e-6)
    np.testing.assert_allclose(told.predict(np.int64(PICTURES)), plain.predict(real), atol=1e-6)
    np.testing.assert_allclose(told.predict(list(PICTURES)), plain.predict(real), atol=1e-6)
    np.testing.assert_allclose(told.predict(0 * PICTURES), plain.predict(0 * real - 1), atol=1e-6)
    np.testing.assert_array_equal(plain.predict(PICTURES), plain.predict(np.float32(PICTURES)))
    for given, meant in ((PICTURES // 128, np.float32(PICTURES // 128)), (PICTURES, real), (PICTURES, real)):
        assert told.train_step(given, Y) == pytest.approx(plain.train_step(meant, Y), rel=1e-5)


@pytest.mark.parametrize("way", ["whole", "slice", "stream", "step"])
def test_the_export_records_the_range_of_what_was_read(tmp_path, way):
    data = ontrain.read_images(save_photos(tmp_path / "photos", PICTURES), TOLD, classes="data", input_range=(-3, 5))
    trained = trainer(TOLD)
    if way == "step":
        trained.train_step(data.x[:], data.y)
    else:
        stream = ((data.x[start::2], data.y[start::2]) for start in range(2))
        given = {"whole": (data.x, data.y), "slice": (data.x[2:][::2], data.y[2:][::2]), "stream": (stream,)}
        trained.fit(*given[way], verbose=False)
    np.testing.assert_allclose(written_range(trained, tmp_path), (-3, 5), atol=1e-5)


def test_other_pictures_get_the_range_that_was_trained_on(tmp_path):
    photos = save_photos(tmp_path / "photos", PICTURES)
    training = ontrain.read_images(photos, TOLD, classes="data", input_range=IMAGENET)
    held_out = ontrain.read_images(photos, TOLD, classes="data")
    trained = trainer(TOLD)
    history = trained.fit(training.x, training.y, validation_data=(held_out.x, held_out.y), verbose=False)
    assert history["val_loss"][0] == pytest.approx(trained.evaluate(training.x, training.y)["loss"], rel=1e-5)
    np.testing.assert_allclose(trained.predict(PICTURES), trained.predict(training.x), atol=1e-5)


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (PICTURES / 255, UNIT),
        (PICTURES, CENTRED),
        (RESIZED, BYTES),
        (RESIZED / 255, UNIT),
        (RESIZED / 127.5 - 1, CENTRED),
        (np.random.default_rng(0).random(PICTURES.shape), CENTRED),
    ],
)
def test_plain_arrays_change_the_recorded_range_where_they_show_another(tmp_path, x, expected):
    trained = trainer(TOLD)
    trained.fit(x, Y, verbose=False)
    np.testing.assert_allclose(written_range(trained, tmp_path), expected, atol=1e-6)
