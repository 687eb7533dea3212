"""Guesses by hand get the judge's own scores."""

import numpy as np
import pytest

from fedpriv import InputError, RunError
from fedpriv.experiments.by_hand import _allowing_for, open_recording
from fedpriv.threat import Watch
from fedpriv.threat.membership import margins
from fedpriv.threat.property import PropertyQuestion

LOSS = {"name": "membership", "method": "loss", "observer": "public"}


def by_loss(view, challenge):
    return margins(view.network, challenge.candidates)


@pytest.fixture
def overfitted(run, blobs):
    scenario = {
        "rounds": 2,
        "data": {"path": blobs(records=800, features=200, classes=2)},
        "partition": {"clients": 2, "records_per_client": 60},
        "model": {"name": "logistic"},
        "training": {"learning_rate": 0.1, "batch_size": 60},
        "attacks": [LOSS],
    }
    return run(scenario, record=True)


def test_a_guess_scores_as_the_same_attack_does(overfitted):
    game = open_recording(overfitted).challenge("membership", observer="public")
    result, [direct] = game.score(by_loss(game.view, game.challenge)), overfitted.attacks
    assert (result.score, result.interval, result.verdict) == (
        direct.score,
        direct.interval,
        direct.verdict,
    )
    assert len(game.view.sightings) == 0 and not any("try" in note for note in result.notes)


def test_the_view_has_all_that_its_observer_saw_and_no_more(overfitted):
    recorded = open_recording(overfitted.folder)

    def seen(**place):
        return {(each.kind, each.clients) for each in recorded.challenge(**place).view.sightings}

    assert seen() == {("model", ()), ("download", (0, 1)), ("upload", (0,)), ("upload", (1,))}
    assert seen(observer="participant") == {("download", (1,)), ("upload", (1,))}
    assert seen(watch=Watch(models=True)) == {("model", ())}


def test_records_that_were_read_off_an_upload_are_a_leak(run, blobs):
    scenario = {
        "rounds": 1,
        "data": {"path": blobs(classes=2)},
        "partition": {"clients": 2, "records_per_client": 1},
        "model": {"name": "logistic"},
    }
    game = open_recording(run(scenario, record=True)).challenge("reconstruction")
    upload = next(each for each in game.view.sightings if each.kind == "upload").vector.dense()
    assert game.score([upload[:8] / upload[16]]).verdict == "leaks"
    assert game.score([np.zeros(8)]).verdict != "leaks"


def test_many_blind_tries_do_not_find_a_leak(overfitted):
    game, stream = open_recording(overfitted).challenge(), np.random.default_rng(0)
    results = [game.score(stream.random(len(game.challenge.candidates))) for _ in range(60)]
    by_luck = [each for each in results if not each.interval[0] <= 0.5 <= each.interval[1]]
    assert by_luck and all(each.verdict == "inconclusive" for each in by_luck)
    assert game.tries == 60 and "try 60" in " ".join(results[-1].notes)
    clear = by_luck[0].model_copy(
        update={"verdict": "leaks", "score": 0.9, "interval": (0.85, 0.95)}
    )
    assert _allowing_for(60, clear).verdict == "leaks"


def test_only_a_function_gets_a_positive_control(run, small):
    direct = run(small(privacy={"dp_sgd": {"noise_multiplier": 2.0}}, attacks=[LOSS]), record=True)
    game = open_recording(direct).challenge(observer="public")
    assert game.score(by_loss).undefended == direct.attacks[0].undefended is not None
    fixed = game.score(by_loss(game.view, game.challenge))
    assert fixed.undefended is None and fixed.doubtful


def test_mistakes_are_explained_and_cost_no_try(run, small):
    recorded = open_recording(run(small(recording={"attackers": [0]}), record=True))
    game = recorded.challenge()
    with pytest.raises(RunError, match="one score for each"):
        game.score([1.0, 2.0])
    with pytest.raises(AttributeError, match="nothing"):
        game.score(lambda view, challenge: view.nothing)
    assert game.tries == 0
    for arguments, message in [
        ({"question": "membrship"}, "membership"),
        ({"question": "attribute"}, "column"),
        ({"candidate": 3}, "candidates"),
        ({"observer": "participant"}, "recording.attackers"),
        ({"victim": 9}, "no client 9"),
        ({"question": PropertyQuestion()}, "has to train again"),
    ]:
        with pytest.raises(InputError, match=message):
            recorded.challenge(**arguments)
