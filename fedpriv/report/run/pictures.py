"""An attack's images, as PNG."""

import io
from dataclasses import dataclass

import numpy as np

from fedpriv.report.run.files import AttackFiles
from fedpriv.results import AttackResult

SHOWN = 12
MAX_SIDE = 128


@dataclass(frozen=True, eq=False)
class Strip:
    """A row of images, N × C × H × W in [0, 1]."""

    key: str
    label: str
    images: np.ndarray


def strips(files: AttackFiles) -> list[Strip]:
    """The rows to show for an attack, guesses above the real records."""
    is_paired = "matched" in files.attack.files
    labels = {
        "matched" if is_paired else "reconstructions": "What the attacker reconstructed",
        "originals": "The real record nearest to each"
        if is_paired
        else "Real records, for comparison",
        "control": "Control: the same attack when the secret is absent",
        "most_exposed_images": exposed_label(files.attack),
    }
    found = []
    for key, label in labels.items():
        if (images := files.images(key)) is not None:
            # Ranked files show their best. Samples are spread evenly, so none is hand-picked.
            is_ranked = key == "most_exposed_images" or (is_paired and key != "control")
            step = 1 if is_ranked else max(1, len(images) // SHOWN)
            found.append(Strip(key, label, np.array(images[::step][:SHOWN], dtype=np.float32)))
    return found


def exposed_label(attack: AttackResult) -> str:
    """Some records score highest even where the scores are noise."""
    if attack.verdict == "leaks":
        return "The most exposed training records"
    return "The training records that scored highest, which may be by chance"


def side_by_side(images: np.ndarray) -> np.ndarray:
    spaced = np.pad(images, ((0, 0), (0, 0), (0, 0), (1, 1)), constant_values=1)
    return np.concatenate(list(spaced), axis=2)


def png(image: np.ndarray) -> bytes:
    """One C × H × W image, at most MAX_SIDE pixels high. Unknown (NaN) pixels are grey."""
    from PIL import Image

    pixels = (np.nan_to_num(image, nan=0.5).clip(0, 1) * 255).round().astype(np.uint8)
    picture = Image.fromarray(pixels[:3].transpose(1, 2, 0) if len(pixels) >= 3 else pixels[0])
    picture.thumbnail((MAX_SIDE * SHOWN, MAX_SIDE))
    buffer = io.BytesIO()
    picture.save(buffer, "PNG")
    return buffer.getvalue()
