import numpy as np
import pytest

import ontrain
from ontrain.data.described import check_agreement, described
from ontrain.data.readers import spool
from ontrain.data.readers.joining import read_data_files
from ontrain.data.readers.reader import Reading
from ontrain.data.readers.tables.table import TableOptions, table_dataset
from ontrain.formats.conventions import Conventions
from ontrain.graph import Port
from tests.support.linear import linear

Y = np.arange(12) % 3
X = np.float32(np.eye(4)[Y] + np.random.default_rng(0).integers(0, 8, (12, 4)) / 32)
COLUMNS = {
    **dict(zip("abcd", X.T, strict=True)),
    "kind": Y,
    "animal": np.array(["cat", "dog", "fox"])[Y],
    "e": X[::-1, 0],
    "id": np.arange(500, 512),
    "time": 1000 + 60 * np.arange(12),
    "count": [412, 37, 260, 5, 88, 301, 19, 140, 77, 9, 230, 51],
    "group": np.arange(12) // 4,
    "gear": Y + 1,
    "code": Y * 10 + 10,
    "flag": np.int8(Y == 0),
    "kg": [f"{n % 5} kg" for n in range(12)],
    "sex": ["m", "f"] * 6,
}


@pytest.fixture
def table(write):
    def table(columns, header=None, name="t.csv"):
        rows = zip(*(COLUMNS[column] for column in columns.split()), strict=True)
        return write(
            name, ",".join((columns if header is None else header).split()), *(",".join(map(str, row)) for row in rows)
        )

    return table


@pytest.fixture
def trained(table):
    """A model that was trained on the columns a, b, c and d."""
    model = ontrain.load(linear())
    data = ontrain.read_table(table("a b c d kind"), model, target_column="kind")
    trainer = ontrain.Trainer(model, learning_rate=1e-6, threads=1)
    trainer.fit(data.x[:9], data.y[:9], verbose=False)
    trainer.export("trained.tflite")
    return ontrain.load("trained.tflite")


def test_a_later_table_is_put_into_the_order_of_training(trained, table):
    for columns, header, chosen in [
        ("kind d b a c", "kind D B a c", None),
        ("e d c b a id kind", None, None),
        ("d c b a kind", None, "0-3"),
        ("a b c d kind", "a b c new kind", ["a", "b", "c", "new"]),
        ("a b c d kind", "", None),
        ("a b c d kind", "0 1 2 3 label", None),
    ]:
        target = columns.split().index("kind")
        data = ontrain.read_table(table(columns, header), trained, target_column=target, input_columns=chosen)
        np.testing.assert_array_equal(data.x, X)


def test_a_later_table_with_other_columns_is_refused(trained, table):
    for columns, chosen, message in [
        ("a b c e kind", None, "no column called 'd'"),
        ("a b c d d kind", None, "several columns called 'd'"),
        ("b a c e kind", "0-3", "takes the column 'a' as its value 0"),
        ("a b c e d kind", "0-3", "takes the column 'd' as its value 3"),
    ]:
        with pytest.raises(ontrain.DataError, match=message):
            ontrain.read_table(table(columns), trained, target_column="kind", input_columns=chosen)


def test_a_validation_table_has_its_targets_found_by_name_too(table, write, command):
    write("m.tflite", linear())
    table("a b c d kind"), table("kind c d a b id", name="v.csv")
    line = "train m.tflite --inputs t.csv --target-column 4 --validation-inputs v.csv -o out.tflite --epochs 1"
    assert command(f"{line} --learning-rate 1e-6")["history"]["val_accuracy"] == [1]


def test_inputs_that_are_called_after_columns_take_those(table):
    ports = [Port(f"serving_default_{name}:0", (1,), "float32", aliases=(name,)) for name in "cab"]
    np.testing.assert_array_equal(np.hstack(table_dataset(table("a b c d"), ports, TableOptions()).x), X[:, [2, 0, 1]])


def test_a_column_for_each_class_goes_by_the_labels(table):
    model = ontrain.load(linear()).with_new_head(["cat", "dog", "fox"])
    data = ontrain.read_table(table("a b c d count e time", "p q r s Fox Cat Dog"), model, target_column="4-6")
    np.testing.assert_array_equal(data.y.T, [COLUMNS[name] for name in ("e", "time", "count")])


@pytest.mark.parametrize(
    ("columns", "header", "chosen", "message"),
    [
        ("id a b c kg kind", None, None, "'0 kg' is not a number"),
        ("id a b c kg kind", "PassengerId a b c d kind", None, "'0 kg' is not a number"),
        ("id a b c kg kind", "", None, "'0 kg' is not a number"),
        ("id a b c sex kind", None, None, "'m' is not a number"),
        ("id a b c kind", "sample_id a b c kind", None, "'sample_id'.* looks like an id"),
        ("time a b c kg kind", None, None, "'0 kg' is not a number"),
        ("count a b c kg kind", None, None, "'0 kg' is not a number"),
        ("id a b c kind", "patient a b c kind", None, "'patient'.* looks like an id"),
        ("group a b c kind", "subject_id a b c kind", None, "'subject_id'.* looks like an id"),
        ("count a b c kind", "Id a b c kind", None, "'Id'.* looks like an id"),
        ("a b c time kind", "a b c key kind", None, "'key'.* looks like an id"),
        ("a b c code animal", "a b c label_code animal", None, "'label_code'.* answer among the inputs"),
        ("a b c flag animal", "a b c animal_cat animal", None, "'animal_cat'.* answer among the inputs"),
        ("a b c gear animal", None, None, "'gear'.* list it in --input-columns"),
        ("a b c d kind", None, "1-4", r"column 4 \('kind'\) is a target"),
        ("a b c kind kind", "a b c other kind", None, "'other'.* answer among the inputs"),
        ("a b c kind kind", "", "0-3", "column 3 repeats the target"),
        ("a b c e e", "a b c other y", None, "'other'.* answer among the inputs"),
        ("a b c kind animal", None, None, "'kind'.* answer among the inputs"),
    ],
)
def test_neither_ids_nor_answers_become_inputs(table, columns, header, chosen, message):
    with pytest.raises(ontrain.DataError, match=message):
        ontrain.read_table(table(columns, header), ontrain.load(linear()), target_column=-1, input_columns=chosen)


def test_sound_tables_that_look_like_those(table, write):
    model = ontrain.load(linear())
    data = ontrain.read_table(table("id a b c d kg kind", "id NO index c d kg kind"), model, target_column=-1)
    np.testing.assert_array_equal(data.x, X)
    assert ontrain.read_table(table("id a b c kind"), model, target_column=-1, input_columns="0-3").x[0, 0] == 500
    data = ontrain.read_table(table("a b c d"), model, target_column="0-3", input_columns="0-3")
    np.testing.assert_array_equal(data.x, data.y)
    truth = write("truth.csv", *["1,0,0,0,0", "0,1,0,0,1"] * 5)
    assert len(ontrain.read_table(truth, model, target_column=-1)) == 10


@pytest.mark.parametrize("on_disk", [False, True])
def test_names_stay_with_rows_and_go_with_any_change(table, monkeypatch, on_disk):
    monkeypatch.setattr(spool, "_IN_MEMORY_BYTES", 0 if on_disk else 1000)
    x = ontrain.read_table(table("a b c d"), ontrain.load(linear())).x
    for rows in (x, x[2:], x[[3, 1]], x[Y == 1], x[:5, :], x[1:][::2], x[Y, ...], x.copy(), x.astype(np.float64)):
        assert rows.conventions.columns == ("a", "b", "c", "d")
    swapped, scaled, shuffled = x.copy(), x.copy(), x.copy()
    swapped[:, :2] = swapped[:, 1::-1].copy()
    scaled @= np.eye(4, dtype=np.float32)[::-1]
    for changed in (x[:, ::-1], x[:, [1, 0, 2, 3]], x.T, x @ np.eye(4), -x, np.roll(x, 1, 1), swapped, scaled):
        assert getattr(changed, "conventions", None) is None
    np.testing.assert_array_equal(scaled, X[:, ::-1])
    assert x.max() == X.max() and type(x.sum()) is np.float32
    shuffled[[0, 1]] = shuffled[[1, 0]]
    assert shuffled.conventions == x.conventions


def test_labels_go_when_class_numbers_change():
    y = described(Y.copy(), Conventions(labels=("a", "b", "c")))
    assert y[::2].conventions.labels == ("a", "b", "c")
    assert not hasattr(2 - y, "conventions")
    y[y == 2] = 0
    assert y.conventions is None


def test_samples_that_disagree_with_training_are_refused():
    trained = Conventions(columns=("a", "b"), labels=("x", "y"))
    check_agreement(trained, [described(X, Conventions(columns=("a", "b")))], Y)
    with pytest.raises(ontrain.DataError, match="the columns 'b', 'a', where training had 'a', 'b'"):
        check_agreement(trained, {"x": described(X, Conventions(columns=("b", "a")))})
    with pytest.raises(ontrain.DataError, match=r"the classes .*'z', where training had .*'y'"):
        check_agreement(trained, X, described(Y, Conventions(labels=("x", "z"))))


def test_a_table_that_was_read_before_training_is_checked_against_it(table):
    model = ontrain.load(linear())
    first, second = (
        ontrain.read_table(table(f"{names} kind"), model, target_column=4) for names in ("a b c d", "b a c d")
    )
    with pytest.raises(ontrain.DataError, match="where training had 'a', 'b'"):
        ontrain.Trainer(model, threads=1).fit(first.x, first.y, validation_data=(second.x, second.y), verbose=False)


def test_a_flag_that_tells_two_classes_apart(write):
    def read(title, names, **options):
        write("t.csv", f"a,b,c,{title},kind", *(f"{n / 7},0,0,{n % 2},{names[n % 2]}" for n in range(10)))
        return ontrain.read_table("t.csv", ontrain.load(linear()), target_column=4, classes="data", **options)

    assert len(read("wings", ["bat", "owl"])) == len(read("wings", "01", input_columns="0-3")) == 10
    for title, names in (("wings", "01"), ("kind_number", ["bat", "owl"])):
        with pytest.raises(ontrain.DataError, match="repeats the target"):
            read(title, names)


@pytest.mark.parametrize(
    ("columns", "header", "chosen"),
    [
        ("count a b c animal", "photos a b c animal", None),
        *(("a count b c animal", f"a {title} b c animal", None) for title in ("NO", "Id", "key", "index", "samples")),
        ("id a b c animal", "year a b c animal", None),
        ("a b c gear animal", None, "0-3"),
        ("a b c kind animal", None, "0-3"),
    ],
)
def test_features_that_look_like_ids_or_answers(table, columns, header, chosen):
    options = {"target_column": -1, "input_columns": chosen, "classes": "data"}
    data = ontrain.read_table(table(columns, header), ontrain.load(linear()), **options)
    np.testing.assert_array_equal(data.x.T, [COLUMNS[name] for name in columns.split()[:4]])


def test_several_targets_are_kept_out_of_the_inputs(table, write, command):
    write("m.tflite", linear())
    np.save("hot", np.eye(3)[Y])
    for columns, targets in (("a b c kind", "hot.npy"), ("a b c d", table("e time d", name="y.csv"))):
        result = command(f"convert-data m.tflite --inputs {table(columns)} --targets {targets} -o raw")
        assert "answer among the inputs" in result["message"]


def test_a_header_of_numbers_may_end_in_one_for_the_target(table):
    with pytest.raises(ontrain.DataError, match="may be a header of numbers"):
        ontrain.read_table(table("a b c d kind", "400 500 600 700 0"), ontrain.load(linear()), target_column=-1)


def test_later_target_columns_are_put_into_the_order_of_training(table, write, command):
    write("m.tflite", linear(np.eye(2, 4), last=None))
    command(f"train m.tflite --inputs {table('a b c d e group')} --target-column 4-5 --epochs 1 -o out.tflite")
    data = ontrain.read_table(table("a b c d group e"), ontrain.load("out.tflite"), target_column="4-5")
    np.testing.assert_array_equal(data.y.T, [COLUMNS["e"], COLUMNS["group"]])
    line = f"evaluate out.tflite --inputs {table('a b c d')} --targets"
    first, second = (command(f"{line} {table(names, name='y.csv')}")["loss"] for names in ("e group", "group e"))
    assert first == second


@pytest.mark.parametrize(("names", "order"), [("p q", "e group"), ("group e", "group e")])
def test_target_columns_are_shared_among_outputs(table, names, order):
    outputs = [Port(name, (1,), "float32") for name in names.split()]
    how = Reading(TableOptions(["e", "group"]))
    data = read_data_files([table("a b c d e group")], [], [Port("x", (4,), "float32")], outputs, how)
    np.testing.assert_array_equal(data.y, [COLUMNS[name] for name in order.split()])


def test_a_table_of_pixels_gets_the_range_that_the_file_records(write, command):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 64))
    rows = (f"{n % 2}," + ",".join(map(str, row)) for n, row in enumerate(pixels))
    write("m.tflite", linear(np.eye(2, 64), shape=(8, 8)))
    write("t.csv", "label," + ",".join(f"p{n}" for n in range(64)), *rows)
    line = "--inputs t.csv --target-column label --epochs 1"
    command(f"train m.tflite {line} --input-range -1 1 -o first.tflite")
    assert command(f"train first.tflite {line} -o second.tflite")["input_range"] == [-1, 1]
    model = ontrain.load("second.tflite")
    assert model.conventions.columns[:2] == ("p0", "p1")
    x = ontrain.read_table("t.csv", model, target_column="label").x
    np.testing.assert_allclose(x[:].reshape(6, 64), pixels / 127.5 - 1, atol=1e-6)


def test_classes_in_the_order_of_the_data_are_checked_against_the_models(table):
    model = ontrain.load(linear()).with_new_head(["fox", "dog", "cat"])
    data = ontrain.read_table(table("a b c d animal"), model, target_column="animal", classes="data")
    with pytest.raises(ontrain.DataError, match="where the model has 'fox'"):
        ontrain.Trainer(model, threads=1).evaluate(data.x, data.y)
