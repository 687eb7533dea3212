import pytest

from fedpriv import InputError, RunError

LOSS = {"name": "membership", "method": "loss"}
ATTACK = """
import numpy as np
from fedpriv.threat import Attack
from fedpriv.threat.membership import MembershipGuess, MembershipQuestion

class Own(Attack):
    def question(self):
        return MembershipQuestion()

    def guess(self, view, challenge):
        {}
"""


@pytest.mark.parametrize(
    ("attacks", "message"),
    [
        ([{"name": "membershp"}], r"attacks\.0\.name.*'membership'"),
        ([LOSS | {"method": "los"}], r"attacks\.0\.method.*'loss'"),
        ([LOSS | {"victm": 1}], r"attacks\.0\.victm.*'victim'"),
        ([LOSS | {"victim": 4}], r"attacks\.0\.victim: there is no client 4"),
        ([LOSS | {"victim": 3}], "also the attacker"),
        ([LOSS | {"attacker": "north"}], r"attacks\.0\.attacker: no client is named"),
        ([LOSS | {"method": "trajectory", "observer": "public"}], r"attacks\.0\.observer"),
        ([LOSS | {"id": "a"}, LOSS | {"id": "A"}], r"attacks\.1\.id"),
    ],
)
def test_a_bad_attack_is_refused_before_any_folder_is_made(run, small, tmp_path, attacks, message):
    with pytest.raises(InputError, match=message):
        run(small(attacks=attacks), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_default_ids_tell_observers_apart(run, small):
    results = run(small(attacks=[LOSS, LOSS | {"observer": "public"}]))
    assert [each.id for each in results.attacks] == [
        "membership-loss-participant",
        "membership-loss-public",
    ]


def test_all_victims_give_the_worst_with_a_wider_interval(run, small):
    each = [LOSS | {"victim": victim, "id": str(victim)} for victim in range(3)]
    *alone, worst = run(small(attacks=[*each, LOSS | {"victim": "all"}])).attacks
    same = alone[worst.victim]
    assert worst.score == same.score == max(result.score for result in alone)
    assert worst.interval[0] < same.interval[0] and worst.interval[1] > same.interval[1]


def test_an_attack_that_raises_fails_the_run(run, small, code):
    broken = code("Own", ATTACK.format("raise KeyError('lost')"))
    with pytest.raises(RunError, match=r"attacks\.0 \(Own\) failed: KeyError"):
        run(small(attacks=[{"factory": broken}]))


def test_an_attack_cannot_spoil_the_run_or_another_attack(run, small, code):
    body = (
        "view.network.weights.zero_(); view.final[:] = view.initial[:] = 0; "
        "challenge.candidates.x[:] = view.own_records.x[:] = 0; "
        "return MembershipGuess(scores=np.arange(len(challenge.candidates)))"
    )
    spoiled = run(small(attacks=[{"factory": code("Own", ATTACK.format(body))}, LOSS]))
    clean = run(small(attacks=[LOSS]))
    assert (spoiled.weights_sha256, spoiled.attacks[1]) == (clean.weights_sha256, clean.attacks[0])


def test_a_score_above_the_proved_bound_is_flagged(run, small, blobs, monkeypatch):
    from fedpriv.mechanisms.recipes import DpSgd

    booked = DpSgd.event
    scenario = small(
        data={"path": blobs(records=600, features=200, classes=20)},
        partition={"clients": 1, "records_per_client": 150},
        model={"name": "logistic"},
        training={"learning_rate": 1.0, "batch_size": 150, "steps": 100},
        privacy={"dp_sgd": {"noise_multiplier": 0.01}},
        attacks=[LOSS | {"observer": "public"}],
    )
    assert not run(scenario).attacks[0].exceeds_bound
    # The planted fault: the ledger is told of far more noise than is added.
    loud = DpSgd(clip_norm=1, noise_multiplier=500)
    monkeypatch.setattr(DpSgd, "event", lambda _, *given: booked(loud, *given))
    assert run(scenario).attacks[0].exceeds_bound
