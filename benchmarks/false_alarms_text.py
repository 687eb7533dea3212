"""How often untrained models seem to leak on utterances from `mrda`, for docs/text.md.

    python benchmarks/false_alarms_text.py [SEEDS] [FIRST_SEED]

Each seed draws one federation for each task and partition, with and without persons.
Exits with 1 if some kind's rate of `leaks` is above 5% by more than luck explains.
"""

import itertools
import sys
import tempfile
from pathlib import Path

from false_alarms import report
from untrained.texts import TASKS, save_model
from untrained.trials import play_texts


def main(seeds: int = 6, first_seed: int = 1000) -> int:
    dealt = [*itertools.product(TASKS, ("iid", "by_owner")), ("classification", "dirichlet")]
    kinds = [(*each, persons) for each in dealt for persons in (False, True)] * seeds
    with tempfile.TemporaryDirectory() as model:
        save_model(Path(model))
        numbered = enumerate(kinds, start=first_seed)
        federations = [play_texts(Path(model), seed, *kind) for seed, kind in numbered]
    return 0 if report(federations) else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
