"""One training step: its objective, its update, and the session that runs it."""
