"""What a server that picks the weights gets: the figures in docs/malicious-server.md.

python benchmarks/malicious_server.py [--seeds 3] [--first-seed 1000] [CASE ...]

Exits with 1 if a mean misses its target, or a score exceeds its bound.
"""

import argparse
import sys
import tempfile
import time
from dataclasses import dataclass
from statistics import mean
from typing import Any

import fedpriv
from fedpriv.results import AttackResult

SECURE = {"secure_aggregation": True}
DP_SGD = {"dp_sgd": {"clip_norm": 1.0, "target_epsilon": 8}}
SERVER_NOISE = {"client_dp": {"clip_norm": 0.3, "target_epsilon": 8, "noise_at": "server"}}
IMPRINT = {"name": "gradient_leakage", "method": "imprint", "observer": "server", "victim": 0}
PASSIVE = {"name": "membership", "observer": "server", "victim": 0}
ACTIVE = PASSIVE | {"method": "active", "isolate": True}
ISOLATE = IMPRINT | {"isolate": True}


@dataclass(frozen=True, kw_only=True)
class Case:
    attack: dict[str, Any]
    rounds: int
    clients: int
    records: int
    batch: int
    privacy: dict[str, Any] | None = None
    data: str = "mnist"
    model: str = "shokri_mlp"
    least: float = 0.0
    most: float = 1.0
    """The target for the mean score."""

    def play(self, seed: int) -> AttackResult:
        scenario = {
            "seed": seed,
            "rounds": self.rounds,
            "data": {"name": self.data},
            "partition": {"clients": self.clients, "records_per_client": self.records},
            "model": {"name": self.model},
            "training": {"learning_rate": 0.05, "batch_size": self.batch},
            "privacy": self.privacy or {},
            "attacks": [self.attack],
        }
        with tempfile.TemporaryDirectory() as folder:
            results = fedpriv.simulate(scenario, out=f"{folder}/run", workers=1, report=False)
        return results.attacks[0]


BATCH: dict[str, Any] = {"attack": IMPRINT, "rounds": 5, "clients": 2, "records": 64, "batch": 64}
SUM = BATCH | {"attack": IMPRINT | {"victim": "all"}, "privacy": SECURE}
SUM |= {"rounds": 40, "clients": 10, "records": 100, "batch": 100}
ISOLATED = SUM | {"attack": ISOLATE, "rounds": 10, "clients": 100, "batch": 20}
CHECKED = ISOLATED | {"clients": 10, "privacy": SECURE | {"same_model_check": True}}
MEMBERS = ISOLATED | {"attack": ACTIVE, "rounds": 3, "records": 500, "batch": 64}
CASES = {
    "one-round": Case(**BATCH | {"rounds": 1}),
    "batch": Case(**BATCH, least=0.95),
    "sum": Case(**SUM, least=0.9),
    "isolated": Case(**ISOLATED, least=0.85),
    "same-model-check": Case(**CHECKED),
    "same-model-check-40": Case(**CHECKED | {"rounds": 40}),
    "colluders": Case(**CHECKED | {"attack": IMPRINT | {"attacker": list(range(1, 10))}}),
    "adult-batch": Case(**BATCH, data="adult"),
    "adult-sum": Case(**SUM, data="adult"),
    "adult-isolated": Case(**ISOLATED, data="adult"),
    "cnn-batch": Case(**BATCH, model="shokri_cnn"),
    "cnn-sum": Case(**SUM, model="shokri_cnn"),
    "cnn-isolated": Case(**ISOLATED | {"clients": 10}, model="shokri_cnn"),
    "server-noise": Case(
        **ISOLATED | {"clients": 10, "privacy": SECURE | SERVER_NOISE}, least=0.85
    ),
    "dp-sgd": Case(**ISOLATED | {"clients": 2, "privacy": DP_SGD}, most=0),
    "passive": Case(**MEMBERS | {"attack": PASSIVE}, most=0.6),
    "active": Case(**MEMBERS, least=0.95),
    "active-same-model-check": Case(**MEMBERS | {"clients": 10, "privacy": CHECKED["privacy"]}),
    "active-server-noise": Case(**MEMBERS | {"clients": 10, "privacy": SECURE | SERVER_NOISE}),
    "active-dp-sgd": Case(**MEMBERS | {"clients": 2, "privacy": DP_SGD}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=1000)
    given, missed = parser.parse_args(), False
    if unknown := set(given.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    for name in given.cases or CASES:
        case, started = CASES[name], time.process_time()
        results = [case.play(given.first_seed + each) for each in range(given.seeds)]
        # For copies, the share before the judge's allowance for chance.
        scores = [each.metrics.get("recovered", each.score) for each in results]
        if None in scores:
            sys.exit(f"{name}: the attack failed. {results[scores.index(None)].summary}")
        bounded = [each for each in results if each.bound is not None]
        met = case.least <= mean(scores) <= case.most and all(e.score <= e.bound for e in bounded)
        missed |= not met
        print(
            f"{name:24} {mean(scores):.3f} ({', '.join(f'{each:.3f}' for each in scores)})",
            *sorted({each.verdict for each in results}),
            f"bound {min(each.bound for each in bounded):.3f}" if bounded else "no bound",
            f"{(time.process_time() - started) / given.seeds:.0f} CPU-s a seed",
            "" if met else "MISSED",
            flush=True,
        )
    sys.exit(missed)


if __name__ == "__main__":
    main()
