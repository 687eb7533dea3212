import json
import socket
import subprocess
import sys
import threading

import pytest

from fedpriv import RunError, load_results

pytestmark = pytest.mark.runtime

CLUSTER = """
import json, sys
from ray.cluster_utils import Cluster

small = {"num_cpus": int(sys.argv[1]), "object_store_memory": 100 << 20}
cluster = Cluster(initialize_head=True, head_node_args={**small, "include_dashboard": False})
node = cluster.add_node(**small)
raylet = node.all_processes["raylet"][0].process.pid
print(json.dumps({"address": cluster.address, "node": node.node_id, "raylet": raylet}), flush=True)
sys.stdin.read()
cluster.shutdown()
"""
# Workers can get this class only from the driver: no module of its name can be imported.
MODEL = """
from torch import nn

class Own(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.first, self.last = nn.Linear(shape[0], 8), nn.Linear(8, classes)
        self.dropout = nn.Dropout(0.2)

    def forward(self, x):
        return self.last(self.dropout(self.first(x).tanh()))
"""
# It changes no upload, but notes where it runs, and strikes after the noise has been drawn.
SABOTEUR = """
import os, pathlib, signal, sys

def saboteur(log, node=None, raylet=None):
    def transform(update):
        ray = sys.modules.get("ray")
        if ray and ray.is_initialized() and ray.get_runtime_context().get_actor_id():
            here = ray.get_runtime_context().get_node_id()
            with open(log, "a") as file:
                file.write(f"{here} {os.getpid()}\\n")
            turns = [line for line in open(log) if line.split()[0] == node]
            if here == node and len(turns) == 2:
                os.kill(os.getpid(), signal.SIGKILL)
            if here == node and len({line.split()[1] for line in turns}) == 2:
                os.kill(raylet, signal.SIGKILL)
                os.kill(os.getpid(), signal.SIGKILL)
            if len(turns) >= 2 and len({line.split()[1] for line in turns}) == 1:
                __import__("time").sleep(0.5)  # leaves work for the dead worker's replacement
        return update
    return transform
"""


@pytest.fixture
def cluster(environment, survivors):
    """Start a head and a worker node on loopback, each with so many CPUs."""
    hosts = []

    def start(cpus):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        hosts.append(
            subprocess.Popen([sys.executable, "-c", CLUSTER, str(cpus)], env=environment, **pipes)
        )
        return json.loads(next(line for line in hosts[-1].stdout if line.startswith("{")))

    yield start
    for host in hosts:
        host.communicate(timeout=60)


@pytest.fixture
def private(small, code, tmp_path):
    def scenario(rounds, **options):
        transform = {
            "factory": code("saboteur", SABOTEUR),
            "options": {"log": str(tmp_path / "log"), **options},
        }
        return small(
            rounds=rounds,
            model={"factory": code("Own", MODEL)},
            training={"batch_size": 100, "epochs": 20},
            privacy={"dp_sgd": {"noise_multiplier": 2}, "transform": transform},
            attacks=[{"name": "membership", "method": "trajectory", "observer": "server"}],
        )

    return scenario


def assert_as_in_process(process, scenario, run, tmp_path):
    output = process.communicate(timeout=400)[0]
    assert process.returncode == 0, output
    remote, local = load_results(tmp_path / "out"), run(scenario)
    assert remote.weights_sha256 == local.weights_sha256
    assert (remote.privacy, remote.attacks) == (local.privacy, local.attacks)
    return [line.split() for line in (tmp_path / "log").read_text().splitlines()]


def test_a_private_local_ray_gives_the_same_weights(start, private, run, tmp_path, survivors):
    scenario = private(rounds=2)
    assert len(assert_as_in_process(start(scenario, "--ray"), scenario, run, tmp_path)) == 8
    assert survivors(patience=10) == []


def test_two_nodes_train_and_losing_a_worker_then_a_node_changes_nothing(
    start, private, run, cluster, tmp_path
):
    nodes = cluster(cpus=1)
    scenario = private(rounds=25, node=nodes["node"], raylet=nodes["raylet"])
    turns = assert_as_in_process(
        start(scenario, "--ray", nodes["address"]), scenario, run, tmp_path
    )
    assert len({node for node, _ in turns}) == 2
    assert len({process for node, process in turns if node == nodes["node"]}) == 2
    assert len(turns) == 25 * 4 + 2


def test_a_busy_cluster_is_reported(start, small, cluster):
    process = start(small(), "--ray", cluster(cpus=0)["address"], FEDPRIV_RAY_WAIT_SECONDS="1")
    output = process.communicate(timeout=200)[0]
    assert process.returncode == 1 and "the cluster is busy" in output and "Traceback" not in output


@pytest.mark.parametrize("listening", [False, True])
def test_an_address_without_ray_is_reported(run, small, listening):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listening:
            server.listen()
            answer = b"HTTP/1.1 400 Bad Request\r\n\r\n"
            threading.Thread(target=lambda: server.accept()[0].sendall(answer), daemon=True).start()
        with pytest.raises(RunError, match="cannot reach a Ray cluster"):
            run(small(), ray=f"127.0.0.1:{server.getsockname()[1]}")
