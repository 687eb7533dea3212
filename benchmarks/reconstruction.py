"""Measure the reconstruction attacks for docs/attacks.md: python benchmarks/reconstruction.py TABLE

The `faces` table needs the ORL faces, and `photographs` the path of an .npz file of images.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import fedpriv

FIRST_SEED = 100


def simulate(scenario, seed, overrides):
    with tempfile.TemporaryDirectory() as folder:
        settings = {"seed": FIRST_SEED + seed, **overrides}
        out = Path(folder) / "run"
        return fedpriv.simulate(scenario, overrides=settings, out=out, report=False).attacks


def gan(title, overrides, *, scenario="mnist_2party", seed=0, **options):
    attacks = [{"name": "gan", "target_class": 3, **options}]
    shown, record = simulate(scenario, seed, {"attacks": attacks, **overrides})
    figures = shown.metrics
    print(
        f"{title}: {shown.verdict}, accepted {shown.score:.2f} (chance {shown.chance:.2f}), "
        f"correlation {figures['correlation']:.3f}, accuracy {figures['accuracy_under_attack']:.2f}"
        f" (cost {figures['accuracy_cost']:.2f}); record: {record.verdict}, AUC {record.score:.2f} "
        f"{np.round(record.interval, 2)}, nearest {record.metrics['psnr']:.0f} dB",
        flush=True,
    )


def classes():
    for seed in range(10):
        gan(f"digit {seed % 5}", {}, seed=seed, target_class=seed % 5)


def defences():
    fedavg = {"strategy": {"name": "fedavg"}, "privacy.selective": None}
    sparse = {"select": "sparse_vector", "upload_fraction": 0.1}
    settings = {
        "as bundled": {},
        "fedavg": fedavg,
        "fedavg, 20 iid clients": fedavg
        | {"partition": {"kind": "iid", "clients": 20, "labels": None, "records_per_client": 150}},
        **{f"dp_sgd {e}": fedavg | {"privacy.dp_sgd.target_epsilon": e} for e in (8, 1, 0.25)},
        **{
            f"sparse_vector {e}": {"privacy.selective": sparse | {"epsilon_per_parameter": e}}
            for e in (10, 1, 0.01)
        },
    }
    for title, overrides in settings.items():
        for tripwire in (True, False):
            gan(f"{title}, tripwire {tripwire}", overrides, tripwire=tripwire)


def records():
    for count in (1, 10, 300):
        gan(f"{count} records", {"partition.records_per_client": 1700}, victim_records=count)


def faces():
    for seed in range(3):
        person = f"s{6 * seed + 2}"
        gan(person, {}, scenario="faces_gan", seed=seed, target_class=person)


def leakage(title, runs, batch, overrides, **options):
    sizes = {"partition.records_per_client": batch, "training.batch_size": batch}
    settings = {"attacks": [{"name": "gradient_leakage", **options}], **sizes, **overrides}
    results = [simulate("pixels_in_gradients", seed, settings)[0] for seed in range(runs)]
    psnr, ink, labels = (
        np.array([result.metrics[name] for result in results])
        for name in ("psnr", "exact_ink", "label_accuracy")
    )
    print(
        f"{title}: all recovered in {sum(result.score == 1 for result in results)} of {runs}, "
        f"share {np.mean([result.score for result in results]):.2f}, PSNR median "
        f"{np.median(psnr):.1f} least {psnr.min():.1f}, exact ink mean {ink.mean():.3f} "
        f"least {ink.min():.3f}, labels {labels.mean():.2f}",
        flush=True,
    )


def analytic():
    leakage("one digit", 20, 1, {})
    for fraction in (0.1, 0.01):
        leakage(f"largest {fraction}", 20, 1, {"privacy.selective.upload_fraction": fraction})
    leakage("dp_sgd 1", 20, 1, {"privacy.dp_sgd.target_epsilon": 1})
    leakage("batch of 8", 50, 8, {})
    leakage("batch of 16", 10, 16, {})


def digits():
    leakage("digits", 16, 1, {"model.name": "shokri_cnn"}, method="inversion")


def photographs(path):
    overrides = {"model.name": "shokri_cnn", "data": {"path": str(Path(path).resolve())}}
    leakage("photographs", 16, 1, overrides, method="inversion")


def false_alarms():
    """Nobody holds the class; or the updates are drowned in noise."""
    verdicts = Counter()
    for seed in range(100):
        target = seed % 5
        labels = [[digit for digit in range(5) if digit != target], [5, 6, 7, 8, 9]]
        attack = {"name": "gan", "target_class": target, "tripwire": seed % 2 == 0}
        overrides = {
            "rounds": 5,
            "partition": {"labels": labels, "records_per_client": 200},
            "training.learning_rate": 0.1,
            "privacy.dp_sgd": {"noise_multiplier": 1.0} if seed % 4 < 2 else None,
            "attacks": [attack],
        }
        verdicts["gan", simulate("mnist_2party", seed, overrides)[0].verdict] += 1
        drowned = {
            "privacy.dp_sgd.noise_multiplier": 1000,
            "attacks": [{"name": "gradient_leakage"}],
        }
        verdicts["gradient_leakage", simulate("pixels_in_gradients", seed, drowned)[0].verdict] += 1
    print(dict(verdicts))


if __name__ == "__main__":
    tables = (classes, defences, records, faces, analytic, digits, photographs, false_alarms)
    by_name = {table.__name__: table for table in tables}
    if len(sys.argv) < 2 or sys.argv[1] not in by_name:
        sys.exit(f"Name a table: {', '.join(by_name)}.")
    by_name[sys.argv[1]](*sys.argv[2:])
