"""Image files, decoded by Pillow into upright pictures of 8 bits."""

import contextlib
import io
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ontrain._extras import require
from ontrain._parallel import Allowance, for_each
from ontrain.data.geometry import Geometry
from ontrain.data.lazy import spread
from ontrain.data.pictures import least_side, pillow, reduced
from ontrain.errors import DataError, Error
from ontrain.kernels.machine.cores import default_threads

MOST_PIXELS = 1 << 28  # Pillow's own limit, which is a setting of the whole process, is below a phone's photo
# Pillow knows more formats, but hands some to other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "HEIF", "JPEG2000")
_NOT_OF_THIS_FORMAT = (SyntaxError, IndexError, TypeError, struct.error)  # as Pillow's readers say so
_MARKER_START, _RESTARTS = 0xFF, range(0xD0, 0xD8)
_END_OF_IMAGE, _BASELINE_FRAME = b"\xff\xd9", b"\xff\xc0"
_LONGEST_JPEG_SIDE = 65500
_BYTES_SCANNED_AT_ONCE = 1 << 18
_FILES_SIZED, _SMALL_FILE_BYTES = 16, 4096
_PIXELS_AT_ONCE = Allowance(1 << 26)
_ORIENTATION, _BITS_PER_SAMPLE, _PHOTOMETRIC, _MAX_SAMPLE_VALUE = 274, 258, 262, 281  # tags of EXIF and TIFF
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
_TWELVE_BITS = 4095


class ImageFiles:
    """A `PictureSource`. Each file is checked now, and not after an hour of training."""

    is_encoded = True

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._are_small = all(_is_small(paths[index]) for index in spread(len(paths), _FILES_SIZED))
        deep: list[tuple[float, Path]] = []

        def check(index: int) -> None:
            if (share := _check(paths[index])) is not None:
                deep.append((share, paths[index]))

        for_each(check, len(paths), self.threads())
        if deep and 0 < max(deep)[0] <= _TWELVE_BITS / 65535:
            raise DataError(
                f"the 16-bit images, such as {max(deep)[1]}, use no more than 12 of their bits and do not say so, so "
                "they would read as nearly black. Save them with white at 65535, or with 8 bits"
            )

    def __len__(self) -> int:
        return len(self._paths)

    def threads(self) -> int:
        """The time of a small file goes to Python, where threads only hinder each other."""
        return 1 if self._are_small else default_threads()

    def pixels(self, index: int, geometry: Geometry, share: float) -> np.ndarray:
        with _opened(self._paths[index]) as image, _decoding(image, least_side(geometry, share)):
            image.load()
            turn = _TURNS.get(_orientation(image))
            image = _in_eight_bits(image)
            return reduced(image.transpose(pillow().Transpose[turn]) if turn else image, geometry, share)

    def content(self, index: int) -> bytes:
        with _blaming(self._paths[index]):
            return self._paths[index].read_bytes()


def upright(path: Path) -> Any:
    """The whole image in its own mode, turned as a viewer shows it."""
    with _opened(path) as image:
        image.load()
        turn = _TURNS.get(_orientation(image))
        return image.transpose(pillow().Transpose[turn]) if turn else image


def upright_size(path: Path) -> tuple[int, int]:
    with _opened(path) as image:
        return image.size[:: -1 if _orientation(image) in (5, 6, 7, 8) else 1]


def is_image(path: Path) -> bool:
    """Whether a file begins as an image does, whatever its name."""
    with _blaming(path), path.open("rb") as file:
        start = file.read(16)
        if start[4:11] in (b"ftyphei", b"ftypmif", b"ftypavi") or start.startswith((b"\xff\xd8\xff", b"\x89PNG")):
            return True  # even if it is damaged, or Pillow lacks its reader
        with contextlib.suppress(OSError, ValueError):  # text that happens to begin as a format does
            return _identified(file) is not None
        return False


def _is_small(path: Path) -> bool:
    with contextlib.suppress(OSError):  # which the check reports, in the files' order
        return path.stat().st_size < _SMALL_FILE_BYTES
    return True


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as problem:  # Pillow's decoders raise errors of many types
        raise DataError(f"cannot read the image {path}: {problem or type(problem).__name__}") from problem


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with _blaming(path), path.open("rb") as file:
        image = _identified(file)
        if image is None:
            raise ValueError("it is damaged, or of a kind that Pillow lacks")
        if image.width * image.height > MOST_PIXELS:
            raise ValueError(f"it has {image.width} x {image.height} pixels, and the limit is {MOST_PIXELS:,}")
        if image.mode == "F" or (image.mode == "I" and image.format not in ("PNG", "PPM")):
            kind = "floating-point numbers" if image.mode == "F" else "32-bit or signed integers"
            raise ValueError(f"its pixels are {kind}, and nothing says which is white; save it with 8 or 16 bits")
        yield image


def _decoding(image: Any, side: int) -> contextlib.AbstractContextManager[None]:
    """A turn to decode the image with at least this side, once other threads leave the memory for it."""
    whole = image.width * image.height
    image.draft(None, (side, side))  # a JPEG decodes several times as fast at a fraction of its size
    # A progressive one holds all its coefficients even so.
    return _PIXELS_AT_ONCE.taking(whole if image.info.get("progressive") else image.width * image.height)


def _identified(file: Any) -> Any:
    """As `Image.open`, without its limit."""
    library = pillow()
    library.init()
    file.seek(0)
    start = file.read(16)
    for reader, accepts in (library.OPEN[name] for name in _FORMATS if name in library.OPEN):
        with contextlib.suppress(*_NOT_OF_THIS_FORMAT):
            if accepts(start) is True:  # text says why Pillow lacks the format
                file.seek(0)
                return reader(file, "")
    return None


def _check(path: Path) -> float | None:
    """Find damage, with no decoding where the format allows. For 16 bits, the brightest value as a share of white."""
    with _opened(path) as image:
        if image.format == "PNG" and not image.mode.startswith("I"):
            image.verify()
            return None
        image = _without_coded_data(image) if image.format in ("JPEG", "MPO") else image
        with _decoding(image, 1):
            image.load()
            return float(np.asarray(image).max()) / _white(image) if image.mode.startswith("I") else None


def _without_coded_data(jpeg: Any) -> Any:
    """A blank JPEG with the same tables, if the one scan is whole: then only the tables can stop a decoder."""
    header_size = jpeg.fp.tell()  # Pillow has read that far
    if _next_marker(jpeg.fp) != _END_OF_IMAGE:
        return jpeg
    jpeg.fp.seek(0)
    header = jpeg.fp.read(header_size)
    return _identified(io.BytesIO((_one_row(header) if jpeg.height <= _LONGEST_JPEG_SIDE else header) + _END_OF_IMAGE))


def _next_marker(file: Any) -> bytes | None:
    """That which ends a JPEG's coded data. NumPy seeks it without the GIL."""
    last = b""
    while chunk := file.read(_BYTES_SCANNED_AT_ONCE):
        data = np.frombuffer(last + chunk, np.uint8)
        codes = data[1:][data[:-1] == _MARKER_START]
        codes = codes[(codes != 0) & (codes != _MARKER_START) & ((codes < _RESTARTS.start) | (codes >= _RESTARTS.stop))]
        if len(codes):
            return bytes([_MARKER_START, codes[0]])
        last = chunk[-1:]
    return None


def _one_row(header: bytes) -> bytes:
    """A baseline JPEG's header with a height of 1, since even blank rows take time. Any other stays as it is."""
    start = 2
    while start + 1 < len(header) and header[start] == _MARKER_START != header[start + 1]:
        if header.startswith(_BASELINE_FRAME, start):
            height = start + 5  # after the marker, the length and the precision
            return header[:height] + (1).to_bytes(2) + header[height + 2 :]
        start += 2 + int.from_bytes(header[start + 2 : start + 4])
    return header


def _orientation(image: Any) -> int:
    """Only this tag is read, since cameras and editors get others wrong. A viewer passes over a damaged one too."""
    with contextlib.suppress(*_NOT_OF_THIS_FORMAT, ValueError, OSError):
        value = image.getexif().get(_ORIENTATION, 1)
        return value[0] if isinstance(value, bytes | tuple) else int(value)
    return 1


def _white(image: Any) -> int:
    """The value that stands for white in an image of more than 8 bits."""
    tags = getattr(image, "tag_v2", {})
    most = 2 ** int(np.max(tags.get(_BITS_PER_SAMPLE, 16))) - 1
    stated = int(np.max(tags.get(_MAX_SAMPLE_VALUE, most)))
    # Some programs put the picture's own brightest value there.
    return stated if 255 <= stated < most and not stated & (stated + 1) else most


def _in_eight_bits(image: Any) -> Any:
    if image.mode.startswith("I"):  # which Pillow would clip instead of scaling
        values = np.rint(np.asarray(image) * np.float32(255 / _white(image))).clip(0, 255).astype(np.uint8)
        zero_is_white = getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == 0
        return pillow().fromarray(255 - values if zero_is_white else values)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")) and profile[16:20] == b"CMYK":
        colours = require("PIL.ImageCms", "images", "Reading images")
        return colours.profileToProfile(image, io.BytesIO(profile), colours.createProfile("sRGB"), outputMode="RGB")
    return image.convert("RGB") if image.mode == "LAB" else image
