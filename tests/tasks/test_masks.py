import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ontrain
from examples.tasks import masks
from examples.tasks.common import scene
from ontrain.tasks.masks import cross_entropy_and_dice
from tests.support import litert

WANTED = np.array([masks.mask_of(seed) for seed in range(3)])


def read(folder, **options):
    return ontrain.read_masks(folder, ontrain.load(masks.model()), input_range=(0, 255), **options)


def resave(folder, picture_of):
    masks.write_data(folder, 3)
    (folder / "classes.txt").unlink()
    for seed, mask in enumerate(WANTED):
        picture_of(mask).save(folder / f"masks/{seed}.png")


@pytest.mark.parametrize("channels, ending, classes", [(5, "ARG_MAX", 3), (1, "LOGISTIC", 3), (1, "LOGISTIC", 2)])
def test_the_written_file_cuts_out_the_patches_in_litert(channels, ending, classes, data, figures):
    masks.write_data(data)
    if classes == 2:
        (data / "classes.txt").unlink()
        for seed in range(40):
            Image.fromarray(masks.mask_of(seed) == 1).save(data / f"masks/{seed}.png")
    result = figures(
        "fine-tune model.tflite data -o mine.tflite --input-range -1 1 --report r.html", masks.model(channels, ending)
    )
    answers = litert.run("mine.tflite", np.array([scene(seed)[0] for seed in range(40)], np.float32) / 127.5 - 1)
    chosen = answers if ending == "ARG_MAX" else answers.argmax(-1) if classes > 2 else answers[..., 0] > 0.5
    truth = np.array([masks.mask_of(seed) for seed in range(40)]) % classes
    mean_iou = np.mean(
        [((chosen == n) & (truth == n)).sum() / ((chosen == n) | (truth == n)).sum() for n in range(classes)]
    )
    assert result["task"] == "masks" and min(result["mean_iou"], mean_iou) > 0.85
    assert figures("evaluate mine.tflite --inputs data")["mean_iou"] == pytest.approx(mean_iou, abs=1e-3)
    assert Path("r.html").read_text().count("<img") == len(result["mistakes"]) > 0
    assert figures("train mine.tflite --inputs data --flip --epochs 1 -o b.tflite")["samples"] == 40


def paletted(mask):
    image = Image.fromarray(mask)
    image.putpalette([0, 0, 0, 200, 0, 0, 0, 9, 0])
    return image


@pytest.mark.parametrize(
    "picture_of",
    [
        paletted,
        lambda mask: Image.fromarray(np.uint8([0, 128, 255])[mask]),
        lambda mask: Image.fromarray(np.uint8([0, 128, 255])[mask]).convert("RGB"),
        lambda mask: Image.fromarray(np.uint8([[0, 0, 0], [0, 255, 0], [255, 0, 0]])[mask]),
        lambda mask: Image.fromarray(mask.astype(np.uint16)),
        lambda mask: Image.fromarray(mask).resize((64, 64), Image.NEAREST),
    ],
    ids=["palette", "grey", "grey as colour", "colours", "16 bits", "larger"],
)
def test_masks_as_people_save_them(picture_of, data):
    resave(data, picture_of)
    np.testing.assert_array_equal(read(data).y[:], WANTED)


def test_255_beside_class_numbers_is_void_and_a_jpeg_stencil_is_cut_at_grey(data):
    resave(data, lambda mask: Image.fromarray(np.uint8([0, 1, 255])[mask]))
    assert read(data).classes == ("0", "1") and ((read(data).y[:] == 255) == (WANTED == 2)).all()
    for seed, mask in enumerate(WANTED):
        (data / f"masks/{seed}.png").unlink()
        Image.fromarray(mask > 0).convert("L").save(data / f"masks/{seed}_mask.jpg", quality=85)
    np.testing.assert_array_equal(read(data).y[:], WANTED > 0)


def test_coco_polygons(data):
    objects = []
    for seed in range(3):
        Image.fromarray(scene(seed)[0]).save(data / f"{seed}.png")
        for name, a, b, c, d in scene(seed)[1]:
            objects.append({"image_id": seed, "category_id": len(name), "segmentation": [[a, b, c, b, c, d, a, d]]})
    images = [{"id": n, "file_name": f"{n}.png", "width": 32, "height": 32} for n in range(3)]
    categories = [{"id": len(name), "name": name} for name in ("red", "green")]
    (data / "a.json").write_text(json.dumps({"images": images, "annotations": objects, "categories": categories}))
    assert read(data).classes == ("background", "green", "red")
    np.testing.assert_array_equal(read(data).y[:], WANTED)


def test_a_missing_stray_or_misshapen_mask_is_named(data):
    masks.write_data(data, 3)
    Image.new("L", (32, 16)).save(data / "masks/1.png")
    with pytest.raises(ontrain.DataError, match=r"1\.png is 32 x 16"):
        read(data)
    (data / "masks/1.png").rename(data / "masks/9.png")
    with pytest.raises(ontrain.DataError, match=r"9\.png has no photo"):
        read(data)
    (data / "masks/9.png").unlink()
    with pytest.raises(ontrain.DataError, match=r"no mask: 1, such as .*1\.png"):
        read(data)


@pytest.mark.parametrize("channels", [1, 4])
def test_the_loss_has_its_gradient_and_passes_over_void(channels):
    rng = np.random.default_rng(0)
    logits, truth = rng.normal(size=(2, 3, 5, channels)), rng.choice([0, 1, 255], (2, 3, 5))
    gradient, move = cross_entropy_and_dice(logits, truth)[1], rng.normal(0, 1e-6, logits.shape)
    ahead, behind = (cross_entropy_and_dice(logits + sign * move, truth)[0] for sign in (1, -1))
    assert np.sum(gradient * move) == pytest.approx((ahead - behind) / 2, rel=1e-5) and not gradient[truth == 255].any()
