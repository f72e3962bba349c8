"""Train the model file that you deploy: `load` a .tflite or .circle, fit it with a `Trainer`, and export it."""

import lazy_loader

from ontrain._startup import without_collections as _without_collections
from ontrain._version import __version__ as __version__

# The public names stand in __init__.pyi, and each loads on first use.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = _without_collections()(_load)
