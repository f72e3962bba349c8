"""Many steps: the loop, its callbacks, its history and its checkpoints."""
