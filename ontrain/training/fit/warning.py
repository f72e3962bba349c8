"""Warning of a run that goes on."""

import inspect
import warnings


class TrainingWarning(UserWarning):
    """The run goes on, but probably not as intended."""


def warn(message: str) -> None:
    """Warn at the line of the user's code that called ontrain."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith("ontrain."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, TrainingWarning, stacklevel=level)
