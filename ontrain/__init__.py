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
    WriteError,
)

if TYPE_CHECKING:
    from ontrain.backend.plan import MemoryPlan as MemoryPlan
    from ontrain.data.arrays import Quantized as Quantized
    from ontrain.data.dataset import Dataset as Dataset
    from ontrain.data.readers.array_files import read_array as read_array
    from ontrain.data.readers.raw import read_raw as read_raw
    from ontrain.data.readers.raw import write_raw as write_raw
    from ontrain.model.model import Model as Model
    from ontrain.model.model import load as load
    from ontrain.tasks.photos import read_images as read_images
    from ontrain.tasks.tables import read_table as read_table
    from ontrain.training.fit.callbacks import Callback as Callback
    from ontrain.training.fit.callbacks import EarlyStopping as EarlyStopping
    from ontrain.training.fit.callbacks import HistoryLogger as HistoryLogger
    from ontrain.training.fit.callbacks import KeepBest as KeepBest
    from ontrain.training.fit.callbacks import ReduceLROnPlateau as ReduceLROnPlateau
    from ontrain.training.fit.history import History as History
    from ontrain.training.fit.progress import Progress as Progress
    from ontrain.training.fit.rate.wreck_alarm import TrainingWarning as TrainingWarning
    from ontrain.training.function_loss import check_loss as check_loss
    from ontrain.training.losses import BinaryCrossentropy as BinaryCrossentropy
    from ontrain.training.losses import BinaryFocalCrossentropy as BinaryFocalCrossentropy
    from ontrain.training.losses import CategoricalCrossentropy as CategoricalCrossentropy
    from ontrain.training.losses import CategoricalFocalCrossentropy as CategoricalFocalCrossentropy
    from ontrain.training.losses import Huber as Huber
    from ontrain.training.losses import Loss as Loss
    from ontrain.training.losses import MeanAbsoluteError as MeanAbsoluteError
    from ontrain.training.losses import MeanSquaredError as MeanSquaredError
    from ontrain.training.losses import SparseCategoricalCrossentropy as SparseCategoricalCrossentropy
    from ontrain.training.metrics import TopKAccuracy as TopKAccuracy
    from ontrain.training.optimizers import SGD as SGD
    from ontrain.training.optimizers import Adadelta as Adadelta
    from ontrain.training.optimizers import Adam as Adam
    from ontrain.training.optimizers import AdamW as AdamW
    from ontrain.training.optimizers import Optimizer as Optimizer
    from ontrain.training.optimizers import RMSprop as RMSprop
    from ontrain.training.profiling import Profile as Profile
    from ontrain.training.profiling import profile as profile
    from ontrain.training.rate_decay import ConstantRate as ConstantRate
    from ontrain.training.rate_decay import CosineDecay as CosineDecay
    from ontrain.training.rate_decay import StepDecay as StepDecay
    from ontrain.training.trainer import Trainer as Trainer
    from ontrain.training.trainer import plan_memory as plan_memory

__version__ = "0.2.0"

# Names load on first use, so that `import ontrain` does not pay for Numba.
_HOMES = {
    "Dataset": "data.dataset",
    "read_array": "data.readers.array_files",
    "read_images": "tasks.photos",
    "read_raw": "data.readers.raw",
    "read_table": "tasks.tables",
    "write_raw": "data.readers.raw",
    "Model": "model.model",
    "load": "model.model",
    "Optimizer": "training.optimizers",
    "SGD": "training.optimizers",
    "Adam": "training.optimizers",
    "AdamW": "training.optimizers",
    "RMSprop": "training.optimizers",
    "Adadelta": "training.optimizers",
    "Loss": "training.losses",
    "MeanSquaredError": "training.losses",
    "MeanAbsoluteError": "training.losses",
    "Huber": "training.losses",
    "CategoricalCrossentropy": "training.losses",
    "SparseCategoricalCrossentropy": "training.losses",
    "BinaryCrossentropy": "training.losses",
    "CategoricalFocalCrossentropy": "training.losses",
    "BinaryFocalCrossentropy": "training.losses",
    "TopKAccuracy": "training.metrics",
    "ConstantRate": "training.rate_decay",
    "StepDecay": "training.rate_decay",
    "CosineDecay": "training.rate_decay",
    "Trainer": "training.trainer",
    "MemoryPlan": "backend.plan",
    "Profile": "training.profiling",
    "profile": "training.profiling",
    "plan_memory": "training.trainer",
    "History": "training.fit.history",
    "Callback": "training.fit.callbacks",
    "EarlyStopping": "training.fit.callbacks",
    "KeepBest": "training.fit.callbacks",
    "ReduceLROnPlateau": "training.fit.callbacks",
    "HistoryLogger": "training.fit.callbacks",
    "Progress": "training.fit.progress",
    "TrainingWarning": "training.fit.rate.wreck_alarm",
    "check_loss": "training.function_loss",
    "Quantized": "data.arrays",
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
    "WriteError",
]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ontrain' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"ontrain.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
