"""Rewrites for training from scratch: fresh weights, and the batch norm and dropout that a converter took out."""
