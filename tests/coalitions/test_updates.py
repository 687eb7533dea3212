"""What colluders work out, held against the single uploads that a plain server reads."""

import sys

import numpy as np
import pytest

from fedpriv import open_recording
from fedpriv.threat import observed_updates, received_uploads
from fedpriv.threat.coalitions import records_by_attacker

SPY = """
import sys
from fedpriv.threat import Attack, NoGuess, watch_updates
from fedpriv.threat.membership import MembershipQuestion

class Spy(Attack):
    def question(self):
        return MembershipQuestion(watch=watch_updates(self.threat, "all"))

    def guess(self, view, challenge):
        sys.spied.append(view)
        return NoGuess("It only looks.")
"""
SIZES = np.array([60, 100, 140, 100])
SERVER = {"observer": "server"}
SECURE = {"secure_aggregation": True}


@pytest.fixture
def views(run, small, code, monkeypatch):
    """The view of each of these parties, in one run."""
    factory = code("Spy", SPY)

    def spied(*parties, **sections):
        monkeypatch.setattr(sys, "spied", [], raising=False)
        attacks = [{"factory": factory, "id": f"s{n}", **each} for n, each in enumerate(parties)]
        run(small(attacks=attacks, **sections))
        return sys.spied[: len(parties)]

    return spied


def uploads(view, client):
    return np.stack([each.change for each in observed_updates(view, client)])


def mean_of(view, clients):
    return np.average([uploads(view, each) for each in clients], 0, SIZES[clients])


def assert_reads(view, expected, senders):
    found = list(observed_updates(view))
    assert [(each.round, each.senders) for each in found] == [(n, senders) for n in (1, 2, 3)]
    assert {each.contributors for each in found} == {len(senders)}
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose([each.change for each in found], expected, atol=2e-6)


@pytest.mark.parametrize("strategy", ["fedavg", "dssgd"])
def test_all_the_others_together_read_the_victims_upload(views, strategy):
    others = {"attacker": [0, 2, 3], "victim": 1}
    server, coalition = views(SERVER, others, strategy={"name": strategy})
    assert_reads(coalition, uploads(server, 1), (1,))
    for exact, found in zip(observed_updates(server, 1), observed_updates(coalition), strict=True):
        np.testing.assert_allclose(found.start, exact.start, atol=1e-6)


def test_some_of_them_read_the_mean_of_the_rest_and_hold_their_own_records(views):
    server, coalition, alone = views(SERVER, {"attacker": [3, 1]}, {"attacker": 3})
    assert_reads(coalition, mean_of(server, [0, 2]), (0, 2))
    held = records_by_attacker(coalition)
    assert {client: len(each) for client, each in held.items()} == {1: 100, 3: 100}
    np.testing.assert_array_equal(held[3].x, alone.own_records.x)


def test_in_turns_two_neighbours_suffice_even_across_the_end_of_a_round(views):
    server, inside, across, apart = views(
        SERVER,
        {"attacker": [0, 2], "victim": 1},
        {"attacker": [1, 3], "victim": 0},
        {"attacker": [0, 1], "victim": 2},
        strategy={"name": "dssgd"},
    )
    assert_reads(inside, uploads(server, 1), (1,))
    assert_reads(across, uploads(server, 0), (0,))
    assert_reads(apart, uploads(server, 2) + uploads(server, 3), (2, 3))


def test_clients_who_work_for_the_server_undo_secure_aggregation(views):
    (plain,) = views(SERVER)
    parties = (SERVER | {"attacker": each} for each in ([1, 2, 3], [2]))
    all_but_one, one, alone = views(*parties, SERVER, privacy=SECURE)
    assert_reads(all_but_one, uploads(plain, 0), (0,))
    assert_reads(one, mean_of(plain, [0, 1, 3]), (0, 1, 3))
    assert_reads(alone, mean_of(plain, [0, 1, 2, 3]), (0, 1, 2, 3))


def test_a_sparse_upload_comes_out_of_the_sum_with_its_zeros(views):
    selective = {"selective": {"upload_fraction": 0.2}}
    (plain,) = views(SERVER, privacy=selective)
    (view,) = views(SERVER | {"attacker": [1, 2, 3]}, privacy=SECURE | selective)
    np.testing.assert_array_equal(uploads(view, 0) == 0, uploads(plain, 0) == 0)


def test_the_server_subtracts_only_those_who_were_sampled(views):
    sections = {"rounds": 12, "strategy": {"fraction": 0.5}}
    (plain,) = views(SERVER, **sections)
    (view,) = views(SERVER | {"attacker": [2, 3]}, privacy=SECURE, **sections)
    exact = {(each.round, *each.clients): each.vector.values for _, each in received_uploads(plain)}
    found = [each for _, each in received_uploads(view)]
    assert {each.round for each in found} == {number for number, client in exact if client < 2}
    assert {len(each.clients) for each in found} == {1, 2}
    for each in found:
        parts = [exact[each.round, client] for client in each.clients]
        expected = np.average(parts, 0, SIZES[list(each.clients)])
        np.testing.assert_allclose(each.vector.values, expected, atol=2e-6)


@pytest.mark.parametrize("parties", [{}, SERVER])
@pytest.mark.parametrize("colluders", [[3], [1, 2, 3]])
def test_the_noise_that_is_left_is_that_of_the_honest_clients(views, parties, colluders):
    """With no training, the mean of h honest uploads is noise of deviation 1 / √h."""
    noise = {"client_dp": {"clip_norm": 0.5, "noise_multiplier": 2, "noise_at": "client"}}
    (view,) = views(
        parties | {"attacker": colluders},
        privacy=SECURE | noise,
        partition={"clients": 4, "records_per_client": 50},
        model={"name": "mlp", "hidden": [300]},
        training={"learning_rate": 0},
        rounds=1,
    )
    (left,), recipe = uploads(view, 0), view.setting.victim_recipe.client_dp
    expected = recipe.clip_norm * recipe.noise_multiplier / np.sqrt(4 - len(colluders))
    assert left.std() == pytest.approx(expected, rel=5 / np.sqrt(2 * len(left)))


def test_a_recording_serves_any_coalition_of_the_parties_in_it(run, small):
    recorded = open_recording(run(small(recording={"enabled": True})))
    server = recorded.challenge(observer="server").view
    coalition = recorded.challenge(observer="participant", attacker=[1, 2, 3]).view
    assert_reads(coalition, uploads(server, 0), (0,))

    secure = open_recording(run(small(recording={"enabled": True}, privacy=SECURE)))
    helped = secure.challenge(observer="server", attacker=[1, 2, 3]).view
    assert_reads(helped, uploads(server, 0), (0,))
