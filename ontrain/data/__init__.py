"""Batches from arrays and files."""
