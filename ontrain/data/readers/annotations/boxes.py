"""Boxes from Pascal VOC's XML, COCO's JSON or YOLO's text, as shares of their photos' sides."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from ontrain._extras import require
from ontrain._text import clean_name
from ontrain.data.readers.annotations.coco import blaming, coco_files, coco_photos
from ontrain.data.readers.annotations.photos import Photos, listed_names, name_files
from ontrain.data.readers.folders import files_in
from ontrain.data.readers.image_files import upright_size
from ontrain.data.readers.opening import reading
from ontrain.data.readers.text.records import text_of
from ontrain.errors import DataError

_log = logging.getLogger("ontrain")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class Boxed(NamedTuple):
    photo: Path
    annotation: Path
    names: list[str]
    corners: np.ndarray  # [boxes, 4]: left, top, right, bottom


def has_boxes(top: Path) -> bool:
    return (
        any(_voc_files(top))
        or any('"bbox"' in text_of(each) for each in coco_files(top))
        or any(_yolo_files(Photos(top)))
    )


def read_boxed(top: Path) -> tuple[dict[str, list[Boxed]], Sequence[str]]:
    """By the part of the data, and the classes."""
    photos, order = Photos(top), None
    if files := coco_files(top):
        found = [_of_coco(*each) for file in files for each in coco_photos(file, photos)]
    elif not (found := [_of_voc(file, photos) for file in _voc_files(top)]):
        order = _yolo_names(top)
        found = list(_of_yolo(photos, order))
    if not any(each.names for each in found):
        raise DataError(f"{top} has no boxes in the format of Pascal VOC, COCO or YOLO")
    annotated: set[Path] = set()
    for each in found:
        if each.photo in annotated:
            raise DataError(f"{each.photo} is annotated twice, also in {each.annotation}")
        annotated.add(each.photo)
    if bare := sorted(set(photos.paths) - annotated):
        _log.warning(f"photos with no annotation are left out: {len(bare)}, such as {bare[0]}")
    parts: dict[str, list[Boxed]] = {}
    for each in _with_sound_boxes(found):
        parts.setdefault(photos.part_of(each.photo, each.annotation), []).append(each)
    names = {name for each in found for name in each.names}
    return parts, order or sorted(names, key=lambda name: (len(name) * name.isdecimal(), name))


def _with_sound_boxes(found: list[Boxed]) -> Iterator[Boxed]:
    flawed = []
    for each in found:
        corners = each.corners.reshape(-1, 4).clip(0, 1)
        has_size = (corners[:, 2:] > corners[:, :2]).all(1)
        flawed += [f"the {name} in {each.annotation.name}" for name in np.array(each.names)[~has_size]]
        yield each._replace(names=np.array(each.names)[has_size].tolist(), corners=corners[has_size])
    if len(flawed) == sum(len(each.names) for each in found):
        raise DataError(f"no box has any size within its photo, such as {flawed[0]}")
    if flawed:
        _log.warning(f"boxes of no size are left out: {len(flawed)}, such as {', '.join(flawed[:5])}")


def _of_coco(file: Path, photo: Path, size: tuple[float, float], objects: list[tuple[str, dict]]) -> Boxed:
    with blaming(file, "in COCO's format"):
        single = [(name, each["bbox"]) for name, each in objects if not each.get("iscrowd")]
        places = np.array([box for _, box in single], np.float64).reshape(len(single), 2, 2)
    return Boxed(photo, file, [name for name, _ in single], places.cumsum(1) / size)


def _voc_files(top: Path) -> Iterator[Path]:
    return (each for each in files_in(top, {".xml"}) if "<annotation" in text_of(each))


def _of_voc(file: Path, photos: Photos) -> Boxed:
    with reading(file), blaming(file, "in Pascal VOC's format"):
        root = ElementTree.fromstring(text_of(file).lstrip())
        if root.tag != "annotation":
            raise DataError(f"{file} is in another format, such as CVAT's own: export it as Pascal VOC, COCO or YOLO")
        photo = photos.find(file.stem, file) or photos.named_in(root.findtext("filename") or file.stem, file)
        size = [float(root.findtext(f"size/{side}") or 0) for side in ("width", "height")]
        objects = root.findall("object")
        corners = np.array([[float(each.findtext(f"bndbox/{end}") or "") for end in _CORNERS] for each in objects])
        names = [clean_name(each.findtext("name") or "") for each in objects]
        if not all(names):
            raise ValueError("an object has no name")
    return Boxed(photo, file, names, corners.reshape(-1, 2, 2) / (size if all(size) else upright_size(photo)))


def _yolo_files(photos: Photos) -> Iterator[tuple[Path, Path]]:
    texts = (each for each in files_in(photos.top, {".txt"}) if "ImageSets" not in each.parts)
    return ((file, photo) for file in texts if (photo := photos.find(file.stem, file)))


def _yolo_names(top: Path) -> Sequence[str] | None:
    for file in files_in(top, {".yaml", ".yml"}):
        yaml = require("yaml", "images", "reading YOLO's settings")
        try:
            settings = yaml.safe_load(text_of(file))
        except (yaml.YAMLError, RecursionError) as problem:
            raise DataError(f"cannot read {file}: {problem}") from None
        if isinstance(settings, dict) and (names := settings.get("names")):
            with blaming(file, "YOLO's list of classes"):
                return [clean_name(str(names[n])) for n in range(len(names))]
    return listed_names(top)


def _of_yolo(photos: Photos, order: Sequence[str] | None) -> Iterator[Boxed]:
    """A photo with no file shows only background, as YOLO takes it, if it lies among annotated ones."""
    files = {photo: file for file, photo in _yolo_files(photos)}
    folders, known = {photo.parent for photo in files}, {*files.values(), *name_files(photos.top)}
    beside = (
        each for folder in sorted({file.parent for file in files.values()}) for each in sorted(folder.glob("[!.]*.txt"))
    )
    if stray := next(
        (each for each in beside if each not in known and re.match(r"\s*\d+ +[\d.]+ ", text_of(each))), None
    ):
        raise DataError(f"{stray} has no photo of the same name")
    for photo in (each for each in photos.paths if each.parent in folders):
        names, corners, file = [], [], files.get(photo, photo)
        with blaming(file, "in YOLO's format"):
            for label, *cells in filter(None, map(str.split, text_of(file).splitlines() if photo in files else ())):
                points = np.array(cells, np.float64).reshape(-1, 2)
                if len(points) < 2 or not (np.abs(points) <= 2).all() or (number := int(float(label))) < 0:
                    raise ValueError(f"a line must have a class number and shares of the sides, not {cells[:4]}")
                names.append(order[number] if order else str(number))
                is_outline = len(points) > 2
                corners.append(
                    [points.min(0), points.max(0)] if is_outline else points[0] + np.outer([-0.5, 0.5], points[1])
                )
        yield Boxed(photo, file, names, np.array(corners))
