"""Putting real values into a file's own types, without running the model."""
