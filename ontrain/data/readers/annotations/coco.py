"""COCO's JSON files."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ontrain._text import clean_name
from ontrain.data.readers.annotations.photos import Photos
from ontrain.data.readers.folders import files_in
from ontrain.data.readers.text.records import text_of
from ontrain.errors import DataError, Error


class CocoPhoto(NamedTuple):
    file: Path
    photo: Path
    size: tuple[float, float]  # the width and height that its coordinates are in
    objects: list[tuple[str, dict[str, Any]]]  # each with its class


def coco_files(top: Path) -> list[Path]:
    texts = ((each, text_of(each)) for each in files_in(top, {".json"}))
    return [each for each, text in texts if '"annotations"' in text and '"categories"' in text]


@contextmanager
def blaming(file: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except (
        KeyError,
        IndexError,
        TypeError,
        ValueError,
        AttributeError,
        SyntaxError,
        RecursionError,
        OverflowError,
    ) as problem:
        raise DataError(f"{file} is not {kind}: {type(problem).__name__}, {problem}") from None


def coco_photos(file: Path, photos: Photos) -> Iterator[CocoPhoto]:
    with blaming(file, "in COCO's format"):
        whole, objects = json.loads(text_of(file)), defaultdict(list)
        names = {each["id"]: clean_name(str(each["name"])) for each in whole["categories"]}
        for each in whole["annotations"]:
            objects[each["image_id"]].append((names[each["category_id"]], each))
        for each in whole["images"]:
            size = float(each["width"]), float(each["height"])
            if not 0 < min(size) <= max(size) < 1e6:
                raise ValueError(f"{each['file_name']} has the size {size}")
            yield CocoPhoto(file, photos.named_in(each["file_name"], file), size, objects.pop(each["id"], []))
        if objects:
            raise ValueError(f"it has objects on the image {next(iter(objects))}, which it does not list")
