"""Training beyond one process: one job over MPI, or a fleet of devices with Flower."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ontrain.distributed._flower import FlowerClient as FlowerClient
    from ontrain.distributed._mpi import MPITrainer as MPITrainer
    from ontrain.distributed._parameters import get_parameters as get_parameters
    from ontrain.distributed._parameters import set_parameters as set_parameters

# Names load on first use, so that each needs only its own extra.
_HOMES = {
    "FlowerClient": "_flower",
    "MPITrainer": "_mpi",
    "get_parameters": "_parameters",
    "set_parameters": "_parameters",
}

__all__ = ["FlowerClient", "MPITrainer", "get_parameters", "set_parameters"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
