"""Writing a trainer's state to a file, taking it up again, and telling whether a run may resume."""
