"""The arguments of `fit` beside its training data. The plain ones are checked here."""

from typing import Any

from ontrain._files import PathLike, check_writable
from ontrain._options import flag, integer, number, settle
from ontrain._startup import frozen
from ontrain.errors import OptionError


@frozen
class FitArguments:
    epochs: int
    batch_size: int
    is_batch_size_given: bool
    validation_split: float
    validation_data: Any
    shuffle: bool
    class_weight: Any
    mixup: float
    steps_per_epoch: int | None
    validation_steps: int | None
    callbacks: Any
    verbose: Any
    checkpoint: PathLike | None
    checkpoint_every: int | None
    resume: bool
    prefetch: bool
    cache_frozen: bool

    def __post_init__(self) -> None:
        settle(
            self,
            epochs=integer("epochs", self.epochs, at_least=0),
            batch_size=integer("batch_size", self.batch_size),
            validation_split=number("validation_split", self.validation_split, at_least=0, below=1),
            mixup=number("mixup", self.mixup, at_least=0),
        )
        for name in ("steps_per_epoch", "validation_steps", "checkpoint_every"):
            if getattr(self, name) is not None:
                settle(self, **{name: integer(name, getattr(self, name))})
        for name in ("shuffle", "resume", "prefetch", "cache_frozen"):
            settle(self, **{name: flag(name, getattr(self, name))})
        if self.verbose not in ("auto", 0, 1, 2):
            raise OptionError(f'verbose must be "auto", True, False, or 2 for lines with no bar, not {self.verbose!r}')
        if self.checkpoint is not None:
            check_writable(self.checkpoint)
        elif self.checkpoint_every is not None:
            raise OptionError("checkpoint_every needs checkpoint=, the file to write")
