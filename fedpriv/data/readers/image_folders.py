"""Find the images in a folder, with the class and the split that its subfolders give each."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from fedpriv.data.readers.source import ReadError, natural_order, plain_name

_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jfif", ".pgm", ".ppm", ".pbm", ".pnm"),
    *(".bmp", ".gif", ".tif", ".tiff", ".webp"),
}
_LITTER = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir")
# The usual test folders come in this order, and others after them.
_TEST_FOLDERS = ("test", "val", "valid", "validation")
_SPLIT_WORD = re.compile(
    r"(?:(?P<train>train(ing|val)?)|test(ing)?|val|valid(ation|ate)?|eval(uation)?|dev|holdout)"
    r"(set|data(set)?|images)?"
)
_MASK = re.compile(r"(^|[^a-z])(masks?|segmentations?)([^a-z]|$)")
_WRAPPER_NAMES = ("images", "imgs", "img", "data", "dataset")
_MOST_WRAPPERS = 5
_MOST_STRAYS = 5


@dataclass(frozen=True)
class Picture:
    path: Path
    label: str
    is_test: bool
    parent: Path
    """The folder that holds its class folder."""


def list_pictures(folders: Sequence[Path], notes: list[str]) -> list[list[Picture]]:
    """Each folder's pictures. What may not be as the user meant is added to `notes`."""
    listings = [_list(_unwrapped(folder, is_site=len(folders) > 1), notes) for folder in folders]
    name = _class_names([picture for listing in listings for picture in listing], notes)
    listings = [[replace(each, label=name[each.label]) for each in own] for own in listings]
    pictures = [picture for listing in listings for picture in listing]
    untrained = {each.label for each in pictures} - {e.label for e in pictures if not e.is_test}
    if untrained and all(any(each.is_test for each in listing) for listing in listings):
        notes.append(
            f"These classes are only in a test folder, so no model can learn them: "
            f"{_listed(sorted(untrained, key=natural_order))}. Check the folders' names."
        )
    return listings


def has_pictures(folder: Path) -> bool:
    return any(map(_is_picture, _files(folder)))


def subfolders(folder: Path) -> list[Path]:
    names = _in_order([entry.name for entry in folder.iterdir() if entry.is_dir()])
    return [folder / name for name in names]


def _in_order(names: list[str]) -> list[str]:
    kept = (name for name in names if not name.startswith(".") and name.lower() not in _LITTER)
    return sorted(kept, key=lambda name: natural_order(plain_name(name)))


def _files(folder: Path) -> Iterator[Path]:
    for parent, children, names in os.walk(folder):
        children[:] = _in_order(children)
        yield from (Path(parent, name) for name in _in_order(names))


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and path.is_file()


def _loose(folder: Path) -> int:
    """The number of images that lie directly in the folder."""
    return sum(_is_picture(folder / name) for name in _in_order(os.listdir(folder)))  # noqa: PTH208


def _filled(folder: Path) -> list[Path]:
    return [each for each in subfolders(folder) if has_pictures(each)]


def _split_of(folder: Path) -> Literal["train", "test"] | None:
    """By a word of its name, as in `Training`, `seg_test` and `val2017`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", folder.name).lower()
    found = [
        match for word in re.split(r"[^a-z]+", spaced) if (match := _SPLIT_WORD.fullmatch(word))
    ]
    if not found:
        return None
    return "train" if any(match["train"] for match in found) else "test"


def _unwrapped(folder: Path, *, is_site: bool) -> Path:
    """Below the folders that an archive wraps around its content, each the only one there."""
    for _ in range(_MOST_WRAPPERS):
        inner = _filled(folder)
        if len(inner) != 1 or _loose(inner[0]) > len(below := _filled(inner[0])) or not below:
            break
        # A site may have a single class, whose images lie in further folders.
        is_wrapper = inner[0].name.lower() in (folder.name.lower(), *_WRAPPER_NAMES) or any(
            map(_split_of, [*inner, *below])
        )
        if is_site and not is_wrapper:
            break
        folder = inner[0]
    return folder


def _parts(folder: Path, notes: list[str]) -> list[tuple[Path, bool]]:
    """The folders that hold class folders, and whether each is for testing."""
    inner = _filled(folder)
    train = [each for each in inner if _split_of(each) == "train" and _filled(each)]
    test = [each for each in inner if _split_of(each) == "test"]
    if not train:
        if inner[1:] and all(map(_split_of, inner)) and len(test) < len(inner):
            raise ReadError(
                f"{folder} has folders for training and testing, but no class folders in them. "
                "Put each class's images in a folder of its own."
            )
        return [(folder, False)]
    strays = [each for each in inner if each not in (*train, *test)]
    if _is_a_class(train[0], strays, has_test=bool(test)):
        notes.append(
            f"{train[0]} was read as a class. If it holds the class folders, name it as data.path."
        )
        return [(folder, False)]
    order = {name: place for place, name in enumerate(_TEST_FOLDERS)}
    test.sort(key=lambda each: order.get(each.name.lower(), len(order)))
    parts = [(_unwrapped(each, is_site=True), False) for each in train]
    classes = {_key(each.name) for part, _ in parts for each in _filled(part)}
    for each in test:
        own = _filled(part := _unwrapped_test(each, classes))
        if own[1:] or (own and _key(own[0].name) in classes):
            parts.append((part, True))
        else:
            strays.append(each)
    if strays:
        notes.append(
            f"{folder} is divided into splits, and {_listed([each.name for each in strays])} was "
            "left out: it is no split, or has no class folders. If it is a class, rename "
            f"{plain_name(train[0].name)!r}."
        )
    return parts


def _is_a_class(train: Path, strays: Sequence[Path], *, has_test: bool) -> bool:
    """Among vehicles `train` is a class, and its siblings are then laid out as it is."""
    nested = [{each.name for each in inner} for stray in strays if (inner := _filled(stray))]
    if has_test or not strays:
        return len(nested) > _MOST_STRAYS
    own = {each.name for each in _filled(train)}
    return len(own) < 2 or len(nested) > 1 or any(map(own.isdisjoint, nested))


def _unwrapped_test(folder: Path, classes: set[str]) -> Path:
    inner = _filled(folder)
    is_class = len(inner) == 1 and _key(inner[0].name) in classes
    return folder if is_class else _unwrapped(folder, is_site=False)


def _list(folder: Path, notes: list[str]) -> list[Picture]:
    pictures, skipped, loose = [], [], 0
    parts = _parts(folder, notes)
    for part, is_test in parts:
        loose += _loose(part)
        for class_folder in subfolders(part):
            label = plain_name(class_folder.name)
            for path in _files(class_folder):
                if _is_picture(path):
                    pictures.append(Picture(path, label, is_test, part))
                else:
                    skipped.append(path)
    if not pictures:
        raise ReadError(
            f"{folder} has no class folders with images, and no IDX files. Put each class's "
            "images (PNG, JPEG, PGM, BMP, GIF, TIFF or WebP) in a folder of its own. "
            "For a folder of tables, name each file under data.clients."
        )
    if skipped:
        kinds = ", ".join(sorted({plain_name(path.suffix) or "no suffix" for path in skipped})[:5])
        notes.append(
            f"{len(skipped):,} files in {folder} are not images, and were skipped ({kinds})."
        )
    if loose:
        notes.append(f"{loose:,} images in {folder} are in no class folder, and were skipped.")
    notes += _doubts(folder, pictures)
    return pictures


def _doubts(folder: Path, pictures: Sequence[Picture]) -> Iterator[str]:
    paths = [each.path.relative_to(each.parent) for each in pictures]
    masks = [path for path in paths if _MASK.search(path.as_posix().lower())]
    labels = {path.parts[0] for path in paths}
    # `with_mask` and `without_mask` are classes; `images` and `masks` are not.
    if labels.isdisjoint({"images", "Images", "img"}):
        masks = [path for path in masks if _MASK.search("/".join(path.parts[1:]).lower())]
    if 0 < len(masks) < len(paths):
        yield (
            f"{len(masks):,} files in {folder}, such as {plain_name(masks[0].as_posix())}, are "
            "named like segmentation masks, and were read as records. Move them if they are masks."
        )
        return
    holders = Counter(name for _, name in {path.parts[:2] for path in paths if path.parts[2:]})
    shared = sorted((name for name, count in holders.items() if count > 1), key=natural_order)
    if shared[1:]:
        yield (
            f"The classes of {folder} are {_listed(sorted(labels, key=natural_order))}, "
            f"though these hold the same subfolders, {_listed(shared)}. If the subfolders are the "
            "classes, name one folder as data.path, or each as a site under data.clients."
        )


def _key(name: str) -> str:
    return re.sub(
        r"(?<=\w)[ _-]+(?=\w)|(?<![\d.])0+(?=\d)", "", plain_name(name).casefold().strip()
    )


def _class_names(pictures: Sequence[Picture], notes: list[str]) -> dict[str, str]:
    """Each folder name's class. `cat` and `Cat` are one, unless they lie side by side."""
    places: dict[str, set[Path]] = defaultdict(set)
    for picture in pictures:
        places[picture.label].add(picture.parent)
    alike = defaultdict(list)
    for label in places:
        alike[_key(label)].append(label)
    name = {label: label for label in places}
    joined, apart = [], []
    for labels in (each for each in alike.values() if each[1:]):
        every = [places[label] for label in labels]
        if sum(map(len, every)) > len(set().union(*every)):
            apart.append(labels)
        else:
            joined.append(labels)
            name |= dict.fromkeys(labels, labels[0])
    if joined:
        notes.append(f"Class folders such as {_listed(joined[0])} were read as one class.")
    if apart:
        notes.append(
            f"Class folders such as {_listed(apart[0])} lie side by side, and were read as "
            "different classes. If they are one, merge them."
        )
    return name


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(plain_name(name)) for name in names[:5]) + (", …" if names[5:] else "")
