"""A table, as a model takes it."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from ontrain.data.dataset import Dataset
from ontrain.data.readers.opening import FilePath
from ontrain.data.readers.table_options import Columns, TableOptions
from ontrain.data.readers.tables.table import table_dataset
from ontrain.errors import DataError, OptionError
from ontrain.graph import Port
from ontrain.model.model import Model
from ontrain.tasks.classes import Classes, check_arguments, known_labels, numbered_for
from ontrain.tasks.fine_tuning.heads import with_head
from ontrain.tasks.fine_tuning.pace import Pace
from ontrain.tasks.fine_tuning.task import Options, Task
from ontrain.tasks.photos import range_source
from ontrain.training.default_losses import BINARY, CLASSES, family_of, usual_loss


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


class TableTask(Task):
    name, pace = "table", Pace(3e-2)

    @classmethod
    def fits(cls, model: Model, path: Path) -> bool:
        return not path.is_dir()

    @classmethod
    def read(cls, model: Model, path: Path, options: Options) -> Task:
        options.refuse_all_but(cls.name, "target_column", "input_columns")
        columns = {"target_column": options.target_column, "input_columns": options.input_columns}
        data = read_table(path, model, classes="data", **columns)
        if data.y is None:
            raise OptionError(f"name the targets of {path} with --target-column (target_column=)")
        if data.classes is None:
            values, size = np.asarray(data.y[:]).reshape(len(data), -1), math.prod(model.outputs[0].shape)
            family = family_of(usual_loss(model, 0))
            is_whole = values.shape[1] == 1 and (values == values.round()).all()
            if is_whole and (size > 1 or family == BINARY):
                numbers, y = np.unique(values.ravel(), return_inverse=True)
                data = replace(data, y=y, classes=tuple(str(int(number)) for number in numbers))
            elif values.shape[1] != size or family == CLASSES:
                raise DataError(
                    f"the table has {values.shape[1]} target values a row, which are not classes, and the model "
                    f"{'picks a class' if family == CLASSES else f'gives {size}'}"
                )
            else:
                options.say("the targets are values, so this is regression, with the model's own head")
                return cls(model, data)
        return cls(*with_head(model, data, options))

    def deep_epochs(self, samples: int) -> int:
        return 4 * super().deep_epochs(samples)

    def input_meaning(self, port: Port) -> str:
        return (
            f"the columns {', '.join(self.data.columns)}"
            if self.data.columns
            else "the table's columns, in their order"
        )
