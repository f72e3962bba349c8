"""Rounding a trained model into a quantized file, and checking the result."""
