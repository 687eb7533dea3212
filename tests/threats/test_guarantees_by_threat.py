"""Which guarantees survive a coalition and a malicious server."""

import dp_accounting
import pytest
from dp_accounting.pld import PLDAccountant

from fedpriv import load_scenario
from fedpriv.errors import InputError
from fedpriv.experiments.from_scenario import prepare


def check(scenario):
    return prepare(load_scenario(scenario)).checked()


def test_a_malicious_server_spends_a_sampled_clients_budget_in_every_round(small):
    noise = {"noise_at": "client", "noise_multiplier": 8, "clip_norm": 1}
    scenario = small(rounds=12, strategy={"fraction": 0.25}, privacy={"client_dp": noise})
    privacy = check(scenario).privacy
    malicious = privacy.against("participant", "server", tampers=True)
    # Replacing a clipped update moves it by two clip norms.
    every_round = PLDAccountant().compose(dp_accounting.GaussianDpEvent(8 / 2), 12)
    assert malicious.epsilon == pytest.approx(every_round.get_epsilon(1e-5), abs=0.02)
    assert privacy.guarantee("participant", "server").epsilon < 0.8 * malicious.epsilon
    assert "all 12 rounds" in malicious.reason


def test_dp_sgd_survives_every_threat(small):
    privacy = check(small(privacy={"dp_sgd": {"noise_multiplier": 2}})).privacy
    threats = {(each.observer, each.tampers, each.colluders) for each in privacy.threats}
    assert threats == {("participant", False, 3), ("server", False, 3), ("server", True, 0)}
    epsilons = {
        g.epsilon for each in privacy.threats for g in each.guarantees if g.unit == "record"
    }
    assert epsilons == {privacy.guarantee("record", "server").epsilon} != {None}


def test_noise_at_the_server_survives_a_coalition_but_not_the_server(small):
    noise = {"noise_at": "server", "noise_multiplier": 2, "clip_norm": 1}
    scenario = small(privacy={"client_dp": noise, "secure_aggregation": True})
    privacy = check(scenario).privacy
    assert privacy.against("participant", "participant", colluders=3).epsilon > 0
    assert privacy.against("participant", "server", tampers=True).epsilon is None


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"attacker": [1, "1"]}, "listed twice"),
        ({"attacker": [0, 1]}, "also the attacker"),
        ({"attacker": [0, 1, 2, 3], "victim": "all"}, "nobody is attacked"),
        ({"attacker": [1, 7]}, "no client 7"),
        ({"attacker": []}, "empty list"),
        ({"attacker": [1], "observer": "public"}, "more than the public"),
        ({"isolate": True}, "observer: server"),
    ],
)
def test_a_threat_that_makes_no_sense_is_refused(small, keys, message):
    with pytest.raises(InputError, match=message):
        check(small(attacks=[{"name": "membership", **keys}]))


@pytest.mark.parametrize(("attacker", "corrupt"), [(1, []), ([2, 1], [1, 2])])
def test_only_a_list_makes_clients_work_for_the_server(small, attacker, corrupt):
    attack = {"name": "membership", "observer": "server", "attacker": attacker}
    (planned,) = check(small(attacks=[attack])).attacks
    assert (planned.attacker, planned.attackers) == (None, corrupt)


OWN_CLIENTS = """
from fedpriv.federation.clients import SequentialClients

class Own(SequentialClients):
    def local_update(self, download, start, streams):
        update, events = super().local_update(download, start, streams)
        return update, {}
"""


def test_a_proof_that_the_run_lost_does_not_hold_against_a_malicious_server(run, small, code):
    results = run(
        small(
            training={"clients": code("Own", OWN_CLIENTS.format("events * (download.round < 3)"))},
            privacy={"dp_sgd": {"target_epsilon": 2}},
            limits={"epsilon": {"record": 3}, "malicious_server": True},
        )
    )
    assert results.privacy.against("record", "server", tampers=True).epsilon is None
    assert not results.limits[0].passed


def test_a_malicious_server_repeats_the_turns_that_were_really_taken(run, small, code):
    scenario = small(
        rounds=8,
        training={"clients": code("Own", OWN_CLIENTS.format("events * 2")), "batch_size": 200},
        strategy={"fraction": 0.5},
        privacy={"dp_sgd": {"noise_multiplier": 4}},
    )
    malicious = run(scenario).privacy.against("record", "server", tampers=True)
    two_steps_in_every_round = dp_accounting.get_epsilon_gaussian(4 / 16**0.5, 1e-5)
    assert malicious.epsilon == pytest.approx(two_steps_in_every_round, rel=1e-3)


def test_a_client_that_was_never_called_is_trusted_only_as_far_as_the_others(run, small, code):
    privacy = run(
        small(
            rounds=1,
            training={"clients": code("Own", OWN_CLIENTS.format("events * 2"))},
            strategy={"fraction": 0.25},
            privacy={
                "dp_sgd": {"noise_multiplier": 9},
                "client_dp": {"noise_at": "client", "noise_multiplier": 1},
            },
        )
    ).privacy
    record, participant = (
        privacy.against(unit, "server", tampers=True).epsilon for unit in ("record", "participant")
    )
    assert privacy.guarantee("record", "server").epsilon < 1 < record == participant
