"""The columns, classes and range of pixels of the data that a trainer has trained on."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ontrain.data.described import check_agreement, conventions_on
from ontrain.data.pixel_arrays import PixelInputs
from ontrain.data.targets import class_count
from ontrain.formats.conventions import Conventions
from ontrain.graph import Port
from ontrain.model.model import Model


class TrainedConventions:
    """Later data is held to them, and an export writes them. `outputs` are those of the model that have targets."""

    def __init__(self, model: Model, outputs: Sequence[Port]) -> None:
        self._model, self._outputs = model, outputs
        self.current = Conventions()
        self.pixels = PixelInputs(model)

    def found_on(self, x: Any, y: Any) -> Conventions:
        """Those that the readers have put on any of these arrays, or lists or dicts of arrays."""
        found = functools.reduce(Conventions.updated, conventions_on(x, y), Conventions())
        output, *others = self._outputs
        fits = found.labels is not None and not others and len(found.labels) == class_count(output)
        return dataclasses.replace(found, input_range=self.pixels.range_of(x), labels=found.labels if fits else None)

    def check(self, *sides: Any) -> None:
        """Refuse an `x`, or an `x` and a `y`, that disagree with them or with the file."""
        check_agreement(self.current, *sides, in_file=self._model.conventions)

    def note(self, x: Any, y: Any) -> None:
        """Check data that is about to be trained on, and add its conventions."""
        if not self.pixels.has_pictures and all(map(_is_plain, (x, y))):
            return  # there is nothing to find, and looking slows a small model's step
        self.check(x, y)
        self.adopt(self.current.updated(self.found_on(x, y)))

    def adopt(self, conventions: Conventions) -> None:
        self.current, self.pixels.trained = conventions, conventions.input_range


def _is_plain(side: Any) -> bool:
    return type(side) is list and {np.ndarray}.issuperset(map(type, side))
