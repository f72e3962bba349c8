"""A batch: the samples of one step, read into memory."""

from typing import Any, NamedTuple

import numpy as np

from ontrain.data.arrays import Arrays

# The seed is extended by one of these, so that each use draws numbers of its own.
SHUFFLING, AUGMENTING, SPLITTING, CALIBRATING, MIXING = range(5)
TRYING_RATES = 100


class Batch(NamedTuple):
    """Lists of arrays, in the order of the model's ports."""

    inputs: Any  # None where a cache holds their features, so that they were not read
    targets: Any = None
    weights: Any = None
    indices: np.ndarray | None = None  # the samples' rows in the caller's arrays
    features: Arrays | None = None  # what the model's frozen front makes of the inputs; a step then starts from these

    @property
    def size(self) -> int:
        return len((self.features or self.inputs)[0])


# A batch, and the position after it: the number of whole passes, and of batches since the last one.
Advance = tuple[Batch, int, int]
