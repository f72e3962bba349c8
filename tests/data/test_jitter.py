import numpy as np
import pytest

import ontrain
from ontrain.data.batching.layout import Layout
from ontrain.data.batching.samples import Samples
from ontrain.data.pictures import PictureOptions
from ontrain.data.readers.array_inputs import array_dataset
from ontrain.data.targets import BinaryTargets, ClassTargets, FreeTargets, Targets
from ontrain.graph import Port

COUNT, RNG = 12, np.random.default_rng(0)
IMAGE = Port("image", (16, 24, 3), "float32")
# Red is a pixel's row and green its column, times ten, so that a moved picture shows where each pixel came from.
PLACES = np.stack([*np.indices((16, 24)) * 10, np.zeros((16, 24))], -1).astype(np.uint8)
MASKS = RNG.choice(np.uint8([0, 1, 2, 255]), (COUNT, 16, 24))


def pictures(port=IMAGE, **jitter):
    array = np.repeat(PLACES[None], COUNT, 0)
    return array_dataset(array, "x", port, PictureOptions((0, 255), **jitter), None, False).x


def trained_on(x, y, shape, target_type, weights=None, inputs=(IMAGE,)):
    output = Port("y", shape, "float32")
    layout = Layout(inputs, [output], {0: target_type(output, void=(255,))})
    samples = Samples(layout, *layout.arrange(x, y, weights))
    return next(samples.for_training(COUNT, 1, 0, 0, False, seed=3))[0]


def origins(batch):
    """The row and the column of the source, for each pixel."""
    return batch.inputs[0][..., 0] / 10, batch.inputs[0][..., 1] / 10


def test_a_mask_and_its_weights_move_with_flips_and_crops():
    cells = np.broadcast_to(np.arange(16 * 24).reshape(16, 24), (COUNT, 16, 24))
    batch = trained_on(pictures(flip=True, crop=0.5), MASKS, (16, 24, 3), ClassTargets, cells)
    rows, columns = np.divmod(batch.weights[0], 24)
    for taken, origin in zip((rows, columns), origins(batch), strict=True):
        assert abs(taken - origin).max() <= 0.6
    np.testing.assert_array_equal(batch.targets[0], MASKS[np.arange(COUNT)[:, None, None], rows, columns])
    assert set(columns[:, 0, 0] > columns[:, 0, -1]) == {True, False} and (rows[:, 0, 0] > 0).any()


@pytest.mark.parametrize(
    ("shape", "target_type", "dense"),
    [
        ((16, 24, 3), ClassTargets, True),
        ((8, 12, 3), ClassTargets, False),
        ((8, 8, 3), ClassTargets, False),
        ((5, 8, 12), Targets, True),
        ((4, 6, 1), BinaryTargets, True),
        ((3, 8, 12), Targets, True),
        ((16, 24), FreeTargets, True),
    ],
)
def test_maps_of_any_resolution_and_layout_are_mirrored_with_the_picture(shape, target_type, dense):
    y = RNG.random((COUNT, *shape), np.float32) if dense else RNG.integers(3, size=(COUNT, *shape[:-1]))
    batch = trained_on(pictures(flip=True), y, shape, target_type)
    mirrored = origins(batch)[1][:, 0, 0] > 0
    expected = [
        np.flip(each, 2 if shape[1:] == (8, 12) else 1) if turn else each
        for each, turn in zip(y, mirrored, strict=True)
    ]
    np.testing.assert_array_equal(batch.targets[0], expected)
    assert mirrored.any() and not mirrored.all()


def test_a_flattened_mask_is_mirrored():
    batch = trained_on(pictures(flip=True), MASKS.reshape(COUNT, -1), (16 * 24, 3), ClassTargets)
    expected = np.take_along_axis(MASKS, np.rint(origins(batch)[1]).astype(int), 2)
    np.testing.assert_array_equal(batch.targets[0].reshape(MASKS.shape), expected)


def test_a_target_picture_and_a_second_input_are_cropped_as_the_picture_is():
    twin = np.repeat(PLACES[None], COUNT, 0) + np.float32(0.5)
    second = Port("second", IMAGE.shape, "float32")
    batch = trained_on([pictures(flip=True, crop=0.5), twin], twin / 2, IMAGE.shape, Targets, inputs=(IMAGE, second))
    np.testing.assert_allclose(batch.inputs[1], batch.inputs[0] + 0.5, atol=1.01)
    np.testing.assert_allclose(batch.targets[0] * 2, batch.inputs[1], atol=1e-3)


def test_pictures_that_are_their_own_targets_move_once():
    x = pictures(flip=True, crop=0.5)
    batch = trained_on(x, x, IMAGE.shape, Targets)
    np.testing.assert_array_equal(batch.targets[0], batch.inputs[0])


@pytest.mark.parametrize(
    ("y", "shape", "target_type"),
    [
        (np.arange(COUNT) % 5, (5,), ClassTargets),
        (np.arange(COUNT) % 5, (5,), Targets),
        (RNG.dirichlet(np.ones(5), COUNT), (5,), ClassTargets),
        (RNG.integers(2, size=(COUNT, 64)), (64,), BinaryTargets),
        (np.arange(COUNT) % 5, (5,), FreeTargets),
    ],
)
def test_classes_of_the_whole_picture_stay(y, shape, target_type):
    np.testing.assert_array_equal(trained_on(pictures(flip=True), y, shape, target_type).targets[0], y)


@pytest.mark.parametrize(
    ("y", "target_type"),
    [
        (RNG.random((COUNT, 4)), Targets),
        (RNG.random((COUNT, 4)), BinaryTargets),
        (RNG.integers(24, size=(COUNT, 4)), FreeTargets),
        (RNG.normal(size=(COUNT, 1)), Targets),
        (RNG.random((COUNT, 1, 3, 4)), Targets),
        (RNG.random((COUNT, 2, 3)), Targets),
        (RNG.normal(size=(COUNT, 16, 24, 2)), Targets),
        (np.concatenate([RNG.integers(2, size=(COUNT, 4, 6, 1)), RNG.random((COUNT, 4, 6, 4))], -1), Targets),
    ],
    ids=["box", "box after a sigmoid", "box in pixels", "steering", "boxes", "points", "flow", "detector's grid"],
)
def test_targets_that_may_be_places_are_refused(y, target_type):
    with pytest.raises(ontrain.DataError, match="coordinates"):
        trained_on(pictures(flip=True), y, y.shape[1:], target_type)
    np.testing.assert_array_equal(trained_on(pictures(), y, y.shape[1:], target_type).targets[0], y)


def test_a_turn_is_about_the_centre_by_the_drawn_angle():
    x = pictures(rotate=30)
    rows, columns = np.indices((16, 24))[:, 5:11, 9:15] - np.array([7.5, 11.5])[:, None, None]
    angles = np.radians([x.jitter.angle(4, index) for index in range(COUNT)])
    for picture, angle in zip(x.augmented(np.arange(COUNT), 4)[:, 5:11, 9:15] / 10, angles, strict=True):
        np.testing.assert_allclose(picture[..., 0], 7.5 + rows * np.cos(angle) + columns * np.sin(angle), atol=0.101)
        np.testing.assert_allclose(picture[..., 1], 11.5 - rows * np.sin(angle) + columns * np.cos(angle), atol=0.101)
    assert -np.radians(30) <= angles.min() < -0.1 < 0.1 < angles.max() <= np.radians(30)


def test_colour_changes_levels_and_moves_nothing():
    batch = trained_on(pictures(colour=0.4), MASKS, (16, 24, 3), ClassTargets)
    red = batch.inputs[0][..., 0]
    np.testing.assert_equal(batch.targets[0], MASKS)
    assert (red == red[:, :, :1]).all()
    assert (np.diff(red, axis=1) >= 0).all()
    assert 0 <= red.min() <= red.max() <= 255
    assert len(np.unique(red[:, 12, 0])) == COUNT


def test_a_mask_is_not_left_behind_by_a_turn():
    with pytest.raises(ontrain.DataError, match="leave out rotate"):
        trained_on(pictures(rotate=10), MASKS, (16, 24, 3), ClassTargets)


def test_the_text_of_a_flip_and_a_crop_stays_as_checkpoints_have_it():
    assert f"{pictures(flip=True, crop=0.8).jitter}" == "Jitter(flip=True, crop=0.8)"
