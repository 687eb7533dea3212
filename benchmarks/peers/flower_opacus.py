"""FedAvg on Flower's stock simulation engine, with Opacus or with plain SGD at the clients."""

import argparse
import json
import os
import time
import warnings
from pathlib import Path

import digits
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("--model", default="shokri_mlp")
parser.add_argument("--mode", choices=["ghost", "hooks", "plain"], required=True)
parser.add_argument("--clients", type=int, default=10)
parser.add_argument("--batch-size", type=int, default=60)
parser.add_argument("--rounds", type=int, default=10)
job = parser.parse_args()
client_app, server_app = ClientApp(), ServerApp()


@client_app.train()
def train(message: Message, context: Context) -> Message:
    warnings.simplefilter("ignore")
    images, labels = digits.load(job.data, "train")
    own = slice(int(context.node_config["partition-id"]), None, job.clients)
    records = TensorDataset(images[own], labels[own])
    model = trained = digits.build(job.model)
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    loader = DataLoader(records, batch_size=job.batch_size, shuffle=True)
    criterion = torch.nn.CrossEntropyLoss()
    if job.mode != "plain":
        from opacus import PrivacyEngine

        trained, optimizer, *ghost_criterion, loader = PrivacyEngine().make_private(
            module=model,
            optimizer=optimizer,
            criterion=criterion,
            data_loader=loader,
            noise_multiplier=1.0,
            max_grad_norm=1.0,
            grad_sample_mode=job.mode,
        )
        [criterion] = ghost_criterion or [criterion]
    for x, y in loader:
        optimizer.zero_grad()
        criterion(trained(x), y).backward()
        optimizer.step()
    metrics = MetricRecord({"num-examples": len(records)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@server_app.main()
def serve(grid: Grid, context: Context) -> None:
    model, accuracies, ends = digits.build(job.model), [], []

    def evaluate(round_number: int, arrays: ArrayRecord) -> None:
        if round_number:
            model.load_state_dict(arrays.to_torch_state_dict())
            accuracies.append(digits.accuracy(model, job.data))
        ends.append(time.perf_counter())

    strategy = FedAvg(
        fraction_evaluate=0, min_available_nodes=job.clients, min_train_nodes=job.clients
    )
    strategy.start(grid, ArrayRecord(model.state_dict()), job.rounds, evaluate_fn=evaluate)
    print(json.dumps({"accuracy": accuracies[-1], "last_round_seconds": ends[-1] - ends[-2]}))


os.environ["PYTHONPATH"] = str(Path(__file__).parent)
one_core_each = {"client_resources": {"num_cpus": 1, "num_gpus": 0}}
run_simulation(server_app, client_app, job.clients, backend_config=one_core_each)
