"""Federated linear models against pooled ones from scikit-learn and lifelines, for docs/tasks.md.

    python benchmarks/outcomes.py [SEEDS] [FIRST_SEED]

Exits with 1 if a federated model is more than 0.03 below a pooled one.
"""

import sys
import tempfile
from dataclasses import astuple, dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter, datasets
from lifelines.utils import concordance_index
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

import fedpriv
from fedpriv.data.named import published
from fedpriv.data.named.download import fetch
from fedpriv.experiments.from_scenario import prepare
from fedpriv.experiments.predicting import predict

MOST_GAP = 0.03
TABLES = {"gbsg2": ("time", "cens"), "rossi": ("week", "arrest")}


@dataclass(frozen=True)
class Comparison:
    reported: float
    """The metric that the run reports."""
    recomputed: float
    """The other library's metric, from the run's predictions and the file's own outcomes."""
    pooled: float
    """That of the other library's model, fitted to the file's rows that the clients hold."""
    pooled_on_encoded: float | None = None
    """The same on the features as fedpriv encodes them, with extreme values clipped."""


def parkinsons(folder: Path, seed: int) -> Comparison:
    frame = pd.read_csv(BytesIO(fetch(published.PARKINSONS)))
    scenario = fedpriv.load_scenario("parkinsons", {"seed": seed, "attacks": []})
    reported, said, train, test = _run(scenario, frame, folder)
    assert not set(train["subject#"]) & set(test["subject#"])
    features = frame.columns.drop(["subject#", "motor_UPDRS", "total_UPDRS"])
    pooled = LinearRegression().fit(train[features], train.total_UPDRS)
    x = prepare(scenario).experiment.dataset.records.x.astype(np.float64)
    encoded = LinearRegression().fit(x[train.index], train.total_UPDRS)
    return Comparison(
        reported,
        r2_score(test.total_UPDRS, said.total_UPDRS),
        pooled.score(test[features], test.total_UPDRS),
        encoded.score(x[test.index], test.total_UPDRS),
    )


def survival(folder: Path, seed: int, table: str) -> Comparison:
    """A table's test split goes by its rows' order, so each seed shuffles them."""
    time, event = TABLES[table]
    frame = getattr(datasets, f"load_{table}")().sample(frac=1, random_state=seed)
    frame.to_csv(folder / "table.csv", index=False)
    data = {"path": str(folder / "table.csv"), "task": "survival", "label": time, "event": event}
    scenario = {
        "seed": seed,
        "rounds": 40,
        "data": data | {"test_fraction": 0.3},
        "partition": {"clients": 4},
        "model": {"name": "linear"},
        "training": {"learning_rate": 0.2, "batch_size": 64},
    }
    frame = pd.get_dummies(frame, drop_first=True, dtype=float)
    reported, said, train, test = _run(fedpriv.load_scenario(scenario), frame, folder)
    pooled = CoxPHFitter().fit(train, time, event)
    return Comparison(
        reported,
        concordance_index(test[time], -said.risk, test[event]),
        pooled.score(test, "concordance_index"),
    )


def _run(
    scenario: fedpriv.Scenario, frame: pd.DataFrame, folder: Path
) -> tuple[float, pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The run's metric, its predictions for the test rows, and the training and test rows."""
    results = fedpriv.simulate(scenario, out=folder / "run", workers=1, report=False)
    said = pd.DataFrame(predict(results.folder)).query("is_test")
    held = np.concatenate(prepare(scenario).experiment.split.rows)
    return results.utility.value, said, frame.iloc[held], frame.iloc[said.record]


def main(seeds: int = 10, first_seed: int = 100) -> int:
    print("| data | federated | pooled | mean difference | least and most | metrics differ by |")
    print("|---|---|---|---|---|---|")
    passed = True
    for name in ("parkinsons", *TABLES):
        found = []
        for seed in range(first_seed, first_seed + seeds):
            with tempfile.TemporaryDirectory() as made:
                place = Path(made), seed
                each = survival(*place, name) if name in TABLES else parkinsons(*place)
            found.append(astuple(each))
        reported, recomputed, raw, encoded = np.array(found, dtype=float).T
        for label, pooled in ((f"`{name}`", raw), (f"`{name}`, encoded", encoded)):
            gaps = reported - pooled
            if np.isnan(gaps).all():
                continue
            print(
                f"| {label} | {reported.mean():.3f} | {pooled.mean():.3f} | {gaps.mean():+.3f} | "
                f"{gaps.min():+.3f} to {gaps.max():+.3f} | {abs(reported - recomputed).max():.0e} |"
            )
            passed &= gaps.min() >= -MOST_GAP
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
