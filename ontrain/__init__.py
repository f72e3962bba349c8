"""Train the model file that you deploy: `load` a .tflite or .circle, fit it with a `Trainer`, and export it."""

import importlib
from typing import TYPE_CHECKING, Any

from ontrain.errors import (
    CheckpointError,
    DataError,
    DivergenceError,
    Error,
    MemoryBudgetError,
    MissingExtraError,
    ModelError,
    OptionError,
    UnsupportedModelError,
)

if TYPE_CHECKING:
    from ontrain.formats.model import Model as Model
    from ontrain.formats.model import load as load

__version__ = "0.1.0"

# Names load on first use, so that `import ontrain` does not pay for Numba.
_HOMES = {
    "Model": "formats.model",
    "load": "formats.model",
}

__all__ = [
    "CheckpointError",
    "DataError",
    "DivergenceError",
    "Error",
    "MemoryBudgetError",
    "MissingExtraError",
    "ModelError",
    "OptionError",
    "UnsupportedModelError",
]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ontrain' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"ontrain.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
