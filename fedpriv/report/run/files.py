"""Read the files that an attack left in a run's folder."""

import csv
import json
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from fedpriv.results import AttackResult


@dataclass(frozen=True)
class AttackFiles:
    """A file that is missing or damaged reads as None, so the rest of a report still stands."""

    attack: AttackResult
    folder: Path

    def path(self, key: str) -> Path | None:
        """Only inside the folder: a results file from elsewhere cannot pull in other files."""
        name = self.attack.files.get(key, "\0")
        if "\0" in name:
            return None
        path = (self.folder / name).resolve()
        return path if path.is_relative_to(self.folder.resolve()) and path.is_file() else None

    def array(self, key: str) -> np.ndarray | None:
        path = self.path(key)
        if path is None or path.suffix != ".npy":
            return None
        try:
            array = np.load(path, mmap_mode="r", allow_pickle=False)
        except (OSError, ValueError, EOFError):
            return None
        return array if array.ndim >= 2 and array.size and array.dtype.kind in "fiub" else None

    def images(self, key: str) -> np.ndarray | None:
        array = self.array(key)
        return array if array is not None and array.ndim == 4 else None

    def table(self, key: str, rows: int | None = None) -> dict[str, list[str]] | None:
        path = self.path(key)
        if path is None or path.suffix != ".csv":
            return None
        try:
            with path.open(newline="", encoding="utf-8") as file:
                lines = islice(csv.reader(file), None if rows is None else rows + 1)
                columns = {name: cells for name, *cells in zip(*lines, strict=True)}
        except (OSError, ValueError, csv.Error):
            return None
        return columns if any(columns.values()) else None

    def items(self, key: str) -> list[object]:
        """A JSON list. It is empty where the file cannot be read."""
        path = self.path(key)
        if path is None or path.suffix != ".json":
            return []
        try:
            found = json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError):
            return []
        return found if isinstance(found, list) else []

    def numbers(self, key: str, *names: str) -> np.ndarray | None:
        """The named columns of a table, one in each row of the result."""
        table = self.table(key) or {}
        try:
            return np.array([table[name] for name in names], dtype=float)
        except (KeyError, ValueError):
            return None
