import pytest

from fedpriv import InputError, RunError, load_results
from fedpriv.judge.attacks.worst import worst
from fedpriv.judge.finding import Finding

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
    *alone, found = run(small(attacks=[*each, LOSS | {"victim": "all"}])).attacks
    same = alone[found.victim]
    assert found.score == same.score == max(result.score for result in alone)
    assert found.interval[0] < same.interval[0]
    assert found.interval[1] > max(result.interval[1] for result in alone)


def test_an_attack_that_raises_fails_the_run_but_costs_no_other_result(run, small, code, tmp_path):
    mended, out = tmp_path / "mended", tmp_path / "out"
    body = (
        f"{{True: 0}}[__import__('os').path.exists({str(mended)!r})]; "
        "return MembershipGuess(scores=challenge.candidates.x[:, 0])"
    )
    scenario = small(attacks=[{"factory": code("Own", ATTACK.format(body))}, LOSS])
    with pytest.raises(RunError, match=r"attacks\.0 \(Own\) failed: KeyError.*other results"):
        run(scenario, out=out, report=True)
    stored = load_results(out)
    assert [each.score is None for each in stored.attacks] == [True, False]
    assert (stored.passed, stored.attacks[0].verdict) == (False, "inconclusive")
    assert "KeyError" in (out / "report.html").read_text()
    mended.touch()
    resumed = run(scenario, out=out, resume=True)
    assert resumed.passed and resumed.attacks[0].score and resumed.attacks[1] == stored.attacks[1]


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


@pytest.mark.parametrize(
    "scores", ["np.zeros(len(challenge.candidates))", "challenge.candidates.y"]
)
def test_an_attack_that_measures_nothing_about_members_is_told_from_a_broken_one(
    run, small, code, scores
):
    attack = {"factory": code("Own", ATTACK.format(f"return MembershipGuess(scores={scores})"))}
    results = run(small(attacks=[attack], limits={"max_score": {"Own": 0.9}}))
    assert results.attacks[0].score == pytest.approx(0.5)
    assert results.passed == (not results.attacks[0].doubtful) == ("zeros" not in scores)


def test_a_victim_who_never_trains_is_no_evidence(run, small):
    scenario = small(rounds=1, strategy={"fraction": 0.25}, limits={"max_score": {"m": 0.99}})
    clients = run(scenario | {"limits": {}}).privacy.clients
    idle, busy = (next(each.id for each in clients if each.rounds == count) for count in (0, 1))
    attack = LOSS | {"id": "m", "observer": "public"}
    results = run(scenario | {"attacks": [attack | {"victim": idle}]})
    assert not results.passed and "never chosen" in results.warnings[0]
    results = run(scenario | {"attacks": [attack | {"victim": "all"}]})
    assert results.passed and results.attacks[0].victim == busy


def test_a_slight_leak_of_one_victim_does_not_hide_the_doubt_about_another():
    def finding(verdict, low, high):
        fields = {"level": "record", "metric": "auc", "summary": "", "chance": 0.5}
        return Finding(verdict=verdict, score=(low + high) / 2, interval=(low, high), **fields)

    slight, wide = finding("leaks", 0.501, 0.54), finding("inconclusive", 0.43, 0.81)
    victim, found = worst([(0, slight), (1, wide.doubted("Tied."))])
    assert (victim, found.verdict, found.interval, found.doubtful) == (
        0,
        "leaks",
        (0.501, 0.81),
        True,
    )


def test_a_run_that_the_clients_sizes_make_endless_is_refused(run, small):
    endless = small(
        rounds=10**6, partition={"clients": 2}, training={"epochs": 1000, "batch_size": 1}
    )
    with pytest.raises(InputError, match="limit"):
        run(endless)
