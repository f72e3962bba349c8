"""A folder of images, with a subfolder for each class."""

import logging
import os
from pathlib import Path

from ontrain.data.classes import numbered
from ontrain.data.dataset import Dataset
from ontrain.data.pictures import PictureOptions, Pictures, RangeSource
from ontrain.data.readers.folders import PARTS, class_names, entries, files_under, is_plain
from ontrain.data.readers.image_files import ImageFiles, is_image
from ontrain.data.readers.opening import FilePath, reading
from ontrain.data.readers.pairing import Key, Side
from ontrain.data.readers.reader import DataFile, Reader, Request
from ontrain.errors import DataError
from ontrain.graph import Port

_log = logging.getLogger(__name__)
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif", ".jp2"),
}
# Pictures that cannot be read. A camera's raw file begins as a TIFF does, and would give its thumbnail.
_UNREAD_SUFFIXES = {
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".rw2", ".raf", ".pef"),
    *(".jxl", ".svg", ".psd", ".dcm", ".tga", ".exr", ".hdr"),
}
_SPLITS = {name for names in PARTS.values() for name in names}


class FolderReader(Reader):
    kind = "images"

    @classmethod
    def recognizes(cls, path: str) -> bool:
        return os.path.isdir(path)

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        for each in self.own(request.targets + request.weights):
            raise DataError(f"{each.path} is a folder, where a file is needed; its subfolders can be the classes")

    def inputs(self, file: DataFile) -> Dataset:
        return image_dataset(file.path, file.ports[0], self.how.pictures, self.how.range_source)

    def side(self, file: DataFile, inputs: Dataset | None) -> Side:
        assert inputs is not None
        return Side(file.path, [Key(None, inputs.names or (), declared=True)], is_folder=True)


def image_dataset(folder: FilePath, port: Port, options: PictureOptions, ranges: RangeSource) -> Dataset:
    """Images are read when a batch needs them. A folder without subfolders gives no targets."""
    with reading(folder):
        paths, names = _find_images(Path(folder))
    pictures = Pictures(ImageFiles(paths), port, options, ranges)
    y, classes = numbered(names) if names else (None, None)
    start = len(Path(folder).parts)
    return Dataset(pictures, y, classes, pictures.input_range, names=["/".join(path.parts[start:]) for path in paths])


def _find_images(folder: Path) -> tuple[list[Path], list[str]]:
    """The images in a fixed order, and the class of each if there are subfolders."""
    inside = entries(folder)
    files = {Path(entry): list(files_under(entry, folder)) for entry in inside if entry.is_dir()}
    found = {subfolder: _images_among(own) for subfolder, own in files.items()}
    loose = _images_among([Path(entry) for entry in inside if not entry.is_dir()])
    if not any(found.values()):
        if not loose:
            raise DataError(f"{folder} has no images: it should hold a subfolder of them for each class")
        return loose, []
    parts = [subfolder for subfolder, images in found.items() if images]
    is_nested = any(path.parent != part for part in parts for path in found[part])
    if (is_nested or len(parts) > 1) and {part.name.lower() for part in parts} <= _SPLITS:
        raise DataError(f"{folder} holds parts of a data set and not classes: name one, such as {parts[-1]}")
    if empty := [subfolder for subfolder, images in found.items() if not images]:
        held = f", only such files as {files[empty[0]][0].name}" if files[empty[0]] else ""
        raise DataError(
            f"the class folder {empty[0]} has no images{held}. "
            "If it is no class, move it away, or begin its name with a dot"
        )
    if len(loose) > min(map(len, found.values())):
        raise DataError(
            f"{folder} has {len(loose)} images of no class, such as {loose[0].name}, which is more than a class has: "
            "move them into a class folder, or away"
        )
    if loose:
        _log.info(f"images outside the class folders have no class, and are left out: {len(loose)}, such as {loose[0]}")
    paths = [path for images in found.values() for path in images]
    if others := {file for own in files.values() for file in own}.difference(paths):
        _log.info(f"files that are not images are left out: {len(others)}, such as {min(others)}")
    names = class_names(list(found))
    return paths, [name for name, images in zip(names, found.values(), strict=True) for _ in images]


def _images_among(files: list[Path]) -> list[Path]:
    """Downloaded photos often have no suffix, or an odd one, so their content decides."""
    suffixes = [file.suffix.lower() for file in files]
    images = [
        file
        for file, suffix in zip(files, suffixes, strict=True)
        if suffix not in _UNREAD_SUFFIXES and is_plain(file) and (suffix in SUFFIXES or is_image(file))
    ]
    if unread := [file for file, suffix in zip(files, suffixes, strict=True) if suffix in _UNREAD_SUFFIXES]:
        converted = {(image.parent, image.stem) for image in images}
        if lost := [file for file in unread if (file.parent, file.stem) not in converted]:
            raise DataError(f"cannot read images of the kind of {lost[0]}: save them as JPEG or PNG, or move them away")
    return images
