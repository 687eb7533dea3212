"""Draw data and a partition at random, and write a scenario in which nothing is learnt.

The first feature is a trait that goes with all that a partition could select by: a person's
classes, number of records and moves between owners, and the owner's size. The second is the
record's place among its person's records.
"""

from pathlib import Path

import numpy as np
import pandas as pd

DATA = ("table", "rare values", "wide table", "arrays", "own test split", "images")
PARTITIONS = ("iid", "dirichlet", "by_label", "by_owner", "sites")


def draw(
    folder: Path, seed: int, data: str, partition: str, *, persons: bool, records: int = 0
) -> dict:
    """A scenario without attacks, with its files in `folder`."""
    stream = np.random.default_rng(
        [seed, DATA.index(data), PARTITIONS.index(partition), int(persons)]
    )
    records = records or int(stream.integers(1200, 3000))
    classes = int(stream.integers(2, 6))
    owners = int(stream.integers(2, 5) if partition == "sites" else stream.integers(30, 60))
    rows = _rows(stream, records, classes, owners, persons)
    keys: dict = {"person": "person"} if persons else {}
    if persons and stream.random() < 0.3:
        keys["max_records_per_person"] = int(stream.integers(1, 4))
    is_table = data in DATA[:3]
    write = _write_table if is_table else _write_arrays
    rows = _with_columns(rows, data, stream) if is_table else rows
    if partition == "sites":
        keys["clients"] = {
            f"site{owner}": write(folder / f"site{owner}", part.drop(columns="owner"), data, stream)
            for owner, part in rows.groupby("owner")
        }
    else:
        keys |= {"path": write(folder / "all", rows, data, stream), "owner": "owner"}
    kept = rows.groupby("person").head(keys.get("max_records_per_person", records))
    return {
        "seed": seed,
        "rounds": 1,
        "data": keys | ({"label": "y"} if is_table else {}),
        "partition": _partition(stream, partition, kept, classes, owners),
        "model": {"name": "logistic"},
        "training": {"learning_rate": 0.0, "steps": 1},
    }


def _rows(
    stream: np.random.Generator, records: int, classes: int, owners: int, persons: bool
) -> pd.DataFrame:
    size = stream.uniform(-1, 1, owners)
    home = stream.choice(owners, records, p=np.exp(size) / np.exp(size).sum())
    trait = size[home] + stream.normal(size=records)
    visits = 1 + stream.binomial(6, 1 / (1 + np.exp(1 - trait))) * persons
    person = np.repeat(np.arange(records), visits)[:records]
    moves = persons & (stream.random(records) < 0.3 * (trait[person] > 0.5))
    risk = trait[person] + stream.normal(size=records)
    return pd.DataFrame(
        {
            "trait": trait[person] + 0.3 * stream.normal(size=records),
            "visit": np.arange(records) - person.searchsorted(person) + stream.random(records),
            "y": np.quantile(risk, np.arange(1, classes) / classes).searchsorted(risk),
            "owner": np.where(moves, stream.integers(owners, size=records), home[person]),
            "person": person,
        }
    )


def _with_columns(rows: pd.DataFrame, data: str, stream: np.random.Generator) -> pd.DataFrame:
    count = len(rows)
    columns: dict = {"kind": np.char.add("k", stream.integers(4, size=count).astype(str))}
    if data == "rare values":
        for number in range(stream.integers(1, 4)):
            values = int(stream.integers(count // 15, count // 4))
            codes = np.minimum(stream.exponential(values / 2, count).astype(int), values)
            columns[f"place{number}"] = np.char.add("p", codes.astype(str))
    if data == "wide table":
        width = int(stream.integers(60, 120))
        columns |= {f"assay{number}": stream.standard_t(3, count) for number in range(width)}
    return pd.concat([rows, pd.DataFrame(columns)], axis=1).round(3)


def _write_table(path: Path, rows: pd.DataFrame, data: str, stream: np.random.Generator) -> str:
    if rows.person.is_unique and rows.visit.max() <= 1:
        rows = rows.drop(columns="person")
    rows.to_csv(path.with_suffix(".csv"), index=False)
    return str(path.with_suffix(".csv"))


def _write_arrays(path: Path, rows: pd.DataFrame, data: str, stream: np.random.Generator) -> str:
    x = np.column_stack([rows.trait, rows.visit, stream.normal(size=(len(rows), 62))])
    arrays = {name: rows[name].to_numpy() for name in ("y", "owner", "person") if name in rows}
    if data == "images":
        arrays["x"] = (128 + 16 * x).clip(0, 255).astype(np.uint8).reshape(-1, 8, 8)
    else:
        arrays["x"] = x[:, :6].astype(np.float32)
    if data == "own test split":
        # These test records are from another population, so they must never be non-members.
        tested = (rows.person % 5 == 0).to_numpy()
        arrays["x"][tested] += 1
        arrays = {
            f"{name}_{part}": values[chosen]
            for name, values in arrays.items()
            for part, chosen in (("train", ~tested), ("test", tested))
        }
    np.savez(path.with_suffix(".npz"), **arrays)
    return str(path.with_suffix(".npz"))


def _partition(
    stream: np.random.Generator, kind: str, rows: pd.DataFrame, classes: int, owners: int
) -> dict:
    """Half of the time the clients' sizes are given, and a little over half is dealt."""
    clients = int(stream.choice([2, 3, 5, 20]))
    keys: dict = {"kind": kind, "clients": clients}
    size = 0.45 * len(rows) / clients
    if kind == "dirichlet":
        keys["alpha"] = float(stream.choice([0.1, 0.5, 2.0]))
    elif kind == "by_label":
        clients = int(stream.integers(2, classes + 1))
        labels = [part.tolist() for part in np.array_split(stream.permutation(classes), clients)]
        if stream.random() < 0.5:
            labels[0].append(labels[1][0])
        keys, size = {"kind": kind, "labels": labels}, 0.3 * rows.y.value_counts().min()
    elif kind == "by_owner":
        keys["clients"], size = owners // 3, 0.4 * rows.owner.value_counts().median()
    elif kind == "sites":
        keys, size = {}, 0.45 * rows.owner.value_counts().min()
    if stream.random() < 0.5:
        keys["records_per_client"] = max(int(size), 2)
    return keys
