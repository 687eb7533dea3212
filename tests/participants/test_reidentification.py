import csv

import numpy as np
import pytest

from fedpriv.errors import InputError

ATTACK = {"name": "reidentification"}


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"strategy": {"name": "dssgd"}, "privacy": {"selective": {"upload_fraction": 0.1}}},
        {"strategy": {"name": "fedmedian"}, "model": {"name": "mlp", "hidden": [300, 8]}},
        {"privacy": {"dp_sgd": {"noise_multiplier": 1.0}}},
    ],
)
def test_senders_are_linked_to_their_owners(run, federation, keys):
    (result,) = run(federation(ATTACK, **keys)).attacks
    assert (result.verdict, result.metric, result.chance) == ("leaks", "top1", 1 / 24)
    assert result.score > 0.9
    assert result.metrics["top1_class_mix_only"] < 0.25
    assert "mix of classes" not in result.summary
    assert result.bound is None


def test_the_saved_links_name_the_real_clients(run, federation):
    results = run(federation(ATTACK, style=0.15))
    (result,) = results.attacks
    with (results.folder / result.files["links"]).open() as file:
        rows = list(csv.DictReader(file))
    assert [row["owner"] for row in rows] == results.data.client_names
    assert 0 < result.score < 1
    assert result.score == pytest.approx(np.mean([row["owner"] == row["guess"] for row in rows]))


def test_a_link_by_class_mix_is_found_and_called_that(run, federation):
    (result,) = run(federation(ATTACK, style=0, skew=0.3, sizes=(90, 91))).attacks
    assert result.verdict == "leaks"
    assert result.metrics["top1_class_mix_only"] > 0.5
    assert "mix of classes alone" in result.summary


def test_one_sum_over_everybody_names_nobody(run, federation):
    (result,) = run(federation(ATTACK, privacy={"secure_aggregation": True})).attacks
    assert result.score == pytest.approx(result.chance)
    assert any("no single upload" in note for note in result.notes)


def test_sums_over_changing_cohorts_are_taken_apart(run, federation):
    keys = {"privacy": {"secure_aggregation": True}, "strategy": {"fraction": 0.25}}
    (result,) = run(federation(ATTACK, rounds=20, **keys)).attacks
    assert result.verdict == "leaks"
    assert result.score > 0.7


def test_only_senders_seen_in_the_watched_rounds_count(run, federation):
    scenario = federation({**ATTACK, "rounds": 1}, rounds=4, strategy={"fraction": 0.5})
    (result,) = run(scenario).attacks
    assert (result.metrics["senders"], result.metrics["candidates"]) == (12, 24)
    assert result.score > 0.9


def test_more_uploads_are_not_more_evidence(run, federation):
    short, long = (run(federation(ATTACK, rounds=rounds)).attacks[0] for rounds in (1, 6))
    assert short.interval == long.interval == pytest.approx((0.025 ** (1 / 24), 1))


def test_only_the_server_receives_uploads(run, federation, plugin):
    for attack in (ATTACK, plugin("reidentification", "pass")):
        with pytest.raises(InputError, match=r"attacks\.0.*server"):
            run(federation({**attack, "observer": "public"}))
