"""An array from a file as the samples of one input: pictures, codes or real values."""

import logging

import numpy as np

from ontrain.data.dataset import Dataset
from ontrain.data.lazy import dequantized, reshaped
from ontrain.data.pictures import PictureOptions, RangeSource, array_pictures, choose_range, geometry_of
from ontrain.errors import DataError
from ontrain.graph import Port

_log = logging.getLogger(__name__)


def array_dataset(
    array: np.ndarray, name: str, port: Port, options: PictureOptions, range_source: RangeSource, codes: bool
) -> Dataset:
    if options != PictureOptions() and (geometry_of(array.shape[1:]) or geometry_of(port.shape)):
        value_range = choose_range(port, options.input_range, range_source)
        return Dataset(array_pictures(array, name, port, value_range, options), input_range=value_range)
    fitted = reshaped(array, port.shape)
    is_picture = array.dtype == np.uint8 and array.ndim > 2 and geometry_of(port.shape)
    if fitted.shape[1:] != port.shape:
        advice = "; with --input-range, they are resized as images" if is_picture else ""
        raise DataError(f"{name} has samples shaped {array.shape[1:]}, but {port.name!r} takes {port.shape}{advice}")
    if codes:
        return Dataset(dequantized(fitted, port))
    if is_picture:
        _log.info(f"{name}: values go in as they are, 0 to 255; --input-range scales them")
    return Dataset(fitted)
