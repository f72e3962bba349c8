"""The settings that kernels run with in this process."""

from typing import Any

from ontrain.kernels.machine.cache import cache_folder
from ontrain.kernels.machine.cores import default_threads
from ontrain.kernels.target import host


def describe() -> dict[str, Any]:
    target, folder = host(), cache_folder(host())
    return {
        "instructions": target.instructions.name,
        "lanes": target.lanes,
        "threads": default_threads(),
        "threading_layer": "ontrain",
        "cache_folder": folder and str(folder),
    }
