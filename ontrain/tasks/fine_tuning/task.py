"""What is to be learned: the data, a model whose head fits it, and how such a model is trained and judged."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ontrain._arithmetic import ceil_div
from ontrain._files import PathLike
from ontrain.data.dataset import Dataset, as_list
from ontrain.data.jitter import Jitter
from ontrain.data.lazy import LazyArray, selected
from ontrain.errors import OptionError
from ontrain.graph import Port
from ontrain.model.model import Model
from ontrain.tasks.fine_tuning.judging import Judgement, Predicting, Score, as_deployed, judged
from ontrain.tasks.fine_tuning.pace import Pace
from ontrain.training.confusion import is_binary
from ontrain.training.default_losses import BINARY, squash_of
from ontrain.training.losses import BinaryCrossentropy, CategoricalCrossentropy, MeanSquaredError
from ontrain.training.selection import select
from ontrain.training.settings import usual_batch_size

Say = Callable[[str], None]
HELD_PARTS = ("validation", "test")
_SMOOTHING = 0.1
_HEAD_SAMPLES, _PER_CLASS = 19_200, 1920  # that the head sees, over all of its epochs


@dataclass(frozen=True)
class Options:
    """How data is to be read. None leaves a choice to the task."""

    say: Say
    new_head: bool | None = None
    input_range: Any = None
    target_column: Any = None
    input_columns: Any = None
    tokenizer: PathLike | None = None
    features: str | None = None
    sample_rate: int | None = None
    length: int | None = None

    def refuse_all_but(self, task: str, *names: str) -> None:
        for name in (each.name for each in fields(self)[2:]):
            if name not in names and getattr(self, name) is not None:
                raise OptionError(f"--{name.replace('_', '-')} ({name}=) does not apply to the task {task!r}")


@dataclass(frozen=True, eq=False)
class Task:
    """A subclass must have `fits`, `read` and `input_meaning`. The rest suits a class or values for each sample."""

    model: Model
    data: Dataset
    validation: Dataset | None = None  # the data's own parts, if it has them
    test: Dataset | None = None
    groups: np.ndarray | None = None  # equal for samples that are held out together; by default, found by resemblance

    name: ClassVar[str]
    kinship: ClassVar[str] = "that they resemble"  # what the samples of a group have in common
    has_places: ClassVar[bool] = False  # whether targets lie over the picture
    pace: ClassVar[Pace] = Pace()
    calibrating: ClassVar[int] = 256  # samples

    @classmethod
    def fits(cls, model: Model, path: Path) -> bool:
        raise NotImplementedError

    @classmethod
    def read(cls, model: Model, path: Path, options: Options) -> "Task":
        raise NotImplementedError

    @property
    def is_regression(self) -> bool:
        return self.data.classes is None

    @property
    def has_new_head(self) -> bool:
        return bool(self.model.network.new_head)

    def for_tuning(self) -> "Task":
        """With whatever the recipe adds to the model."""
        return self

    def for_training(self, data: Dataset) -> Dataset:
        """As `model` takes it, where that is not as its file does."""
        return data

    @property
    def head(self) -> tuple[str, ...]:
        return self.model.network.new_head or select(self.model, [0], 1)

    @property
    def frozen(self) -> tuple[str, ...]:
        """Weights that look like a layer's, and must not train."""
        return ()

    @property
    def batch_size(self) -> int:
        return usual_batch_size(self.model)

    def loss(self, trains_deeply: bool) -> Any:
        if self.is_regression:
            return MeanSquaredError()
        if squash_of(self.model, 0) == BINARY and not is_binary(self.model.outputs[0]):
            # Apps hold each of these scores against a threshold, so they must not be right only by their shares.
            return BinaryCrossentropy(label_smoothing=2 * _SMOOTHING / self.model.outputs[0].shape[-1])
        kind = BinaryCrossentropy if is_binary(self.model.outputs[0]) else CategoricalCrossentropy
        return kind(label_smoothing=_SMOOTHING)

    def head_epochs(self, samples: int) -> int:
        seen = max(_HEAD_SAMPLES, _PER_CLASS * len(self.data.classes or ()))
        return min(max(ceil_div(seen, samples), 4), 200)

    def deep_epochs(self, samples: int) -> int:
        return min(max(round(1000 / math.sqrt(samples)), 4), 100)

    def deep_batch_size(self, samples: int) -> int:
        return self.batch_size

    def lengthening(self, head: Score) -> float:
        """A factor on those epochs, given how well the head alone has done."""
        return 1

    def variation(self, bears_mirrors: bool) -> tuple[Any, str]:
        """What the arrays' `part` is given, so that training varies them, and the same in words."""
        return Jitter(), ""

    def deployed(self, written: Model, **options: Any) -> Predicting:
        """What `judge` takes, for a file that was written for `model`. `options` are those of `as_deployed`."""
        return as_deployed(written.before_decisions(), **options)

    def judge(self, trainer: Predicting, data: Dataset) -> Judgement:
        return judged(trainer, data)

    def picture(self, data: Dataset, mistake: dict[str, Any]) -> Any:
        """A Pillow image for the report, or None."""
        return None

    def input_meaning(self, port: Port) -> str:
        raise NotImplementedError

    def output_meaning(self, port: Port) -> str:
        if not (classes := self.data.classes):
            return ", ".join(self.data.target_columns or ["the targets"])
        return f"the score of {classes[1]}" if is_binary(port) else f"a score for each of {', '.join(classes)}"

    def feeding(self, written: Model) -> list[str]:
        """How an app gives the file its input, and reads its output."""
        lines = []
        for port in written.inputs:
            lines.append(f"input {port.name!r}, {port.dtype}{list(port.shape)}: {self.input_meaning(port)}")
            if port.quantization is not None and not port.dtype.startswith("float"):
                scale, zero = np.ravel(port.quantization.scale)[0], int(np.ravel(port.quantization.zero_point)[0])
                lines[-1] += f"; give it round(value / {scale:.7g}) {'-' if zero < 0 else '+'} {abs(zero)}"
        outputs = written.outputs
        return lines + [f"output {p.name!r}, {p.dtype}{list(p.shape)}: {self.output_meaning(p)}" for p in outputs]


def part(data: Dataset, rows: np.ndarray, variation: Any = None) -> Dataset:
    """These samples. Lazy ones stay unread, and vary in training as a task's `variation` says."""

    def chosen(array: Any) -> Any:
        if hasattr(array, "part"):
            return array.part(rows, variation or Jitter())
        return selected(array, rows) if isinstance(array, LazyArray) else array[rows]

    x = list(map(chosen, as_list(data.x)))
    names = [data.names[row] if data.names else f"row {row + 1}" for row in rows.tolist()]
    return replace(data, x=x if isinstance(data.x, list) else x[0], y=chosen(data.y), names=names)
