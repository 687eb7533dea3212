"""Every wait on Flower's runtime or on Ray ends, shown on stand-ins that are late or silent."""

import pytest
from flwr.app import ConfigRecord, Error, Message, MessageType, MetricRecord, RecordDict

from fedpriv import RunError, load_scenario
from fedpriv.experiments.from_scenario import prepare
from fedpriv.federation import wire
from fedpriv.federation.transport import ray_driver, waits
from fedpriv.federation.transport.grids import RuntimeGrid


class Runtime:
    """One more node connects at each look. Node 100 - n plays client n."""

    def __init__(self, nodes, silent=(), broken=()):
        self.nodes, self.silent, self.broken = nodes, silent, broken
        self.looks, self.messages = 0, {}

    def get_node_ids(self):
        self.looks += 1
        return [100 - client for client in range(min(self.looks - 1, self.nodes))]

    def push_messages(self, messages):
        for message in messages:
            key = message.metadata.__dict__["_message_id"] = str(len(self.messages))
            self.messages[key] = message
            yield key

    def pull_messages(self, keys):
        """One reply at a time, the last first."""
        for key in reversed(keys):
            message = self.messages[key]
            client = 100 - message.metadata.dst_node_id
            if client in self.broken:
                return [Message(Error(0, "no such file"), reply_to=message)]
            if client not in self.silent:
                content = RecordDict({wire.METRICS: MetricRecord({"partition-id": client})})
                return [Message(content, reply_to=message)]
        return []


@pytest.fixture
def worker(small):
    return prepare(load_scenario(small())).experiment.worker()


def ask(grid, clients):
    question = RecordDict({wire.CONFIG: ConfigRecord()})
    replies = grid.send_and_receive([Message(question, c, MessageType.QUERY) for c in clients])
    return [reply.content[wire.METRICS]["partition-id"] for reply in replies]


def test_nodes_that_connect_late_are_waited_for(worker):
    assert ask(RuntimeGrid(Runtime(4), worker), [2, 0, 3, 0]) == [2, 0, 3, 0]


@pytest.mark.parametrize(
    ("runtime", "message"),
    [
        (Runtime(0), "4 clients, and after 0.3 s Flower has 0 nodes"),
        (Runtime(3), "4 clients, and after 0.3 s Flower has 3 nodes"),
        (Runtime(4, silent=[1]), "node 99 did not reply.*FEDPRIV_FLOWER_START_SECONDS"),
        (Runtime(4, broken=[1]), "could not start: no such file"),
    ],
)
def test_a_runtime_that_does_not_start_is_reported(worker, monkeypatch, runtime, message):
    monkeypatch.setenv("FEDPRIV_FLOWER_START_SECONDS", "0.3")
    monkeypatch.setattr("fedpriv.federation.transport.grids._PULL_SECONDS", 0)
    with pytest.raises(RunError, match=message):
        RuntimeGrid(runtime, worker)


def test_a_node_that_falls_silent_is_reported(worker, monkeypatch):
    monkeypatch.setenv("FEDPRIV_FLOWER_REPLY_SECONDS", "0")
    grid = RuntimeGrid(runtime := Runtime(4), worker)
    runtime.silent = [2]
    with pytest.raises(RunError, match=r"node 98 did not reply.*FEDPRIV_FLOWER_REPLY_SECONDS"):
        ask(grid, range(4))


@pytest.mark.parametrize("program", ["import time; time.sleep(1000)", "import os; os._exit(1)"])
def test_a_ray_that_hangs_or_ends_its_process_is_reported(monkeypatch, tmp_path, program):
    monkeypatch.setenv("FEDPRIV_RAY_WAIT_SECONDS", "0.2")
    monkeypatch.setattr(waits, "RAY_START_SECONDS", 0)
    monkeypatch.setattr(ray_driver, "_PROGRAM", program)
    driver = ray_driver.RayDriver({}, tmp_path / "log")
    for _ in range(2):
        with pytest.raises(waits.ClusterError, match="lost the cluster's head"):
            driver.call(0, "collect")
    driver.stop()
