"""What the readers give back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Dataset:
    """Samples read from files, ready for `trainer.fit(data.x, data.y)`."""

    x: Any  # an array, or a list of them for several inputs; images are read when they are indexed
    y: Any = None  # class numbers or values; None if the files hold no targets
    classes: tuple[str, ...] | None = None  # the name of each class number, if the files have names
    input_range: tuple[Any, Any] | None = None  # what pixel values 0 and 255 became, for images
    columns: tuple[str, ...] | None = None  # the names of the input columns in lower case, for a table with a header
    names: Sequence[str] | None = None  # of each sample, where the files name them: an image's path within its folder
    target_columns: tuple[str, ...] | None = None  # the names of a table's target columns
    sample_weight: Any = None  # where a file of them was read with the samples

    def __len__(self) -> int:
        return len(self.x[0] if isinstance(self.x, list) else self.x)

    def __repr__(self) -> str:
        return f"<Dataset of {len(self)} samples{f' in {len(self.classes)} classes' if self.classes else ''}>"


def ordered_targets(data: Dataset) -> tuple[str, ...] | None:
    """The names of the target columns, if there are several, whose order then matters."""
    return data.target_columns if len(data.target_columns or ()) > 1 else None


def as_list(arrays: Any) -> list[Any]:
    return [] if arrays is None else arrays if isinstance(arrays, list) else [arrays]
