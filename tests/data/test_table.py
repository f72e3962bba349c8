import contextlib
import gzip
import logging
import random
import tempfile

import numpy as np
import pytest

import ontrain
from ontrain.data.readers import spool
from ontrain.data.readers.labels import read_labels
from ontrain.data.readers.tables.table import Table, TableOptions, table_dataset
from ontrain.graph import Port
from tests.support.disks import files_limited_to

HEADER = "width,height,weight,kind\n"
BODY = "1.5,2.25,1300.5,cat\n0.5,-3,12,dog\n2,4.125,7,café\n1234,0.001,9.5,cat\n3,1,2,dog\n"
CLEAN = HEADER + BODY
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
X = np.float32([[1.5, 2.25, 1300.5], [0.5, -3, 12], [2, 4.125, 7], [1234, 0.001, 9.5], [3, 1, 2]])


@pytest.fixture
def read(tmp_path):
    def read(content, target=3, ports=None, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return table_dataset(path, ports or [Port("x", (3,), "float32")], TableOptions(target, **options))

    return read


def each_line(text, change):
    return "".join(change(line) + "\n" for line in text.splitlines())


SAVED = {
    "clean": CLEAN,
    "no header": BODY,
    "bom": CLEAN.encode("utf-8-sig"),
    "bom and no header": BODY.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Pets, 2024\n\n" + CLEAN,
    "title and no header": "Pets\n" + BODY,
    "padded title": "Pets,,,\n,,,\n" + CLEAN,
    "details": "Rows,5\nExported,01.02.2024\n\n" + CLEAN,
    "year above": "2024\n" + CLEAN,
    "groups and units": "size,size,,\n" + HEADER + "cm,cm,g,\n" + BODY,
    "no units": HEADER + "-,-,-,-\n" + BODY,
    "comment header": "# " + CLEAN,
    "pandas' header": "0,1,2,label\n" + BODY,
    "repeated header": CLEAN.replace("2,4.125", "\ufeff" + HEADER + "2,4.125"),
    "empty rows": CLEAN.replace("dog\n", "dog\n\n  \n,,,\n"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1300", "1.300").replace("1234", "1.234"),
    "thousands spaces": EUROPEAN.replace("1300", "1\xa0300"),
    "thousands commas": CLEAN.replace("1300.5", '"1,300.5"').replace("1234", '"1,234"'),
    "quoted decimal commas": each_line(EUROPEAN, lambda line: '"' + line.replace(";", '","') + '"'),
    "declared separator": "sep=;\n" + EUROPEAN,
    "aligned with spaces": each_line(CLEAN, lambda line: "".join(cell.rjust(9) for cell in line.split(","))),
    "spaces after commas": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "typographic minus": CLEAN.replace("-3", "\u22123"),
    "accountant's minus": CLEAN.replace("-3", "(3)"),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "a class in capitals": CLEAN.replace("cat", "CAT", 1),
    "a column of notes": each_line(CLEAN, lambda line: line + ",seen " + line[-3:]),
    "a column of ids": CLEAN.replace("kind", "kind,id").replace("t\n", "t,1\n").replace("g\n", "g,2\n"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_gives_what_the_clean_one_gives(read, form):
    data = read(SAVED[form])
    np.testing.assert_array_equal(data.x, X)
    assert data.classes == ("café", "cat", "dog")
    assert data.y.tolist() == [1, 2, 0, 1, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("-3", "n/a"), r"row 3, column 1 \('height'\): 'n/a' is not a number"),
        (CLEAN.replace("-3", "NaN"), "row 3, column 1 .* 'NaN' is not a number"),
        (CLEAN.replace("-3", "1_0"), "'1_0' is not a number"),
        (CLEAN.replace("-3", "10²"), "'10²' is not a number"),
        (CLEAN.replace("-3", "1e39"), "too large for float32"),
        (CLEAN.replace("-3", ""), "row 3, column 1 .* empty"),
        (BODY.replace("1.5", "oops"), "row 1, column 0: 'oops'"),
        (BODY.replace("1.5,2.25,1300.5", "a,b,c"), "row 1, column 0: 'a'"),
        (BODY.replace("1.5,2.25,1300.5,cat", "1.5,2.25"), "row 1, column 2: the cell is empty"),
        (CLEAN.replace("12,dog", "12,"), "row 3, column 3 .* empty"),
        (CLEAN.replace("12,dog", "12,5,dog"), "row 3: there are 5 cells"),
        (CLEAN.replace("12,dog", '12,"dog'), "row 3: a quotation mark"),
        (EUROPEAN.replace("0,5;-3", "0.5;-3"), "row 3, column 0 .* decimal mark"),
        ("1,234;2;3;a\n4;5;6;b\n", "row 1, column 0: '1,234' can be 1234 or 1.234"),
        ("1,2,3,0\n" * 30 + "1,2,3,x\n", "row 31, column 3: 'x' is not a number"),
        ("1,2,3,4,5\n", "4 columns of numbers besides the targets, but the model takes 3"),
        (",a,b,kind\n0,1,2,x\n1,3,4,y\n", "looks like an id"),
        (HEADER + "err,err,err,1\n" + "1,2,3,0\n" * 5, "row 2, column 0 .* 'err'"),
        (HEADER, "no rows"),
        ("\n\n", "is empty"),
        (b"PK\x03\x04 and so on", "save it as CSV"),
        (bytes(range(256)), "not a text table"),
    ],
)
def test_a_bad_table_is_refused_with_its_row_column_and_cause(read, content, message):
    with pytest.raises(ontrain.DataError, match=message):
        read(content)


@pytest.mark.parametrize("first", ["?,?,4,1", "NA,NA,NA,1", ",,,1", "NULL,,,", "-,-,-,1", ",,3,"])
@pytest.mark.parametrize("above", ["a,b,c,kind\n", "Title\na,b,c,kind\ncm,cm,g,\n", ""])
def test_a_first_row_with_missing_values_is_reported(read, above, first):
    with pytest.raises(ontrain.DataError, match=f"row {len(above.splitlines()) + 1}, column 0"):
        read(f"{above}{first}\n" + "1.5,2,3,0\n1,2,3,1\n" * 4)


def test_a_first_row_with_nothing_but_its_own_class_is_reported(read):
    for above in (HEADER, ""):
        with pytest.raises(ontrain.DataError, match=r"column 0.*: the cell is empty"):
            read(f"{above},,,zebra\n{BODY}")


SPECTRA = "0.5,0.2,0.3,{}\n0.1,0.4,0.2,{}\n" * 4


@pytest.mark.parametrize("names", [["oak", "ash"], [1, 0]])
@pytest.mark.parametrize("header", ["400,410,420,sort", "1100.5,1050,998.25,y", "3,1,2,label"])
def test_a_header_of_numbers_is_no_sample(read, header, names):
    data = read(f"{header}\n" + SPECTRA.format(*names * 4), target=-1)
    assert data.y.tolist() == [1, 0] * 4 and data.columns == tuple(header.split(",")[:3])


def test_a_header_of_nothing_but_numbers(read):
    rows = np.random.default_rng(0).integers(0, 10, (9, 12))
    text = "".join(",".join(map(str, row)) + "\n" for row in [range(400, 520, 10), *rows])
    np.testing.assert_array_equal(read(text, None, [Port("x", (12,), "float32")]).x, rows)
    np.testing.assert_array_equal(read(text + text, None, input_columns=["420", 0, 1]).x[9:], rows[:, [2, 0, 1]])
    with pytest.raises(ontrain.DataError, match="row 1 may be a header of numbers or a sample"):
        read("400,410,420,430\n" + SPECTRA.format(*[0.1] * 8))
    assert len(read("900,410,420,oak\n" + SPECTRA.format(*["oak", "ash"] * 4))) == 9


@pytest.mark.parametrize("mark", ["NA", "N/A", "NULL", "null", "?", "None", "-", ".", "\\N", "nan"])
@pytest.mark.parametrize("others", [("0", "1"), ("cat", "dog")])
def test_the_mark_of_a_missing_value_is_no_class(read, mark, others):
    text = HEADER + "".join(f"1,2,3,{name}\n" for name in (*others, mark) * 4)
    with pytest.raises(ontrain.DataError, match=r"row 4, column 3 \('kind'\)"):
        read(text)
    assert mark in read(text, labels=(*others, mark)).classes


@pytest.mark.parametrize("names", [("K", "Na"), ("mild", "none"), ("+", "-")])
def test_classes_that_only_look_missing(read, names):
    assert read(HEADER + "".join(f"1,2,3,{name}\n" for name in names)).classes == names


def test_case_makes_two_classes_where_the_labels_say_so(read):
    text = HEADER + "1,2,3,AaBb\n1,2,3,aaBb\n"
    with pytest.raises(ontrain.DataError, match="one class or several"):
        read(text)
    assert read(text, labels=("aaBb", "AaBb")).classes == ("AaBb", "aaBb")


def test_no_row_is_skipped_without_a_word(read, caplog):
    with caplog.at_level(logging.INFO, "ontrain"):
        read(CLEAN + "# 1,2,3,cat\n,,,\n" + CLEAN)
    assert "repeated headers: 2, the first in row 7" in caplog.text
    assert "empty rows: 1, the first in row 8" in caplog.text
    with pytest.raises(ontrain.DataError, match=r"row 3, .* a comment or a sample"):
        read("nut,1,2,3\nnut,2,1,3\n# 5 bolt,1,2,3\n", target=0)


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ("кошка", "лиса", "собака")),
        ("cp1251", ("да", "нет")),
        ("cp1252", ("Käse", "Nüsse", "Äpfel")),
        ("cp1252", ("niña", "niño", "señor")),
        ("utf-8", ("maçã", "€5", "猫")),
    ],
)
def test_names_in_a_code_page(read, tmp_path, encoding, names):
    rows = "".join(f"1.5,2,3,{name}\n" for name in names * 4)
    assert read((HEADER + rows).encode(encoding)).classes == names
    late = HEADER + "1.5,2,3,A\n" * 6553 + rows * 900  # past one block, and across the end of the next
    assert read(late.encode(encoding)).classes == ("A", *names)
    (tmp_path / "labels.txt").write_bytes("\r\n".join(names).encode(encoding))
    assert tuple(read_labels(tmp_path / "labels.txt")) == names


def test_a_full_temporary_folder_is_named(read, tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_IN_MEMORY_BYTES", 10)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with files_limited_to(100), pytest.raises(ontrain.Error, match=r"temporary file in .*TMPDIR"):
        read("1,2,3,0\n" * 12)


def test_options_settle_what_the_file_cannot(read):
    doubtful = "1,234;2;3;a\n4;5;6;b\n"
    assert read(doubtful, decimal=",").x[0, 0] == np.float32(1.234)
    assert read(doubtful, decimal=".").x[0, 0] == 1234
    assert read("400,500,600,0\n1,2,3,1\n", header=True).x.tolist() == [[1, 2, 3]]
    assert len(read("0,1,2,3\n1.5,2,3,1\n", header=False)) == 2
    assert read("400,500,600,fruit\n1,2,3,fig\n", target="fruit").classes == ("fig",)
    assert read("1,2,3,кот\n".encode("cp1251"), encoding="cp1251").classes == ("кот",)
    with pytest.raises(ontrain.OptionError, match="encoding"):
        read(CLEAN, encoding="hex")


def test_columns_go_by_name_number_and_range(read):
    assert read(CLEAN, target=" KIND").y.tolist() == read(CLEAN, target=-1).y.tolist() == [1, 2, 0, 1, 2]
    np.testing.assert_array_equal(read(CLEAN, input_columns="weight,0-1").x, X[:, [2, 0, 1]])
    np.testing.assert_array_equal(read(CLEAN, order=("weight", "width", "height")).x, X[:, [2, 0, 1]])
    data = read(CLEAN, target=["height", 2], ports=[Port("x", (1,), "float32")])
    np.testing.assert_array_equal(np.hstack([data.x, data.y]), X)
    with pytest.raises(ontrain.DataError, match="no column called 'colour': its columns are 'width'"):
        read(CLEAN, target="colour")


def test_columns_fill_several_inputs_in_order_and_ids_stay_exact(read):
    data = read("16777217,2,3,0.5\n", ports=[Port("ids", (1,), "int32"), Port("x", (2, 1), "float32")])
    assert [part.tolist() for part in data.x] == [[[16777217]], [[[2], [3]]]]
    assert data.y.tolist() == [0.5]


def test_digits_and_letters_sorted_by_class_are_all_names(read):
    data = read("".join(f"5,2,3,{name}\n" * 150 for name in "12Aa"))
    assert data.classes == ("1", "2", "A", "a")
    assert np.bincount(data.y).tolist() == [150] * 4


@pytest.mark.parametrize("content", ["big cat\ndog\n", "label\nbig cat\ndog\n", "id,kind\n1,big cat\n2,dog\n"])
def test_a_table_of_targets_alone(tmp_path, content):
    (tmp_path / "y.csv").write_text(content)
    table = Table(tmp_path / "y.csv", TableOptions())
    y, classes = table.targets(table.other_columns(()))
    assert (y.tolist(), classes) == ([0, 1], ("big cat", "dog"))


def test_a_large_table_is_kept_on_disk(read, monkeypatch):
    monkeypatch.setattr(spool, "_IN_MEMORY_BYTES", 350_000)
    data = read(HEADER + BODY * 7000)
    assert isinstance(data.x, np.memmap)
    np.testing.assert_array_equal(data.x, np.tile(X, (7000, 1)))


def mutated(content, rng):
    content = bytearray(content.encode() if isinstance(content, str) else content)
    pieces = [b",", b";", b"\t", b'"', b"\n", b"\r", b"\0", b"\xff", b" ", b"-", b".", b"e999", b"nan", b"# ", b"sep="]
    for _ in range(rng.randint(1, 5)):
        at = rng.randrange(len(content) + 1)
        insert = rng.choice([b"", rng.choice(pieces), rng.randbytes(1), content[rng.randrange(at + 1) : at]])
        content[at : at + rng.choice([0, 0, 1, 1, 8, 500])] = insert
    return bytes(content)


def test_a_mutated_table_ends_in_a_sound_result_or_an_error(read):
    rng, results, count = random.Random(0), 0, 2000
    for _ in range(count):
        content = mutated(rng.choice(list(SAVED.values())), rng)
        with contextlib.suppress(ontrain.DataError):
            data = read(content, target=rng.choice([3, -1, "kind"]))
            assert data.x.shape == (len(data.y), 3) and len(data) and np.isfinite(data.x).all(), content
            results += 1
    assert count / 20 < results < count
