"""Nothing but the secret wins these games, and no failure reads as privacy."""

import json
import math
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from fedpriv.errors import InputError, RunError
from fedpriv.experiments.from_scenario import prepare
from fedpriv.federation.experiment import Experiment
from fedpriv.scenario import load_scenario

KINDS = ["participation", "reidentification", "property"]
ATTACKS = [{"name": "participation"}, {"name": "reidentification"}]


@pytest.mark.statistical
def test_false_alarms_stay_within_their_level(run, federation, monkeypatch):
    # The owners are all alike, and the property is left out of the copy that should hold it.
    monkeypatch.setattr(Experiment, "with_clients", lambda experiment, *_: experiment)
    runs, alarms, excess = 100, Counter(), {kind: [] for kind in KINDS}
    attacks = [*ATTACKS, {"name": "property", "copies": 1}]
    for seed in range(runs):
        keys = {"owners": 24, "clients": 12, "sizes": (8, 40), "features": 8, "rounds": 1}
        for result in run(federation(*attacks, style=0, seed=seed, **keys)).attacks:
            alarms[result.name] += result.verdict == "leaks"
            excess[result.name].append(result.score - result.chance)
    for kind in KINDS:
        assert alarms[kind] <= 0.05 * runs
        assert abs(np.mean(excess[kind])) < 3.5 * stats.sem(excess[kind])


def test_counts_and_order_give_nothing_away(run, federation, plugin, tmp_path):
    seen = tmp_path / "seen.json"
    spy = plugin(
        "participation",
        f"import json; json.dump([c.x[:, 0].tolist() for c in challenge.candidates], "
        f"open({str(seen)!r}, 'w')); return Guess(scores=-np.arange(len(challenge.candidates)))",
    )
    in_order = plugin("reidentification", "return Guess(scores=np.eye(len(challenge.senders)))")
    attacks = ({**spy, "id": "spy"}, {**in_order, "id": "in-order"})
    first, second = run(federation(*attacks, owners=200, clients=100, sizes=(6, 60))).attacks
    assert len({len(records) for records in json.loads(seen.read_text())}) == 1
    assert first.interval[0] < 0.5 < first.interval[1]
    assert second.interval[0] <= 0.01


def test_padding_does_not_mark_the_clients(run, federation, plugin):
    # Borrowed records have other owners' styles, so they widen a candidate's spread.
    spread = "[c.x[c.y == np.bincount(c.y).argmax()].var(0).mean() for c in challenge.candidates]"
    attack = plugin("participation", f"return Guess(scores=np.array({spread}))")
    keys = {"owners": 800, "clients": 400, "sizes": (10, 60), "features": 8, "rounds": 0}
    (result,) = run(federation(attack, style=3, **keys)).attacks
    assert any("make up the number" in note for note in result.notes)
    assert result.interval[0] < 0.5 < result.interval[1]


def test_no_known_record_was_trained_on(federation):
    plan = prepare(load_scenario(federation(*ATTACKS, sizes=(6, 60))))
    for attack in plan.attacks:
        (game,) = attack.games
        assert not np.isin(game._owners.rows, np.concatenate(plan.experiment.split.rows)).any()


def test_bounds_match_the_gaussian_closed_form(run, federation):
    def bounds(noise_at, *attacks):
        privacy = {"client_dp": {"noise_multiplier": 8.0, "noise_at": noise_at}}
        results = run(federation(*attacks, privacy=privacy)).attacks
        return [result.bound for result in results]

    # Replacing one client moves two rounds' uploads by 2 clip norms each, under noise of 8.
    shift, normal = 2 * math.sqrt(2) / 8, stats.norm
    swapped = {"name": "property", "copies": 2}
    exact = [normal.cdf(shift / 2), normal.cdf(normal.ppf(1 / 24) + 2 * shift), normal.cdf(shift)]
    found = bounds("client", *ATTACKS, swapped)
    found += bounds("server", *({**each, "observer": "public"} for each in (ATTACKS[0], swapped)))
    for bound, expected in zip(found, [*exact, exact[0], exact[2]], strict=True):
        assert expected - 1e-4 <= bound <= expected + 0.01


def test_a_mechanism_that_forgets_its_noise_exceeds_the_bound(run, federation, monkeypatch):
    monkeypatch.setattr("fedpriv.mechanisms.gaussian.add_noise", lambda *_: None)
    privacy = {"client_dp": {"target_epsilon": 1.0, "noise_at": "client"}}
    results = run(federation(*ATTACKS, privacy=privacy))
    assert [result.exceeds_bound for result in results.attacks] == [True, True]


@pytest.mark.parametrize("keys", [{"rounds": 0}, {"training": {"learning_rate": 0.0}}])
def test_with_no_update_to_see_the_result_is_inconclusive(run, federation, keys):
    results = run(federation(*ATTACKS, {"name": "property", "copies": 1}, **keys))
    assert [(each.verdict, each.score) for each in results.attacks] == [("inconclusive", None)] * 3


@pytest.mark.parametrize("kind", KINDS)
def test_a_broken_guess_never_reads_as_privacy(run, federation, plugin, kind):
    shape = {"participation": 200, "reidentification": (100, 100), "property": 100}[kind]

    def outcome(body):
        attack = plugin(kind, body)
        return run(federation(attack, owners=200, clients=100, sizes=(9, 10), rounds=1)).attacks[0]

    for value in ("np.nan", "0.0"):
        assert outcome(f"return Guess(scores=np.full({shape}, {value}))").verdict == "inconclusive"
    with pytest.raises(RunError, match="must return NoGuess, or"):
        outcome("return Guess(scores=np.ones(3))")


@pytest.mark.parametrize("attack", ATTACKS)
def test_questions_about_owners_need_owners_with_unseen_records(run, federation, attack):
    with pytest.raises(InputError, match=r"attacks\.0.*partition\.kind: by_owner"):
        run(federation(attack, partition={"kind": "iid"}))
    with pytest.raises(InputError, match=r"attacks\.0.*at least 2 owners.*more honest clients"):
        run(federation(attack, clients=1))
