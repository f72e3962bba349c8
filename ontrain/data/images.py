"""A folder of images, with a subfolder for each class."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ontrain._extras import require
from ontrain.data.classes import numbered
from ontrain.data.dataset import Dataset
from ontrain.data.opening import FilePath, reading
from ontrain.data.pictures import PictureOptions, Pictures, Range, choose_range, pillow
from ontrain.data.table_cells import clean_name
from ontrain.errors import DataError
from ontrain.graph import Port

_log = logging.getLogger(__name__)
# Pillow knows more formats, but hands some to other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "HEIF", "JPEG2000")
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif", ".jp2"),
}
_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "__pycache__", "$recycle.bin", "icon\r"}
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}


def image_dataset(folder: FilePath, port: Port, options: PictureOptions, recorded_range: Range | None) -> Dataset:
    """Images are read when a batch needs them. A folder without subfolders gives no targets."""
    with reading(folder):
        paths, names = _find_images(Path(folder))
    for path in paths:  # a file that is no image is reported now, and not after an hour of training
        with _opened(path):
            pass

    def fetch(index: int, side: int) -> Any:
        with _opened(paths[index]) as image:
            image.draft(None, (side, side))  # a JPEG decodes several times as fast at a fraction of its size
            return require("PIL.ImageOps", "images", "Reading images").exif_transpose(image)

    value_range = choose_range(port, options.input_range, recorded_range)
    pictures = Pictures(len(paths), fetch, port, value_range, options)
    y, classes = numbered(names) if names else (None, None)
    return Dataset(pictures, y, classes, value_range, names=[path.relative_to(folder).as_posix() for path in paths])


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    library = pillow()
    library.init()
    try:
        with library.open(path, formats=[name for name in _FORMATS if name in library.OPEN]) as image:
            if image.mode in ("F", "LAB"):
                raise ValueError(f"its pixels are of Pillow's mode {image.mode}; save it with 8 or 16 bits")
            yield image
    except library.UnidentifiedImageError as problem:
        raise DataError(f"cannot read the image {path}: it is damaged, or of a kind that Pillow lacks") from problem
    except Exception as problem:  # Pillow's decoders raise errors of many types
        raise DataError(f"cannot read the image {path}: {problem}") from problem


def _find_images(folder: Path) -> tuple[list[Path], list[str]]:
    """The images in a fixed order, and the class of each if there are subfolders."""
    entries = _entries(folder)
    paths, names, skipped, empty = [], [], [], []
    for subfolder in filter(Path.is_dir, entries):
        files = list(_files_under(subfolder, frozenset([folder.resolve()])))
        images = list(filter(_is_image, files))
        skipped += [file for file in files if not _is_image(file)]
        empty += [] if images else [subfolder]
        paths += images
        names += [clean_name(os.fsencode(subfolder.name).decode(errors="replace"))] * len(images)
    loose = [entry for entry in entries if not entry.is_dir() and _is_image(entry)]
    if not paths and not loose:
        raise DataError(f"{folder} has no images: it should hold a subfolder of them for each class")
    if names and {name.lower() for name in names} <= _SPLITS and any(path.parent.parent != folder for path in paths):
        raise DataError(f"{folder} holds parts of a data set and not classes: name one, such as {folder / names[-1]}")
    for left_out, what in (
        (skipped, "files that are not images"),
        (empty, "folders with no images"),
        (loose if paths else [], "images outside the class folders"),
    ):
        if left_out:
            _log.warning(f"skipped {what}: {len(left_out)}, such as {left_out[0]}")
    return paths or loose, names


def _entries(folder: Path) -> list[Path]:
    names = sorted(name for name in os.listdir(folder) if name[0] != "." and name.lower() not in _SYSTEM_NAMES)
    return [folder / name for name in names]


def _files_under(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real not in above:  # a link can lead back up
        for entry in _entries(folder):
            yield from _files_under(entry, above | {real}) if entry.is_dir() else [entry]


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES
