"""Made-up sweeps, saved as real ones are, so that tests of the decision need no training."""

import itertools
from functools import cache

import numpy as np
import pytest

from fedpriv.accounting import GaussianEvent, Ledger
from fedpriv.experiments.limits import check_limits
from fedpriv.report.sweep.results import SweepEntry, SweepResults, SweptRun
from fedpriv.results import AttackResult, Results, Utility
from fedpriv.scenario import dump_scenario, load_scenario
from fedpriv.utility.comparison import Estimates, save_estimates
from fedpriv.utility.intervals import Estimate
from fedpriv.verdicts import verdict_of

SHARED, OWN = 0.02, 0.003
"""The error of a made-up AUC that all models share through the test records, and each one's own."""


@cache
def guarantees(noise):
    ledger = Ledger(records=[100], delta=1e-5, accountant="rdp", people={((0, 1),): 100})
    ledger.book(0, [GaussianEvent(mechanism="dp_sgd", noise_multiplier=noise)] if noise else [])
    by_server = [each for each in ledger.guarantees() if each.observer == "server"]
    malicious = {"observer": "server", "tampers": True, "colluders": 0, "guarantees": by_server}
    return {"guarantees": ledger.guarantees(), "clients": ledger.clients(), "threats": [malicious]}


def membership(score, width=0.03, **changes):
    fields = {"id": "m", "name": "membership", "method": None, "level": "record", "summary": ""}
    fields |= {"observer": "server", "attacker": None, "victim": None, "metric": "auc"}
    interval = (score - width, score + width)
    fields |= {"verdict": verdict_of(score, interval, 0.5, reversible=True), "chance": 0.5}
    return AttackResult(**fields | {"score": score, "interval": interval} | changes)


def save_run(folder, scenario, auc, attacks, alone, random):
    """`alone` maps each site's name to the AUC of its own model."""
    folder.mkdir()
    (folder / "scenario.yaml").write_bytes(dump_scenario(scenario).encode())
    shared = np.random.default_rng(0).normal(0, SHARED, 200)

    def estimate(value):
        return Estimate(value, value + shared + random.normal(0, OWN, 200), 200)

    def measured(value):
        return {
            "value": value,
            "interval": (value - 2 * SHARED, value + 2 * SHARED),
            "baseline": 0.5,
        }

    is_bare = not scenario.privacy.has_defence
    sites = [
        {"name": name, "records": 50, **measured(auc)}
        | ({"alone": own, "alone_interval": measured(own)["interval"]} if is_bare else {})
        | ({"alone_on_all": own - 0.1} if is_bare else {})
        for name, own in alone.items()
    ]
    groups = [{"column": name, "name": name, "records": 50, **measured(auc)} for name in alone]
    utility = Utility(
        metric="auc",
        metrics={"auc": auc},
        test_sha256="a",
        sites=sites,
        groups=groups,
        **measured(auc),
    )
    apart = {name: estimate(own) for name, own in alone.items() if is_bare}
    joint = {name: estimate(auc) for name in alone}
    save_estimates(folder, Estimates(estimate(auc), joint, apart), utility)
    privacy = guarantees(scenario.privacy.dp_sgd and scenario.privacy.dp_sgd.noise_multiplier)
    data = {"records": 900, "classes": 2, "sha256": "", "test_records": 200, "input_shape": [3]}
    return Results(
        name=scenario.name,
        seed=scenario.seed,
        parameters=8,
        data=data | {"is_image": False, "class_names": ["no", "yes"], "client_names": list(alone)},
        privacy=privacy,
        limits=check_limits(scenario.limits, privacy["guarantees"], attacks, utility=utility),
        accuracy=0.9,
        utility=utility,
        weights_sha256="",
        bytes_sent=int(scenario.strategy.name != "standalone"),
        rounds=[],
        attacks=attacks,
        timing={},
        folder=folder,
    )


@pytest.fixture(scope="session")
def attack():
    """A membership attack's result, with the verdict that its interval earns."""
    return membership


@pytest.fixture(scope="session")
def made_up_sweep(tmp_path_factory):
    """Call it with a mapping from each setting's name to its facts.

    They are `auc` (one for each seed; None for a run that failed), `noise`, `attacks` (a list for
    each seed) and `keys` of its scenario. The first setting is the others' baseline if it has no
    defence.
    """

    def make(settings, alone=None, **keys):
        folder, random, runs = tmp_path_factory.mktemp("sweep"), np.random.default_rng(1), []
        base = load_scenario({"data": {"name": "adult"}, "model": {"name": "logistic"}} | keys)
        numbers, bare = itertools.count(), {}
        for name, facts in settings.items():
            noise = {"privacy.dp_sgd.noise_multiplier": facts["noise"]} if "noise" in facts else {}
            scenario = load_scenario(base, noise | facts.get("keys", {}))
            for seed, auc in enumerate(facts["auc"]):
                place, results = folder / f"run{next(numbers)}", None
                if auc is not None:
                    attacks = facts["attacks"][seed] if "attacks" in facts else []
                    results = save_run(place, scenario, auc, attacks, alone or {}, random)
                if not scenario.privacy.has_defence:
                    bare.setdefault(seed, results)
                entry = SweepEntry(
                    folder=place.name,
                    variant=name,
                    point={},
                    settings={},
                    seed=seed,
                    baseline=f"run{seed}",
                    error=None if results else "It diverged.",
                )
                runs.append(SweptRun(entry, results, 0.9, bare.get(seed)))
        return SweepResults(folder, base, runs)

    return make
