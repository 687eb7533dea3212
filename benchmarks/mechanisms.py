"""The accuracy of each mechanism on the cross-device job: the table of docs/privacy.md.

Usage: python benchmarks/mechanisms.py [SEEDS] [RUN ...]

Every run keeps the job's model, learning rate and rounds. None was tuned on these seeds.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import fedpriv
from fedpriv.accounting import format_epsilon

FIRST_SEED = 100
JOB = Path(__file__).parent / "jobs/cross_device.yaml"
APART = {"strategy.min_separation": 10}
SECURE = {"privacy.secure_aggregation": True}
RUNS = {
    "independent": ({"target_epsilon": 8}, APART),
    "correlated": ({"target_epsilon": 8, "correlated": True}, APART),
    "server": ({"noise_multiplier": 1}, {}),
    "distributed": ({"noise_multiplier": 1, "noise_at": "distributed"}, SECURE),
    "large clip": ({"noise_multiplier": 1, "clip_norm": 10}, {}),
    "adaptive": ({"noise_multiplier": 1, "clip_norm": 10, "adaptive": True}, {}),
}
PAIRS = [("correlated", "independent"), ("distributed", "server"), ("adaptive", "large clip")]


def simulate(name: str, seed: int) -> fedpriv.Results:
    client_dp, others = RUNS[name]
    overrides = {"seed": seed, "evaluate_every": 100, "privacy.client_dp": client_dp, **others}
    with tempfile.TemporaryDirectory() as folder:
        return fedpriv.simulate(JOB, overrides=overrides, out=folder, workers=1, report=False)


def main(seeds: int, names: list[str]) -> None:
    accuracies: dict[str, list[float]] = {}
    for name in names:
        runs = [simulate(name, seed) for seed in range(FIRST_SEED, FIRST_SEED + seeds)]
        found = accuracies[name] = [each.rounds[-1].utility for each in runs]
        proved = [each.privacy.guarantee("participant", "participant").epsilon for each in runs]
        print(
            f"| {name} | {runs[0].privacy.clients[0].noise_multiplier:.3g} "
            f"| {format_epsilon(max(proved))} "
            f"| {statistics.mean(found):.3f} ({min(found):.3f} to {max(found):.3f}) |",
            flush=True,
        )
    for first, second in PAIRS:
        if seeds > 1 and {first, second} <= accuracies.keys():
            gains = [a - b for a, b in zip(accuracies[first], accuracies[second], strict=True)]
            error = statistics.stdev(gains) / seeds**0.5
            print(f"{first} - {second}: {statistics.mean(gains):+.4f}, standard error {error:.4f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5, sys.argv[2:] or list(RUNS))
