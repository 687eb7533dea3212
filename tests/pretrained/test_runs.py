"""Whole runs on a pretrained model: what they store, and what they notice."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import fedpriv
from fedpriv.errors import InputError
from fedpriv.experiments.from_scenario import prepare
from fedpriv.scenario import load_scenario
from fedpriv.streams import Streams
from fedpriv.training import train_locally

MANUAL = Path(__file__).parents[2] / "docs" / "pretrained.md"


def change(folder):
    tensors = load_file(folder / "model.safetensors")
    tensors = {name: each * 1.01 for name, each in tensors.items()}
    save_file(tensors, folder / "new", {"format": "pt"})
    (folder / "new").replace(folder / "model.safetensors")


def test_the_manuals_code_loads_the_trained_adapters(run, on_texts, tiny_gpt2, monkeypatch):
    scenario = on_texts(tiny_gpt2, lora={"rank": 2, "alpha": 6, "freeze_a": True})
    results = run(scenario)
    assert results.rounds[-1].utility < results.rounds[0].utility
    base = results.pretrained
    assert (base.name, base.train, results.parameters) == (tiny_gpt2, "lora", 2 * 2 * 192)
    assert re.fullmatch(r"sha256:[0-9a-f]{64}", base.revision)
    assert max(each.stat().st_size for each in results.folder.rglob("*")) < base.frozen_parameters

    monkeypatch.chdir(results.folder)
    names = {}
    exec(re.search(r"```python\n(import json.*?)```", MANUAL.read_text(), re.S)[1], names)
    row = prepare(load_scenario(scenario)).experiment.dataset.records.x[0]
    tokens = torch.from_numpy(row[row >= 0])[None]
    total = -names["model"](tokens, labels=tokens).loss.item() * (tokens.numel() - 1)
    assert fedpriv.predict(results.folder)["log_probability"][0] == pytest.approx(total, rel=1e-5)


def test_a_moved_base_is_accepted_and_a_changed_one_refused(run, on_images, tiny_resnet, tmp_path):
    base, out = shutil.copytree(tiny_resnet, tmp_path / "base"), tmp_path / "out"
    scenario = on_images(base) | {"recording": {"enabled": True}}
    first = run(scenario, out=out)
    moved = {"model.pretrained": str(shutil.copytree(base, tmp_path / "moved"))}
    change(base)
    with pytest.raises(InputError, match=r"the revision of model\.pretrained was sha256:"):
        run(scenario, out=out, resume=True)
    for reopen in (fedpriv.attack, fedpriv.predict):
        with pytest.raises(InputError, match="the base model has changed"):
            reopen(out)
    attacks = {"attacks": [{"name": "membership", "observer": "server"}]}
    assert not fedpriv.attack(out, overrides=moved | attacks, workers=1).attack_errors
    resumed = run(scenario, overrides=moved, out=out, resume=True)
    assert resumed.weights_sha256 == first.weights_sha256


@pytest.mark.statistical
def test_a_sweep_tells_bases_apart(on_images, tiny_resnet, tmp_path):
    bases = [shutil.copytree(tiny_resnet, tmp_path / name) for name in ("one", "other")]
    change(bases[1])
    scenario = on_images(bases[0]) | {
        "sweep": {"grid": {"model.pretrained": list(map(str, bases))}}
    }
    out = tmp_path / "sweep"
    fedpriv.sweep(scenario, out=out, workers=1, report=False)
    runs = [fedpriv.load_results(each.parent) for each in out.glob("*/results.json")]
    assert len({each.weights_sha256 for each in runs}) == 2
    change(bases[0])
    with pytest.raises(InputError, match=r"the revision of model\.pretrained"):
        fedpriv.sweep(scenario, out=out, workers=1, report=False, resume=True)


def test_dropout_is_off_by_default_and_otherwise_follows_the_streams(on_texts, tiny_gpt2):
    def updates(**model):
        scenario = on_texts(tiny_gpt2, **model) | {"training": {"batch_size": 12}}
        experiment = prepare(load_scenario(scenario)).experiment
        task = experiment.initial, experiment.records_of(0), experiment.recipes[0]
        streams = map(Streams.from_seed, (0, 0, 1))
        return [train_locally(experiment.network.clone(), *task, each)[0] for each in streams]

    first, again, other = updates(dropout=True)
    assert np.array_equal(first, again)
    assert np.linalg.norm(first - other) > 0.1 * np.linalg.norm(first)
    first, _, other = updates()
    assert np.linalg.norm(first - other) < 1e-4 * np.linalg.norm(first)


@pytest.mark.statistical
@pytest.mark.parametrize("train", ["all", "head", "lora"])
def test_results_do_not_depend_on_the_workers(run, on_texts, tiny_gpt2, train):
    scenario = on_texts(tiny_gpt2, train=train, dropout=train != "head")
    scenario["privacy"] = {"dp_sgd": {"clip_norm": 1.0, "noise_multiplier": 1.0}}
    assert run(scenario, workers=2).weights_sha256 == run(scenario).weights_sha256


@pytest.mark.statistical
@pytest.mark.runtime
def test_ray_gives_the_same_model(run, on_texts, tiny_gpt2):
    scenario = on_texts(tiny_gpt2)
    assert run(scenario, ray="local").weights_sha256 == run(scenario).weights_sha256
