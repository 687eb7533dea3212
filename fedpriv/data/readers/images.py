"""Decode the images of class folders into one array."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from fedpriv.data.readers.bounds import MAX_IMAGE_PIXELS, require_values
from fedpriv.data.readers.image_folders import Picture, list_pictures
from fedpriv.data.readers.source import Coded, ReadError, Source, unused_split_warning

# Pillow knows more formats, but hands some of them to other programs.
_FORMATS = ("PNG", "JPEG", "PPM", "BMP", "GIF", "TIFF", "WEBP")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "F")
_LONGEST_SIDE = 256
_BIT_DEPTHS = (8, 10, 12, 14, 16)
_NEARLY_BLACK = 16
_PNG_METADATA = re.compile(rb"eXIf|Raw profile type|com\.adobe\.xmp")


@dataclass(frozen=True)
class _Header:
    size: tuple[int, int]
    """The height and width once the image is upright."""
    mode: str

    @property
    def is_deep(self) -> bool:
        """It has more than 8 bits for a pixel, as whole numbers or floats."""
        return self.mode.startswith(("I", "F"))


def read_image_folders(
    folders: Sequence[Path], size: Sequence[int] | None
) -> tuple[Source, list[int]]:
    """The images of all the folders at one size, and how many each folder has."""
    notes: list[str] = []
    listings = list_pictures(folders, notes)
    pictures = [picture for listing in listings for picture in listing]
    headers = [_header(picture.path) for picture in pictures]
    sizes = Counter(header.size for header in headers)
    height, width = size or _common_size(sizes)
    if size is None and (resized := len(pictures) - sizes[height, width]):
        notes.append(
            f"{resized:,} of {len(pictures):,} images were resized to {height} × {width}. "
            "Set data.image_size to choose the size."
        )
    channels = 1 if all(header.mode in _GREY_MODES for header in headers) else 3
    shape = (len(pictures), channels, height, width)
    require_values(shape, "the set of images", "Set a smaller data.image_size")
    x = np.empty(shape, dtype=np.uint8)
    start = 0
    for folder, listing in zip(folders, listings, strict=True):
        own = slice(start, start := start + len(listing))
        whites = _whites(listing, headers[own], folder, notes)
        for out, picture in zip(x[own], listing, strict=True):
            with _opened(picture.path) as image:
                out[:] = _pixels(image, whites[image.mode == "F"], channels, height, width)
        if x[own].max() <= _NEARLY_BLACK:
            notes.append(
                f"Every image in {folder} is nearly black: no level passes {x[own].max()} of 255. "
                "Save them with their full range."
            )
    if channels == 3 and all((each == each[0]).all() for each in x):
        x = np.ascontiguousarray(x[:, :1])
    has_split = [any(picture.is_test for picture in listing) for listing in listings]
    notes += unused_split_warning(folders, has_split)
    source = Source(
        x=x,
        labels=Coded.of([picture.label for picture in pictures]),
        is_image=True,
        is_test=np.array([picture.is_test for picture in pictures]) if all(has_split) else None,
        warnings=tuple(notes),
    )
    return source, [len(listing) for listing in listings]


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = ReadError(
        f"{path} has more than the limit of {MAX_IMAGE_PIXELS:,} pixels. Shrink it."
    )
    try:
        # Given a path, Pillow maps an uncompressed TIFF, and scrambles one that is turned.
        with (
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as file,
            Image.open(file, formats=_FORMATS) as image,
        ):
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise too_large
            yield image
    except (ReadError, Image.DecompressionBombError):
        raise too_large from None
    except Exception as error:  # each of Pillow's decoders has errors of its own
        raise ReadError(
            f"{path} is not a readable image ({error}). Replace or remove it."
        ) from None


def _header(path: Path) -> _Header:
    with _opened(path) as image:
        # Asking a PNG for its orientation decodes it whole, so only one that may have it is asked.
        # A TIFF states its upright size itself.
        may_turn = _PNG_METADATA.search(path.read_bytes()) if image.format == "PNG" else True
        is_turned = (
            may_turn
            and image.format != "TIFF"
            and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        )
        return _Header(image.size if is_turned else (image.height, image.width), image.mode)


def _whites(
    pictures: Sequence[Picture], headers: Sequence[_Header], folder: Path, notes: list[str]
) -> dict[bool, float]:
    """The level that is white in one site's deep images, by whether they hold floats.

    Scanners store 10, 12 or 14 bits in 16 without saying so. One level serves the whole site, so
    that a dark image stays darker than a bright one.
    """
    whites = {}
    for is_float, usual in ((False, 65535), (True, 1)):
        low = high = 0.0
        for picture, header in zip(pictures, headers, strict=True):
            if header.is_deep and (header.mode == "F") == is_float:
                with _opened(picture.path) as image:
                    levels = np.nan_to_num(np.asarray(image), posinf=0, neginf=0)
                low, high = min(low, float(levels.min())), max(high, float(levels.max()))
        # Resampling overshoots a little, so floats may pass 1.
        is_usual = high <= 2 if is_float else not high
        fitting = (2**bits - 1 for bits in _BIT_DEPTHS if high < 2**bits)
        whites[is_float] = white = usual if is_usual else next(fitting, high)
        if white != usual:
            notes.append(
                f"The {'float' if is_float else '16-bit'} images of {folder} reach "
                f"{high:g}, so {white:g} was taken as white."
            )
        if low < -0.05 * white:
            notes.append(
                f"Images in {folder} have levels down to {low:g}, and all below 0 were read as "
                "black. Shift them to start at 0."
            )
    return whites


def _common_size(sizes: Counter[tuple[int, int]]) -> tuple[int, int]:
    most = max(sizes.values())
    commonest = sorted(size for size, count in sizes.items() if count == most)
    height, width = commonest[len(commonest) // 2]
    shrink = min(_LONGEST_SIDE / max(height, width), 1)
    return max(round(height * shrink), 1), max(round(width * shrink), 1)


def _pixels(image: Image.Image, white: float, channels: int, height: int, width: int) -> np.ndarray:
    # A JPEG decodes much faster at a fraction of its size.
    image.draft(None, (2 * max(height, width),) * 2)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        # Pillow would clip these to 8 bits, where they need scaling.
        levels = np.asarray(image) * 255 if white == 1 else np.asarray(image) / (white / 255)
        image = Image.fromarray(np.nan_to_num(levels).clip(0, 255).round().astype(np.uint8))
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    resized = image.resize((width, height), Image.Resampling.LANCZOS)
    return np.atleast_3d(np.asarray(resized)).transpose(2, 0, 1)
