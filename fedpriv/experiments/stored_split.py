"""Find the split that a stored run was trained on, so that it can be resumed on the same one."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedpriv.data import Dataset, Reserve, Split

AMENDED = "amended.json"
"""In the checkpoint's folder: the inputs of the latest `--resume` that changed any."""


@dataclass(frozen=True)
class StoredSplit:
    digest: str
    predates_fair_games: bool
    """Format 1 runs without checksums let a table's test rows be non-members. So they may have
    held back fewer training rows than are now held back, and too few for some attack."""
    reserve: Reserve | None = None
    """What the attacks that it began with had held back."""

    @staticmethod
    def of(folder: Path) -> "StoredSplit | None":
        """None if the folder holds no run, or a damaged one, which opening it will report."""
        try:
            inputs = json.loads((folder / "checkpoint" / "inputs.json").read_bytes())
            reserve = Reserve(**inputs["reserve"]) if "reserve" in inputs else None
            return StoredSplit(inputs["data"]["split"], "checksum" not in inputs, reserve)
        except (OSError, ValueError, LookupError, TypeError):
            return None


def split_digest(dataset: Dataset, split: Split) -> str:
    dealt = hashlib.sha256()
    for rows in (
        *split.rows,
        split.spare,
        dataset.test_rows,
        dataset.owner,
        dataset.person,
    ):
        dealt.update(b"|" if rows is None else np.asarray(rows, dtype="<i8").tobytes() + b"|")
    return dealt.hexdigest()
