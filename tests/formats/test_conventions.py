import json

import numpy as np
import pytest

import ontrain
from ontrain.formats import conventions
from ontrain.formats.builder import ModelBuilder
from ontrain.formats.editor import Editor
from ontrain.formats.packed.archive import packed_files
from ontrain.formats.packed.metadata import METADATA_NAME, Metadata, same_range
from tests.support.pictures import colour_model, recording

PER_CHANNEL = ((-2.1, -2.0, -1.8), (2.2, 2.4, 2.6))


def passing(*shapes):
    b = ModelBuilder()
    return ontrain.load(b.build([b.op("RELU", [b.input(shape)], shape) for shape in shapes]))


@pytest.mark.parametrize(
    ("shapes", "value_range", "is_for_apps"),
    [
        ([(1, 8, 8, 3)], (-0.3, 0.7), True),
        ([(1, 8, 8, 3)], PER_CHANNEL, True),
        ([(1, 5), (1, 8, 8, 1)], (1, 0), True),
        ([(1, 3, 8, 8)], PER_CHANNEL, False),
        ([(1, 8, 8, 4)], (0, (1, 2, 3, 4)), False),
        ([(1, 64)], (0, 1), False),
    ],
)
def test_a_range_is_read_back_and_then_changes_nothing(shapes, value_range, is_for_apps):
    model = recording(recording(passing(*shapes), input_range=(5, 6)), input_range=value_range)
    assert same_range(model.conventions.input_range, value_range)
    assert (
        (model.source.entry(METADATA_NAME) is not None)
        == is_for_apps
        == (model.source.entry(conventions.ENTRY_NAME) is None)
    )
    editor = Editor(model.source.data)
    conventions.write(editor, model.source.graph, model.conventions, conventions.Conventions(value_range))
    assert editor.to_bytes("tflite") == model.source.data
    assert ontrain.load(Editor(model.source.data).to_bytes("circle")).conventions == model.conventions


def test_a_range_for_each_channel_is_noted_as_beyond_mediapipe(caplog):
    recording(colour_model(), input_range=((0, 0, 0), (1, 1, 1)))
    assert not caplog.text
    recording(colour_model(), input_range=PER_CHANNEL)
    assert "MediaPipe" in caplog.text


def test_the_float_twin_of_a_uint8_input_is_told_what_the_bytes_meant():
    model = recording(colour_model(dtype="uint8", quantization=(0.02, 100)), input_range=(-1, 1))
    editor = Editor(model.source.data)
    conventions.keep_quantized_range(editor, model.source.graph)
    np.testing.assert_allclose(ontrain.load(editor.to_bytes("tflite")).conventions.input_range, (-2, 3.1), atol=1e-5)


def test_labels_go_to_the_output_that_they_fit_and_leave_the_rest():
    model = recording(passing((1, 8, 8, 3), (1, 2)), input_range=(0, 1), labels=("a", "b"))
    model = recording(model, labels=("c", "ü"), columns=("x",))
    assert model.labels == ("c", "ü") and packed_files(model.source.data) == {"labels.txt": "c\nü\n".encode()}
    assert model.conventions == conventions.Conventions((0, 1), ("x",), ("c", "ü"))


def test_a_label_file_may_be_in_a_code_page_and_end_in_blank_lines():
    entry = recording(passing((1, 2)), labels=("a", "b")).source.entry(METADATA_NAME)
    names = ("лошадь", "кошка")
    assert Metadata(entry, {"labels.txt": "\r\n".join([*names, "  ", ""]).encode("cp1251")}).labels() == names


@pytest.mark.parametrize("shapes", [[(1, 1)], [(1, 2), (1, 2)], [(1, 7)]], ids=["sigmoid", "two fit", "cut"])
def test_labels_that_runtimes_would_refuse_stay_in_the_own_entry(shapes):
    model = recording(passing(*shapes), labels=("no", "yes"))
    assert conventions.read(model.source.entry(conventions.ENTRY_NAME), None, None).labels == ("no", "yes")
    assert not packed_files(model.source.data)


@pytest.mark.parametrize(
    "entry",
    [
        b"\xff",
        b"[1]",
        b'{"input_range": [1, 1]}',
        b'{"input_range": 3}',
        b'{"labels": "ab"}',
        pytest.param(b"[" * 10**5, id="deep"),
    ],
)
def test_a_damaged_entry_is_named_and_then_replaced(entry):
    with pytest.raises(ontrain.ModelError, match="ONTRAIN metadata is damaged"):
        conventions.read(entry, None, None)
    model = passing((1, 4))
    editor = Editor(model.source.data)
    editor.set_entry(conventions.ENTRY_NAME, entry)
    conventions.write(editor, model.source.graph, model.conventions, conventions.Conventions(columns=("a",)))
    assert json.loads(editor.entry(conventions.ENTRY_NAME)) == {"columns": ["a"]}
