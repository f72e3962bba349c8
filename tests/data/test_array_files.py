import contextlib
import gzip
import io
import random
import struct

import numpy as np
import pytest

import ontrain
from ontrain.data.readers.array_files import read_array

ARRAY = np.arange(24).reshape(2, 3, 4)


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def idx(code, dtype):
    return bytes([0, 0, code, 3]) + struct.pack(">3I", *ARRAY.shape) + ARRAY.astype(dtype).tobytes()


FILES = {
    "npy": saved(np.save, ARRAY),
    "npy in column order": saved(np.save, np.asfortranarray(ARRAY, ">f2")),
    "npy gzipped": gzip.compress(saved(np.save, np.asfortranarray(ARRAY)), mtime=0),
    "npz": saved(np.savez, ARRAY),
    "npz compressed": saved(np.savez_compressed, ARRAY),
    "idx": idx(0x08, "u1"),
    "idx of floats": idx(0x0D, ">f4"),
    "idx gzipped": gzip.compress(idx(0x0B, ">i2"), mtime=0),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name=None):
        (tmp_path / "data").unlink(missing_ok=True)
        (tmp_path / "data").write_bytes(content)
        return read_array(tmp_path / "data", name)

    return read


@pytest.mark.parametrize("form", FILES)
def test_each_format_is_known_by_its_content(read, form):
    array = read(FILES[form])
    np.testing.assert_array_equal(array, ARRAY)
    assert isinstance(array, np.memmap) == ("z" not in form)


@pytest.mark.parametrize("form", FILES)
def test_a_file_cut_short_is_refused(read, form):
    for size in (5, 12, len(FILES[form]) - 1):
        with pytest.raises(ontrain.DataError, match="data"):
            read(FILES[form][:size])


def test_an_array_of_an_archive_goes_by_name(read):
    content = saved(np.savez, a=ARRAY, b=-ARRAY)
    np.testing.assert_array_equal(read(content, "b"), -ARRAY)
    with pytest.raises(ontrain.DataError, match=r"several arrays: name one of \['a', 'b'\]"):
        read(content)


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_pickles_are_refused(read, save):
    with pytest.raises(ontrain.DataError, match="pickled"):
        read(saved(save, np.array([{}], object)))


def test_a_header_that_promises_terabytes_allocates_nothing(read):
    with pytest.raises(ontrain.DataError, match="cut short at 3"):
        read(gzip.compress(b"\0\0\x08\x02" + struct.pack(">2I", 2**31, 2**12) + b"abc"))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ontrain.DataError, match=r"absent\.npy: No such file"):
        read_array(tmp_path / "absent.npy")


@pytest.mark.filterwarnings("ignore")  # NumPy remarks on odd headers
def test_a_mutated_file_ends_in_an_array_or_an_error(read):
    rng, results, count = random.Random(0), 0, 2000
    for _ in range(count):
        content = bytearray(rng.choice(list(FILES.values())))
        for _ in range(rng.randint(1, 3)):
            content[rng.randrange(len(content))] = rng.randrange(256)
        with contextlib.suppress(ontrain.DataError):
            assert read(content).size
            results += 1
    assert count / 20 < results < count
