"""How close the audits come to the proved ε: the table of docs/audit.md.

Usage: python benchmarks/audit.py [SEEDS]
"""

import statistics
import sys
import tempfile
from collections import defaultdict

import fedpriv

FIRST_SEED = 100
RUNS = {
    "A": ("audit_record", ["attacks=[{name: audit, observer: server, canaries: 20000}]"]),
    "B": (
        "audit_record",
        [
            "rounds=100",
            "evaluate_every=100",
            "training={batch_size: 50, learning_rate: 0.2}",
            "privacy={delta: 1e-5, dp_sgd: {target_epsilon: 8}}",
            "attacks=[{name: audit, observer: server}, "
            "{name: audit, observer: public, method: gradient}, {name: audit, observer: public}]",
        ],
    ),
    "C": ("audit_participant", ["evaluate_every=40"]),
    "D": (
        "audit_participant",
        [
            "rounds=4",
            "strategy.fraction=1",
            "privacy.client_dp.noise_at=client",
            "attacks.0.observer=server",
        ],
    ),
}


def main(seeds: int) -> None:
    for name, (scenario, overrides) in RUNS.items():
        found = defaultdict(list)
        for seed in range(FIRST_SEED, FIRST_SEED + seeds):
            with tempfile.TemporaryDirectory() as folder:
                changes = [*overrides, f"seed={seed}"]
                results = fedpriv.simulate(scenario, overrides=changes, out=folder, report=False)
            for attack in results.attacks:
                found[f"{name}, {attack.observer}, {attack.method}"].append(attack.metrics)
        for title, runs in found.items():
            median = {key: statistics.median(run[key] or 0 for run in runs) for key in runs[0]}
            lowers = [run["epsilon_lower"] for run in runs]
            print(
                f"| {title} | {median['epsilon_proved']:.3g} | {median['epsilon_lower']:.2f} "
                f"({min(lowers):.2f} to {max(lowers):.2f}) "
                f"| {median['epsilon_lower'] / median['epsilon_proved']:.0%} "
                f"| {median['epsilon_lower_gaussian']:.2f} | {median['epsilon_estimate']:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 15)
