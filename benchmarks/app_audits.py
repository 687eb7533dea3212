"""Audit the tests' correct apps on many seeds: false alarms, the error in ε, and the time.

python benchmarks/app_audits.py [--seeds 20] [--first-seed 1000] [--attacks]
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import fedpriv

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "apps"))


def main() -> None:
    from cases import CORRECT, options_of, reference
    from small_apps import write_app

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--attacks", action="store_true")
    given = parser.parse_args()
    for name, case in CORRECT.items():
        options, expected = options_of(case), reference(*case.spent)
        legacy, upheld, errors, started = options.pop("legacy", False), 0, [], time.monotonic()
        with tempfile.TemporaryDirectory() as scratch:
            app = write_app(Path(scratch) / "app", case.training, *case.edits, legacy=legacy)
            for seed in range(given.first_seed, given.first_seed + given.seeds):
                out = Path(scratch) / str(seed)
                results = fedpriv.audit(app, seed=seed, out=out, attacks=given.attacks, **options)
                upheld += results.passed
                errors.append(abs((results.observed_epsilon or 0) / expected - 1))
                for check in results.checks:
                    if check.status != "passed":
                        print(f"{name}, seed {seed}: {check.name}: {check.cause}")
        seconds = (time.monotonic() - started) / given.seeds
        print(
            f"{name}: upheld on {upheld} of {given.seeds} seeds; ε within {max(errors):.2%} of "
            f"dp-accounting; {seconds:.1f} s an audit",
            flush=True,
        )


if __name__ == "__main__":
    main()
