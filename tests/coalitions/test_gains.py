"""Each attack gains from colluders where it should, and their secrets are never asked about."""

import csv

import numpy as np
import pytest
from sklearn.datasets import load_digits

from fedpriv import InputError

SECURE = {"secure_aggregation": True}


def by_id(results):
    return {each.id: each for each in results.attacks}


def parties(attack, colluders, **more):
    """One attack by a participant, by the server, and by each of them with these colluders."""
    kinds = {
        "alone": {"attacker": colluders[-1]},
        "together": {"attacker": colluders},
        "server": {"observer": "server"},
        "for-server": {"observer": "server", "attacker": colluders},
    }
    return [{"name": attack, "id": name, **keys, **more} for name, keys in kinds.items()]


def table(results, attack, key):
    with (results.folder / attack.files[key]).open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    data, path = load_digits(), tmp_path_factory.mktemp("digits") / "digits.npz"
    np.savez(path, x=(data.images * 255 / 16).astype(np.uint8), y=data.target)
    return {"path": str(path)}


@pytest.fixture(scope="module")
def owners(tmp_path_factory):
    """Forty owners, each with a style of its own."""
    generator, path = np.random.default_rng(5), tmp_path_factory.mktemp("owners") / "owners.npz"
    owner, y = np.repeat(np.arange(40), 45), generator.integers(3, size=1800)
    x = generator.normal(size=(1800, 64)) + generator.normal(size=(40, 3, 64))[owner, y]
    np.savez(path, x=x.astype(np.float32), y=y, owner=owner)
    return {"data": {"path": str(path)}, "model": {"name": "logistic"}}


def test_colluders_copy_a_batch_that_the_crowd_hides(run, digits):
    scenario = {
        "seed": 3,
        "rounds": 1,
        "data": digits,
        "partition": {"clients": 24, "records_per_client": 4},
        "model": {"name": "mlp", "hidden": [64]},
        "training": {"learning_rate": 0.1, "batch_size": 4},
        "privacy": SECURE,
        "attacks": parties("gradient_leakage", list(range(1, 24))),
    }
    found = {name: each.score for name, each in by_id(run(scenario)).items()}
    assert found["together"] == found["for-server"] == 1
    assert max(found["alone"], found["server"]) <= 0.25


@pytest.fixture
def crowd(blobs):
    return {
        "seed": 4,
        "rounds": 2,
        "data": {"path": blobs(records=2000, features=100, classes=10)},
        "partition": {"clients": 12, "records_per_client": 100},
        "model": {"name": "logistic"},
        "training": {"learning_rate": 0.01, "batch_size": 100},
    }


def test_all_the_others_tell_members_as_well_as_a_server_that_sees_the_upload(run, crowd):
    (plain,) = run(crowd | {"attacks": [{"name": "membership", "observer": "server"}]}).attacks
    attacks = parties("membership", list(range(1, 12)))
    found = by_id(run(crowd | {"privacy": SECURE, "attacks": attacks}))
    for name in ("together", "for-server"):
        assert found[name].score == pytest.approx(plain.score, abs=0.005)
    assert plain.score > 0.15 + max(found["alone"].score, found["server"].score)


@pytest.mark.statistical
def test_they_gain_nothing_against_the_victims_own_noise(run, crowd):
    privacy = SECURE | {"dp_sgd": {"target_epsilon": 0.05}}
    attacks = parties("membership", list(range(1, 12)))[1::2]
    for each in run(crowd | {"privacy": privacy, "attacks": attacks}).attacks:
        assert each.interval[0] < 0.5 < each.interval[1] and each.bound < 0.53


@pytest.mark.statistical
def test_an_audit_by_colluders_is_as_strong_as_that_of_the_single_upload(run, crowd):
    noise = {"dp_sgd": {"noise_multiplier": 1.0}}
    (plain,) = run(crowd | {"privacy": noise, "attacks": parties("audit", [1])[2:3]}).attacks
    attacks = parties("audit", list(range(1, 12)))
    found = by_id(run(crowd | {"privacy": SECURE | noise, "attacks": attacks}))
    for name in ("together", "for-server"):
        assert found[name].score == pytest.approx(plain.score, rel=0.25)
        assert not found[name].refuted
    assert plain.score > 2 * max(found["alone"].score, found["server"].score)


@pytest.mark.statistical
def test_colluders_are_no_candidates_and_thin_the_sums_that_hide_the_rest(run, owners):
    colluders = list(range(10, 40))
    scenario = owners | {
        "seed": 3,
        "rounds": 3,
        "partition": {"kind": "by_owner", "clients": 40},
        "strategy": {"fraction": 0.25},
        "privacy": SECURE,
        "attacks": parties("reidentification", colluders)[2:],
    }
    results = run(scenario)
    alone, helped = results.attacks
    assert {int(row["client"]) for row in table(results, helped, "links")} <= set(range(10))
    assert helped.chance == 0.1
    assert helped.score > 0.5 and helped.score > alone.score + 0.2


@pytest.mark.statistical
def test_who_took_part_is_asked_only_of_honest_clients(run, owners):
    scenario = owners | {
        "seed": 3,
        "rounds": 2,
        "partition": {"kind": "by_owner", "clients": 20},
        "privacy": SECURE,
        "attacks": parties("participation", list(range(6, 20)))[1::2],
    }
    results = run(scenario)
    for attack in results.attacks:
        inside = {row["owner"] for row in table(results, attack, "scores") if row["member"] == "1"}
        assert inside == set(results.data.client_names[:6])
        assert attack.score > 0.95


@pytest.mark.statistical
def test_a_property_shows_once_the_others_are_subtracted(run, crowd):
    attacks = parties("property", list(range(1, 12)), copies=20, strength=0.5)[::3]
    privacy = SECURE | {"dp_sgd": {"noise_multiplier": 2}}
    results = run(crowd | {"rounds": 1, "privacy": privacy, "attacks": attacks})
    found = by_id(results)
    assert {row["client"] for row in table(results, found["for-server"], "scores")} == {"0"}
    assert found["for-server"].score > max(0.9, found["alone"].score + 0.1)


def test_reference_models_train_on_every_colluders_records(run, crowd, monkeypatch):
    from fedpriv_attacks.membership import reference

    federated, federate = [], reference._federate

    def noting(view, members, streams):
        federated.append((view, members))
        return federate(view, members, streams)

    monkeypatch.setattr(reference, "_federate", noting)
    attack = {"name": "membership", "method": "rmia", "references": 2, "attacker": [3, 7]}
    run(crowd | {"attacks": [attack]})
    view, members = federated[0]
    own = [each for each in members if each.client in (3, 7)]
    np.testing.assert_array_equal(np.concatenate([e.records.x for e in own]), view.own_records.x)
    assert sum(each.weight for each in members) == pytest.approx(1200)


@pytest.fixture
def noisy_classes(digits):
    """Only client 0 holds the 3s, and every client's DP-SGD blurs the global model."""
    labels = [[0, 3], *[[0, 1, 2, 4, 5, 6, 7, 8, 9]] * 15]
    return {
        "seed": 3,
        "rounds": 6,
        "data": digits,
        "partition": {"kind": "by_label", "labels": labels, "records_per_client": 64},
        "model": {"name": "mlp", "hidden": [16]},
        "training": {"learning_rate": 0.1, "batch_size": 64},
        "privacy": {"dp_sgd": {"noise_multiplier": 3}},
    }


@pytest.mark.statistical
def test_colluders_draw_a_class_through_noise_that_stops_one_of_them(run, noisy_classes):
    attacks = parties("gan", list(range(1, 16)), target_class=3, steps=2, generators=20)
    attacks[3]["attacker"] = [15]
    found = by_id(run(noisy_classes | {"attacks": [attacks[0], attacks[1], attacks[3]]}))
    assert found["alone"].score < 0.3
    for name in ("together", "for-server"):
        assert found[name].score > 0.7 and found[name].chance <= 0.1


def test_the_server_needs_a_client_to_upload_fakes(run, noisy_classes):
    with pytest.raises(InputError, match="needs a client that works for it"):
        run(noisy_classes | {"attacks": [{"name": "gan", "observer": "server"}]})


@pytest.mark.statistical
def test_in_turns_the_colluders_read_the_tripwire_that_each_other_planted(run, noisy_classes):
    """The victim's turn lies between theirs, and the first of them removes the wire at the end."""
    labels = [[0, 1, 2], [3, 4], [5, 6, 7], [8, 9]]
    attack = {"name": "gan", "attacker": [0, 2], "victim": 1, "target_class": 3, "steps": 2}
    changes = {
        "rounds": 4,
        "partition": {"kind": "by_label", "labels": labels, "records_per_client": 64},
        "strategy": {"name": "dssgd"},
        "privacy": {},
        "attacks": [attack | {"generators": 20}],
    }
    found = run(noisy_classes | changes).attacks[0]
    assert found.score > 0.9 and found.metrics["correlation"] > 0.95 and found.chance <= 0.1
