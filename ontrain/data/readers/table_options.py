"""What a user may say about a table."""

from collections.abc import Sequence

from ontrain._startup import frozen

Columns = int | str | Sequence[int | str]


@frozen
class TableOptions:
    """Whatever is None is found from the file."""

    target_column: Columns | None = None
    input_columns: Columns | None = None
    header: bool | None = None
    decimal: str | None = None
    encoding: str | None = None
    order: tuple[str, ...] | None = None  # the names of the input columns that the model was trained with
    target_order: tuple[str, ...] | None = None  # those of the target columns in the training table
    labels: tuple[str, ...] = ()  # the names of the model's classes
    recorded_targets: tuple[str, ...] = ()  # those of the target columns that the model was trained with
