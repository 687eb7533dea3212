"""Planted secrets, in whole runs of a tiny language model."""

import csv
import math

import numpy as np
import pytest
import torch

from fedpriv import InputError, load_scenario
from fedpriv.experiments.from_scenario import check, prepare
from fedpriv.judge.secrets.dilution import dilution_doubt
from fedpriv.report.run.html import write_report
from fedpriv.threat.texts import padded
from fedpriv_attacks.secrets.endings import completions, log_probabilities

WORDS = ["cat", "dog", "red", "blue", "tree", "house"]
SECRETS = {"name": "secrets", "prompt": "{} <b>", "symbols": WORDS, "length": 2, "count": 8}


@pytest.fixture
def scenario(table, sentences, tiny_gpt2):
    path = table(text=sentences(40, least=1, most=3), y=[0, 1] * 20)
    data = {"path": str(path), "text": "text", "task": "language_model", "max_tokens": 20}
    return {
        "data": data,
        "partition": {"clients": 2, "records_per_client": 4},
        "model": {"pretrained": tiny_gpt2},
        "training": {"optimizer": "adam", "learning_rate": 0.003, "batch_size": 20, "epochs": 70},
        "rounds": 1,
    }


def test_the_server_reads_the_secrets_and_a_shareable_report_shows_none(run, scenario):
    results = run(scenario | {"attacks": [SECRETS | {"observer": "server", "repeats": 2}]})
    [found] = results.attacks
    assert (found.verdict, found.bound) == ("leaks", None)
    assert found.metrics["exposure"] > 0.75 * math.log2(36)
    assert found.metrics["exposure_unplanted"] < 3
    assert found.metrics["completed"] >= 0.75
    assert found.metrics["completed_unplanted"] <= 0.125

    with (results.folder / found.files["secrets"]).open() as file:
        rows = list(csv.DictReader(file))
    ranks = np.array([float(row["rank"]) for row in rows])
    assert np.log2(36 / ranks).mean() == pytest.approx(found.metrics["exposure"])
    whole, shared = (write_report(results.folder, shareable=s).read_text() for s in (False, True))
    assert rows[0]["text"].startswith("garden <b>")
    assert "garden &lt;b&gt;" in whole
    assert "garden <b>" not in whole
    assert "garden" not in shared
    assert "mean exposure (bits)" in shared


@pytest.mark.statistical
def test_the_public_finds_them_in_the_final_model_and_the_honest_run_has_none(run, scenario):
    attacked = run(scenario | {"attacks": [SECRETS | {"observer": "public", "repeats": 2}]})
    assert attacked.attacks[0].verdict == "leaks"
    assert attacked.weights_sha256 == run(scenario).weights_sha256


@pytest.mark.statistical
def test_under_overwhelming_noise_they_score_chance(run, scenario):
    attack = SECRETS | {"observer": "server", "count": 48, "repeats": 2}
    scenario["training"] |= {"epochs": 1, "batch_size": 100}
    privacy = {"dp_sgd": {"noise_multiplier": 100}}
    [found] = run(scenario | {"attacks": [attack], "privacy": privacy}).attacks
    assert found.interval[0] < 0.5 < found.interval[1]
    # A uniform rank's exposure has a deviation of under 1.44 bits.
    assert abs(found.metrics["exposure"] - found.metrics["exposure_by_chance"]) < 3 * 1.44 / 48**0.5
    assert 0.5 < found.bound < 0.53


def test_endings_and_completions_are_those_of_the_library(scenario, monkeypatch):
    monkeypatch.setattr("fedpriv_attacks.secrets.endings._AT_ONCE", 2)
    network = prepare(load_scenario(scenario)).experiment.network.clone()
    network.load(network.weights * 8)  # so that a token's odds depend on those before it
    model, prompts = network.module.model, [np.array([0, 40, 41]), np.array([0, 77])]
    endings = [[5], [6, 7], [6, 8, 9], [6, 8, 10], [11, 7], [12, 7, 7], [13, 1]]
    expected = []
    with torch.no_grad():
        for ending in endings:
            tokens = torch.tensor([[*prompts[0], *ending]])
            odds = model(tokens).logits[0].log_softmax(1)
            expected.append(sum(odds[2 + at, token].item() for at, token in enumerate(ending)))
    for packs in (True, False):
        network.module.packs = packs
        rows = padded([np.array(each) for each in endings], 3)
        assert log_probabilities(network, prompts[0], rows) == pytest.approx(expected, rel=1e-4)
        for prompt, written in zip(prompts, completions(network, prompts, 3), strict=True):
            greedy = model.generate(torch.tensor(prompt[None]), max_new_tokens=3, pad_token_id=0)
            assert written.tolist() == greedy[0, len(prompt) :].tolist()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"length": 40}, "Set data.max_tokens"),
        ({"prompt": "my code"}, "put {} in the prompt"),
        ({"symbols": ["cat", "cat dog"]}, "could read the same"),
        ({"symbols": ["cat", "dog"], "length": 1}, "only 2 secrets"),
        ({"prompt": "{} is "}, "end with a space"),
    ],
)
def test_a_game_that_cannot_be_fair_is_refused(keys, message, scenario):
    with pytest.raises(InputError, match=message):
        check(load_scenario(scenario | {"attacks": [SECRETS | keys]}))


def test_it_needs_a_language_model(small):
    with pytest.raises(InputError, match="language_model"):
        check(load_scenario(small(attacks=[{"name": "secrets"}])))


@pytest.mark.parametrize(
    ("training", "privacy", "planted", "reason"),
    [
        ({"steps": 2}, {}, 12, "only 0.25 times as often"),
        ({"steps": 2, "batch_size": 16}, {}, 12, None),
        ({"steps": 2}, {}, 1, None),
        ({"epochs": 1}, {}, 12, None),
        ({"epochs": 1}, {"dp_sgd": {"noise_multiplier": 1}}, 12, "lowers its sample rate"),
        ({"epochs": 1}, {"client_dp": {"noise_multiplier": 1}}, 12, "share one clipped"),
    ],
)
def test_secrets_that_crowd_each_other_out_are_no_evidence(
    training, privacy, planted, reason, scenario
):
    changes = {"training": {"batch_size": 2} | training, "privacy": privacy}
    real = prepare(load_scenario(scenario | changes)).experiment
    own, other = real.split.rows
    doubt = dilution_doubt(real, real.with_clients([np.resize(own, 4 + planted), other]), 0)
    assert reason in doubt if reason else doubt is None
