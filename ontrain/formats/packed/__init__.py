"""What is packed into a model file beside its graph."""
