"""Small Flower apps. Each correct one is whole, and a fault is an edit to one."""

from pathlib import Path

PROJECT = """
[project]
name = "small"
version = "1.0.0"

[tool.flwr.app.components]
serverapp = "small.server_app:app"
clientapp = "small.client_app:app"

[tool.flwr.app.config]
rounds = 2
records = 120

[tool.flwr.federations.local]
options.num-supernodes = 2
"""

TASK = """
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

def make_model():
    return nn.Sequential(nn.Linear(12, 8), nn.ReLU(), nn.Linear(8, 3))

def make_records(context, part=0):
    own = torch.Generator().manual_seed(2 * context.node_config["partition-id"] + part)
    records = context.run_config["records"]
    y = torch.randint(3, (records,), generator=own)
    return torch.randn(records, 12, generator=own) + y[:, None] / 2, y

def load_data(context, part=0):
    return DataLoader(TensorDataset(*make_records(context, part)), batch_size=20, shuffle=True)

def mean_loss(model, loader):
    with torch.no_grad():
        return sum(nn.functional.cross_entropy(model(x), y).item() for x, y in loader) / len(loader)
"""

SERVER = """
from flwr.app import ArrayRecord
from flwr.serverapp import ServerApp, strategy as strategies
from small.task import make_model

app = ServerApp()

@app.main()
def main(grid, context):
    strategy = strategies.FedAvg()
    strategy.start(grid, ArrayRecord(make_model().state_dict()), context.run_config["rounds"])
"""

LEGACY_SERVER = """
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerApp, ServerAppComponents, ServerConfig, strategy as strategies
from small.task import make_model

def server_fn(context):
    start = ndarrays_to_parameters([each.numpy() for each in make_model().state_dict().values()])
    strategy = strategies.FedAvg(initial_parameters=start)
    config = ServerConfig(num_rounds=context.run_config["rounds"])
    return ServerAppComponents(strategy=strategy, config=config)

app = ServerApp(server_fn=server_fn)
"""

CLIENT = """
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp, mod
from small.task import load_data, make_model, mean_loss
from small.training import train_model

app = ClientApp()

def model_in(message):
    model = make_model()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    return model

@app.train(mods=[])
def train(message, context):
    model = model_in(message)
    metrics = {"num-examples": context.run_config["records"]}
    train_model(model, context, metrics)
    content = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord(metrics)}
    return Message(RecordDict(content), reply_to=message)

@app.evaluate()
def evaluate(message, context):
    metrics = {"held_out": mean_loss(model_in(message), load_data(context, 1)), "num-examples": 1}
    return Message(RecordDict({"metrics": MetricRecord(metrics)}), reply_to=message)
"""

NUMPY_CLIENT = """
import torch
from flwr.client import ClientApp, NumPyClient, mod
from small.task import load_data, make_model, mean_loss
from small.training import train_model

class Client(NumPyClient):
    def __init__(self, context):
        self.own, self.model = context, make_model()

    def load(self, arrays):
        names = self.model.state_dict()
        self.model.load_state_dict({name: torch.tensor(each) for name, each in zip(names, arrays)})

    def fit(self, parameters, config):
        self.load(parameters)
        metrics = {}
        train_model(self.model, self.own, metrics)
        arrays = [each.numpy() for each in self.model.state_dict().values()]
        return arrays, self.own.run_config["records"], metrics

    def evaluate(self, parameters, config):
        self.load(parameters)
        return mean_loss(self.model, load_data(self.own, 1)), 1, {}

app = ClientApp(lambda context: Client(context).to_client(), mods=[])
"""

PLAIN = """
import torch
from torch.nn.functional import cross_entropy
from small.task import load_data

def train_model(model, context, metrics):
    loader = load_data(context)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    for x, y in loader:
        optimizer.zero_grad()
        loss = cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
    # After training.
"""

OPACUS = PLAIN.replace("import torch\n", "import opacus\nimport torch\n").replace(
    "    for x, y",
    """\
    engine = opacus.PrivacyEngine(accountant="rdp")
    model, optimizer, loader = engine.make_private(
        module=model, optimizer=optimizer, data_loader=loader,
        noise_multiplier=1.5, max_grad_norm=0.5,
    )
    for x, y""",
)

BY_HAND = """
import torch
from torch.func import functional_call, grad, vmap
from torch.nn.functional import cross_entropy
from small.task import load_data

CLIP, MULTIPLIER, RATE = 0.5, 1.5, 1 / 6

def train_model(model, context, metrics):
    features, labels = load_data(context).dataset.tensors
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3, momentum=0.5)

    def loss_of(weights, x, y):
        return cross_entropy(functional_call(model, weights, x[None]), y[None])

    for _ in range(6):
        chosen = torch.rand(len(labels)) < RATE
        weights = {name: each.detach() for name, each in model.named_parameters()}
        grads = vmap(grad(loss_of), (None, 0, 0))(weights, features[chosen], labels[chosen])
        norms = torch.cat([each.flatten(1) for each in grads.values()], 1).norm(dim=1)
        for name, parameter in model.named_parameters():
            total = torch.einsum("i,i...", (CLIP / norms).clamp(max=1), grads[name])
            noise = MULTIPLIER * CLIP * torch.randn_like(total)
            parameter.grad = (total + noise) / (RATE * len(labels))
        optimizer.step()
    # After training.
"""

NOISED_UPDATE = (
    PLAIN.replace("import torch\n", "import numpy as np\nimport torch\n").replace(
        "    loader =",
        "    start = [each.detach().clone() for each in model.parameters()]\n    loader =",
    )
    + """\
    update = [each.detach() - first for each, first in zip(model.parameters(), start)]
    norm = torch.cat([each.flatten() for each in update]).norm()
    generator = np.random.default_rng()
    for parameter, first, change in zip(model.parameters(), start, update):
        noise = torch.from_numpy(generator.normal(0, 4 * 0.1, change.shape)).float()
        parameter.data = first + change * min(1, 0.1 / norm) + noise
"""
)

DP_SGD = {"mechanism": "dp_sgd", "clip_norm": 0.5, "noise_multiplier": 1.5, "sample_rate": 1 / 6}
LOCAL_DP = {"mechanism": "local_dp", "clip_norm": 0.1, "noise_multiplier": 4.0}


def write_app(folder: Path, training, *edits, legacy=False):
    """Each edit is a pair of texts: one that the app holds, and what takes its place."""
    files = {
        "pyproject.toml": PROJECT,
        "small/__init__.py": "",
        "small/task.py": TASK,
        "small/training.py": training,
        "small/server_app.py": LEGACY_SERVER if legacy else SERVER,
        "small/client_app.py": NUMPY_CLIENT if legacy else CLIENT,
    }
    for old, new in edits:
        (name,) = [name for name, text in files.items() if old in text]
        files[name] = files[name].replace(old, new)
    (folder / "small").mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder
