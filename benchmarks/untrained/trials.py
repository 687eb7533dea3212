"""Run every attack that fits on one random federation."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import fedpriv
from fedpriv.errors import InputError
from fedpriv.results import AttackResult
from untrained import texts
from untrained.federations import draw

_PROBES = Path(__file__).with_name("probes.py")


@dataclass(frozen=True)
class Trial:
    data: str
    partition: str
    persons: bool
    attack: str
    verdict: str
    """Also `refused`, where the scenario leaves the attack too few unseen records."""
    deviation: float | None = None
    """The score's distance from chance in standard errors, where it should centre on chance."""


def attacks_for(partition: str) -> list[dict]:
    def probe(name: str, label: str, method: str | None = None, **keys: object) -> dict:
        factory = f"{_PROBES}:{name}"
        return {"factory": factory, "id": label, "observer": "server", "method": method, **keys}

    attacks = [
        *(probe("Features", f"membership-{each}", each) for each in ("trait", "visit", "oddness")),
        probe("Features", "membership-all-victims", "trait", victim="all"),
        {"name": "membership", "method": "loss", "observer": "public"},
        {"name": "attribute", "id": "attribute", "observer": "public", "column": 0},
        probe("Prototypes", "reconstruction"),
        probe("Sizes", "property"),
        {"name": "audit", "id": "input-audit", "method": "input", "observer": "public"},
    ]
    if partition == "by_owner":
        methods = ("trait", "oddness", "spread")
        attacks += [probe("OwnerFeatures", f"participation-{each}", each) for each in methods]
        attacks.append(probe("Position", "reidentification"))
    return attacks


def play(
    seed: int, data: str, partition: str, *, persons: bool, only: str = "", records: int = 0
) -> list[Trial]:
    """`only` is a pattern for the ids of the attacks to run."""
    attacks = [each for each in attacks_for(partition) if re.match(only, _id(each))]
    with tempfile.TemporaryDirectory() as name:
        scenario = draw(Path(name), seed, data, partition, persons=persons, records=records)
        return _run(scenario, attacks, Path(name), (data, partition, persons))


def play_texts(model: Path, seed: int, task: str, partition: str, persons: bool) -> list[Trial]:
    """`model` is the folder of `texts.save_model`."""
    with tempfile.TemporaryDirectory() as name:
        scenario = texts.draw(Path(name), model, seed, task, partition, persons)
        return _run(scenario, texts.attacks_for(partition), Path(name), (task, partition, persons))


def _run(
    scenario: dict, attacks: list[dict], folder: Path, kind: tuple[str, str, bool]
) -> list[Trial]:
    trials = []
    while attacks:
        try:
            results = fedpriv.simulate(
                scenario | {"attacks": attacks}, out=folder / "run", workers=1, report=False
            )
        except InputError as error:
            if not (found := re.match(r"attacks\.(\d+)", str(error))):
                raise
            trials.append(Trial(*kind, _id(attacks.pop(int(found[1]))), "refused"))
            continue
        return trials + [Trial(*kind, r.id, r.verdict, _deviation(r)) for r in results.attacks]
    return trials


def _id(attack: dict) -> str:
    return attack.get("id") or f"{attack['name']}-{attack['method']}"


def _deviation(result: AttackResult) -> float | None:
    # The worst of several victims lies above chance by design.
    is_worst = result.id.endswith("all-victims") and result.victim is not None
    if result.metric not in ("auc", "gain") or result.score is None or is_worst:
        return None
    end = result.interval[0 if result.score > result.chance else 1]
    return 1.96 * (result.score - result.chance) / abs(result.score - end)
