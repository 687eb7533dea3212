"""What a server adversary may send, what it is shown, and what the clients refuse."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fedpriv import load_scenario
from fedpriv.errors import RunError
from fedpriv.experiments.from_scenario import prepare
from fedpriv.federation.transport.transports import in_process
from fedpriv.mechanisms import NonFiniteError
from fedpriv.recording import RecordedRun
from fedpriv.threat import Dispatch, Threat

WHOLE_BATCH = {"learning_rate": 0.1, "batch_size": 200}


class Scripted:
    def __init__(self, script):
        self.script, self.responses = script, []

    def dispatch(self, round_number):
        models = self.script(round_number)
        return None if models is None else Dispatch(models)

    def receive(self, response):
        self.responses.append(response)


@pytest.fixture
def play(small, tmp_path):
    """Run a script of (round, initial weights) -> models; give the responses and the recording."""

    def played(script, colluders=(), **sections):
        experiment = prepare(load_scenario(small(training=WHOLE_BATCH, **sections))).experiment
        adversary = Scripted(lambda number: script(number, experiment.initial))
        threat = Threat(server=True, clients=colluders, server_adversary=adversary)
        run = RecordedRun(replace(experiment, threat=threat), [], tmp_path)
        return adversary.responses, run.train(in_process, lambda _: None)

    return played


def step(experiment, client, weights):
    """One step of gradient descent on all of the client's records, by autograd alone."""
    network, records = experiment.network.clone(), experiment.records_of(client)
    network.load(weights)
    loss = torch.nn.functional.cross_entropy(
        network.module(torch.tensor(records.x)), torch.tensor(records.y)
    )
    gradients = torch.autograd.grad(loss, list(network.module.parameters()))
    return -0.1 * torch.cat([each.flatten() for each in gradients]).numpy()


def test_each_client_trains_the_model_that_it_was_sent(play):
    responses, recording = play(lambda number, w: {0: w * number, 2: -w})
    experiment = recording.experiment
    for number, response in enumerate(responses, start=1):
        first, second = response.sightings
        assert (first.kind, first.clients, second.clients) == ("upload", (0,), (2,))
        for sighting, scale in ((first, number), (second, -1)):
            expected = step(experiment, sighting.clients[0], scale * experiment.initial)
            np.testing.assert_allclose(sighting.vector.dense(), expected, atol=1e-6)
    assert [each.rounds for each in recording.ledger.clients()] == [3, 0, 3, 0]


def test_a_secure_sum_is_all_that_it_gets_and_its_own_clients_add_nothing(play):
    responses, recording = play(
        lambda _, w: {0: w, 1: -w, 2: w, 3: w}, (2, 3), privacy={"secure_aggregation": True}
    )
    experiment, (total,) = recording.experiment, responses[0].sightings
    assert (total.kind, total.clients) == ("sum", (0, 1))
    assert responses[0].shares == {0: 60 / 160, 1: 100 / 160}
    uploads = [step(experiment, 0, experiment.initial), step(experiment, 1, -experiment.initial)]
    expected = (60 * uploads[0] + 100 * uploads[1]) / 160
    np.testing.assert_allclose(total.vector.dense(), expected, atol=1e-6)


def test_it_skips_the_noise_that_a_server_should_add(play):
    noise = {"noise_at": "server", "noise_multiplier": 5, "clip_norm": 100}
    responses, recording = play(lambda _, w: {1: w}, privacy={"client_dp": noise})
    expected = step(recording.experiment, 1, recording.experiment.initial)
    np.testing.assert_allclose(responses[0].sightings[0].vector.dense(), expected, atol=1e-6)
    assert recording.ledger.guarantee("participant", "public").epsilon is None


@pytest.mark.parametrize(
    ("privacy", "colluders", "script", "refusal"),
    [
        ({"same_model_check": True}, (), lambda w: {0: w, 1: np.nextafter(w, 9)}, "different"),
        ({"same_model_check": True}, (), lambda w: {0: w, 1: w.copy()}, None),
        ({"same_model_check": True}, (1,), lambda w: {0: w, 1: -w}, None),
        ({"secure_aggregation": True}, (), lambda w: dict.fromkeys((0, 1, 2), w), "usual 4"),
    ],
)
def test_what_honest_clients_refuse(play, privacy, colluders, script, refusal):
    responses, recording = play(lambda _, w: script(w), colluders, privacy=privacy)
    assert bool(responses[0].sightings) == (refusal is None)
    assert (refusal or "None") in str(responses[0].refusal)
    assert recording.ledger.clients()[0].rounds == (0 if refusal else 3)


def test_it_cannot_stop_a_client_from_dropping_out_or_play_on_after_its_end(play):
    responses, _ = play(
        lambda number, w: None if number == 21 else {0: w}, rounds=30, strategy={"dropout": 0.5}
    )
    assert len(responses) == 20
    assert 2 < sum(len(each.sightings) for each in responses) < 18


@pytest.mark.parametrize(
    ("script", "error", "message"),
    [
        (lambda w: {4: w}, RunError, "called client 4"),
        (lambda w: {0: w[1:]}, RunError, "cannot change the architecture"),
        (lambda w: {0: w * np.inf}, NonFiniteError, "not finite"),
    ],
)
def test_a_faulty_dispatch_is_named(play, script, error, message):
    with pytest.raises(error, match=message):
        play(lambda _, w: script(w))
