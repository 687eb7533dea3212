"""Tokens go through whole runs: training, resuming, recordings, predictions and sweeps."""

import json
import math

import pytest
import torch

import fedpriv
from fedpriv.errors import InputError
from fedpriv.experiments.from_scenario import check
from fedpriv.experiments.starter import draft_starter
from fedpriv.scenario import load_scenario

SERVER = {"name": "membership", "observer": "server"}


@pytest.fixture
def scenario(table, sentences, tiny_gpt2):
    path = table(text=sentences(120, least=2, most=4), y=[0, 1] * 60, site=list("abc") * 40)
    return {
        "data": {"path": str(path), "text": "text", "task": "language_model", "owner": "site"},
        "partition": {"kind": "by_owner"},
        "model": {"pretrained": str(tiny_gpt2)},
        "training": {"optimizer": "adam", "learning_rate": 0.003, "batch_size": 16},
        "rounds": 2,
    }


def test_a_recorded_language_model(scenario, tiny_gpt2, tmp_path):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    out = tmp_path / "run"
    results = fedpriv.simulate(scenario | {"attacks": [SERVER]}, out=out, record=True, workers=1)
    utility, predicted = results.utility, fedpriv.predict(out)
    assert utility.interval[1] < utility.before_training

    # The perplexity before training, by the library's own loss on one text at a time.
    model, tokenizer = (e.from_pretrained(tiny_gpt2) for e in (AutoModelForCausalLM, AutoTokenizer))
    lines = (tmp_path / "texts.csv").read_text().splitlines()[1:]
    total = count = 0
    for row in predicted["record"][predicted["is_test"]]:
        tokens = torch.tensor([[0, *tokenizer.encode(lines[row].split(",")[0]), 0]])
        total += model(tokens, labels=tokens).loss.item() * (tokens.shape[1] - 1)
        count += tokens.shape[1] - 1
    assert utility.before_training == pytest.approx(math.exp(total / count), rel=1e-4)
    final = math.exp(-predicted["log_probability"][predicted["is_test"]].sum() / count)
    assert utility.value == pytest.approx(final, rel=1e-4)

    (tmp_path / "texts.csv").unlink()
    assert fedpriv.attack(out, workers=1).attacks[0].score == results.attacks[0].score


@pytest.mark.statistical
def test_a_sweep_recommends_the_lower_perplexity(scenario, tmp_path):
    rates = {"fast": 0.003, "slow": 0.0003, "slower": 0.0001, "idle": 0.0}
    variants = {name: {"training.learning_rate": rate} for name, rate in rates.items()}
    start = fedpriv.simulate(
        scenario | {"rounds": 1}, out=tmp_path / "one", workers=1
    ).utility.before_training
    keys = {"sweep": {"variants": variants}, "limits": {"min_utility": 0.999 * start}}
    fedpriv.sweep(scenario | keys, out=tmp_path / "sweep", workers=1)
    found = json.loads((tmp_path / "sweep" / "sweep.json").read_text())["recommendation"]
    assert [each["variant"] for each in found["settings"]] == list(rates)
    assert found["setting"] == found["settings"][0]["label"]
    assert found["settings"][1]["behind_best"]["value"] > 0
    assert found["settings"][-1]["obstacles"][-2:] == ["no_better_than_pretrained", "breaks_limits"]
    page = (tmp_path / "sweep" / "report.html").read_text("utf-8")
    assert "lower is better" in page
    assert "perplexity at most" in page


@pytest.mark.statistical
def test_a_stopped_run_resumes_to_the_same_model(scenario, tmp_path, monkeypatch):
    from fedpriv.recording.checkpoint import Checkpoint

    whole = fedpriv.simulate(scenario, out=tmp_path / "whole", workers=1, report=False)

    def save_and_stop(checkpoint, history):
        checkpoint._save(history)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save_if_due", save_and_stop)
        fedpriv.simulate(scenario, out=tmp_path / "run", workers=1)
    resumed = fedpriv.simulate(scenario, out=tmp_path / "run", workers=1, resume=True, report=False)
    assert (resumed.weights_sha256, resumed.utility) == (whole.weights_sha256, whole.utility)


@pytest.mark.statistical
def test_the_starter_runs(scenario, tiny_gpt2, tmp_path):
    starter = draft_starter([scenario["data"]["path"]], [], tmp_path, model=str(tiny_gpt2))
    (tmp_path / "first.yaml").write_text(starter.text, "utf-8")
    overrides = {"rounds": 1, "attacks": [SERVER]}
    results = fedpriv.simulate(
        tmp_path / "first.yaml", overrides=overrides, out=tmp_path / "run", workers=1
    )
    assert results.utility.metric == "accuracy"
    assert results.attacks
    assert not results.attack_errors


@pytest.mark.parametrize(
    ("attack", "message"),
    [
        ({"name": "attribute", "column": 1}, "a text has no columns"),
        ({"name": "property", "column": "site"}, "sees no column"),
        ({"name": "gan"}, "not images"),
    ],
)
def test_attacks_that_need_other_data_are_refused(attack, message, scenario):
    data = scenario["data"] | {"task": "classification", "label": "y"}
    with pytest.raises(InputError, match=message):
        check(load_scenario(scenario | {"data": data, "attacks": [attack], "rounds": 3}))
