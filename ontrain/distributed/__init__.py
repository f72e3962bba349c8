"""Training beyond one process: one job over MPI, or a fleet of devices with Flower."""

import lazy_loader

# The names stand in __init__.pyi. Each loads on first use, so that it needs only its own extra.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
