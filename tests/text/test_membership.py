"""Membership of texts and of speakers, in whole runs of a tiny language model."""

import numpy as np
import pytest
import torch

import fedpriv
from fedpriv import InputError, load_scenario
from fedpriv.experiments import default_attacks
from fedpriv.experiments.from_scenario import check, prepare
from fedpriv.threat.batches import record_gradients
from fedpriv_attacks.folding import Folding

_WORDS = (
    "the and of to in is it that we you so but not have was do think know right yeah okay well "
    "this for on with be are what can just one my secret number code good bad time data meeting "
    "people cat dog sat ran red blue green big small house tree river"
)
WORDS = _WORDS.split()
SPEAKERS = [
    {"name": "reidentification", "observer": "server", "known_records": 8},
    {"name": "participation", "observer": "server", "known_records": 8, "id": "by-server"},
    {"name": "participation", "observer": "public", "known_records": 8, "id": "by-public"},
]


def membership(observer, method=None):
    keys = {"observer": observer, "method": method, "id": f"{observer}-{method}"}
    return {"name": "membership", **keys}


@pytest.fixture
def meeting(table, tiny_gpt2):
    """Call it for a scenario in which each speaker uses so many of the words."""

    def scenario(speakers=2, texts=100, words=50, clients=2, records=30, **sections):
        stream, said = np.random.default_rng(0), []
        for _ in range(speakers):
            own = stream.choice(WORDS, words, replace=False)
            said += [" ".join(["so", *stream.choice(own, 6)]) for _ in range(texts)]
        who = np.repeat([f"s{number}" for number in range(speakers)], texts)
        path = table(text=said, who=who, y=np.arange(len(said)) % 2)
        data = {"path": str(path), "text": "text", "task": "language_model", "owner": "who"}
        return {
            "data": data | {"max_test_records": 10, "max_tokens": 24},
            "partition": {"kind": "by_owner", "clients": clients, "records_per_client": records},
            "model": {"pretrained": tiny_gpt2},
            "training": {"optimizer": "adam", "learning_rate": 0.002, "batch_size": 10},
            "rounds": 2,
        } | sections

    return scenario


def test_the_server_and_the_public_tell_members(run, meeting):
    scenario = meeting(attacks=[membership("server"), membership("public", "gradients")])
    scenario["training"]["epochs"] = 2
    server, public = run(scenario).attacks
    assert (server.verdict, public.verdict) == ("leaks", "leaks")
    assert server.score > 0.9


@pytest.mark.statistical
def test_the_loss_is_measured_from_the_base_models(meeting, tiny_gpt2, tmp_path):
    from transformers import AutoModelForCausalLM

    scenario = meeting(attacks=[membership("public")], clients=1, rounds=1)
    scenario["training"]["epochs"] = 20
    results = fedpriv.simulate(scenario, out=tmp_path / "run", workers=1, record=True, report=False)
    game = fedpriv.open_recording(results).challenge("membership", observer="public")
    models, falls = (
        (AutoModelForCausalLM.from_pretrained(tiny_gpt2), game.view.network.module.model),
        [],
    )
    for row in game.challenge.candidates.x:
        tokens = torch.tensor(row[row >= 0])[None]
        before, after = (each(tokens, labels=tokens).loss.item() for each in models)
        falls.append(before - after)
    table = np.genfromtxt(
        results.folder / results.attacks[0].files["scores"], delimiter=",", names=True
    )
    assert np.sort(table["score"]) == pytest.approx(np.sort(falls), abs=1e-4)
    assert results.attacks[0].score > 0.9


@pytest.mark.statistical
@pytest.mark.parametrize("case", ["lora", "secure", "classifier", "folded and in parts"])
def test_the_regression_wins_elsewhere_too(case, run, meeting, tiny_bert, monkeypatch):
    scenario = meeting(attacks=[membership("server", "gradients")])
    if case == "lora":
        scenario["model"] |= {"train": "lora"}
        scenario["attacks"].append(membership("participant"))
    elif case == "secure":
        scenario["privacy"] = {"secure_aggregation": True}
    elif case == "classifier":
        scenario["data"] |= {"task": "classification", "label": "y"}
        scenario["model"] = {"pretrained": tiny_bert}
    else:
        monkeypatch.setattr("fedpriv_attacks.folding._MOST_VALUES", 20_011)
        monkeypatch.setattr("fedpriv_attacks.membership.regression._MOST_TEXTS", 20)
    assert all(each.score > 0.8 for each in run(scenario).attacks)


@pytest.mark.statistical
def test_under_overwhelming_noise_membership_scores_chance(run, meeting):
    attacks = [membership("server"), membership("public"), membership("public", "gradients")]
    privacy = {"dp_sgd": {"noise_multiplier": 1000}}
    scenario = meeting(texts=300, records=100, attacks=attacks, privacy=privacy, rounds=1)
    scenario["model"] |= {"train": "lora"}
    for found in run(scenario).attacks:
        assert abs(found.score - 0.5) < 0.125  # three standard errors


def test_speakers_with_words_of_their_own_are_recognised(run, meeting):
    keys = {"speakers": 20, "texts": 24, "words": 4, "clients": 8, "records": 8}
    linked, *others = run(meeting(**keys, attacks=SPEAKERS, rounds=1)).attacks
    assert [each.verdict for each in (linked, *others)] == ["leaks"] * 3
    assert linked.score == 1
    assert linked.metrics["top1_class_mix_only"] <= 0.5


@pytest.mark.statistical
def test_speakers_who_all_talk_alike_score_chance(run, meeting):
    keys = {"speakers": 60, "texts": 20, "clients": 30, "records": 6}
    for found in run(meeting(**keys, attacks=SPEAKERS, rounds=1)).attacks:
        assert found.interval[0] <= found.chance <= found.interval[1]


def test_the_gradients_are_those_of_one_text_at_a_time(meeting, tiny_gpt2):
    experiment = prepare(load_scenario(meeting())).experiment
    network, records = experiment.network.clone(), experiment.records_of(0).take(np.arange(3))
    records.x[1, 4:], records.y[1] = -1, 3
    found = torch.cat(list(record_gradients(network, records, network.task.loss)))
    for row, gradient in zip(records.x, found, strict=True):
        tokens = torch.tensor(row[row >= 0])[None]
        parts = torch.autograd.grad(
            network.module.model(tokens, labels=tokens).loss, network.parameters
        )
        assert torch.allclose(gradient, torch.cat([each.flatten() for each in parts]), atol=1e-5)


def test_folding_keeps_inner_products():
    stream = np.random.default_rng(0)
    vectors = torch.tensor(stream.normal(1, 1, size=(3, 700_000)) / 1183, dtype=torch.float32)
    folded = Folding(700_000, stream)(vectors)
    assert folded.shape == (3, 262_139)
    assert torch.allclose(folded @ folded.T, vectors @ vectors.T, atol=0.015)


def test_gradients_is_for_text(small):
    with pytest.raises(InputError, match="gradients is for text"):
        check(load_scenario(small(attacks=[membership("server", "gradients")])))


def test_standard_asks_less_of_a_costly_model_and_plants_nothing_if_gated(meeting, monkeypatch):
    experiment = prepare(load_scenario(meeting(speakers=6))).experiment

    def chosen(*gated):
        return {each.id: each for each in default_attacks.standard_attacks(experiment, gated)}

    assert {"secrets-server", "secrets-public", "membership-gradients-public"} <= chosen().keys()
    assert "secrets-server" not in chosen("record")
    assert "property-server" in chosen()
    monkeypatch.setattr(type(experiment.network), "multiply_adds", 10**10)
    costly = chosen()
    assert not {"secrets-server", "property-server"} & costly.keys()
    assert costly["reidentification-server"].known_records == 16
    assert costly["membership-server"].candidates == 32


@pytest.mark.statistical
def test_standard_runs_on_a_language_model(run, meeting, monkeypatch):
    monkeypatch.setattr(default_attacks, "_BUDGET", 1e8)
    scenario = meeting(speakers=8, texts=40, clients=4, records=10, attacks="standard", rounds=1)
    scenario["model"] |= {"train": "lora"}
    scenario["data"]["max_tokens"] = 30
    results = run(scenario)
    assert not results.attack_errors
    names = {each.name for each in results.attacks if each.score is not None}
    assert {"secrets", "membership", "participation", "reidentification", "property"} <= names
    assert next(each for each in results.attacks if each.name == "property").score > 0.9
