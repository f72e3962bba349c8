import numpy as np
import pytest

import ontrain
from ontrain.data.pictures import PictureOptions
from ontrain.data.readers.joining import read_data_files
from ontrain.data.readers.reader import Reading
from ontrain.data.readers.table_options import TableOptions
from ontrain.graph import Port

IMAGE, SIDE, OUT = Port("image", (4, 4, 1), "float32"), Port("side", (2,), "float32"), Port("out", (3,), "float32")
X, S, Y = np.arange(48, dtype=np.uint8).reshape(3, 4, 4), np.float32([[1, 2], [3, 4], [5, 6]]), np.array([2, 0, 1])


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, array in {"x": X, "s": S, "y": Y, "short": Y[:2], "names": np.array(["c", "a", "b"])}.items():
        np.save(name, array)
    np.savez("keras", x_train=X, y_train=Y, x_test=X[:1], y_test=Y[:1])
    np.savez("ports", side=S, image=X, out=Y)
    np.savez("odd", p=X, q=Y, r=S)
    np.savetxt("s.csv", S, delimiter=",")
    (tmp_path / "y.csv").write_text("file,kind\n1.png,c\n2.png,a\n3.png,b\n")
    (tmp_path / "both.bin").write_bytes(X.astype("<f4").tobytes() + S.tobytes())


@pytest.mark.parametrize(
    ("inputs", "targets"),
    [
        (["x.npy", "s.npy"], ["y.npy"]),
        (["side=s.csv", "x.npy"], ["names.npy"]),
        (["ports.npz"], []),
        (["odd.npz:p", "side=odd.npz:r"], ["out=odd.npz:q"]),
        (["both.bin"], ["keras.npz"]),
    ],
)
def test_every_way_of_naming_two_inputs(inputs, targets):
    data = read_data_files(inputs, targets, [IMAGE, SIDE], [OUT], Reading())
    for array, expected in zip([*data.x, data.y], [X[..., None], S, Y], strict=True):
        np.testing.assert_array_equal(array, expected, strict=False)


def test_the_part_of_an_archive_follows_the_purpose():
    assert len(read_data_files(["keras.npz"], [], [IMAGE], [OUT], Reading()).y) == 3
    assert len(read_data_files(["keras.npz"], [], [IMAGE], [OUT], Reading(parts=("val", "test"))).y) == 1


def test_the_target_column_can_be_another_tables():
    data = read_data_files(["s.csv"], ["y.csv"], [SIDE], [OUT], Reading(TableOptions("kind")))
    assert (data.x.tolist(), data.y.tolist()) == (S.tolist(), Y.tolist())


def test_an_input_range_makes_images_of_an_array():
    how = Reading(pictures=PictureOptions((0, 1)))
    data = read_data_files(["x.npy"], [], [Port("x", (3, 4, 4), "float32")], [OUT], how)
    np.testing.assert_allclose(data.x[:], np.stack([X / 255] * 3, 1), rtol=1e-6)
    np.save("scaled", X / 255)
    with pytest.raises(ontrain.DataError, match=r"sample 0: 0\.0039.* is no pixel value"):
        read_data_files(["scaled.npy"], [], [IMAGE], [OUT], how).x[0]


@pytest.mark.parametrize(
    ("inputs", "targets", "message"),
    [
        (["x.npy"], ["short.npy"], r"unequal numbers of samples: \[3, 2\]"),
        (["s.npy"], [], r"shaped \(2,\), but 'image' takes \(4, 4, 1\)"),
        (["x.npy", "s.npy"], [], "one file or array for each"),
        (["odd.npz"], [], r"say which of \['p', 'q', 'r'\]"),
        (["other=x.npy"], [], "'other' is none of the tensors"),
        (["names.npy"], [], "holds text"),
    ],
)
def test_sources_that_do_not_fit_are_refused(inputs, targets, message):
    with pytest.raises(ontrain.DataError, match=message):
        read_data_files(inputs, targets, [IMAGE], [OUT], Reading())


def test_arrays_of_names_are_decoded_and_have_no_missing_class():
    names = ["кошка", "собака", "лиса"]
    np.save("names", np.array([name.encode("cp1251") for name in names]))
    assert read_data_files(["x.npy"], ["names.npy"], [IMAGE], [OUT], Reading()).classes == tuple(sorted(names))
    for mark in ("nan", "NA", ""):
        np.save("names", np.array(["cat", mark, "dog"]))
        with pytest.raises(ontrain.DataError, match=r"names\.npy, sample 1"):
            read_data_files(["x.npy"], ["names.npy"], [IMAGE], [OUT], Reading())
