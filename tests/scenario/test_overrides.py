import copy
from pathlib import Path

import numpy as np
import pytest

from fedpriv.errors import InputError
from fedpriv.scenario import Scenario, load_scenario
from fedpriv.scenario.overrides import EXCLUSIVE
from fedpriv.scenario.shape import sections

BASE = {
    "data": {"path": "a.csv", "label": "y", "person": "id", "max_records_per_person": 2},
    "partition": {"kind": "dirichlet", "alpha": 0.5},
    "model": {"name": "mlp", "hidden": [4, 4]},
    "training": {"epochs": 2, "momentum": 0.9},
    "strategy": {"name": "dssgd", "schedule": "random", "options": {"decay": 0.5}},
    "privacy": {
        "dp_sgd": {"clip_norm": 3, "noise_multiplier": 1},
        "selective": {
            "upload_fraction": 0.1,
            "select": "sparse_vector",
            "epsilon_per_parameter": 1,
        },
    },
    "attacks": [{"name": "gan", "target_class": 3, "victim": 1}, {"name": "membership"}],
}


def changed(*overrides):
    return load_scenario(BASE, overrides)


def test_mappings_merge_lists_replace_and_null_deletes():
    before = copy.deepcopy(BASE)
    scenario = changed("privacy={dp_sgd: {clipping: batch}, selective: null}", "model.hidden=[9]")
    assert (scenario.privacy.dp_sgd.clip_norm, scenario.privacy.dp_sgd.clipping) == (3, "batch")
    assert scenario.privacy.selective is None and scenario.model.hidden == [9]
    assert changed("privacy.client_dp.clip_norm=null").privacy.client_dp is None
    assert before == BASE


def test_list_items_are_changed_added_and_deleted_by_number():
    attacks = changed("attacks.0.target_class=4", "attacks.2.name=audit", "attacks.1=null").attacks
    assert [(each.name, each.model_extra) for each in attacks] == [
        ("gan", {"target_class": 4}),
        ("audit", {}),
    ]


@pytest.mark.parametrize(
    ("override", "section", "dropped"),
    [
        ("training.steps=1", "training", ["epochs"]),
        ("training.optimizer=adam", "training", ["momentum"]),
        ("data.name=mnist", "data", ["path", "label", "person", "max_records_per_person"]),
        ("data.clients={a: a.csv}", "data", ["path"]),
        ("data.person=null", "data", ["person", "max_records_per_person"]),
        ("model.factory=m.py:f", "model", ["name", "hidden"]),
        ("model.name=logistic", "model", ["hidden"]),
        ("model.name=mlp", "model", []),
        ("partition.kind=iid", "partition", ["alpha"]),
        ("strategy.name=fedavg", "strategy", ["schedule", "options"]),
    ],
)
def test_rivals_and_keys_of_a_replaced_value_are_dropped(override, section, dropped):
    kept = getattr(changed(override), section).model_fields_set
    assert [key for key in BASE[section] if key not in kept] == dropped


def test_nested_sections_drop_theirs_too():
    scenario = changed(
        "privacy.dp_sgd.target_epsilon=8",
        "privacy.selective.select=largest",
        "attacks.0.name=audit",
    )
    assert (scenario.privacy.dp_sgd.noise_multiplier, scenario.privacy.dp_sgd.clip_norm) == (
        None,
        3,
    )
    assert scenario.privacy.selective.epsilon_per_parameter is None
    assert (scenario.attacks[0].model_extra, scenario.attacks[0].victim) == ({}, 1)


def test_every_exclusive_pair_of_the_schema_is_known():
    for _, section in sections(Scenario):
        optional = [name for name, field in section.model_fields.items() if field.default is None]
        for pair in [(a, b) for a in optional for b in optional if a < b]:
            try:
                section.model_construct(**dict.fromkeys(pair, 1))._check()
            except (AttributeError, TypeError, ValueError) as error:
                assert "exclude" not in str(error) or set(pair) <= set(EXCLUSIVE[section])


def test_what_an_override_gave_survives_in_any_order():
    strategy = changed("strategy.options.eta=1", "strategy.name=fedadam").strategy
    assert strategy.options == {"eta": 1}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("privacy.dpsgd=null", "Did you mean 'dp_sgd'"),
        ("privcy.dp_sgd=null", "Did you mean 'privacy'"),
        ("training={epochs: 1, steps: 1}", "exclude each other"),
        ("attacks.5.name=gan", "attacks.5: no such item in a list of 2"),
        ("attacks.gan.victim=0", "Number items from 0"),
        ("rounds", "Write KEY=VALUE"),
        ("rounds=", "Write KEY=VALUE"),
        ("training..epochs=1", "not a dotted key"),
        ("rounds=[1", "--set rounds: not valid YAML"),
        ("rounds=.inf", "rounds: inf is not a finite number"),
    ],
)
def test_a_bad_override_is_refused(override, message):
    with pytest.raises(InputError, match=message):
        changed(override)


def test_keys_that_hold_dots_stay_whole_and_a_variant_keeps_its_nulls():
    scenario = changed(
        "sweep.grid.training.epochs=[1, 2]",
        "sweep.variants.bare.privacy=null",
        "sweep.variants.own.grid.model.hidden=[[1]]",
        "sweep.variants.gone={}",
        "sweep.variants.gone=null",
        "limits.max_score.a.b=0.5",
    )
    assert scenario.sweep.grid == {"training.epochs": [1, 2]}
    assert scenario.sweep.variants == {
        "bare": {"privacy": None},
        "own": {"grid": {"model.hidden": [[1]]}},
    }
    assert scenario.limits.max_score == {"a.b": 0.5}


def test_python_values_and_scenarios_are_taken():
    scenario = load_scenario(changed(), {"rounds": np.int64(3), "data.path": Path("/b.csv")})
    assert scenario == changed("rounds=3", "data.path=/b.csv")
    with pytest.raises(InputError, match="name: <object"):
        load_scenario(BASE, {"name": object()})


def test_paths_start_from_the_file_and_an_override_may_start_from_here(tmp_path, monkeypatch):
    (folder := tmp_path / "study").mkdir()
    (folder / "s.yaml").write_text(
        "data: {clients: {a: a.csv}}\nmodel: {factory: ../m.py:f}\ntraining: {loss: l.py:g}\n"
        "sweep: {grid: {model.weights: [w]}, variants: {v: {attacks: [{factory: x.py:X}]}}}"
    )
    (folder / "beside.csv").touch()
    monkeypatch.chdir(tmp_path)
    scenario = load_scenario(
        "study/s.yaml", ["data.clients.b=beside.csv", "data.clients.c=here.csv"]
    )
    assert list(scenario.data.clients.values()) == [
        f"{folder}/a.csv",
        f"{folder}/beside.csv",
        f"{tmp_path}/here.csv",
    ]
    assert (scenario.model.factory, scenario.training.loss) == (
        f"{tmp_path}/m.py:f",
        f"{folder}/l.py:g",
    )
    assert scenario.sweep.grid == {"model.weights": [f"{folder}/w"]}
    assert scenario.sweep.variants["v"]["attacks"] == [{"factory": f"{folder}/x.py:X"}]
