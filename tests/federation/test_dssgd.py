import numpy as np
import pytest
from flwr.app import ConfigRecord, Message, RecordDict

from fedpriv.federation import wire
from fedpriv.federation.transport.grids import CohortGrid
from fedpriv.mechanisms import Upload
from fedpriv.scenario.schema import StrategyConfig
from fedpriv_strategies.dssgd import Dssgd


def take_turn(strategy, round_number, uploaded):
    """Return the indices that the client is sent, after it has been made to upload `uploaded`."""
    model = wire.pack(np.arange(10, dtype=np.float32))
    [message] = strategy.configure_train(round_number, model, ConfigRecord(), CohortGrid([0]))
    upload = Upload(np.ones(len(uploaded), np.float32), np.array(uploaded, np.int32), 10)
    reply = Message(RecordDict({wire.ARRAYS: wire.pack(upload)}), reply_to=message)
    strategy.aggregate_train(round_number, [reply])
    return wire.vector_of(message, 10).indices.tolist()


def test_clients_download_what_was_updated_most_and_old_counts_fade():
    strategy = Dssgd(StrategyConfig(name="dssgd", download_fraction=0.2))
    take_turn(strategy, 1, [3, 7, 9])
    take_turn(strategy, 1, [3, 7])
    # Four rounds later two counts have faded to 2 × 0.8⁴, which is less than one new count.
    assert take_turn(strategy, 5, [4, 5]) == [3, 7]
    assert take_turn(strategy, 5, [0]) == [4, 5]


@pytest.mark.parametrize("schedule", ["round_robin", "random", "async"])
def test_each_client_has_one_turn_a_round(schedule):
    strategy = Dssgd(StrategyConfig(name="dssgd", schedule=schedule))
    turns = strategy.turns(list(range(50)), np.random.default_rng(0))
    order = [client for turn in turns for client in turn]
    assert sorted(order) == list(range(50))
    assert (order == sorted(order)) == (schedule == "round_robin")
    assert (max(map(len, turns)) > 1) == (schedule == "async")


def test_a_partial_download_still_learns_but_differently(run, small):
    whole, part = (
        run(small(rounds=6, strategy={"name": "dssgd", "download_fraction": fraction}))
        for fraction in (1.0, 0.5)
    )
    assert part.accuracy > 0.7
    assert part.weights_sha256 != whole.weights_sha256


@pytest.mark.parametrize("values", [np.arange(5, dtype=np.float32), np.zeros(0, np.float32)])
def test_flower_reads_the_arrays_that_we_pack(values):
    record = wire.pack(values)
    np.testing.assert_array_equal(record["values"].numpy(), values)
    np.testing.assert_array_equal(wire.unpack_dense(record), values)
