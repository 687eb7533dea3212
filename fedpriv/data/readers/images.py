"""Folders of class folders of images."""

import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from fedpriv.data.readers.bounds import MAX_IMAGE_PIXELS, require_values
from fedpriv.data.readers.source import Coded, ReadError, Source, natural_order, plain_name

# Pillow knows more formats, but hands some of them to other programs.
_FORMATS = ("PNG", "JPEG", "PPM", "BMP", "GIF", "TIFF", "WEBP")
_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jfif", ".pgm", ".ppm", ".pbm", ".pnm"),
    *(".bmp", ".gif", ".tif", ".tiff", ".webp"),
}
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "F")
_LITTER = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir")
_TEST_FOLDERS = ("test", "val", "valid", "validation")
_LONGEST_SIDE = 256


@dataclass(frozen=True)
class _Picture:
    path: Path
    label: str
    is_test: bool


def read_image_folders(
    folders: Sequence[Path], size: Sequence[int] | None
) -> tuple[Source, list[int]]:
    """The images of all the folders at one size, and how many each folder has."""
    notes: list[str] = []
    listings = [_list_pictures(folder, notes) for folder in folders]
    pictures = [picture for listing in listings for picture in listing]
    headers = [_header(picture.path) for picture in pictures]
    sizes = Counter(size for size, _ in headers)
    height, width = size or _common_size(sizes)
    if size is None and (resized := len(pictures) - sizes[height, width]):
        notes.append(
            f"{resized:,} of {len(pictures):,} images were resized to {height} × {width}. "
            "Set data.image_size to choose the size."
        )
    channels = 1 if all(is_grey for _, is_grey in headers) else 3
    shape = (len(pictures), channels, height, width)
    require_values(shape, "the set of images", "Set a smaller data.image_size")
    x = np.empty(shape, dtype=np.uint8)
    for out, picture in zip(x, pictures, strict=True):
        with _opened(picture.path) as image:
            out[:] = _pixels(image, channels, height, width)
    if channels == 3 and all((each == each[0]).all() for each in x):
        x = np.ascontiguousarray(x[:, :1])
    is_split = all(any(picture.is_test for picture in listing) for listing in listings)
    source = Source(
        x=x,
        labels=Coded.of([picture.label for picture in pictures]),
        is_image=True,
        is_test=np.array([picture.is_test for picture in pictures]) if is_split else None,
        warnings=tuple(notes),
    )
    return source, [len(listing) for listing in listings]


def _in_order(names: list[str]) -> list[str]:
    kept = (name for name in names if not name.startswith(".") and name.lower() not in _LITTER)
    return sorted(kept, key=lambda name: natural_order(plain_name(name)))


def _subfolders(folder: Path) -> list[Path]:
    names = _in_order([entry.name for entry in folder.iterdir() if entry.is_dir()])
    return [folder / name for name in names]


def _list_pictures(folder: Path, notes: list[str]) -> list[_Picture]:
    by_name = {each.name.lower(): each for each in _subfolders(folder)}
    parts = [(folder, False)]
    if "train" in by_name and by_name.keys() <= {"train", *_TEST_FOLDERS}:
        parts = [
            (by_name[name], name != "train")
            for name in ("train", *_TEST_FOLDERS)
            if name in by_name
        ]
    pictures, skipped = [], []
    for part, is_test in parts:
        for class_folder in _subfolders(part):
            label = plain_name(class_folder.name)
            for parent, children, names in os.walk(class_folder):
                children[:] = _in_order(children)
                for path in (Path(parent, name) for name in _in_order(names)):
                    if path.suffix.lower() in _SUFFIXES and path.is_file():
                        pictures.append(_Picture(path, label, is_test))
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
    return pictures


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = ReadError(
        f"{path} has more than the limit of {MAX_IMAGE_PIXELS:,} pixels. Shrink it."
    )
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise too_large
            yield image
    except (ReadError, Image.DecompressionBombError):
        raise too_large from None
    except Exception as error:  # each of Pillow's decoders has errors of its own
        raise ReadError(
            f"{path} is not a readable image ({error}). Replace or remove it."
        ) from None


def _header(path: Path) -> tuple[tuple[int, int], bool]:
    """The height and width once the image is upright, and whether its mode is grey."""
    with _opened(path) as image:
        # Asking a PNG for its orientation would decode it whole.
        is_turned = image.format == "JPEG" and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
        return image.size if is_turned else (image.height, image.width), image.mode in _GREY_MODES


def _common_size(sizes: Counter[tuple[int, int]]) -> tuple[int, int]:
    most = max(sizes.values())
    commonest = sorted(size for size, count in sizes.items() if count == most)
    height, width = commonest[len(commonest) // 2]
    shrink = min(_LONGEST_SIDE / max(height, width), 1)
    return max(round(height * shrink), 1), max(round(width * shrink), 1)


def _pixels(image: Image.Image, channels: int, height: int, width: int) -> np.ndarray:
    # A JPEG decodes much faster at a fraction of its size.
    image.draft(None, (2 * max(height, width),) * 2)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        # Pillow would clip these to 8 bits, where they need scaling.
        levels = np.asarray(image) * 255 if image.mode == "F" else np.asarray(image) / 257
        image = Image.fromarray(np.nan_to_num(levels).clip(0, 255).round().astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    resized = image.resize((width, height), Image.Resampling.LANCZOS)
    return np.atleast_3d(np.asarray(resized)).transpose(2, 0, 1)
