"""From file to graph and back."""
