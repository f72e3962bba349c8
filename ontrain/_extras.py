"""Importing optional packages."""

import importlib
from types import ModuleType

from ontrain.errors import MissingExtraError


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say which install brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as problem:
        raise MissingExtraError(
            f'{purpose} needs the "{extra}" extra: run pip install ".[{extra}]" in a clone of ontrain ({problem})'
        ) from problem
