"""A defence earns no guarantee, voids DP-SGD's if it sees more than DP-SGD released, and takes
nothing from the noise after it."""

import numpy as np
import pytest
import torch

from fedpriv import InputError
from fedpriv.experiments.calibration import Risk, calibrate
from fedpriv.mechanisms import Defence
from fedpriv.scenario import load_scenario

DP_SGD = {"dp_sgd": {"noise_multiplier": 2}, "accountant": "rdp"}
# DP-SGD's noise is then larger than any value of the updates that `check` makes up.
FAST = {"learning_rate": 2, "batch_size": 20, "steps": 2}


def epsilons(outcome):
    return {(each.unit, each.observer): each.epsilon for each in outcome.privacy.guarantees}


@pytest.fixture
def both(run, small, prepared):
    """What `check` says, and the run."""

    def outcomes(privacy, **sections):
        scenario = small(privacy=privacy, training=FAST, **sections)
        return prepared(scenario).checked(), run(scenario)

    return outcomes


def test_a_defence_earns_no_guarantee(both, defence):
    for outcome in both({"defence": defence("Zeros")}):
        assert set(epsilons(outcome).values()) == {None}


@pytest.mark.parametrize("name", ["TopK", "KeepsTheHead", "NamesAnOption"])
def test_post_processing_keeps_the_guarantee_of_dp_sgd(both, small, prepared, defence, name):
    wanted = epsilons(prepared(small(privacy=DP_SGD, training=FAST)).checked())
    assert wanted["record", "server"] > 0
    for outcome in both(DP_SGD | {"defence": defence(name)}):
        assert epsilons(outcome) == wanted
        assert not any("voids" in warning for warning in outcome.warnings)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Pruning", {"sample": 2}),
        ("Zeros", {"takes": "records"}),
        ("Zeros", {"takes": "records", "from_round": 3}),
        ("ReadsRarely", {}),
        ("TrainsAgain", {}),
        ("TrainsAsUsual", {}),
        ("OwnLoop", {}),
    ],
)
def test_reading_or_training_voids_dp_sgd_in_check_as_in_the_run(both, defence, name, options):
    limits = {"epsilon": {"record": 1000}}
    for outcome in both(DP_SGD | {"defence": defence(name, **options)}, limits=limits):
        assert set(epsilons(outcome).values()) == {None}
        assert {each.epsilon for each in outcome.privacy.clients} == {None}
        assert "voids the guarantee of DP-SGD" in outcome.privacy.guarantees[0].reason
        assert any("voids" in warning for warning in outcome.warnings)
        assert not outcome.limits[0].passed
    assert not any(each.epsilon for each in outcome.rounds)


def test_a_reading_is_found_in_the_code_of_an_object_or_of_its_helper(small, prepared):
    def helper(shown):
        return [each.records for each in [shown]]

    class Rarely(Defence):
        def protect(self, update, turn):
            if turn.size == 12345:
                helper(turn)
            return update

    checked = prepared(small(privacy=DP_SGD | {"defence": Rarely()})).checked()
    assert set(epsilons(checked).values()) == {None}


def test_a_reading_that_check_cannot_foresee_is_caught_in_the_run(both, defence):
    checked, results = both(DP_SGD | {"defence": defence("Zeros", takes="records", if_large=True)})
    assert epsilons(checked)["record", "server"] > 0
    assert set(epsilons(results).values()) == {None}
    assert any("did not foresee" in warning for warning in results.warnings)


@pytest.mark.parametrize(
    "after",
    [
        {"client_dp": {"noise_multiplier": 3, "noise_at": "client"}},
        {"client_dp": {"noise_multiplier": 3}, "secure_aggregation": True},
        {
            "selective": {
                "upload_fraction": 0.1,
                "select": "sparse_vector",
                "epsilon_per_parameter": 1,
            }
        },
    ],
    ids=["client", "server", "sparse vector"],
)
def test_noise_after_the_defence_counts_as_it_would_alone(both, small, prepared, defence, after):
    wanted = epsilons(prepared(small(privacy=after | {"accountant": "rdp"})).checked())
    assert wanted["record", "public"] > 0
    for outcome in both(DP_SGD | after | {"defence": defence("OwnLoop")}):
        assert epsilons(outcome) == wanted


@pytest.mark.parametrize(
    ("options", "noise_at"),
    [({"client": 1e4}, "client"), ({"client": 1e4}, "server"), ({"server": 1e4}, "server")],
)
def test_no_defence_gets_past_the_clip(run, small, defence, prepared, saved, options, noise_at):
    clipping = {"noise_multiplier": 0, "clip_norm": 0.01, "noise_at": noise_at}
    scenario = small(
        rounds=1, privacy={"client_dp": clipping, "defence": defence("Scale", **options)}
    )
    initial, final = prepared(scenario).experiment.network.module.state_dict(), saved(run(scenario))
    change = torch.cat([(final[name] - initial[name]).flatten() for name in final])
    assert 0.003 < change.norm() <= 0.01


def test_a_secure_sum_is_decoded_only_after_its_noise(run, small, defence, prepared, saved):
    """Decoded before it, a sum of 100 times the size would have the noise of the clipped one."""
    privacy = {"client_dp": {"noise_multiplier": 1, "clip_norm": 0.01}, "secure_aggregation": True}
    plain = small(rounds=1, privacy=privacy | {"accountant": "rdp"})
    scaled = plain | {"privacy": plain["privacy"] | {"defence": defence("Scale", server=100)}}
    initial = prepared(plain).experiment.network.module.state_dict()
    wanted, found = saved(run(plain)), saved(run(scaled))
    for name, start in initial.items():
        assert np.allclose(found[name] - start, 100 * (wanted[name] - start), atol=1e-4)


def test_calibrate_refuses_noise_that_the_defence_voids(small, defence):
    scenario = load_scenario(small(privacy=DP_SGD | {"defence": defence("OwnLoop")}))
    with pytest.raises(InputError, match="changes local training, so no noise in DP-SGD"):
        calibrate(scenario, Risk(most=0.1))


def test_the_model_that_a_defence_gets_has_seen_no_records(run, small, code, tmp_path):
    model = """
    from torch import nn

    class Keeper(nn.Linear):
        last = None

        def forward(self, x):
            self.last = x.detach() if len(x) == 17 else self.last
            return super().forward(x)

    def keeper(shape, classes):
        return Keeper(shape[0], classes)
    """
    source = """
    from fedpriv.mechanisms import Defence

    class Looks(Defence):
        def protect(self, update, turn):
            assert turn.model.last is None
            assert all(each.grad is None for each in turn.model.parameters())
            assert (turn.model.weight == turn.weights["weight"]).all()
            return update
    """
    privacy = {"defence": {"factory": code("Looks", source)}}
    run(
        small(
            model={"factory": code("keeper", model)}, training={"batch_size": 17}, privacy=privacy
        )
    )
