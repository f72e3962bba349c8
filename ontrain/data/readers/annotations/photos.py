"""The photos in a folder that also holds their annotations, and which part of the data each belongs to."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from ontrain.data.readers.folders import files_in, part_named
from ontrain.data.readers.images import SUFFIXES
from ontrain.data.readers.labels import read_labels
from ontrain.data.readers.text.records import text_of
from ontrain.errors import DataError

_NAME_FILES = ("classes.txt", "labels.txt", "class_names.txt", "obj.names", "_darknet.labels")


class Photos:
    def __init__(self, top: Path, paths: Iterable[Path] | None = None) -> None:
        self.top, self.paths = top, list(files_in(top, SUFFIXES) if paths is None else paths)
        self._by_stem = defaultdict(list)
        for path in self.paths:
            self._by_stem[path.stem].append(path)
        lists = sorted(top.glob("**/ImageSets/*/*.txt"))
        named = {each: part for each in lists if "_" not in each.stem and (part := part_named(each.stem))}
        self._listed = {stem: part for each, part in named.items() for stem in text_of(each).split()}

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
        return self._listed.get(photo.stem) or self._part(photo) or self._part(annotation) or "train"


def listed_names(top: Path) -> Sequence[str] | None:
    """The classes in a file of the usual names, in the order of their numbers."""
    files = [each for each in files_in(top, {".txt", ".names", ".labels"}) if each.name.lower() in _NAME_FILES]
    return read_labels(files[0]) if files else None
