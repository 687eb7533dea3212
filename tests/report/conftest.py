"""A saved run with every kind of evidence, made up so that report tests need no training."""

import csv
from pathlib import Path

import numpy as np
import pytest

from fedpriv.accounting import GaussianEvent, Ledger
from fedpriv.results import AttackResult, Results, load_results
from fedpriv.scenario import dump_scenario, load_scenario


def attack(id, level, verdict, metric, score, interval, chance, **more):
    parties = {"observer": "participant", "attacker": 1, "victim": 0, "method": None}
    fields = {"name": id.split("-")[0], "summary": f"What {id} found.", **parties, **more}
    return AttackResult(
        id=id,
        level=level,
        verdict=verdict,
        metric=metric,
        score=score,
        interval=interval,
        chance=chance,
        **fields,
    )


def save_attacks(folder, secret):
    random = np.random.default_rng(0)
    member = np.arange(2000) % 2
    fpr = np.geomspace(1e-4, 1, 50)
    tables = {
        "scores": {"record": range(2000), "member": member, "score": random.normal(member * 0.6)},
        "bound": {"fpr": fpr, "tpr": fpr**0.4},
        "most_exposed": {"record": [7654321, 2], "class": [secret, "b"], "score": [3.14159, 2.0]},
    }
    for name, table in tables.items():
        with (folder / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([table, *zip(*table.values(), strict=True)])
    for name in ("reconstructions", "originals"):
        np.save(folder / f"{name}.npy", random.random((40, 1, 8, 8), dtype=np.float32))
    return [
        attack(
            "gan",
            "class",
            "leaks",
            "accepted",
            0.9,
            (0.8, 0.95),
            0.1,
            summary=f"It drew {secret}.",
            notes=[f"A caveat on {secret}."],
            metrics={"target_class": 731},
            files={name: f"{name}.npy" for name in ("reconstructions", "originals")},
        ),
        attack(
            "membership-loss",
            "record",
            "leaks",
            "auc",
            0.66,
            (0.64, 0.68),
            0.5,
            bound=0.8,
            metrics={"advantage": 0.24, "tpr_at_0.1%_fpr": None},
            files={name: f"{name}.csv" for name in tables},
        ),
        attack(
            "audit",
            "record",
            "leaks",
            "epsilon_lower",
            2.3,
            (2.3, 2.3),
            0.0,
            observer="server",
            attacker=None,
            metrics={"epsilon_estimate": 4.1},
        ),
    ]


@pytest.fixture(scope="session")
def saved_run(tmp_path_factory):
    """Call it for the `Results` of a new folder. `secret` stands wherever the data's names go."""

    def save(*, clients=2, noise=1.0, evidence=True, secret="St Mary", people=None, **changes):
        folder: Path = tmp_path_factory.mktemp("run")
        ledger = Ledger(records=[100] * clients, delta=1e-5, accountant="rdp", people=people)
        events = [GaussianEvent(mechanism="dp_sgd", noise_multiplier=noise)] if noise else []
        for client in range(clients):
            ledger.book(client, events)
        scenario = {
            "seed": 987654,
            "data": {"clients": {secret: f"/data/{secret}.csv"}, "label": secret},
            "model": {"factory": f"/code/{secret}.py:build"},
            "privacy": {"dp_sgd": {"noise_multiplier": noise}},
            "attacks": [{"name": "gan", "victim": secret, "target_class": secret}],
        }
        (folder / "scenario.yaml").write_bytes(dump_scenario(load_scenario(scenario)).encode())
        fields = {
            "name": "study",
            "seed": 987654,
            "parameters": 650,
            "accuracy": 0.875,
            "weights_sha256": "ab" * 32,
            "bytes_sent": 52_000,
            "timing": {"total_seconds": 1.5},
            "warnings": [f"{secret} has duplicate records."],
            "data": {
                "records": 100 * clients,
                "classes": 2,
                "sha256": "cd" * 32,
                "test_records": 50,
                "input_shape": [1, 8, 8],
                "is_image": True,
                "class_names": [secret, "b"],
                "client_names": [secret, *map(str, range(1, clients))],
                "class_is_person": changes.pop("class_is_person", False),
            },
            "privacy": {"guarantees": ledger.guarantees(), "clients": ledger.clients()},
            "rounds": [
                {"round": at, "accuracy": at / 8, "loss": 1 / at, "epsilon": {"record": at / 2}}
                for at in range(1, 8)
            ],
            "attacks": save_attacks(folder, secret) if evidence else [],
        }
        (folder / "results.json").write_text(Results(**fields | changes).to_json())
        return load_results(folder)

    return save


@pytest.fixture(scope="session")
def made_up_attack():
    return attack
