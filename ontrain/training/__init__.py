"""The trainer, with its losses, optimizers, metrics, callbacks and checkpoints."""
