"""The photos in a folder that also holds their annotations, and which part of the data each belongs to."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from ontrain._text import clean_name
from ontrain.data.readers.folders import files_in, part_named
from ontrain.data.readers.images import SUFFIXES
from ontrain.data.readers.labels import read_labels
from ontrain.data.readers.tables.text import TableText
from ontrain.data.readers.text.records import text_of
from ontrain.errors import DataError

_NAME_FILES = ("classes.txt", "labels.txt", "class_names.txt", "obj.names", "_darknet.labels", "_classes.csv")


class Photos:
    def __init__(self, top: Path, paths: Iterable[Path] | None = None, sets: str = "Main") -> None:
        """`sets` is the folder of Pascal VOC's ImageSets that counts, if there are several."""
        self.top, self.paths = top, list(files_in(top, SUFFIXES) if paths is None else paths)
        self._by_stem = defaultdict(list)
        for path in self.paths:
            self._by_stem[path.stem].append(path)
        lists = sorted(top.glob(f"**/ImageSets/{sets}/*.txt")) or sorted(
            [*top.glob("**/ImageSets/*/*.txt"), *top.glob("*.txt")]
        )
        named = {each: part for each in lists if each.stem.isalpha() and (part := part_named(each.stem))}
        self._listed = {key: part for each, part in named.items() for key in map(_key, text_of(each).splitlines())}

    def find(self, stem: str, near: Path) -> Path | None:
        """Of several photos with one name, that whose folders are most like those of the file that names it."""
        found = self._by_stem.get(stem, [])
        likeness = [
            (len(set(path.parts[:-1]) & set(near.parts[:-1])), self._part(path) == self._part(near)) for path in found
        ]
        if found and likeness.count(max(likeness)) > 1:
            raise DataError(f"{near} could be for {found[0]} or for {found[1]}")
        return found[likeness.index(max(likeness))] if found else None

    def named_in(self, name: str, annotation: Path) -> Path:
        given = PurePosixPath(name.replace("\\", "/"))
        if (
            path := self.find(given.stem, annotation.parent / given.relative_to(given.anchor).parent / annotation.name)
        ) is None:
            raise DataError(f"{annotation} is for the photo {name}, which is not in {self.top}")
        return path

    def _part(self, path: Path) -> str | None:
        names = path.parts[len(self.top.parts) : None if path.suffix == ".json" else -1]
        return next(filter(None, map(part_named, names)), None)

    def part_of(self, photo: Path, annotation: Path) -> str:
        return (
            self._listed.get((photo.parent.name, photo.stem))
            or self._listed.get(("", photo.stem))
            or self._part(photo)
            or self._part(annotation)
            or "train"
        )


def _key(line: str) -> tuple[str, str]:
    """The folder and the stem of a photo in a list, which has bare names in Pascal VOC and paths in YOLO."""
    path = PurePosixPath(line.strip().replace("\\", "/"))
    return path.parent.name, path.stem if path.suffix.lower() in SUFFIXES else path.name


def name_files(top: Path) -> list[Path]:
    return [each for each in files_in(top, {".txt", ".names", ".labels", ".csv"}) if each.name.lower() in _NAME_FILES]


def listed_names(top: Path) -> Sequence[str] | None:
    """The classes in a file of the usual names, in the order of their numbers."""
    if not (files := name_files(top)):
        return None
    if files[0].suffix.lower() == ".csv":  # Roboflow's, with a header
        return [clean_name(row.cells[-1]) for row in TableText(files[0]) if row.cells[0].strip().isdecimal()]
    return read_labels(files[0])
