"""A transform earns `not_detected` only by destroying the signal."""

import numpy as np
import pytest

EVERYONE = ("server", "participant", "public")

READER = """
import numpy as np
from fedpriv.threat import Attack, observed_updates, received_uploads, watch_updates
from fedpriv.threat.membership import MembershipGuess, MembershipQuestion

class Reader(Attack):
    adapts = {adapts}

    def question(self):
        return MembershipQuestion(watch=watch_updates(self.threat))

    def guess(self, view, challenge):
        privacy = view.setting.privacy
        others = privacy.selective or privacy.dp_sgd or privacy.secure_aggregation
        np.savez(
            f"{folder}/{{self.observer}} {{bool(privacy.transform)}} {{bool(others)}}",
            update=next(observed_updates(view)).change,
            received=[each.vector.dense() for _, each in received_uploads(view)][:1],
            sent=[each.vector.dense() for each in view.sightings if each.kind == "upload"][:1],
        )
        return MembershipGuess(scores=view.streams.numpy().random(len(challenge.candidates)))
"""


@pytest.fixture
def reader(code, tmp_path):
    return lambda adapts=True: code("Reader", READER.format(adapts=adapts, folder=str(tmp_path)))


@pytest.mark.parametrize(
    ("names", "sections"),
    [
        ("flip+dct+offset", {}),
        ("permute+offset", {"privacy": {"secure_aggregation": True}}),
        ("flip+hadamard", {"privacy": {"selective": {"upload_fraction": 0.1}}}),
        ("scales", {"privacy": {"dp_sgd": {"noise_multiplier": 1}}}),
        ("three_layers", {"strategy": "undoes"}),
    ],
    ids=["plain mean", "sums", "selective", "noised", "decoding server"],
)
def test_each_observer_reads_the_first_round_as_without_the_transform(
    run, small, reader, defence, undoing_server, tmp_path, names, sections
):
    attacks = [{"factory": reader(False), "observer": each, "id": each} for each in EVERYONE]
    privacy = sections.get("privacy", {})
    plain = small(rounds=1, attacks=attacks, privacy=privacy)
    server = {"strategy": undoing_server} if "strategy" in sections else {}
    run(plain | server | {"privacy": privacy | {"transform": defence(names)}})
    run(plain)
    for observer in EVERYONE:
        found, wanted = (
            np.load(tmp_path / f"{observer} {each} {bool(privacy)}.npz") for each in (True, False)
        )
        assert found["update"] == pytest.approx(wanted["update"], abs=2e-5)
        if observer == "server":
            assert found["received"] == pytest.approx(wanted["received"], abs=2e-5)
            assert not len(found["sent"]) or np.abs(found["sent"] - wanted["sent"]).max() > 1e-3


def test_no_invertible_transform_or_faint_noise_passes(run, memorised, defence, invertible):
    assert {each.verdict for each in run(memorised(None, EVERYONE)).attacks} == {"leaks"}
    generator = np.random.default_rng(0)
    tame = [name for name in invertible if name not in ("exp", "cumsum", "scale")]
    for trial in range(4):
        names = [*generator.choice(tame, 1 + trial % 2), *["faint_noise"] * (trial % 3 == 0)]
        transform = defence("+".join(names), key=trial)
        results = run(memorised(transform, EVERYONE, secure=trial == 3)).attacks
        assert "not_detected" not in {each.verdict for each in results}, names
        assert len(names) > 1 or results[0].verdict == "leaks", names


@pytest.mark.statistical
def test_the_server_sees_through_every_invertible_transform(run, memorised, defence, invertible):
    for name in invertible:
        server, *others = run(memorised(defence(name, key=2), EVERYONE, rounds=1)).attacks
        assert server.verdict == "leaks", name
        assert "not_detected" not in {each.verdict for each in others}, name


@pytest.mark.parametrize(
    ("names", "earned"),
    [
        ("zeros", True),
        ("loud_noise", True),
        ("flip+relative_noise", True),
        ("sign", True),
        ("same", True),
        ("three_layers", False),
        ("keyed_noise", False),
        ("negate", False),
        ("half", False),
        ("faint_noise", False),
        ("abs", False),
        ("random_flip", False),
        ("random_shift", False),
        ("random_scale", False),
        ("half_noised", False),
        ("loud_noise+sign", False),
        ("permute+dct+permute+loud_noise", False),
    ],
)
def test_a_low_score_counts_only_if_nothing_was_left_to_decode(
    run, small, reader, defence, names, earned
):
    attacks = [{"factory": reader(), "observer": "server"}]
    scenario = small(
        rounds=1,
        model={"name": "mlp", "hidden": [500 if names.startswith("permute") else 16]},
        attacks=attacks,
        privacy={"transform": defence(names)},
    )
    notes = run(scenario).attacks[0].notes
    assert any("privacy.transform" in note for note in notes) != earned


def test_an_attack_has_to_declare_that_it_adapts(run, memorised, reader, defence):
    for adapts, verdict in ((False, "inconclusive"), (True, "not_detected")):
        attacks = [{"factory": reader(adapts), "observer": "server"}]
        scenario = memorised(defence("loud_noise"), rounds=1, attacks=attacks)
        assert run(scenario).attacks[0].verdict == verdict


@pytest.mark.parametrize("names", ["relative_noise", "zeros"])
def test_destroying_the_signal_is_not_detected(run, memorised, defence, names):
    results = run(memorised(defence(names), EVERYONE)).attacks
    assert [each.verdict for each in results] == ["not_detected"] * 3, results[0].notes


def test_a_digit_is_read_from_a_sparse_gradient_however_it_is_sent(run, defence):
    def exact_ink(**privacy):
        overrides = {
            "privacy": privacy,
            "model": {"name": "mlp", "hidden": [16]},
            "partition.records_per_client": 1,
            "training.batch_size": 1,
            "attacks": [{"name": "gradient_leakage", "observer": "server"}],
        }
        return run("pixels_in_gradients", overrides=overrides).attacks[0].metrics["exact_ink"]

    selective = {"upload_fraction": 0.05}
    plain = exact_ink(selective=selective)
    assert plain > 0.8
    assert exact_ink(selective=selective, transform=defence("flip+dct")) == pytest.approx(plain)
    assert exact_ink(transform=defence("top")) == pytest.approx(plain, abs=0.02)


@pytest.mark.parametrize("method", ["gradient", "client"])
def test_an_audit_sees_through_flipped_signs(run, small, defence, method):
    audit = {"name": "audit", "observer": "server", "method": method, "canaries": 60}
    scenario = small(rounds=1, attacks=[audit], privacy={"transform": defence("flip+offset")})
    assert run(scenario).attacks[0].score > 1
