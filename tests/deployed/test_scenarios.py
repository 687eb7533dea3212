"""The deployed mechanisms as a scenario asks for them: plans, targets, refusals and resuming."""

from collections import defaultdict
from dataclasses import replace

import dp_accounting
import numpy as np
import pytest
from scipy.stats import norm

import fedpriv
from fedpriv import InputError, load_scenario
from fedpriv.experiments.calibration import Risk, calibrate
from fedpriv.experiments.from_scenario import check
from fedpriv.federation.server import Server
from fedpriv.judge.noise_doubt import noise_doubt
from fedpriv.report.run.servers import secure_aggregation_notice

SHARED = {"noise_at": "distributed"}
APART = {"fraction": 0.25, "min_separation": 3, "dropout": 0.2}
CASES = {
    "distributed": (SHARED, {"fraction": 0.5}),
    "distributed, adaptive": (SHARED | {"adaptive": True}, APART),
    "correlated": ({"correlated": True}, APART),
    "correlated, adaptive": ({"correlated": True, "adaptive": True}, APART | {"name": "fedavgm"}),
    "adaptive": ({"adaptive": True}, {"fraction": 0.5}),
}
STATEFUL = ["distributed, adaptive", "correlated, adaptive"]


def gaussian(multiplier):
    return pytest.approx(dp_accounting.get_epsilon_gaussian(multiplier, 1e-5), rel=1e-3)


def planned(scenario):
    return check(load_scenario(scenario)).privacy


@pytest.fixture
def case(devices):
    def scenario(name, keys=(), **sections):
        own, strategy = CASES[name]
        return devices(own | dict(keys), **{"rounds": 7, "strategy": strategy} | sections)

    return scenario


@pytest.mark.parametrize("name", CASES)
def test_a_run_meets_its_target_and_books_what_check_plans(run, case, name):
    scenario = case(name, {"target_epsilon": 3})
    privacy = run(scenario).privacy
    assert privacy == planned(scenario)
    spent = [each.epsilon for each in privacy.guarantees if each.unit == "participant"]
    assert (spent[0] is not None) == name.startswith("distributed")
    least = 1 if name == "distributed, adaptive" else 2.99  # it budgets for the least cohort
    assert least < max(filter(None, spent)) <= 3


@pytest.mark.parametrize("name", CASES)
def test_calibrated_noise_holds_the_risk(case, name):
    found = calibrate(load_scenario(case(name)), Risk(most=0.2))
    applied = check(load_scenario(case(name), [found.override])).privacy
    proved = applied.guarantee("participant", found.guarantee.observer)
    assert (0.1 if name == "distributed, adaptive" else 0.199) < proved.max_advantage <= 0.2


@pytest.mark.parametrize("colluders", [0, 1, 5, 19])
def test_colluders_lower_the_multiplier_by_their_share(devices, colluders):
    privacy = planned(devices(SHARED, privacy={"colluders": colluders}, rounds=4))
    expected = gaussian(2 * np.sqrt(1 - colluders / 20) / np.sqrt(4))
    assert privacy.guarantee("participant", "server").epsilon == expected


@pytest.mark.parametrize(("adaptive", "shares"), [(False, 8 - 2), (True, 1)])
def test_a_malicious_server_gets_every_round_with_the_least_cohort(devices, adaptive, shares):
    keys = SHARED | {"max_dropout": 0.2, "adaptive": adaptive}
    scenario = devices(keys, privacy={"colluders": 2}, strategy={"fraction": 0.5}, rounds=9)
    (threat,) = [each for each in planned(scenario).threats if each.tampers]
    (proved,) = [each for each in threat.guarantees if each.unit == "participant"]
    assert proved.epsilon == gaussian(2 * np.sqrt(shares / 10) / np.sqrt(9))


def test_given_coefficients_reach_the_ledger(devices):
    keys = {"correlated": {"decay": [1], "scale": [0.5]}}
    privacy = planned(devices(keys, strategy={"fraction": 0.1, "min_separation": 2}, rounds=3))
    # Columns 0 and 2 of the matrix add up to (1, 0.5, 1.5).
    assert privacy.guarantee("participant", "public").epsilon == gaussian(2 / np.sqrt(3.5))


def test_independent_noise_on_a_schedule_gets_no_credit_for_sampling(devices):
    privacy = planned(devices({}, strategy={"fraction": 0.1, "min_separation": 4}, rounds=10))
    assert privacy.guarantee("participant", "public").epsilon == gaussian(2 / np.sqrt(3))


def test_the_count_is_paid_for_within_the_multiplier(devices):
    both = [
        planned(devices({"adaptive": each}, strategy={"fraction": 0.5})) for each in (True, False)
    ]
    assert both[0] == both[1]


@pytest.mark.parametrize(("clients", "fraction", "separation"), [(20, 0.25, 4), (23, 0.1, 7)])
def test_the_schedule_keeps_turns_apart(experiment, devices, clients, fraction, separation):
    strategy = {"fraction": fraction, "min_separation": separation}
    built = experiment(devices({}, clients=clients, strategy=strategy, rounds=200))
    assert built.undefended().schedule.cohort(9) == built.schedule.cohort(9)
    turns = defaultdict(list)
    for number in range(1, 201):
        cohort = built.schedule.cohort(number)
        assert len(set(cohort)) == round(fraction * clients)
        for client in cohort:
            turns[client].append(number)
    assert len(turns) == clients
    assert min(np.diff(each).min() for each in turns.values()) == separation


@pytest.mark.parametrize(
    ("keys", "sections", "message"),
    [
        (SHARED, {"privacy": {"secure_aggregation": False}}, "secure_aggregation: true"),
        (SHARED, {"privacy": {"colluders": 20}}, "no honest client"),
        (SHARED, {"strategy": {"name": "fedmedian"}}, "only the secure sum"),
        (SHARED | {"noise_multiplier": [1] * 20}, {}, "one noise_multiplier"),
        (SHARED | {"correlated": True}, {"strategy": APART}, "noise_at: server"),
        ({"noise_at": "client", "adaptive": True}, {}, "noised as a sum"),
        ({"max_dropout": 0.1}, {}, "noise_at: distributed"),
        ({"correlated": True}, {"strategy": {"fraction": 0.25}}, "min_separation.* is 4"),
        ({}, {"strategy": {"fraction": 0.5, "min_separation": 3}}, "Lower it to 2"),
        ({"correlated": {"decay": [0.5]}}, {"strategy": APART}, "equal length"),
        ({"correlated": {"decay": [1.5], "scale": [0.1]}}, {"strategy": APART}, "decay"),
        ({"correlated": {"decay": [1, 1], "scale": [0.6, 0.6]}}, {"strategy": APART}, "would rise"),
        ({"adaptive": {"count_noise": 1}}, {}, "Raise it above 1"),
    ],
)
def test_a_combination_without_a_proof_is_refused(devices, keys, sections, message):
    with pytest.raises(InputError, match=message):
        planned(devices(keys, **sections))


def test_calibrate_refuses_noise_that_the_count_cannot_go_with(devices):
    scenario = load_scenario(devices({"adaptive": {"count_noise": 1.5}}))
    with pytest.raises(InputError, match="count_noise"):
        calibrate(scenario, Risk(most=0.05))


def test_true_is_a_section_that_an_override_can_fill(devices):
    scenario = load_scenario(
        devices({"adaptive": True}), ["privacy.client_dp.adaptive.quantile=0.9"]
    )
    assert scenario.privacy.client_dp.adaptive.quantile == 0.9
    assert load_scenario(scenario, ["privacy.client_dp.adaptive=false"]) == load_scenario(
        devices({})
    )


@pytest.mark.parametrize("name", STATEFUL)
def test_a_resumed_run_ends_the_same_bit_for_bit(run, case, tmp_path, monkeypatch, name):
    monkeypatch.setenv("FEDPRIV_CHECKPOINT_SECONDS", "0")
    train_round, trained = Server._train_round, []

    def interrupted(server, grid, number):
        trained.append(number)
        if len(trained) == 4:
            raise KeyboardInterrupt
        train_round(server, grid, number)

    monkeypatch.setattr(Server, "_train_round", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(case(name), out=tmp_path / "out")
    resumed = run(case(name), out=tmp_path / "out", resume=True)
    assert trained == [1, 2, 3, 4, 4, 5, 6, 7]
    assert resumed.model_dump(exclude={"timing"}) == run(case(name)).model_dump(exclude={"timing"})


@pytest.mark.statistical
@pytest.mark.parametrize("name", STATEFUL)
def test_a_recording_gives_the_same_scores_within_their_bounds(run, case, tmp_path, name):
    attacks = [
        {"name": "membership", "observer": "server"},
        {"name": "membership", "observer": "participant"},
        {"name": "membership", "observer": "public", "method": "rmia"},
    ]
    scenario = case(name) | {"partition": {"clients": 12, "records_per_client": 30}}
    recorded, direct = run(scenario, record=True), run(scenario | {"attacks": attacks})
    later = fedpriv.attack(recorded.folder, overrides={"attacks": attacks}, out=tmp_path / "later")
    assert [each.score for each in later.attacks] == [each.score for each in direct.attacks]
    assert all(each.score and not each.exceeds_bound for each in later.attacks)


@pytest.mark.parametrize(
    ("name", "doubted"),
    [
        ("distributed", []),
        ("distributed, adaptive", ["server", "participant"]),
        ("correlated", ["participant"]),
        ("adaptive", ["participant"]),
    ],
)
def test_attacks_that_see_several_noised_rounds_carry_doubt(experiment, case, name, doubted):
    setting = experiment(case(name)).setting()
    observers = ("server", "participant", "public")
    assert [o for o in observers if noise_doubt(replace(setting, observer=o))] == doubted


@pytest.mark.parametrize(
    ("parent", "body", "message"),
    [
        ("DistributedNoise", "def weight(self, records): return records", "weighs"),
        ("DistributedNoise", "least_cohort = 1", "least_cohort"),
        ("CorrelatedNoise", "def planned_events(self): return (APART,)", "separation of 5"),
    ],
)
def test_a_subclass_that_claims_more_than_the_run_keeps_is_refused(
    small, code, parent, body, message
):
    source = (
        "from dataclasses import dataclass\n"
        "from fedpriv.accounting import Blt, CorrelatedEvent\n"
        f"from fedpriv.mechanisms.aggregators import {parent}\n"
        "APART = CorrelatedEvent(noise_multiplier=2, min_separation=5)\n"
        "@dataclass(frozen=True, kw_only=True)\n"
        f"class Own({parent}):\n    blt: Blt = Blt()\n    {{}}"
    )
    options = {"clip_norm": 1.0, "noise_multiplier": 2.0, "expected_cohort": 2}
    options |= {"shares": 2, "threshold": 2} if parent == "DistributedNoise" else {}

    def plan(name, text):
        factory = code(name, source.format(text).replace("Own", name))
        aggregator = {"factory": factory, "options": options}
        privacy = {"secure_aggregation": True, "aggregator": aggregator}
        strategy = {"fraction": 0.5, "min_separation": 2}
        return planned(small(rounds=12, strategy=strategy, privacy=privacy))

    assert plan("Sound", "pass").guarantee("participant", "public").epsilon > 0
    with pytest.raises(InputError, match=message):
        plan("Faulty", body)


def test_a_curve_is_for_the_adjacency_that_its_guarantee_states(devices):
    """Replacing a client moves the Gaussian sum twice as far as the zeroing that it covers."""
    selective = {"upload_fraction": 0.02, "select": "sparse_vector", "epsilon_per_parameter": 3}
    privacy = planned(
        devices(SHARED | {"noise_multiplier": 1}, privacy={"selective": selective}, rounds=1)
    )
    proved = privacy.guarantee("participant", "server")
    assert (proved.epsilon, proved.adjacency) == (3, "replace")
    assert proved.max_advantage >= 2 * norm.cdf(2 / 2) - 1


@pytest.mark.parametrize(
    ("keys", "fraction"),
    [(SHARED, 0.25), (SHARED | {"adaptive": True}, 1), ({"noise_at": "client"}, 0.25)],
)
def test_calibrate_says_what_a_malicious_server_gains_and_can_allow_for_it(devices, keys, fraction):
    scenario = devices(keys, strategy={"fraction": fraction}, rounds=12)

    def applied(tampers):
        found = calibrate(load_scenario(scenario), Risk(most=0.2), tampers=tampers)
        privacy = check(load_scenario(scenario, [found.override])).privacy
        proved = privacy.against("participant", "server", tampers=True)
        assert found.against_malicious_server.epsilon == pytest.approx(proved.epsilon)
        return proved.max_advantage

    assert 0.199 < applied(True) <= 0.2 < 0.22 < applied(False)


def test_a_participant_of_a_small_cohort_is_allowed_for_and_named(devices):
    scenario = devices(SHARED, clients=2, rounds=1, limits={"epsilon": {"participant": 2}})
    (limit,) = check(load_scenario(scenario)).limits
    assert (limit.passed, limit.value) == (True, gaussian(2))
    assert limit.reason == "But against a participant the ε is 2.95."
    found = calibrate(load_scenario(scenario), Risk(most=2 * norm.cdf(0.5) - 1))
    assert found.noise_multiplier == pytest.approx(np.sqrt(2), rel=1e-3)


def test_a_run_whose_rounds_are_all_called_off_says_that_nobody_trained(run, devices):
    scenario = devices(SHARED | {"max_dropout": 0}, strategy={"dropout": 0.5}, rounds=3)
    for privacy in (planned(scenario), run(scenario).privacy):
        proved = privacy.guarantee("participant", "server")
        assert proved.epsilon is None and proved.reason.startswith("No client trained")
        forced = privacy.against("participant", "server", tampers=True)
        assert forced.epsilon and "call one client in all 3 rounds" in forced.reason


@pytest.mark.parametrize(("count_noise", "warned"), [(None, False), (1.25, True)])
def test_a_count_that_takes_most_of_the_budget_draws_a_warning(devices, count_noise, warned):
    found = check(load_scenario(devices({"adaptive": {"count_noise": count_noise}}))).warnings
    # (2⁻² − 2.5⁻²)^(−½) = 3.33
    named = ["of 3.33, not 2." in each for each in found if "count_noise" in each]
    assert named == [True] * warned


@pytest.mark.parametrize(("start", "warned"), [(1e-6, True), (1, False)])
def test_a_clip_norm_that_grows_a_hundredfold_draws_a_warning(run, devices, start, warned):
    results = run(devices({"clip_norm": start, "adaptive": {"learning_rate": 2}}, rounds=8))
    assert (max(each.clip_norm for each in results.rounds) >= 100 * start) == warned
    assert any("raised the clip norm" in each for each in results.warnings) == warned


@pytest.mark.parametrize(
    ("client_dp", "partition", "warned"),
    [
        (SHARED, {}, True),
        ({}, {"records_per_client": 4}, True),
        (SHARED, {"clients": 20}, False),
        ({"noise_at": "client"}, {}, False),
    ],
)
def test_owners_held_back_from_a_noised_sum_draw_a_warning(
    devices, blobs, client_dp, partition, warned
):
    attacks = [{"name": "participation", "observer": "public"}]
    keys = devices(client_dp, data={"path": blobs(records=800, owners=40)}, attacks=attacks)
    scenario = load_scenario(keys | {"partition": {"kind": "by_owner", **partition}})
    for found in (check(scenario), calibrate(scenario, Risk(most=0.5))):
        assert any("Only 20 of the 40 owners train" in each for each in found.warnings) == warned


@pytest.mark.parametrize(("noise", "ending"), [(0.7, "it for a record."), (0.2, "against it.")])
def test_the_notice_on_a_malicious_server_denies_no_participants_proof(devices, noise, ending):
    found = check(load_scenario(devices(SHARED | {"noise_multiplier": noise}, rounds=4)))
    assert secure_aggregation_notice(found).text.endswith(ending)
