"""A library's saved state, as a checkpoint whose header is written beforehand, with gaps for two numbers.

The header opens with three fields of a fixed width, so C finds them with no JSON parser. States stay on devices, so
these positions, and what `layout` is a digest of, must not change.
"""

import hashlib
import json
from typing import NamedTuple

import numpy as np

from ontrain.training.fit.checkpoints import file_format, saving
from ontrain.training.fit.run_state import Runs
from ontrain.training.parts.engine import Engine
from ontrain.training.parts.intake import Intake
from ontrain.training.parts.rate_source import RateSource
from ontrain.training.parts.state_arrays import flatten
from ontrain.training.saved_values import weights_checksum

_NUMBER_WIDTH = 20  # the digits of the largest 64-bit number
_OPENING = '{{"layout": "{layout:64}", "step": {number}, "rate_bits": {number}, '
_BLANK = _OPENING.format(layout="", number="#" * _NUMBER_WIDTH)

POSITIONS = {
    "MAGIC_BYTES": len(file_format.MAGIC),
    "SIZE": file_format.PREFIX.size - 8,
    "LAYOUT": file_format.PREFIX.size,
    "STEP": file_format.PREFIX.size + _BLANK.index("#"),
    "RATE_BITS": file_format.PREFIX.size + _BLANK.rindex("#") + 1 - _NUMBER_WIDTH,
    "FIELDS_END": file_format.PREFIX.size + len(_BLANK),
    "NUMBER_WIDTH": _NUMBER_WIDTH,
}


class SavedState(NamedTuple):
    start: bytes  # all that comes before the arrays
    arrays: list[np.ndarray]  # live
    size: int


def saved_state(engine: Engine) -> SavedState:
    """It leaves out the frozen weights, which a device would otherwise write to its flash again and again."""
    session, intake = engine.session, Intake(engine)
    intake.are_losses_settled = True
    header = saving.contents(engine, intake, RateSource(engine), Runs())[0]
    frozen = [name for name in session.weight_views if name not in session.learning]
    header |= {"frozen": weights_checksum(session.weight_views[name] for name in frozen)}
    header |= {"rate": {"is_open": False, "found": None}}
    del header["step"]
    groups = {"optimizer": flatten(session.state_views), "extra": session.extra_state}
    trained = {name: session.weight_views[name] for name in session.learning}
    arrays = dict(sorted(flatten({"weights": trained, **groups}).items()))
    shapes = {name: array.shape for name, array in arrays.items()}
    layout = hashlib.sha256(json.dumps([header["model"], header["optimizer"], header["frozen"], shapes]).encode())
    opening = _OPENING.format(layout=layout.hexdigest(), number="0".rjust(_NUMBER_WIDTH))
    start, size = file_format.start_of(opening + file_format.header_text(header, arrays)[1:], arrays)
    return SavedState(start, list(arrays.values()), size)
