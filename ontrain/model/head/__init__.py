"""Giving a model new classes."""
