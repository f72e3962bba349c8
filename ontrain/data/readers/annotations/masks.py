"""Masks as pictures of palette numbers, grey levels or colours, or as COCO's polygons."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ontrain._extras import require
from ontrain.data.pictures import pillow
from ontrain.data.readers.annotations.coco import CocoPhoto, blaming, coco_files, coco_photos
from ontrain.data.readers.annotations.photos import Photos, listed_names
from ontrain.data.readers.folders import files_in
from ontrain.data.readers.image_files import upright, upright_size
from ontrain.data.readers.images import SUFFIXES
from ontrain.data.readers.spool import ragged
from ontrain.data.readers.text.records import text_of
from ontrain.errors import DataError

_log = logging.getLogger("ontrain")

VOID = 255
_MASK_FOLDER = re.compile(
    r"(^|[_ -])(masks?|labels?|annotations?|ann|gt|segmentations?|segmentationclass|trimaps?)($|[_ -])"
)
_OTHER_FOLDER = re.compile("segmentationobject|segmentationclass(png|visualization)")
_MASK_ENDING = re.compile(r"[_.-](mask|seg|segmentation|label|gt|L)$", re.IGNORECASE)
_GREY, _MOST_CLASSES, _CRISP, _STRAY = 0x010101, 200, 0.9, 0.01


class Masks(NamedTuple):
    photos: list[Path]
    parts: list[str]
    cells: list[np.ndarray]  # the classes of each photo, flat, at the size that was asked for
    classes: Sequence[str]


def _is_mask(top: Path, path: Path) -> bool:
    folders = (name.lower() for name in path.relative_to(top).parts[:-1])
    return any(map(_MASK_FOLDER.search, folders)) or bool(_MASK_ENDING.search(path.stem))


def _pictures(top: Path) -> tuple[Photos, list[Path]]:
    paths = [each for each in files_in(top, SUFFIXES) if not _OTHER_FOLDER.fullmatch(each.parent.name.lower())]
    masks = [each for each in paths if _is_mask(top, each)]
    return Photos(top, (each for each in paths if not _is_mask(top, each)), "Segmentation"), masks


def has_masks(top: Path) -> bool:
    outlines = (re.search(r'"segmentation":\s*\[\s*\[', text_of(each)) for each in coco_files(top))
    return bool(_pictures(top)[1]) or any(outlines)


def read_masked(top: Path, size: tuple[int, int], known: Sequence[str] | None = None) -> Masks:
    """`size` is the width and height that they are brought to. `known` are the classes of the model."""
    photos, masks = _pictures(top)
    if not masks and (files := coco_files(top)):
        found = [each for file in files for each in coco_photos(file, photos)]
        classes: Sequence[str] = ["background", *sorted({name for each in found for name, _ in each.objects})]
        if len(classes) > _MOST_CLASSES:
            raise DataError(f"{top} has {len(classes)} classes, and the limit is {_MOST_CLASSES}")
        cells = ragged((_drawn(each, classes, size) for each in found), np.uint8)
        parts = [photos.part_of(each.photo, each.file) for each in found]
        return Masks([each.photo for each in found], parts, cells, classes)
    pairs = _pairs(photos, masks)
    counts: Counter[int] = Counter()
    by_colour = _palettes_differ(masks)
    cells = ragged((_values(photo, mask, size, counts, by_colour) for photo, mask in pairs.items()), np.int32)
    values, numbers, classes = _classes(top, counts, known)
    cells = ragged((numbers[np.searchsorted(values, each)] for each in cells), np.uint8)
    return Masks(list(pairs), [photos.part_of(*pair) for pair in pairs.items()], cells, classes)


def _pairs(photos: Photos, masks: Sequence[Path]) -> dict[Path, Path]:
    pairs: dict[Path, Path] = {}
    for mask in masks:
        if (photo := photos.find(mask.stem, mask) or photos.find(_MASK_ENDING.sub("", mask.stem), mask)) is None:
            raise DataError(f"the mask {mask} has no photo of the same name")
        if pairs.setdefault(photo, mask) != mask:
            raise DataError(f"{photo} has two masks: {pairs[photo]} and {mask}")
    bare = [photo for photo in photos.paths if photo not in pairs]
    if not pairs or (bare and not any(photos.top.glob("**/ImageSets"))):  # Pascal VOC has masks for only some
        raise DataError(
            f"photos have no mask: {len(bare)}, such as {bare[0] if bare else photos.top}. Add theirs, or move them"
        )
    return pairs


def _palettes_differ(masks: Sequence[Path]) -> bool:
    """An optimizer gives each file a palette of its own, whose numbers then mean nothing."""
    colours: dict[int, tuple[int, ...]] = {}
    modes = set()
    for image in map(upright, masks):
        modes.add(image.mode)
        for _, number in image.getcolors() if image.mode == "P" else ():
            if colours.setdefault(number, own := tuple(image.getpalette()[3 * number :][:3])) != own:
                return True
    return "P" in modes and not modes.isdisjoint(("RGB", "RGBA", "1"))


def _values(photo: Path, mask: Path, size: tuple[int, int], counts: Counter[int], by_colour: bool) -> np.ndarray:
    """A palette's numbers and grey levels as they are; a colour as 256 more than its three bytes."""
    (width, height), image = upright_size(photo), upright(mask)
    if abs(image.width * height - image.height * width) > max(width + height, image.width + image.height):
        raise DataError(f"the mask {mask} is {image.width} x {image.height}, and its photo {width} x {height}")
    image = image.resize(size, pillow().NEAREST)
    if image.mode == "L" or (image.mode == "P" and not by_colour) or image.mode.startswith("I"):
        values = np.asarray(image).astype(np.int32)
    else:
        *colours, opacity = np.moveaxis(np.asarray(image.convert("RGBA")).astype(np.int32), 2, 0)
        packed = (colours[0] << 16 | colours[1] << 8 | colours[2]) * (opacity > 0)
        is_stencil = not packed.any() and not opacity.all()  # only its transparency is drawn
        values = (
            opacity if is_stencil else np.where(packed == colours[2] * _GREY, colours[2], packed + 256) * (opacity > 0)
        )
    counts.update(dict(zip(*(each.tolist() for each in np.unique(values, return_counts=True)), strict=True)))
    if len(counts) > 2**12:
        raise DataError(f"the masks have thousands of colours by {mask}. Save them as PNG, with no smoothing")
    return values


def _classes(
    top: Path, counts: Counter[int], known: Sequence[str] | None
) -> tuple[np.ndarray, np.ndarray, Sequence[str]]:
    """The values in order, the class of each, and the classes' names."""
    values, names = np.array(sorted(counts)), listed_names(top)
    shares = np.array([counts[value] for value in values.tolist()]) / counts.total()
    lower = values[values != VOID]
    is_soft = np.sum((values > 191) & (values < VOID)) > 4 and values[-1] <= VOID
    is_soft = is_soft and shares[(values < 16) | (values > 239)].sum() > _CRISP and shares[1:16].max() <= shares[0]
    has_strays = len(values) > 2 and values[-1] == VOID and shares[1:-1].sum() < _STRAY * shares[-1]
    if is_soft or has_strays:
        _log.info("the masks are black and white, with a few pixels between, so they are cut at mid-grey")
        return values, (values > 127).astype(np.uint8), names or ["background", "foreground"]
    if len(lower) > 1 and lower[-1] < min(max(4 * len(lower), len(names or known or ()), 32), _MOST_CLASSES):
        count = int(lower[-1]) + 1  # they are class numbers
        if values[-1] == VOID:
            _log.info(f"{VOID} is void, and covers {shares[-1]:.1%} of the masks")
        if names and len(names) < count:
            raise DataError(f"the masks have the class {count - 1}, and only {len(names)} are named")
        return values, values, names or [str(number) for number in range(count)]
    if not 1 < len(values) <= _MOST_CLASSES or (len(values) > 32 and np.median(shares) < 1e-5 * shares.max()):
        raise DataError(
            f"the masks in {top} have {len(values)} values, which are no classes: save them as PNG, with no smoothing"
        )
    own = [str(value) if value < 256 else f"#{value - 256:06x}" for value in values.tolist()]
    _log.info(f"the masks' values are classes 0 to {len(values) - 1}, in this order: {', '.join(own)}")
    return values, np.arange(len(values)), names if names and len(names) == len(values) else own


def _drawn(photo: CocoPhoto, classes: Sequence[str], size: tuple[int, int]) -> np.ndarray:
    """Small objects are drawn last. The box of one that has no outline, such as a crowd, is void."""
    image = pillow().new("L", (3 * size[0], 3 * size[1]))  # a polygon's border is filled too, so it is made thin
    draw, scale = require("PIL.ImageDraw", "images", "drawing masks").Draw(image), np.divide(image.size, photo.size)
    with blaming(photo.file, "in COCO's format"):
        for name, each in sorted(photo.objects, key=lambda pair: -_area(pair[1])):
            outlines = each.get("segmentation")
            if not outlines or not isinstance(outlines, list):
                draw.rectangle((np.reshape(each["bbox"], (2, 2)).cumsum(0) * scale).ravel().tolist(), VOID)
                continue
            for outline in outlines:
                draw.polygon((np.reshape(outline, (-1, 2)) * scale - 0.5).ravel().tolist(), classes.index(name))
    return np.asarray(image)[1::3, 1::3]


def _area(annotation: dict[str, Any]) -> float:
    return np.inf if annotation.get("iscrowd") else float(annotation.get("area", 0))
