"""Walking folders as people keep them: a subfolder for each class, and perhaps one for each part of the data."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from ontrain._text import clean_name, decoded_names
from ontrain.data.readers.opening import FilePath, reading
from ontrain.errors import DataError

_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "__pycache__", "$recycle.bin", "icon\r"}
PARTS = {"train": ("train", "training"), "validation": ("val", "valid", "validation"), "test": ("test", "testing")}


def part_named(name: str) -> str | None:
    """Which part of the data a word in this name stands for, as in "instances_val2017"."""
    words = re.findall("[a-z]+", name.lower())
    return next((part for part, names in PARTS.items() if not set(names).isdisjoint(words)), None)


def part_folders(top: Path) -> dict[str, Path]:
    """Always with "train", which is `top` itself unless that holds such parts."""
    inside = {each.name.lower(): each for each in subfolders(top)}
    found = {part: inside[name] for part, names in PARTS.items() for name in names[::-1] if name in inside}
    # Among vehicles, "train" is a class: it holds photos instead of folders, or has only classes beside it.
    if "train" not in found or (len(found) == 1 and len(inside) > 1):
        return {"train": top}
    return found if subfolders(found["train"]) or len(found) == len(inside) > 1 else {"train": top}


def part_places(path: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """As `part_folders`, where each part may also be one table, such as train.csv."""
    if not path.is_dir():
        return {"train": path}
    tables = (Path(each) for each in entries(path) if Path(each).suffix.lower() in suffixes)
    named = [(part, each) for each in tables if (part := part_named(each.stem))]
    if "train" not in dict(named):
        return part_folders(path)
    if len(dict(named)) < len(named):
        raise DataError(f"{path} has several tables for one part: join them, or give each part a folder")
    return dict(named)


def class_in_name(file: Path) -> str | None:
    """As Edge Impulse names its files: yes.3f2a.wav."""
    return clean_name(file.stem.partition(".")[0]) if "." in file.stem else None


def subfolders(folder: Path) -> list[Path]:
    with reading(folder):
        return [Path(each) for each in entries(folder) if each.is_dir() and not each.name.startswith(("__", "@"))]


def files_in(top: FilePath, suffixes: Collection[str]) -> Iterator[Path]:
    """At any depth, in a fixed order."""
    with reading(top):
        for entry in entries(top):
            yield from (
                file for file in files_under(entry, Path(top)) if file.suffix.lower() in suffixes and is_plain(file)
            )


def by_class(
    top: Path, suffixes: Collection[str], what: str, but: Collection[Path] = ()
) -> tuple[list[Path], list[str]]:
    """The files in each subfolder, and the class of each."""
    found = {folder: list(files_in(folder, suffixes)) for folder in subfolders(top) if folder not in but}
    if not found:
        files = [each for each in files_in(top, suffixes) if each.parent == top]
        if files and len(names := list(filter(None, map(class_in_name, files)))) == len(files):
            return files, names
        raise DataError(f"{top} needs a subfolder of {what} for each class")
    if empty := [folder for folder, files in found.items() if not files]:
        raise DataError(f"the class folder {empty[0]} has no {what}. If it is no class, move it away")
    if loose := [
        each.name for each in entries(top) if each.is_file() and Path(each).suffix.lower() in set(suffixes) - {".txt"}
    ]:
        raise DataError(f"{top} has {len(loose)} {what} of no class, such as {loose[0]}: move them into a class folder")
    names = [name for name, files in zip(class_names(list(found)), found.values(), strict=True) for _ in files]
    return [file for files in found.values() for file in files], names


def within(top: FilePath, path: Path) -> str:
    return path.relative_to(top).as_posix()


def class_names(folders: list[Path]) -> list[str]:
    stored = [os.fsencode(subfolder.name) for subfolder in folders]
    names = [name.decode(errors="surrogateescape") for name in stored]
    # Names that are not UTF-8 came from one archive, and the others may have been added since.
    foreign = [position for position, name in enumerate(stored) if name != names[position].encode(errors="replace")]
    for position, name in zip(foreign, decoded_names([stored[n] for n in foreign]) if foreign else (), strict=True):
        names[position] = name
    names = list(map(clean_name, names))
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        first, second, *_ = (subfolder.name for subfolder, each in zip(folders, names, strict=True) if each == name)
        raise DataError(f"the folders {first!a} and {second!a} both give the class name {name!r}: join or rename them")
    return names


def is_plain(file: Path) -> bool:
    """A pipe or a device would never end. A broken link counts, so that it is reported as an image that is missing."""
    return file.is_file() or not file.exists()


def entries(folder: FilePath) -> list[os.DirEntry[str]]:
    with os.scandir(os.fspath(folder)) as found:
        shown = [entry for entry in found if entry.name[0] != "." and entry.name.lower() not in _SYSTEM_NAMES]
    return sorted(shown, key=lambda entry: entry.name)


def files_under(top: os.DirEntry[str], above: Path) -> Iterator[Path]:
    """Links can lead back up, or to one folder by many ways: each is entered once."""
    entered, pending = {_identity(above)}, [top]
    while pending:
        entry = pending.pop()
        if not entry.is_dir():
            yield Path(entry)
        elif (identity := _identity(entry)) not in entered:
            entered.add(identity)
            pending += reversed(entries(entry))


def _identity(folder: FilePath) -> tuple[int, int]:
    status = os.stat(folder)
    return status.st_dev, status.st_ino
