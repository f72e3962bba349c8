"""The `ontrain` command. Modules here import NumPy and Numba only inside functions, so that --help is quick."""

from ontrain.cli.program import main

__all__ = ["main"]
