"""Hooks into `fit`, and the ones that come with it."""
