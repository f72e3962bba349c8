"""Finding a learning rate for a run that was given none, and watching one that was given."""
