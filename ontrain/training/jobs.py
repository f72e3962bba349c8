"""What a trainer does besides taking steps. A program that only takes steps never loads these.

They load together, so that a long `fit` has the code to save its work even if the package is replaced meanwhile.
"""

from ontrain.model.adapting.adapter_files import read_adapter, save_adapter
from ontrain.training.exporting import warm_up_export, write_trained
from ontrain.training.fit.arguments import FitArguments
from ontrain.training.fit.checkpoints.loading import load as load_checkpoint
from ontrain.training.fit.checkpoints.resuming import check_conventions
from ontrain.training.fit.checkpoints.saving import save as save_checkpoint
from ontrain.training.fit.lifecycle import fit

__all__ = [
    "FitArguments",
    "check_conventions",
    "fit",
    "load_checkpoint",
    "read_adapter",
    "save_adapter",
    "save_checkpoint",
    "warm_up_export",
    "write_trained",
]
