"""An array from a file as the samples of one input (pictures, codes or real values), or as targets."""

import numpy as np

from ontrain._text import decoded_names
from ontrain.data.classes import named_classes
from ontrain.data.dataset import Dataset
from ontrain.data.geometry import Geometry, channels_last, geometry_of
from ontrain.data.lazy import dequantized, reshaped
from ontrain.data.pictures import PictureOptions, Pictures, RangeSource, as_image, reduced
from ontrain.data.pixel_arrays import holds_pixels
from ontrain.data.readers.array_files import array_format, read_array
from ontrain.data.readers.pairing import Pairing
from ontrain.data.readers.reader import DataFile, Reader
from ontrain.errors import DataError
from ontrain.graph import Port


class ArrayReader(Reader):
    kind = "array"
    holds_arrays = True

    @classmethod
    def recognizes(cls, path: str) -> bool:
        return array_format(path) in ("npy", "idx")

    def array(self, file: DataFile) -> np.ndarray:
        return read_array(file.path, file.member)

    def inputs(self, file: DataFile) -> Dataset:
        array, port, how = self.array(file), file.ports[0], self.how
        if array.dtype.kind in "US":
            raise DataError(f"{file.path} holds text, but {port.name!r} takes numbers")
        return array_dataset(array, file.path, port, how.pictures, how.range_source, how.codes)

    def targets(self, file: DataFile, pairing: Pairing) -> Dataset:
        array = self.array(file)
        if array.dtype.kind not in "US":
            return Dataset(reshaped(array, file.ports[0].shape) if array.ndim > 1 else array)
        if array.size != len(array):
            raise DataError(f"class names should come one to a sample, not shaped {array.shape}")
        y, classes = named_classes(texts(array), self.how.table.labels, lambda n: f"{file.path}, sample {n}")
        return Dataset(y, classes=classes)

    def weights(self, file: DataFile, pairing: Pairing) -> np.ndarray:
        return self.array(file)


def texts(array: np.ndarray) -> list[str]:
    cells = array.ravel().tolist()
    return decoded_names(cells) if array.dtype.kind == "S" else list(map(str, cells))


def array_dataset(
    array: np.ndarray, name: str, port: Port, options: PictureOptions, ranges: RangeSource, codes: bool
) -> Dataset:
    are_codes, geometry = codes and port.quantization is not None, geometry_of(port.shape)
    if not are_codes and geometry and _are_pictures(array, port, options, ranges):
        pictures = Pictures(_ArraySource(array, name, port), port, options, ranges)
        return Dataset(pictures, input_range=pictures.input_range)
    samples = reshaped(array, port.shape)
    if samples.shape[1:] != port.shape:
        could = geometry and geometry_of(array.shape[1:]) and not codes
        advice = "; with --input-range, pixel values are resized as images" if could else ""
        raise DataError(f"{name} has samples shaped {array.shape[1:]}, but {port.name!r} takes {port.shape}{advice}")
    return Dataset(dequantized(samples, port) if codes else samples)


def _are_pictures(array: np.ndarray, port: Port, options: PictureOptions, ranges: RangeSource) -> bool:
    if options.input_range is not None:
        return True
    if geometry_of(array.shape[1:]) is None and reshaped(array, port.shape).shape[1:] != port.shape:
        return False
    stated = ranges.stated(port) if ranges else None
    is_picture = bool(options.jitter) or bool(ranges and ranges.recorded(port))
    # Whole numbers in a float array are real values, unless something says that they cannot be.
    could = array.dtype.kind in "iu" or is_picture or stated is not None
    return could and holds_pixels(array, port, stated.range if stated else None, is_picture)


class _ArraySource:
    """An array of pixel values from 0 to 255, treated as a folder of images is."""

    is_encoded = False

    def __init__(self, array: np.ndarray, name: str, port: Port) -> None:
        samples = reshaped(array, port.shape)
        self._array = samples if samples.shape[1:] == port.shape else array
        geometry = geometry_of(self._array.shape[1:])
        if geometry is None:
            raise DataError(f"{name} has samples shaped {array.shape[1:]}, which are not images")
        self._name, self._geometry = name, geometry

    def __len__(self) -> int:
        return len(self._array)

    def threads(self) -> int:
        return 1

    def pixels(self, index: int, geometry: Geometry, share: float) -> np.ndarray:
        values = channels_last(np.asarray(self._array[index])[None], self._geometry)[0]
        with np.errstate(invalid="ignore"):
            pixels = values.astype(np.uint8)
        if (pixels != values).any():
            raise DataError(
                f"{self._name}, sample {index}: {values[pixels != values][0]} is no pixel value. "
                "An input range applies to whole numbers from 0 to 255"
            )
        return pixels if pixels.shape[-1] == geometry.channels else reduced(as_image(pixels), geometry, share)

    def content(self, index: int) -> bytes:
        return np.asarray(self._array[index]).tobytes()
