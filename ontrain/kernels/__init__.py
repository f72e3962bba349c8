"""The compiled loops of a training step, and its convolutions as functions of NumPy arrays.

The functions that this package exports check their arguments. The loops check nothing but the data that they are asked
to: they know pointers, sizes and strides, and each opens with what it assumes. All assume that `OVERREAD_BYTES` can be
read past any tensor, and unless they say otherwise, that a result overlaps no operand.
"""

import lazy_loader

# The public names stand in __init__.pyi, and each loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
