"""The exceptions that ontrain raises."""


class Error(Exception):
    """The base of every error that ontrain raises on purpose."""


class OptionError(Error, ValueError):
    """An argument has a value that makes no sense, or that selects nothing."""


class MissingExtraError(Error, ImportError):
    """A feature needs an optional package; the message names the command that installs it."""


class CompilerError(Error):
    """Kernels cannot be compiled or linked here, and the cache does not have them."""


class ModelError(Error):
    """The model file is malformed, or cannot be written as asked."""


class UnsupportedModelError(ModelError):
    """The file is valid, but uses something that ontrain cannot train."""


class DataError(Error):
    """Inputs or targets do not fit the model."""


class CheckpointError(Error):
    """A checkpoint is damaged, or belongs to another model."""


class WriteError(Error, OSError):
    """A write failed on the way, as on a full disk; `errno` is the system's. An older file of that name is whole."""


class MemoryBudgetError(Error):
    """No plan fits the memory budget; `smallest_bytes` is the least that would."""

    def __init__(self, message: str, smallest_bytes: int = 0) -> None:
        super().__init__(message)
        self.smallest_bytes = smallest_bytes


class DivergenceError(Error):
    """A value stopped being finite at `step`; the weights are as they were before it.

    `rate_can_help` says whether a lower learning rate may avoid it, or the model fails on these samples as it came.
    """

    def __init__(self, message: str, step: int = 0, rate_can_help: bool = False) -> None:
        super().__init__(message)
        self.step, self.rate_can_help = step, rate_can_help
