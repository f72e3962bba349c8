"""The kernels around a graph (data in and out, losses, updates), and the runner that calls them all."""
