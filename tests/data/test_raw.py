import numpy as np
import pytest

import ontrain
from ontrain.data.lazy import dequantized
from ontrain.data.readers.raw import read_raw, write_raw
from ontrain.graph import Port, Quantization

PORTS = [Port("a", (3,), "uint8"), Port("b", (2, 1), "float32")]
A, B = np.arange(12).reshape(4, 3), np.linspace(-1, 1, 8).reshape(4, 2, 1)
CODED = Port("q", (3,), "int8", Quantization(np.float32([0.5]), np.int64([-10])))


def test_tensors_lie_one_after_another_in_their_own_types(tmp_path):
    write_raw(tmp_path / "x.bin", [A, B], PORTS)
    assert (tmp_path / "x.bin").read_bytes() == A.astype("u1").tobytes() + B.astype("<f4").tobytes()
    a, b = read_raw(tmp_path / "x.bin", PORTS)
    np.testing.assert_array_equal(a, A)
    np.testing.assert_array_equal(b, B.astype("f4"))


def test_a_file_that_is_no_whole_number_of_samples_is_refused_with_the_arithmetic(tmp_path):
    (tmp_path / "x.bin").write_bytes(bytes(25))
    with pytest.raises(ontrain.DataError, match=r"25 bytes = 2 x 11 \+ 3"):
        read_raw(tmp_path / "x.bin", PORTS)
    with open(tmp_path / "x.bin", "wb") as file:
        np.save(file, np.zeros(4, np.uint8))  # 12 samples' worth, with its header
    with pytest.raises(ontrain.DataError, match=r"is a \.npy file"):
        read_raw(tmp_path / "x.bin", PORTS)
    (tmp_path / "x.bin").write_bytes(bytes(10))
    with pytest.raises(ontrain.DataError, match="less than one sample"):
        read_raw(tmp_path / "x.bin", PORTS)


def test_a_file_past_4_gib(tmp_path):
    count = 2**20 + 1
    with open(tmp_path / "x.bin", "wb") as file:  # sparse, so it takes no room
        file.seek(count * 4100 - 4)
        file.write(np.float32(7).tobytes())
    wide, narrow = read_raw(tmp_path / "x.bin", [Port("wide", (1024,), "float32"), Port("narrow", (1,), "float32")])
    assert (len(wide), narrow.offset > 2**32, narrow[-1, 0]) == (count, True, 7)


def test_a_quantized_tensor_is_stored_as_codes(tmp_path):
    write_raw(tmp_path / "x.bin", [np.array([[0, 1.1, 70]])], [CODED])
    (codes,) = read_raw(tmp_path / "x.bin", [CODED])
    assert codes.tolist() == [[-10, -8, 127]]
    assert dequantized(codes, CODED)[:].tolist() == [[0, 1, 68.5]]


@pytest.mark.parametrize(
    ("arrays", "ports", "message"),
    [
        ([A + 250, B], PORTS, "sample 2 has 256"),
        ([A, B * np.nan], PORTS, "sample 0 has nan"),
        ([A, B[:3]], PORTS, "3 samples"),
        ([A, A], PORTS, r"\(2, 1\), not \(3,\)"),
        ([A * 100], [CODED], "sample 0 has 200"),
    ],
)
def test_what_does_not_fit_is_refused_and_the_old_file_stays(tmp_path, arrays, ports, message):
    (tmp_path / "x.bin").write_bytes(b"old")
    with pytest.raises(ontrain.DataError, match=message):
        write_raw(tmp_path / "x.bin", arrays, ports)
    assert (tmp_path / "x.bin").read_bytes() == b"old"


def test_integers_in_the_place_of_floats_are_refused(tmp_path):
    (tmp_path / "y.bin").write_bytes(np.eye(2, dtype="<i4").tobytes())
    with pytest.raises(ontrain.DataError, match="holds integers where 'b' takes float32"):
        read_raw(tmp_path / "y.bin", PORTS[1:])
