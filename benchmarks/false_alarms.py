"""How often untrained models seem to leak, for docs/fair-games.md.

    python benchmarks/false_alarms.py [SEEDS] [FIRST_SEED]

Each seed draws one federation for every kind of data and partition, with and without persons.
Exits with 1 if some kind's rate of `leaks` is above 5% by more than luck explains.
"""

import itertools
import sys
from collections import defaultdict

import numpy as np
from scipy import stats
from untrained.federations import DATA, PARTITIONS
from untrained.trials import Trial, play

from fedpriv.cores import parallel_map

LEVEL = 0.05


def interval(groups: list[list[Trial]], confidence: float) -> tuple[float, float]:
    """Clopper and Pearson's, on the number of independent trials that these are worth.

    Each group holds one federation's trials, which share their candidates (Korn and Graubard).
    """
    alarms = np.array([sum(each.verdict == "leaks" for each in group) for group in groups])
    sizes = np.array([len(group) for group in groups])
    rate, total = alarms.sum() / sizes.sum(), sizes.sum()
    variance = np.square(alarms - rate * sizes).sum() / total**2
    worth = min(total, rate * (1 - rate) / variance) if variance else total
    tail, hits = (1 - confidence) / 2, rate * worth
    low = stats.beta.ppf(tail, hits, worth - hits + 1) if hits else 0.0
    return low, stats.beta.isf(tail, hits + 1, worth - hits) if rate < 1 else 1.0


def report(federations: list[list[Trial]]) -> bool:
    """Print a table, and say whether every kind keeps to the level."""
    kinds = defaultdict(lambda: defaultdict(list))
    for heading in ("data", "partition", "persons", "attack", "all"):
        for number, trials in enumerate(federations):
            for trial in trials:
                kinds[heading, getattr(trial, heading, "")][number].append(trial)
    print("| by | kind | games | refused | leaks | 95% interval | mean deviation |")
    print("|---|---|---|---|---|---|---|")
    passed = True
    for (heading, kind), found in kinds.items():
        groups = [[each for each in own if each.verdict != "refused"] for own in found.values()]
        trials = [each for group in groups for each in group]
        refused = sum(map(len, found.values())) - len(trials)
        rate = np.mean([each.verdict == "leaks" for each in trials])
        low, high = interval(groups, 0.95)
        deviations = [each.deviation for each in trials if each.deviation is not None]
        mean = f"{np.mean(deviations):+.2f}" if deviations else ""
        print(
            f"| {heading} | {kind} | {len(trials):,} | {refused} | {rate:.1%} | "
            f"{low:.1%} to {high:.1%} | {mean} |"
        )
        passed &= interval(groups, 1 - 0.05 / len(kinds))[0] <= LEVEL
    return passed


def main(seeds: int = 10, first_seed: int = 1000) -> int:
    kinds = list(itertools.product(DATA, PARTITIONS, (False, True))) * seeds
    federations = parallel_map(
        lambda each: play(each[0], each[1][0], each[1][1], persons=each[1][2]),
        enumerate(kinds, start=first_seed),
    )
    return 0 if report(federations) else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
