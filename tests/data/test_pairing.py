from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ontrain
from ontrain.data.pictures import PictureOptions
from ontrain.data.readers.joining import read_data_files
from ontrain.data.readers.reader import Reading
from ontrain.data.readers.table_options import TableOptions
from ontrain.graph import Port

PHOTO, PAIR, ONE = Port("photo", (2, 2, 1), "float32"), Port("pair", (2,), "float32"), Port("one", (1,), "float32")
OUT = Port("out", (1,), "float32")
NUMBERS = [7, 12, 1, 10, 2, 5, 11, 3, 9, 4, 8, 6]  # each sample's values are its number, and its target 100 more


def photos(pattern="{}.png", folder="photos"):
    for number in NUMBERS:
        path = Path(folder, pattern.format(number))
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), number).save(path)
    return folder


def read(inputs, targets, ports, target_column=None, weights=None, **options):
    pictures = PictureOptions((0, 255) if PHOTO in ports else None)
    how = Reading(TableOptions(target_column), pictures, **options)
    return read_data_files(inputs, targets, ports, [OUT], how, weights)


def numbers(array):
    return np.rint(np.asarray(array[:]).reshape(len(array), -1)[:, 0]).astype(int)


def assert_paired(data):
    for array in data.x if isinstance(data.x, list) else [data.x]:
        np.testing.assert_array_equal(numbers(array) + 100, numbers(data.y))
    assert sorted(numbers(data.y) - 100) == sorted(NUMBERS)


@pytest.mark.parametrize(
    ("pattern", "header", "row"),
    [
        ("{}.png", "file,age", "{0}.png,{1}"),
        ("{}.png", "", "{0}.png,{1}"),
        ("{}.png", "age,who", "{1},{0}.PNG"),
        ("{}.png", "id,age", "{0},{1}"),
        ("{}.png", "", "{0},{1}"),
        ("{:03}.png", "ImageId,age", "{0},{1}"),
        ("img_{}.png", "image,age", "img_{0},{1}"),
        ("img_{}.png", "id,age", "{0},{1}"),
        ("{}.png", "path,age", "C:\\data\\photos\\{0}.png,{1}"),
        ("{}/0.png", "path,age", "photos/{0}/0.png,{1}"),
        ("all/{}.png", "file,age", "{0}.png,{1}"),
        ("{}.png", ",file,age", "{2},{0}.png,{1}"),
    ],
)
def test_photos_get_the_targets_that_name_them(write, pattern, header, row):
    write("y.csv", header, *(row.format(n, n + 100, place) for place, n in enumerate(NUMBERS)))
    assert_paired(read([photos(pattern)], ["y.csv"], [PHOTO]))
    if header:
        assert_paired(read(["photos"], ["y.csv"], [PHOTO], "age"))


@pytest.mark.parametrize("header", ["file,kind", "picture,shade", ""])
def test_photos_get_the_classes_that_name_them(write, header):
    write("y.csv", header, *(f"{n}.png,{'late' if n > 6 else 'early'}" for n in NUMBERS))
    data = read([photos()], ["y.csv"], [PHOTO])
    assert data.classes == ("early", "late")
    np.testing.assert_array_equal(data.y, numbers(data.x) > 6)


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        (NUMBERS[1:], r"y\.csv is missing the names '7\.png'"),
        ([*NUMBERS, 40], r"photos is missing the names '40\.png'"),
        ([12, *NUMBERS[1:]], r"y\.csv is missing the names '7\.png'|y\.csv has '12\.png' more than once"),
        ([*NUMBERS, 5], r"y\.csv has '5\.png' more than once"),
        (range(50, 62), "missing the names .* --pair-by-position"),
    ],
)
def test_names_without_one_partner_are_named(write, listed, message):
    write("y.csv", "file,age", *(f"{n}.png,{n + 100}" for n in listed))
    with pytest.raises(ontrain.DataError, match=message):
        read([photos()], ["y.csv"], [PHOTO])


@pytest.mark.parametrize(
    ("first", "second", "key"),
    [
        ("id", "id", "{}"),
        ("PassengerId", "passengerid", "{}"),
        ("id", "sample_id", "s{}"),
        ("", "", "{}0"),
        ("who", "person", "n{}x"),
        ("time", "time", "{}.5"),
    ],
)
def test_two_tables_are_paired_by_their_ids(write, first, second, key):
    write("x.csv", f"{first},a,b", *(f"{key.format(n)},{n},0.5" for n in NUMBERS))
    write("y.csv", f"{second},age", *(f"{key.format(n)},{n + 100}" for n in sorted(NUMBERS)))
    assert_paired(read(["x.csv"], ["y.csv"], [PAIR]))
    assert_paired(read(["x.csv"], ["y.csv"], [PAIR], "age"))


def test_ids_go_before_row_numbers_and_may_take_two_columns(write):
    def rows(order, values):
        return (f"{place},{n // 4},{n % 4},{values(n)}" for place, n in enumerate(order))

    write("x.csv", ",subject_id,trial,a,b", *rows(NUMBERS, lambda n: f"{n},0.5"))
    write("y.csv", ",subject_id,trial,age", *rows(sorted(NUMBERS), lambda n: n + 100))
    assert_paired(read(["x.csv"], ["y.csv"], [PAIR]))


def test_an_id_may_recur_where_both_tables_agree(write):
    write("x.csv", "patient_id,a,b", *(f"{n % 3},{n},0.5" for n in NUMBERS))
    write("y.csv", "patient_id,age", *(f"{n % 3},{n + 100}" for n in NUMBERS))
    assert_paired(read(["x.csv"], ["y.csv"], [PAIR]))


def test_several_inputs_and_their_weights(write):
    write("side.csv", "file,a,b,age", *(f"{n}.png,{n},0.5,{n + 100}" for n in NUMBERS))
    write("more.csv", "file,c", *(f"{n}.png,{n}" for n in sorted(NUMBERS)))
    write("w.csv", "file,weight", *(f"{n}.png,{2 * n}" for n in NUMBERS[::-1]))
    data = read(["side.csv", photos(), "more.csv"], [], [PAIR, PHOTO, ONE], "age", "w.csv")
    assert_paired(data)
    assert data.columns == ("a", "b", "c")
    np.testing.assert_array_equal(data.sample_weight, 2 * (data.y - 100))


def test_archives_are_paired_by_their_arrays_of_ids(write):
    np.savez("x.npz", x=np.float32(NUMBERS)[:, None], ids=NUMBERS)
    np.savez("y.npz", y=np.arange(101, 113), ids=np.arange(1, 13))
    assert_paired(read(["x.npz"], ["y.npz"], [ONE]))


def test_the_parts_of_an_archive_are_not_mixed(write):
    x = np.float32(NUMBERS)[:, None]
    np.savez("d.npz", x_val=x, x_test=x, y_test=x + 100, y_train=x[::-1] + 100)
    assert read(["d.npz"], [], [ONE], parts=("val", "test")).y is None
    assert_paired(read(["d.npz:x_test"], ["d.npz"], [ONE]))


def test_files_that_are_called_after_tensors_fill_those(write):
    np.save("pair", np.ones((3, 1)))
    np.save("one", np.zeros((3, 1)))
    data = read(["pair.npy", "one.npy"], [], [ONE, Port("pair", (1,), "float32")])
    assert [part.max() for part in data.x] == [0, 1]


@pytest.mark.parametrize("unnamed", ["y.npy", "y.bin", "y.csv"])
def test_a_folder_has_an_order_only_if_its_names_count_up(write, unnamed):
    y = np.arange(101, 113, dtype="<f4")
    np.save("y", y), write("y.bin", y.tobytes()), write("y.csv", *y)
    assert_paired(read([photos("{:02}.png", "padded")], [unnamed], [PHOTO]))
    with pytest.raises(ontrain.DataError, match=f"photos names its samples .* and {unnamed} does not"):
        read([photos()], [unnamed], [PHOTO])
    assert numbers(read(["photos"], [unnamed], [PHOTO], by_position=True).x)[:3].tolist() == [1, 10, 11]


@pytest.mark.parametrize(("key", "is_clear"), [("{}", False), ("{}.png", False), ("{}00", True)])
def test_a_table_whose_ids_suggest_another_order_is_not_paired_with_a_raw_file(write, key, is_clear):
    write("x.bin", np.float32(NUMBERS).tobytes())
    write("y.csv", "id,age", *(f"{key.format(n)},{n + 100}" for n in NUMBERS))
    if is_clear:
        assert_paired(read(["x.bin"], ["y.csv"], [ONE]))
    else:
        with pytest.raises(ontrain.DataError, match="order cannot be told"):
            read(["x.bin"], ["y.csv"], [ONE])


def test_an_array_cannot_follow_two_tables_that_disagree(write):
    write("x.csv", "id,a", *(f"{n}00,{n}" for n in NUMBERS))
    write("y.csv", "id,age", *(f"{n}00,{n + 100}" for n in sorted(NUMBERS)))
    np.save("w", np.ones(12))
    with pytest.raises(ontrain.DataError, match=r"different orders, and w\.npy names none"):
        read(["x.csv"], ["y.csv"], [ONE], weights="w.npy")


def test_a_table_of_targets_that_is_the_inputs_under_another_name(write):
    write("t.csv", "a,b,age", *(f"{n},0.5,{n + 100}" for n in NUMBERS))
    write("copy.csv", Path("t.csv").read_bytes())
    Path("link.csv").symlink_to("t.csv")
    for targets in ("./t.csv", "link.csv", "copy.csv"):
        assert_paired(read(["t.csv"], [targets], [PAIR], "age"))
        with pytest.raises(ontrain.DataError, match=r"besides the targets|answer among the inputs"):
            read(["t.csv"], [targets], [Port("x", (3,), "float32")], "age")


def test_photos_of_one_name_in_two_folders_need_their_paths(write):
    photos("a/{}.png"), photos("b/1.png")
    write("y.csv", "file,age", *(f"{path.name},100" for path in sorted(Path("photos").glob("*/*"))))
    with pytest.raises(ontrain.DataError, match=r"'1\.png' more than once"):
        read(["photos"], ["y.csv"], [PHOTO])


@pytest.mark.parametrize(("title", "first"), [("", 0), ("", 1), ("id", 0)])
def test_a_fresh_count_of_rows_reorders_nothing(write, title, first):
    write("x.csv", f"{title},a,b", *(f"{n - 1 + first},{n},0.5" for n in NUMBERS))
    write("y.csv", ",age", *(f"{place},{n + 100}" for place, n in enumerate(NUMBERS, first)))
    with pytest.raises(ontrain.DataError, match=r"y\.csv only counts its rows.* --pair-by-position"):
        read(["x.csv"], ["y.csv"], [PAIR])


@pytest.mark.parametrize("header", [",species", ",0", "species"])
def test_pandas_file_of_class_names(write, header):
    write("x.csv", ",a,b", *(f"{place},{n},0.5" for place, n in enumerate(NUMBERS)))
    rows = (f"{place}," * ("," in header) + ("even", "odd")[n % 2] for place, n in enumerate(NUMBERS))
    data = read(["x.csv"], [write("y.csv", header, *rows)], [PAIR])
    assert data.classes == ("even", "odd")
    np.testing.assert_array_equal(data.y, numbers(data.x) % 2)


def test_one_row_too_many_may_be_a_header(write):
    np.save("x", np.ones((12, 2)))
    with pytest.raises(ontrain.DataError, match=r"first row of y\.csv is a header, give --header"):
        read(["x.npy"], [write("y.csv", 0, *NUMBERS)], [PAIR])


def test_names_pair_whatever_they_are_called(write):
    write("y.csv", "frame,age", *(f"{n},{n + 100}" for n in NUMBERS[::-1]))
    assert_paired(read([photos("frame_{:03}.png")], ["y.csv"], [PHOTO]))
    how = Reading(TableOptions("age", ["a", "b"]))
    write("y.csv", "age,id", *(f"{n + 100},{n}00" for n in sorted(NUMBERS)))
    write("x.csv", "a,b,patient", *(f"{n},0.5,{n}00" for n in NUMBERS))
    assert_paired(read_data_files(["x.csv"], ["y.csv"], [PAIR], [OUT], how))
    np.savez("x.npz", x=np.float32(NUMBERS)[:, None], who=[f"{n}00" for n in NUMBERS], extra=np.array([None]))
    assert_paired(read(["x.npz:x"], ["y.csv"], [ONE]))


def test_a_column_that_both_tables_have_must_agree(write):
    write("x.csv", "subject,a,b", *(f"s{n // 2},{n},0.5" for n in NUMBERS))
    write("y.csv", "subject,age", *(f"s{n // 2},{n + 100}" for n in NUMBERS))
    assert_paired(read(["x.csv"], ["y.csv"], [PAIR]))
    for subjects in (sorted(n // 2 for n in NUMBERS), range(5, 17)):
        write("y.csv", "subject,age", *(f"s{n},100" for n in subjects))
        with pytest.raises(ontrain.DataError, match="cannot pair"):
            read(["x.csv"], ["y.csv"], [PAIR], "age")


def test_positions_with_no_title_leave_the_order_in_doubt(write):
    np.save("x", np.ones((12, 2)))
    with pytest.raises(ontrain.DataError, match="order cannot be told"):
        read(["x.npy"], [write("y.csv", *(f"{n},{n + 100}" for n in NUMBERS))], [PAIR], 1)


def test_the_id_of_a_sensor_is_not_that_of_a_sample(write):
    write("x.csv", "sensor_id,a,b", *(f"{n % 3},{n},0.5" for n in NUMBERS))
    write("y.csv", "id,age", *(f"{place},{n + 100}" for place, n in enumerate(NUMBERS)))
    assert_paired(read(["x.csv"], ["y.csv"], [PAIR]))
