"""Attacks see through a defence that is undone, and give no comfort where they cannot adapt."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

from fedpriv.experiments.attack_recording import attack
from fedpriv.judge.caveats import defence_doubt
from fedpriv.streams import Streams
from fedpriv.threat import View
from fedpriv.threat.reference import ShadowClient, train_reference


@pytest.fixture
def memorised(tmp_path):
    """Labels that can only be learnt by heart."""

    def scenario(privacy, attacks, records=300):
        x = np.random.default_rng(0).normal(size=(4 * records, 40)).astype(np.float32)
        np.savez(tmp_path / "noise.npz", x=x, y=np.arange(len(x)) % 10)
        return {
            "rounds": 2,
            "data": {"path": str(tmp_path / "noise.npz")},
            "partition": {"clients": 2, "records_per_client": records},
            "model": {"name": "mlp", "hidden": [32]},
            "training": {"learning_rate": 0.5, "batch_size": records // 6, "epochs": 3},
            "privacy": privacy,
            "attacks": attacks,
        }

    return scenario


def membership(*observers, **keys):
    return [{"name": "membership", "observer": each, **keys} for each in observers]


@pytest.mark.statistical
@pytest.mark.parametrize("secure", [False, True])
def test_an_undone_defence_leaks_as_the_undefended_run_does(run, memorised, defence, secure):
    attacks = [
        *membership("server", "public", victim=1),
        *membership("participant", attacker=1),
        *membership("public", method="rmia", references=2, id="rmia"),
        {"name": "audit", "method": "gradient", "observer": "server", "canaries": 100},
    ]
    privacy = {"secure_aggregation": secure}
    wanted = run(memorised(privacy, attacks)).attacks
    assert {each.verdict for each in wanted} == {"leaks"}
    for own in (defence("Flip"), defence("Permute", by=["round", "client"][: 2 - secure])):
        found = run(memorised(privacy | {"defence": own}, attacks)).attacks
        assert {each.verdict for each in found} == {"leaks"}
        assert [e.score for e in found] == pytest.approx([e.score for e in wanted], abs=1e-3)


@pytest.mark.statistical
def test_a_malicious_participant_draws_the_same_class_through_an_undone_defence(
    run, defence, tmp_path
):
    digits = load_digits()
    x, y = (digits.images[:700] * 255 / 16).astype(np.uint8), digits.target[:700]
    np.savez(tmp_path / "digits.npz", x=x, y=y)
    scenario = {
        "rounds": 6,
        "data": {"path": str(tmp_path / "digits.npz")},
        "partition": {"kind": "by_label", "labels": [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]},
        "model": {"name": "mlp", "hidden": [32, 16]},
        "training": {"learning_rate": 0.1, "batch_size": 32},
        "attacks": [{"name": "gan", "target_class": 3, "steps": 3}],
    }
    own = {"privacy": {"defence": defence("Permute", by=["round", "client"])}}
    wanted, found = run(scenario).attacks[0], run(scenario | own).attacks[0]
    assert (found.verdict, found.score) == ("leaks", wanted.score)


def test_records_are_reconstructed_through_an_undone_defence(run, small, defence):
    scenario = small(
        rounds=2,
        model={"name": "mlp", "hidden": [32]},
        training={"batch_size": 1, "steps": 1},
        attacks=[{"name": "gradient_leakage", "observer": "server", "victim": 2}],
    )
    own = {"privacy": {"defence": defence("Permute", by=["round", "client"])}}
    (wanted,), (found,) = run(scenario).attacks, run(scenario | own).attacks
    assert (found.verdict, found.score) == ("leaks", wanted.score)


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("name", "options"),
    [("Scramble", {}), ("Scale", {"server": 0}), ("DroppedLater", {}), ("KeepsTheHead", {})],
)
def test_the_server_reads_what_was_sent_whatever_it_aggregates(
    run, memorised, defence, name, options
):
    (found,) = run(memorised({"defence": defence(name, **options)}, membership("server"))).attacks
    assert found.verdict == "leaks"
    assert found.score > 0.65


@pytest.mark.statistical
def test_only_a_defence_that_the_attack_follows_earns_not_detected(run, memorised, defence):
    attacks = membership("server")
    (blank,) = run(memorised({"defence": defence("Zeros")}, attacks, 1800)).attacks
    assert (blank.verdict, blank.undefended_verdict) == ("not_detected", "leaks")
    reader = {"defence": defence("Zeros", takes="records")}
    (found,) = run(memorised(reader, attacks, 1800)).attacks
    assert (found.verdict, found.score) == ("inconclusive", blank.score)
    assert "reads the records" in found.notes[-1]


NOISE = {"client_dp": {"noise_multiplier": 1, "noise_at": "client"}}


@pytest.mark.parametrize(
    ("name", "options", "privacy", "observer", "doubt"),
    [
        ("Permute", {"by": ["round", "client"]}, {}, "server", None),
        ("Flip", {}, {"dp_sgd": {"noise_multiplier": 1}}, "participant", None),
        ("Zeros", {}, NOISE, "server", None),
        ("TopK", {}, {}, "server", "carries state"),
        ("OwnLoop", {}, {}, "public", "changes local training"),
        ("KeepsTheHead", {}, {}, "public", "keeps layers local"),
        ("Zeros", {"takes": "model"}, {}, "server", "the model's weights"),
        ("Zeros", {"takes": "records", "if_large": True}, {}, "server", "reads the records"),
        ("Scramble", {"by": ["round"]}, {}, "server", "differs between rounds"),
        ("Scramble", {}, {}, "public", "hides next to nothing"),
        ("Scale", {"server": 0}, {}, "public", "not undone exactly"),
        ("DroppedLater", {}, {}, "participant", "not undone exactly"),
        ("Cube", {}, NOISE, "server", "before it is clipped"),
    ],
)
def test_why_a_low_score_would_not_count(
    memorised, prepared, defence, name, options, privacy, observer, doubt
):
    scenario = memorised(privacy | {"defence": defence(name, **options)}, membership(observer))
    (game,) = prepared(scenario).attacks[0].games
    found = defence_doubt(game.case, game.watch())
    assert found is None if doubt is None else doubt in found and "transform" not in found


@pytest.mark.statistical
def test_a_proof_after_the_defence_still_earns_not_detected(run, memorised, defence):
    noise = {"client_dp": {"noise_multiplier": 60, "clip_norm": 1e-4, "noise_at": "client"}}
    privacy = noise | {"defence": defence("Zeros", takes="records")}
    (found,) = run(memorised(privacy, membership("public"), 1800)).attacks
    assert found.bound < 0.55
    assert found.verdict == "not_detected"


@pytest.mark.statistical
def test_a_recording_is_attacked_as_the_run_was(run, memorised, defence, tmp_path):
    privacy = {"defence": defence("Permute", by=["round", "client"])}
    direct = run(memorised(privacy, membership("server", "participant")), record=True)
    again = attack(direct, out=tmp_path / "again", workers=1, report=False)
    assert again.attacks == direct.attacks


def test_a_reference_federation_keeps_state_and_local_layers_and_decodes(
    small, prepared, defence, normalised, run, saved
):
    """Given the clients' own records and streams, it has to arrive at the run's model."""
    scenario = small(model=normalised, privacy={"defence": defence("NoisyFeedback")})
    experiment = prepared(scenario).experiment
    view = View(
        setting=experiment.setting(),
        network=experiment.network.clone(),
        initial=experiment.initial,
        final=experiment.initial,
        sightings=(),
        own_records=None,
        auxiliary=experiment.test,
        streams=Streams.from_seed(1),
        cache={},
    )

    def shadows(number):
        return [
            ShadowClient(
                records=experiment.records_of(client),
                recipe=experiment.recipes[client],
                share=experiment.sizes[client] / sum(experiment.sizes),
                training_streams=experiment.streams.child("clients", "client", client, number),
                defence_streams=view.streams,
                client=client,
            )
            for client in np.roll(range(4), number).tolist()
        ]

    view.network.load(train_reference(view, shadows, 4))
    for name, wanted in saved(run(scenario)).items():
        assert np.allclose(view.network.module.state_dict()[name], wanted, atol=1e-5), name
