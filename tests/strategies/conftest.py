import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from safetensors.torch import load_file

from fedpriv import load_scenario
from fedpriv.experiments.from_scenario import prepare
from fedpriv.federation.transport.identity import ensure_identity

OWN = Path(__file__).with_name("own.py")
RATE = 0.3


@pytest.fixture
def scenario(small):
    """With the strategy that an expression in own.py's names gives, and one full-batch step."""

    def build(source, strategy=None, **sections):
        own = {"factory": f"{OWN}:build", "options": {"source": source}} if source else {}
        training = {"learning_rate": RATE, "batch_size": 1000}
        return small(**{"training": training, "strategy": own | (strategy or {})} | sections)

    return build


@pytest.fixture
def check():
    return lambda scenario: prepare(load_scenario(scenario)).checked()


@pytest.fixture
def weights():
    return lambda results: load_file(results.folder / "model.safetensors")


class PlainGrid(Grid):
    """Clients in plain PyTorch, as in Flower's quickstart, which follow the config's `lr`."""

    def __init__(self, module, records):
        self.module, self.records = module, records

    def get_node_ids(self):
        return list(range(len(self.records)))

    def send_and_receive(self, messages, *, timeout=None):
        return [self.answer(message) for message in messages]

    def answer(self, message):
        records, module = self.records[message.metadata.dst_node_id], self.module
        module.load_state_dict(message.content["arrays"].to_torch_state_dict())
        optimizer = torch.optim.SGD(module.parameters(), message.content["config"].get("lr", RATE))
        optimizer.zero_grad()
        logits = module(torch.tensor(records.x))
        loss = torch.nn.functional.cross_entropy(logits, torch.tensor(records.y))
        content = RecordDict({"metrics": MetricRecord({"num-examples": len(records)})})
        if message.metadata.message_type == "train":
            loss.backward()
            optimizer.step()
            content["arrays"] = ArrayRecord(module.state_dict())
        return Message(content, reply_to=message)

    set_run = run = create_message = push_messages = pull_messages = None


@pytest.fixture
def under_flower(scenario):
    """The weights that Flower's own `Strategy.start` gives, from the same model and records."""

    def train(source, rounds=3, **options):
        ensure_identity()
        experiment = prepare(load_scenario(scenario(None))).experiment
        module = experiment.network.clone().module
        grid = PlainGrid(module, [experiment.records_of(client) for client in range(4)])
        strategy = runpy.run_path(str(OWN))["build"](source)
        result = strategy.start(
            grid, ArrayRecord(module.state_dict()), num_rounds=rounds, **options
        )
        return {k: torch.tensor(np.float32(v.numpy())) for k, v in result.arrays.items()}

    return train
