"""A table, as a model takes it."""

from ontrain.data.dataset import Dataset
from ontrain.data.readers.opening import FilePath
from ontrain.data.readers.table_options import Columns, TableOptions
from ontrain.data.readers.tables.table import table_dataset
from ontrain.model.model import Model
from ontrain.tasks.classes import Classes, check_arguments, known_labels, numbered_for
from ontrain.tasks.photos import range_source


def read_table(
    path: FilePath,
    model: Model,
    *,
    target_column: Columns | None = None,
    input_columns: Columns | None = None,
    classes: Classes = "model",
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Dataset:
    """A CSV or TSV file with a row for each sample, whose columns of numbers fill the model's inputs in order.

    A model that was trained on named columns takes them by name, in whatever order the table has them.
    Columns go by name or by number, from 0. `classes` is as for `read_images`, and applies where the targets are
    classes. Whether there is a `header`, the `decimal` mark and the `encoding` are found from the file unless given.
    """
    check_arguments(model, classes)
    recorded, labels = model.conventions, tuple(known_labels(model, classes) or ())
    choices = (target_column, input_columns, header, decimal, encoding)
    options = TableOptions(*choices, order=recorded.columns, labels=labels, recorded_targets=recorded.targets or ())
    return numbered_for(table_dataset(path, model.inputs, options, range_source(model)), model, classes)
