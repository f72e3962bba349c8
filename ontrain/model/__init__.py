"""`Model`, and what makes one model from another."""
