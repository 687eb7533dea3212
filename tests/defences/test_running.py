"""Training under a defence: its hooks, its state, and the mistakes that `check` refuses."""

import numpy as np
import pytest
import torch

from fedpriv import InputError, RunError
from fedpriv.mechanisms import Defence
from fedpriv.mechanisms.defence.state import pack_state, unpack_state


@pytest.mark.parametrize(
    ("name", "options", "sections"),
    [
        ("Flip", {}, {"privacy": {"secure_aggregation": True}}),
        ("Permute", {"by": ["round"]}, {"privacy": {"secure_aggregation": True}}),
        ("Permute", {"by": ["round", "client"]}, {}),
        ("RandomSigns", {}, {}),
        ("Permute", {"by": ["client"]}, {"strategy": {"name": "fedmedian"}}),
        ("Flip", {}, {"strategy": {"name": "dssgd", "download_fraction": 0.5}}),
        (
            "TrainsAsUsual",
            {},
            {"privacy": {"dp_sgd": {"noise_multiplier": 1}, "accountant": "rdp"}},
        ),
    ],
)
def test_a_defence_that_changes_nothing_gives_the_same_model(
    run, small, defence, name, options, sections
):
    plain = small(**sections)
    privacy = plain.get("privacy", {}) | {"defence": defence(name, **options)}
    assert run(plain | {"privacy": privacy}).weights_sha256 == run(plain).weights_sha256


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("name", "given", "equal"),
    [
        ("OwnLoop", {}, {"learning_rate": 0.1, "batch_size": 140, "steps": 1}),
        ("HalfTheLoss", {"learning_rate": 0.2}, {"learning_rate": 0.1}),
        ("Cube", {}, {}),
    ],
)
def test_a_defence_trains_as_the_settings_that_it_imitates(
    run, small, defence, saved, name, given, equal
):
    found = saved(run(small(training=given, privacy={"defence": defence(name)})))
    for layer, wanted in saved(run(small(training=equal))).items():
        assert np.allclose(found[layer], wanted, atol=1e-5)


def test_each_client_has_its_own_state_across_the_rounds_that_it_sits_out(
    run, small, defence, prepared, saved
):
    scenario = small(rounds=6, strategy={"fraction": 0.5}, privacy={"defence": defence("Counts")})
    experiment, turns, wanted = prepared(scenario).experiment, np.zeros(4), 0
    for number in range(1, 7):
        cohort = np.array(experiment.schedule.cohort(number))
        turns[cohort] += 1
        wanted += np.average(turns[cohort] + 10 * cohort, weights=np.take(experiment.sizes, cohort))
    initial = experiment.network.module.state_dict()
    for name, final in saved(run(scenario)).items():
        assert np.allclose(final - initial[name], wanted)


def test_state_and_local_layers_survive_workers_and_a_resume(
    run, small, defence, normalised, tmp_path, monkeypatch
):
    from fedpriv.federation.server import Server
    from fedpriv.federation.transport import summing
    from fedpriv.recording.checkpoint import Checkpoint

    monkeypatch.setattr(summing, "_WORK_PER_GROUP", 100)
    scenario = small(rounds=4, model=normalised, privacy={"defence": defence("NoisyFeedback")})
    whole, train_round, trained = run(scenario), Server._train_round, []

    def interrupted(server, grid, number):
        trained.append(number)
        if trained == [1, 2, 3]:
            raise RunError("interrupted")
        train_round(server, grid, number)

    monkeypatch.setattr(Server, "_train_round", interrupted)
    monkeypatch.setattr(Checkpoint, "save_if_due", Checkpoint._save)
    with pytest.raises(RunError, match="interrupted"):
        run(scenario, out=tmp_path / "resumed", workers=2)
    resumed = run(scenario, out=tmp_path / "resumed", resume=True, workers=2)
    assert trained == [1, 2, 3, 3, 4]
    assert (resumed.weights_sha256, resumed.rounds) == (whole.weights_sha256, whole.rounds)


def test_a_defence_can_be_passed_as_an_object(run, small, defence):
    class Scale(Defence):
        def __init__(self, factor):
            self.factor = factor

        def protect(self, update, turn):
            return {name: self.factor * values for name, values in update.items()}

    wanted = run(small(privacy={"defence": defence("Scale", client=0.5)})).weights_sha256
    for given in (Scale(0.5), {"factory": Scale, "options": {"factor": 0.5}}):
        assert run(small(privacy={"defence": given})).weights_sha256 == wanted


def test_state_keeps_its_types():
    plain = {"none": None, 3: [1, 2.5, "text", (True, float("inf"))], ("a", 1): {"tensor": 0}}
    arrays = {"t": torch.arange(6).view(2, 3).T, "a": np.eye(2, dtype="f2"), "s": np.float32(2)}
    assert unpack_state(pack_state(plain)) == plain
    for name, found in unpack_state(pack_state(arrays)).items():
        assert (type(found), found.dtype) == (type(arrays[name]), arrays[name].dtype)
        assert np.array_equal(found, arrays[name])


PROTECT = "def protect(self, update, turn): "


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def protec(self, update, turn): ...", "would do nothing"),
        (PROTECT + "1 / 0", "protect raised ZeroDivisionError"),
        (PROTECT + "pass", "protect returned a NoneType"),
        (PROTECT + "return {}", "protect returned no '"),
        (PROTECT + "return update | {'other': 0}", "'other', which is no shared layer"),
        (PROTECT + "return {k: v.flatten() for k, v in update.items()}", "returned the shape"),
        (PROTECT + "return {k: v / 0 for k, v in update.items()}", "NaN or infinite"),
        (PROTECT + "turn.state['model'] = turn.model; return update", "cannot be saved"),
        (PROTECT + "old = vars(self).get('u', update); self.u = update; return old", "turn.state"),
        (PROTECT + "KEPT.append(update); return KEPT[len(KEPT) // 2]", "turn.state"),
        (
            PROTECT + "KEPT.append(update); return update\n"
            "    def decode(self, upload, round, client): return KEPT[-1]",
            "turn.state",
        ),
        ("def local_layers(self, model): return ['wieght']", "no layer 'wieght'"),
        ("def local_layers(self, model): return []", "would keep nothing"),
        ("def local_layers(self, model): return ['']", "standalone"),
        ("def __init__(self, needed): ...", "the factory raised TypeError"),
    ],
)
def test_check_refuses_a_faulty_defence(small, prepared, code, body, message):
    source = f"from fedpriv.mechanisms import Defence\nKEPT = []\nclass Own(Defence):\n    {body}"
    with pytest.raises(InputError, match=f"privacy.defence: .*{message}"):
        prepared(small(privacy={"defence": {"factory": code("Own", source)}}))


def test_check_refuses_what_cannot_be_combined(small, prepared, defence, code):
    for own in (defence("Cube"), defence("Permute", by=["client"])):
        with pytest.raises(InputError, match="only the mean of the uploads"):
            prepared(small(privacy={"defence": own, "secure_aggregation": True}))
    function = {"factory": code("same", "def same(): return lambda update: update")}
    with pytest.raises(InputError, match="gave a function"):
        prepared(small(privacy={"defence": function}))
    with pytest.raises(InputError, match="Move the transform"):
        prepared(small(privacy={"defence": defence("Flip"), "transform": function}))
    source = "from fedpriv.federation.clients import Clients\nclass Own(Clients):\n    train = list"
    clients = {"clients": code("Own", source)}
    with pytest.raises(InputError, match="would not apply it"):
        prepared(small(privacy={"defence": defence("Flip")}, training=clients))
