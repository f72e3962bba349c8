"""Data sets as their tools export them."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

import ontrain
from examples.tasks import boxes, logs, masks, sounds, text
from ontrain.tasks.choosing import task_for
from ontrain.tasks.fine_tuning.holdout import held_out
from ontrain.tasks.fine_tuning.task import Options
from tests.support import schemes


def task(model, path="data", **options):
    model = ontrain.load(model)
    return task_for(model, path, None).read(model, Path(path), Options(str, **options))


def sizes(found):
    return [each and len(each) for each in (found.data, found.validation, found.test)]


def test_a_speaker_counts_in_every_class_that_they_say():
    speakers, words = np.divmod(np.arange(600), 10)
    is_held = held_out(speakers, words, 0)
    assert is_held.sum() == 90 and not set(speakers[is_held]) & set(speakers[~is_held])


def test_speech_commands_lists_and_edge_impulse_names(data):
    sounds.write_data(data)
    (data / "testing_list.txt").write_text("low/0.wav\nhigh/0.wav\n")
    (data / "validation_list.txt").write_text("low/3.wav\n")
    assert sizes(task(sounds.model())) == [33, 1, 2]
    for folder, name in (("training", "no.1"), ("training", "yes.a.b"), ("testing", "yes.2")):
        Path("flat", folder).mkdir(parents=True, exist_ok=True)
        soundfile.write(f"flat/{folder}/{name}.wav", np.sin(np.arange(999.0) * len(name)), 16000)
    assert (found := task(sounds.model(), "flat")).data.classes == ("no", "yes") and sizes(found) == [2, None, 1]


def test_logs_in_a_table_for_each_part_are_held_out_by_recording(data):
    rows = [f"{n // 60},{n % 3},{n % 5},{n % 7},{'abc'[n // 20 % 3]}" for n in range(480)]
    for name, count in (("train", 480), ("test", 120)):
        (data / f"{name}.csv").write_text(
            "recording_id,user_acc_x,user_acc_y,user_acc_z,label\n" + "\n".join(rows[:count])
        )
    found = task(logs.model())
    assert sizes(found) == [48, None, 12] and found.groups.tolist() == np.repeat(range(8), 6).tolist()


def test_a_table_beside_grey_photos_does_not_make_them_logs(data):
    (data / "cat").mkdir()
    Image.new("L", (8, 8)).save(data / "cat/0.png")
    (data / "labels.csv").write_text("file,label\n0.png,cat")
    assert task_for(ontrain.load(schemes.build(schemes.classifier, "float32")), data, None).name == "photos"


def test_texts_with_other_separators_in_them_and_a_test_part_with_no_classes(data):
    Path("vocab.txt").write_text("\n".join(text.VOCABULARY))
    (data / "train.csv").write_text("My questions\ntext,label\nmy card; 5; 6,card\ncash | coins,cash\npin,card\n")
    (data / "test.csv").write_text("id,text\n1,pin\n2,cash\n")
    assert sizes(task(text.model(), tokenizer="vocab.txt")) == [3, None, None]


def test_lists_of_photos_give_the_parts_and_a_stray_label_is_named(data):
    boxes.write_data(data, 6)
    (data / "val.txt").write_text("./images/0.png\n./images/1.png\n")
    assert sizes(task(boxes.model(), input_range=(0, 1))) == [4, 2, None]
    for folder, stems in (("Main", "2\n"), ("Segmentation", "3\n4\n")):
        (data / "ImageSets" / folder).mkdir(parents=True)
        (data / "ImageSets" / folder / "test.txt").write_text(stems)
    assert sizes(task(boxes.model(), input_range=(0, 1))) == [5, None, 1]
    (data / "images/3.png").rename(data / "images/3 (1).png")
    with pytest.raises(ontrain.DataError, match=r"3\.txt has no photo"):
        task(boxes.model(), input_range=(0, 1))


def test_masks_with_palettes_of_their_own_or_a_stray_pixel(data):
    masks.write_data(data, 6)
    (data / "classes.txt").unlink()
    wanted, colours = np.array([masks.mask_of(n) for n in range(6)]), np.uint8([[0, 0, 0], [0, 99, 0], [99, 0, 0]])
    for n, mask in enumerate(wanted):
        image = Image.fromarray(((mask + n) % 3).astype(np.uint8))
        image.putpalette(np.roll(colours, n, 0).tobytes())
        image.save(data / f"masks/{n}.png")
    np.testing.assert_array_equal(task(masks.model(), input_range=(0, 1)).data.y[:], wanted)
    for n, mask in enumerate(wanted):
        stencil = (mask > 0) * np.uint8(255)
        stencil.flat[mask.argmin()] = 1
        Image.fromarray(stencil).save(data / f"masks/{n}.png")
    np.testing.assert_array_equal(task(masks.model(), input_range=(0, 1)).data.y[:], wanted > 0)
