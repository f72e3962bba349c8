"""Adapting a large model: low-rank adapters, and a language model's graph for whole sequences."""
