"""Whole runs that clip persons, and the commands around them."""

import json
from dataclasses import replace

import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

from fedpriv.cli import app
from fedpriv.errors import InputError
from fedpriv.experiments.from_scenario import prepare
from fedpriv.mechanisms.dp_sgd import DpSgd
from fedpriv.records import Records
from fedpriv.scenario import load_scenario
from fedpriv.training import train_locally

DELTA = 1e-5


def triples(clients):
    """For north, south and island."""
    rows = [each if isinstance(each, dict) else vars(each) for each in clients]
    return [(row["noise_multiplier"], row["sample_rate"], row["steps"]) for row in rows]


def check(scenario, *overrides):
    return prepare(load_scenario(scenario, overrides)).checked()


def experiment_of(scenario):
    return prepare(load_scenario(scenario)).experiment


def noises(experiment):
    return [recipe.dp_sgd.noise_multiplier for recipe in experiment.recipes]


def invoke(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_a_run_meets_the_target_for_the_shared_patients_and_wastes_none_on_the_island(
    run, consortium, reference
):
    privacy = run(consortium()).privacy
    north, south, island = triples(privacy.clients)
    assert north[1] != south[1]
    for sites in ((north, south), (island,)):
        assert 2.98 < reference(*sites).get_epsilon_for_delta(DELTA) <= 3
    assert 2.99 < privacy.guarantee("person", "server").epsilon <= 3
    record = reference(island, replace=True).get_epsilon_for_delta(DELTA)
    assert privacy.guarantee("record", "server").epsilon == pytest.approx(record, rel=4e-3)
    assert privacy == check(consortium()).privacy


def test_missed_rounds_and_secure_aggregation(run, consortium, reference):
    scenario = consortium(
        privacy={"secure_aggregation": True}, strategy={"fraction": 0.67, "dropout": 0.3}, rounds=6
    )
    privacy = run(scenario).privacy
    north, south, island = triples(privacy.clients)
    assert 0 < min(north[2], south[2], island[2]) < 24
    worst = max(
        reference(*each).get_epsilon_for_delta(DELTA) for each in ((north, south), (island,))
    )
    assert privacy.guarantee("person", "server").epsilon == pytest.approx(worst, rel=4e-3)
    assert worst <= 3
    assert privacy == check(scenario).privacy


@pytest.mark.statistical
def test_a_resumed_run_and_one_on_two_workers_equal_the_plain_one(run, consortium, code, tmp_path):
    source = f"""
        from pathlib import Path
        from fedpriv.federation.clients import SequentialClients

        class Failing(SequentialClients):
            def local_update(self, download, start, streams):
                if download.round == 3 and Path({str(tmp_path / "fail")!r}).exists():
                    raise KeyboardInterrupt
                return super().local_update(download, start, streams)
    """
    scenario = consortium()
    scenario["training"]["clients"] = code("Failing", source)
    whole = run(scenario, out=tmp_path / "whole", workers=2)
    (tmp_path / "fail").touch()
    with pytest.raises(KeyboardInterrupt):
        run(scenario, out=tmp_path / "resumed")
    (tmp_path / "fail").unlink()
    assert run(scenario, out=tmp_path / "resumed", resume=True).privacy == whole.privacy
    models = [(tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "resumed")]
    assert models[0] == models[1]


@pytest.mark.statistical
def test_a_stated_bound_makes_the_noise_independent_of_who_is_shared(consortium, reference):
    privacy = check(consortium(privacy={"max_sites_per_person": 2})).privacy
    north, south, island = triples(privacy.clients)
    pairs = ((north, south), (north, island), (south, island))
    assert 2.98 < max(reference(*pair).get_epsilon_for_delta(DELTA) for pair in pairs) <= 3
    assert "any 2 of the clients" in privacy.guarantee("person", "server").reason


def test_a_person_whose_number_is_local_may_be_at_every_site(consortium, reference):
    privacy = check(consortium(data={"local_persons": True})).privacy
    assert 2.98 < reference(*triples(privacy.clients)).get_epsilon_for_delta(DELTA) <= 3
    assert "max_sites_per_person" in privacy.guarantee("person", "server").reason
    apart = consortium(data={"local_persons": True}, privacy={"max_sites_per_person": 1})
    privacy = check(apart).privacy
    assert all(2.99 < client.epsilon <= 3 for client in privacy.clients)
    assert "taken on trust" in privacy.guarantee("person", "server").reason


def test_one_site_with_local_numbers_may_share_a_person_with_any_others(consortium, sites):
    clients = sites | {"island": {"path": sites["island"], "local_persons": True}}
    people = experiment_of(consortium(data={"clients": clients})).people
    assert people.holdings[(0, 3), (1, 3), (2, 3)] == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": {"person": None, "drop": ["patient"]}}, "Set data.person"),
        ({"dp_sgd": {"noise_multiplier": 1, "clipping": "batch"}}, "clipping: batch does not"),
        ({"privacy": {"max_sites_per_person": 1}}, "at north, south. Raise it to 2"),
        ({"dp_sgd": {"noise_multiplier": [1, 2]}}, "2 for 3 clients"),
        ({"dp_sgd": {"noise_multiplier": []}}, "is empty"),
        ({"dp_sgd": {"noise_multiplier": {"nort": 1}}}, "Did you mean 'north'"),
        ({"dp_sgd": {"noise_multiplier": {"north": 1, "south": 1}}}, "'island' has none"),
        ({"dp_sgd": {"noise_multiplier": {"north": -1}}}, "north: -1 is out of range"),
        ({"privacy": {"client_dp": {"noise_multiplier": [1, 1, 1]}}}, "one draw of noise"),
    ],
)
def test_what_is_refused(consortium, changes, message):
    with pytest.raises(InputError, match=message):
        check(consortium(**changes))


def test_a_copy_with_other_rows_still_clips_persons_with_the_same_noise(consortium):
    experiment = experiment_of(consortium())
    rows = experiment.split.rows
    again = experiment.with_clients(rows)
    assert np.array_equal(again.records_of(1).person, experiment.records_of(1).person)
    source = experiment.dataset.records
    strangers = experiment.with_clients(rows, Records(source.x, source.y))
    assert len(set(strangers.records_of(1).person)) == len(rows[1])
    assert noises(again) == noises(strangers) == noises(experiment)
    alone = experiment.with_clients(rows[:1])
    assert 2.99 < alone.planned_ledger().guarantee("person", "server").epsilon <= 3
    assert noises(alone)[0] < noises(experiment)[0]


def test_a_copy_with_more_clients_keeps_each_sites_own_noise(consortium):
    given = {"island": 3.0, "north": 1.0, "south": 2.0}
    experiment = experiment_of(consortium({"noise_multiplier": given}))
    rows = experiment.split.rows
    assert noises(experiment.with_clients([*rows, rows[0][:1]])) == [1, 2, 3, 3]
    assert noises(replace(experiment, rounds=9)) == [1, 2, 3]


def test_attacks_are_bounded_by_the_persons_guarantee(run, consortium):
    attacks = [
        {"name": "membership", "observer": "server", "victim": "south"},
        {"name": "audit", "observer": "server", "victim": "south", "canaries": 100},
    ]
    results = run(consortium(attacks=attacks, model={"name": "mlp", "hidden": [32]}))
    person, (membership, audit) = results.privacy.guarantee("person", "server"), results.attacks
    assert 0.5 + person.max_advantage / 2 < membership.bound < 0.5 + person.max_advantage
    assert (audit.bound, audit.refuted) == (person.epsilon, False)
    assert "canary persons" in audit.summary


@pytest.mark.statistical
def test_the_audit_refutes_a_persons_epsilon_if_the_noise_is_missing(run, consortium, monkeypatch):
    monkeypatch.setattr("fedpriv.mechanisms.gaussian.add_noise", lambda *_: None)
    scenario = consortium(
        {"target_epsilon": 1},
        attacks=[{"name": "audit", "observer": "server", "canaries": 1000}],
        model={"name": "mlp", "hidden": [48, 48]},
    )
    assert run(scenario).attacks[0].refuted


@pytest.mark.parametrize("clipped", ["person", "record"])
def test_calibrate_gives_each_site_its_own_noise_for_a_person(
    consortium, reference, tmp_path, clipped
):
    path, scenario = tmp_path / "s.yaml", consortium({"unit": clipped, "target_epsilon": 1})
    path.write_text(json.dumps(scenario))
    command = ("calibrate", path, "--max-advantage", 0.2, "--unit", "person")
    found = json.loads(invoke(*command, "--json"))
    north, south, island = triples(found["clients"])
    assert len({north[0], south[0], island[0]}) == 3
    if clipped == "person":
        for sites in ((north, south), (island,)):
            assert 0.199 < reference(*sites).get_delta_for_epsilon(0) <= 0.2001
    pasted = check(path, found["set"]).privacy
    assert 0.199 < pasted.guarantee("person", "server").max_advantage <= 0.2
    assert pasted.guarantee("person", "server").epsilon == found["epsilon"]
    printed = invoke(*command)
    written = yaml.safe_load(printed[printed.index("privacy:\n") :])["privacy"]["dp_sgd"]
    assert check(consortium({"unit": clipped} | written)).privacy == pasted


def test_the_epsilon_command_for_a_person_at_several_sites(reference):
    command = ("epsilon", "--sample-rate", 0.25, "--steps", 50, "--unit", "person", "--sites", 3)
    found = json.loads(invoke(*command, "--target-epsilon", 3, "--json"))
    site = (found["noise_multiplier"], 0.25, 50)
    assert 2.98 < reference(site, site, site).get_epsilon_for_delta(DELTA) <= 3
    record = reference(site, replace=True).get_epsilon_for_delta(DELTA)
    assert found["record_epsilon"] == pytest.approx(record, rel=4e-3)
    assert "one person" in invoke(*command, "--noise-multiplier", 5)


@pytest.mark.parametrize(
    "task",
    [
        {"task": "regression", "label": "c"},
        {"task": "multilabel", "label": ["ill", "c > 0"]},
        {"task": "survival", "label": "days", "event": "ill"},
    ],
    ids=lambda task: task["task"],
)
def test_a_person_moves_a_step_of_any_task_by_at_most_the_clip_norm(consortium, task):
    training = {"learning_rate": 50.0, "batch_size": 50, "steps": 1}
    dp_sgd = {"clip_norm": 0.2, "noise_multiplier": 0}
    experiment = experiment_of(consortium(dp_sgd, data=task, training=training))
    person = experiment.records_of(0).take([0] * 50)
    network, recipe = experiment.network.clone(), experiment.recipes[0]
    update, _ = train_locally(network, experiment.initial, person, recipe, experiment.streams)
    assert 0.199 < np.linalg.norm(update) <= 0.2 * (1 + 1e-5)


def test_identifiers_that_may_be_one_person_are_clipped_and_accounted_as_one(consortium, tmp_path):
    clients = {}
    for name, form in (("north", "{}"), ("south", "{:04}")):
        rows = [f"{form.format(patient)},{patient % 7},{patient % 2}" for patient in range(1, 80)]
        clients[name] = tmp_path / f"{name}.csv"
        clients[name].write_text("\n".join(["patient,a,ill", *rows]))
    data = {"clients": {name: str(path) for name, path in clients.items()}}
    assert (0, 1) in experiment_of(consortium(data=data)).people.overlaps


@pytest.mark.statistical
def test_the_attacks_that_train_copies_of_the_federation_run(run, consortium):
    attacks = [
        {"name": "membership", "observer": "public", "victim": "south", "method": "rmia"},
        {"name": "audit", "observer": "public", "victim": "south", "unit": "person"},
        {"name": "audit", "observer": "server", "unit": "participant", "canaries": 20},
    ]
    scenario = consortium(attacks=attacks, model={"name": "mlp", "hidden": [8]})
    results = run(scenario)
    assert all(each.score is not None and not each.refuted for each in results.attacks)
    assert 2.99 < results.attacks[1].bound <= 3


@pytest.mark.statistical
def test_the_property_game_trains_its_copies_with_persons(run, consortium, monkeypatch):
    used, event = set(), DpSgd.event
    monkeypatch.setattr(DpSgd, "event", lambda self, *args: used.add(self) or event(self, *args))
    attack = {"name": "property", "observer": "server"}
    assert run(consortium(attacks=[attack], rounds=1)).attacks[0].score is not None
    # The attacker computes gradients of its own, without noise.
    assert {each.unit for each in used if each.noise_multiplier} == {"person"}
