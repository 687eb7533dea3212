"""Objects passed from Python give what the same code in a file gives."""

import copy
import functools
import importlib
import re
import sys
import threading
from pathlib import Path

import pytest
import torch
from flwr.serverapp.strategy import FedAvg, FedAvgM
from safetensors.torch import save_model
from torch import nn

import fedpriv
from fedpriv import InputError, load_scenario
from fedpriv.cores import limited_to
from fedpriv.experiments import attack_recording
from fedpriv.experiments.from_scenario import check
from fedpriv.experiments.sweep.expansion import expand
from fedpriv.federation.clients import SequentialClients
from fedpriv.mechanisms import Defence
from fedpriv.report.run.html import write_report
from fedpriv.scenario import dump_scenario
from fedpriv.scenario.schema import ModelConfig
from fedpriv.tasks import Classification
from fedpriv.threat import Attack, AttackOptions
from fedpriv.threat.membership import MembershipGuess, MembershipQuestion
from fedpriv.usercode import load_factory, objects

NET = """
from torch import nn

def net(input_shape, num_classes):
    return nn.Sequential(nn.Linear(input_shape[0], 6), nn.ReLU(), nn.Linear(6, num_classes))
"""


def net(input_shape=(8,), num_classes=3):
    return nn.Sequential(nn.Linear(input_shape[0], 6), nn.ReLU(), nn.Linear(6, num_classes))


class Net(nn.Sequential):
    def __init__(self, hidden=6, outputs=3):
        super().__init__(nn.Linear(8, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class Confidence(Attack):
    class Options(AttackOptions):
        sign: float = 1.0

    def question(self):
        return MembershipQuestion()

    def guess(self, view, challenge):
        logits = view.network.logits(challenge.candidates.x)
        return MembershipGuess(scores=self.options.sign * logits.max(1).values.numpy())


class Halving(SequentialClients):
    def local_update(self, download, start, streams):
        update, events = super().local_update(download, start, streams)
        return update / 2, events


def scaled(update, factor=0.5):
    return update * factor


@pytest.fixture
def weights(run, small):
    def trained(**overrides):
        return run(small(rounds=2), overrides=overrides).weights_sha256

    return trained


@pytest.fixture
def new_session():
    def forget():
        objects._alive.clear()
        objects._recent.clear()

    return forget


def test_a_function_or_class_gives_the_model_of_a_file(weights, code):
    expected = weights(model={"factory": code("net", NET)}, rounds=0)
    for model in (net, Net, lambda: net(), {"factory": functools.partial(Net, hidden=6)}):
        assert weights(model=model, rounds=0) == expected


def test_a_module_is_the_starting_point_and_is_never_changed(weights, code, tmp_path):
    module = net().double().eval()
    before = copy.deepcopy(module.state_dict())
    save_model(copy.deepcopy(module).float(), path := str(tmp_path / "start.safetensors"))
    expected = weights(model={"factory": code("net", NET), "weights": path})
    assert weights(model=module) == weights(model=lambda: module) == expected
    assert not module.training and all(each.grad is None for each in module.parameters())
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


def test_a_scenario_keeps_a_module_as_it_was_given(small):
    module = net()
    scenario = load_scenario(small(model=ModelConfig(factory=module)))
    nn.init.zeros_(module[0].weight)
    assert load_scenario(scenario) == scenario
    assert load_factory(scenario.model.factory, "model")((8,), 3)[0].weight.all()


def test_a_loss_is_a_function_an_instance_or_a_class(weights):
    losses = (nn.functional.cross_entropy, nn.CrossEntropyLoss(), nn.CrossEntropyLoss)
    (found,) = {weights(**{"training.loss": loss}) for loss in losses}
    assert found != weights(**{"training.loss": nn.CrossEntropyLoss(label_smoothing=0.5)})


def test_a_transform_is_the_function_itself_or_its_factory(weights):
    forms = (
        scaled,
        {"factory": lambda update, by: update / by, "options": {"by": 2}},
        {"factory": lambda by: lambda update: update / by, "options": {"by": 2}},
    )
    found = {weights(**{"privacy.transform": form}) for form in forms}
    assert found == {weights(**{"training.clients": Halving})} != {weights()}


def test_a_defence_is_a_class_or_an_instance_and_works_in_a_sweeps_grid(weights, small):
    class Scaling(Defence):
        def __init__(self, factor=0.5):
            self.factor = factor

        def protect(self, update, turn):
            return {name: self.factor * layer for name, layer in update.items()}

    forms = (Scaling, Scaling(), {"factory": Scaling, "options": {"factor": 0.5}})
    assert len({weights(**{"privacy.defence": form}) for form in forms} | {weights()}) == 2
    grid = {"privacy.defence": [Scaling(0.1), Scaling(0.2)]}
    runs = expand(load_scenario(small(sweep={"grid": grid})))
    specs = [each.scenario.privacy.defence.factory for each in runs]
    assert [load_factory(each, "privacy.defence.factory")().factor for each in specs] == [0.1, 0.2]


def test_a_built_strategy_is_copied_for_each_use(weights):
    strategy = FedAvgM(server_momentum=0.9)
    expected = weights(strategy={"name": "fedavgm", "options": {"server_momentum": 0.9}})
    assert weights(strategy=strategy) == weights(strategy=lambda: strategy) == expected
    assert strategy.momentum_vector is None


def test_an_attack_is_a_class_or_an_instance(run, small):
    built = Confidence(observer="server", method=None, options=Confidence.Options(sign=-1.0))
    plain, reversed_ = run(small(attacks=[Confidence, built])).attacks
    assert (plain.id, reversed_.id) == ("Confidence-participant", "Confidence-server")
    assert plain.score != 0.5 and reversed_.score == pytest.approx(1 - plain.score, abs=0.1)


def test_a_task_is_a_class(run, small):
    class Worst(Classification):
        def loss(self, outputs, targets):
            return 0 * outputs.sum(1)

    rounds = run(small(), overrides={"data.task": Worst}).rounds
    assert len({each.accuracy for each in rounds}) == 1


def test_own_clients_as_an_object_count_as_the_users_code(run, small):
    overrides = {"training.clients": Halving, "privacy.dp_sgd": {"noise_multiplier": 1.0}}
    found = check(load_scenario(small(), overrides)).warnings
    assert any("your own code in training.clients" in each for each in found)


def test_a_module_is_named_like_a_file(run, weights, small, code, tmp_path, monkeypatch):
    expected = weights(model={"factory": code("net", NET)})
    (tmp_path / "my_nets.py").write_text(NET)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "my_nets", importlib.import_module("my_nets"))
    scenario = small(rounds=2, model={"factory": "my_nets:net"})
    results = run(scenario)
    assert results.weights_sha256 == expected and not any("Python" in w for w in results.warnings)
    (tmp_path / "my_nets.py").write_text(NET.replace("6", "7"))
    with pytest.raises(InputError, match=r"my_nets\.py has changed"):
        run(scenario, out=results.folder, resume=True)


def test_the_folder_says_what_it_cannot_repeat_and_still_opens(run, small, new_session):
    results = run(small(model=net, training={"loss": nn.CrossEntropyLoss()}))
    sentence = "model.factory (net), training.loss (CrossEntropyLoss)"
    stored = results.folder / "scenario.yaml"
    assert run(stored).weights_sha256 == results.weights_sha256
    new_session()
    assert any(sentence in each for each in results.warnings)
    assert stored.read_text().startswith("# This run cannot be repeated from its folder alone")
    assert dump_scenario(load_scenario(stored)) == stored.read_text()
    assert sentence in write_report(results.folder).read_text()
    assert "CrossEntropyLoss" not in write_report(results.folder, shareable=True).read_text()
    with pytest.raises(InputError, match=r"model.* net was passed from Python.* pass it again"):
        run(stored)
    again = run(stored, overrides={"model": net, "training.loss": nn.CrossEntropyLoss()})
    assert again.weights_sha256 == results.weights_sha256


def test_resuming_notices_a_changed_object(run, small, new_session):
    module = net()
    folder = run(small(model=module)).folder
    new_session()
    run(small(model=copy.deepcopy(module)), out=folder, resume=True)
    with torch.no_grad():
        module[0].bias[0] += 1e-6
    with pytest.raises(InputError, match=r"model\.factory was"):
        run(small(model=module), out=folder, resume=True)


def test_a_sweep_takes_objects_in_variants_and_grids(weights, small, tmp_path):
    variants = {"file": {}, "own": {"grid": {"privacy.transform": [scaled, lambda u: u.sign()]}}}
    scenario = small(rounds=2, model=net, sweep={"variants": variants})
    swept = fedpriv.sweep(scenario, out=tmp_path / "sweep", workers=2)
    found = [each.results.weights_sha256 for each in swept.runs]
    assert found[1] == weights(model=net, **{"privacy.transform": scaled})
    assert len(set(found)) == 3


class Locked(nn.Linear):
    def __init__(self):
        super().__init__(8, 3)
        self.lock = threading.Lock()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"rounds": net}, "rounds: a net cannot be written in YAML, and this key takes no object"),
        ({"strategy.options": {"f": net}}, "strategy.options.f: a net cannot be written"),
        ({"data.path": net()}, "data.path: a Sequential is no table"),
        ({"data": {"frame": "table.csv"}}, "frame takes a DataFrame"),
        ({"model": Locked()}, "model: this Locked cannot be copied"),
        ({"model": FedAvg()}, "returned a FedAvg. Return a torch.nn.Module"),
        ({"training.loss": FedAvg()}, "training.loss: this is no loss"),
        ({"attacks": Confidence}, r"attacks: this is a list. Write \[Confidence\]"),
        ({"attacks": [net]}, "net is not a subclass of fedpriv.threat.Attack"),
        ({"model.factory": "no_such_module:net"}, "importing no_such_module raised"),
        ({"model.factory": "torch.nn:Linaer"}, "Did you mean 'Linear'"),
        ({"strategy.factory": "subprocess:getoutput"}, "subprocess is part of Python itself"),
        (
            {"strategy": FedAvgM(), "strategy.options.server_momentum": 0.5},
            "FedAvgM is built already, so its server_momentum cannot be set",
        ),
    ],
)
def test_a_wrong_object_is_explained(small, overrides, message):
    with pytest.raises(InputError, match=message):
        check(load_scenario(small(), overrides))


def test_the_guide_runs_and_predicts_in_another_session(tmp_path, monkeypatch, new_session):
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    first, second = re.findall(r"```python\n(.*?)```", page, re.S)
    monkeypatch.chdir(tmp_path)
    with limited_to(1):
        exec(first, namespace := {})
    new_session()
    with pytest.raises(InputError, match="DataFrame was passed from Python"):
        fedpriv.predict(namespace["results"].folder)
    found = eval(second, namespace)
    right = (found["true"] > 0.5) == namespace["frame"].ill
    assert right[found["is_test"]].mean() == pytest.approx(namespace["results"].accuracy)


def test_a_lazy_module_takes_its_inputs_from_the_data(weights):
    module = nn.Sequential(nn.LazyLinear(3))
    assert weights(model=module) == weights(model=module)
    assert module[0].has_uninitialized_params()


def test_a_recording_made_with_objects_is_attacked_with_objects(run, small, new_session):
    module = net()
    direct = run(small(model=module, attacks=[Confidence]))
    folder = run(small(model=module), record=True).folder
    attack = functools.partial(attack_recording.attack, folder, workers=1, report=False)
    same_session = attack(overrides={"attacks": [Confidence]}, out=folder.parent / "same")
    new_session()
    with pytest.raises(InputError, match="Sequential was passed from Python"):
        attack(overrides={"attacks": [Confidence]}, out=folder.parent / "without")
    later = attack(
        overrides={"attacks": [Confidence], "model": module}, out=folder.parent / "later"
    )
    assert same_session.attacks[0].score == later.attacks[0].score == direct.attacks[0].score


def test_resuming_runs_an_attack_again_once_its_code_has_changed(run, small):
    def signed(sign):
        class Signed(Confidence):
            def guess(self, view, challenge):
                return MembershipGuess(scores=sign * super().guess(view, challenge).scores)

        return Signed

    first = run(small(attacks=[signed(1)]), record=True)
    second = run(small(attacks=[signed(-1)]), out=first.folder, resume=True, record=True)
    assert second.attacks[0].score == pytest.approx(1 - first.attacks[0].score)
    assert first.attacks[0].score != 0.5
