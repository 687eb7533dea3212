"""What a person's ε of 3 costs in predicting readmission: the figures of docs/persons.md.

Usage: python benchmarks/readmission.py diabetic_data.csv [SEEDS] [HALF]

The file is that of UCI's "Diabetes 130-US hospitals". It names no hospital, so five specialties
stand in for sites. The settings were tuned on half 0 of the patients, and half 1 is the other.
"""

import csv
import gzip
import statistics
import sys
import tempfile
from pathlib import Path

import fedpriv

FIRST_SEED = 100
SPECIALTIES = (
    "Emergency/Trauma",
    "Family/GeneralPractice",
    "Cardiology",
    "Nephrology",
    "InternalMedicine",
)
DIED_OR_HOSPICE = {"11", "13", "14", "19", "20", "21"}
CODES = ["admission_type_id", "discharge_disposition_id"]
RANGES = {
    "time_in_hospital": [0, 10],
    "num_lab_procedures": [0, 90],
    "num_procedures": [0, 4],
    "num_medications": [0, 30],
    "number_outpatient": [-3, 3],
    "number_diagnoses": [3, 12],
}
OTHERS = "race gender age number_emergency number_inpatient A1Cresult insulin metformin diabetesMed"
COLUMNS = ["patient_nbr", *CODES, *RANGES, *OTHERS.split()]
RUNS = {
    "no defence": {"rounds": 100, "training.learning_rate": 0.5},
    "person": {
        "rounds": 20,
        "training.learning_rate": 2.5,
        "privacy.dp_sgd": {"unit": "person", "clip_norm": 1.0, "target_epsilon": 3},
    },
}


def write_sites(source: Path, folder: Path, half: int) -> dict[str, str]:
    """The stays of half the patients, without those from which nobody is readmitted."""
    with (gzip.open if source.suffix == ".gz" else open)(source, "rt", newline="") as file:
        stays = [
            stay
            for stay in csv.DictReader(file)
            if int(stay["patient_nbr"]) // 9 % 2 == half
            and stay["discharge_disposition_id"] not in DIED_OR_HOSPICE
        ]
    sites = {}
    for specialty in SPECIALTIES:
        name = specialty.partition("/")[0]
        sites[name] = str(folder / f"{name}.csv")
        with Path(sites[name]).open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow([*COLUMNS, "readmitted"])
            table.writerows(
                [*(stay[column] for column in COLUMNS), int(stay["readmitted"] == "<30")]
                for stay in stays
                if stay["medical_specialty"] == specialty
            )
    return sites


def main(source: Path, seeds: int = 20, half: int = 0) -> None:
    with tempfile.TemporaryDirectory() as folder:
        scenario = {
            "evaluate_every": 100,
            "data": {
                "clients": write_sites(source, Path(folder), half),
                "label": "readmitted",
                "person": "patient_nbr",
                "categorical": CODES,
                "ranges": RANGES,
            },
            "model": {"name": "logistic"},
            "training": {"batch_size": 1024, "steps": 5},
            "evaluation": {"metric": "auc"},
        }
        found: dict[str, list[float]] = {name: [] for name in RUNS}
        for seed in range(FIRST_SEED, FIRST_SEED + seeds):
            for name, changes in RUNS.items():
                results = fedpriv.simulate(
                    scenario,
                    overrides=changes | {"seed": seed},
                    out=Path(folder) / f"{name} {seed}",
                    workers=1,
                    report=False,
                )
                assert results.utility is not None and results.utility.value is not None
                found[name].append(results.utility.value)
            print(seed, *(f"{each[-1]:.4f}" for each in found.values()), flush=True)
    found["cost"] = [plain - private for plain, private in zip(*found.values(), strict=True)]
    for name, values in found.items():
        error = statistics.stdev(values) / len(values) ** 0.5
        print(
            f"{name}: AUC {statistics.mean(values):.4f}, standard error {error:.4f}, "
            f"from {min(values):.3f} to {max(values):.3f}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
