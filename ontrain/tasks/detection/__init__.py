"""Detectors: their kinds of head, their losses, and mean average precision."""
