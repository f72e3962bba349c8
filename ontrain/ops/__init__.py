"""The operators: one file for each family, with its checks, shape rule, forward pass and backward pass."""

import importlib
import pkgutil

from ontrain.ops.node import Node
from ontrain.ops.registry import OPS, Op

__all__ = ["OPS", "Node", "Op"]

# Each family registers itself on import, so a new file needs no entry here.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
