"""Samples that can be read in any order."""

from ontrain.data.batches import Samples

__all__ = ["Samples"]
