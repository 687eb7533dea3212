import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time

import pytest
import yaml

from fedpriv import RunError, load_results

pytestmark = pytest.mark.runtime

CLUSTER = """
import json, sys
from ray.cluster_utils import Cluster

small = {"num_cpus": int(sys.argv[1]), "object_store_memory": 100 << 20}
cluster = Cluster(initialize_head=True, head_node_args={**small, "include_dashboard": False})
node = cluster.add_node(**small)
raylet = node.all_processes["raylet"][0].process.pid
head = {name: each[0].process.pid for name, each in cluster.head_node.all_processes.items()}
facts = {"address": cluster.address, "node": node.node_id, "raylet": raylet, "head": head}
print(json.dumps(facts), flush=True)
sys.stdin.read()
for each in cluster.list_all_nodes():
    each.kill_all_processes(check_alive=False)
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
# It asks the head for its nodes, with the run's token and with none.
CALLER = """
import os, sys

def caller(log):
    def transform(update):
        ray = sys.modules.get("ray")
        if ray and ray.is_initialized():
            import grpc

            channel = grpc.insecure_channel(ray.get_runtime_context().gcs_address)
            ask = channel.unary_unary("/ray.rpc.NodeInfoGcsService/GetAllNodeInfo")
            token = os.environ.get("RAY_AUTH_TOKEN")
            headers = [[("authorization", f"Bearer {token}")], []]
            codes = [ask.future(b"", timeout=60, metadata=each).code().name for each in headers]
            with open(log, "a") as file:
                print(token, *codes, file=file)
        return update
    return transform
"""
TWICE = """
import os, sys
import ray
import fedpriv

for number in range(2):
    results = fedpriv.simulate(sys.argv[1], out=f"{sys.argv[2]}/{number}", ray="local", workers=1)
    print(results.weights_sha256)
assert not ray.is_initialized() and "RAY_AUTH_TOKEN" not in os.environ
"""
OWN_CONNECTION = """
import sys
import ray
import fedpriv

ray.init("local", num_cpus=1, include_dashboard=False)
print(fedpriv.simulate(sys.argv[1], out=sys.argv[2], ray="auto", report=False).weights_sha256)
assert ray.is_initialized()
"""


@pytest.fixture
def cluster(environment, survivors):
    """Start a head and a worker node on loopback, each with so many CPUs."""
    # Ray notes the address in its temporary folder, where any other `ray.init()` would find it.
    hosts, scratch = [], tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
    environment["RAY_TMPDIR"] = scratch.name

    def start(cpus):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        hosts.append(
            subprocess.Popen([sys.executable, "-c", CLUSTER, str(cpus)], env=environment, **pipes)
        )
        return json.loads(next(line for line in hosts[-1].stdout if line.startswith("{")))

    yield start
    for host in hosts:
        host.communicate(timeout=60)
    scratch.cleanup()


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


def printed_by(script, scenario, tmp_path, environment):
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(scenario))
    (tmp_path / "script.py").write_text(script)
    command = [sys.executable, *(tmp_path / name for name in ("script.py", "s.yaml", "out"))]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_each_private_ray_of_a_script_has_its_own_token(
    small, code, run, tmp_path, environment, survivors
):
    transform = {"factory": code("caller", CALLER), "options": {"log": str(tmp_path / "log")}}
    scenario = small(rounds=1, privacy={"transform": transform})
    assert printed_by(TWICE, scenario, tmp_path, environment) == [run(scenario).weights_sha256] * 2
    calls = {tuple(line.split()) for line in (tmp_path / "log").read_text().splitlines()}
    assert [codes for _, *codes in calls] == [["OK", "UNAUTHENTICATED"]] * 2
    assert survivors(patience=10) == []


def test_the_callers_own_connection_is_used_and_left_open(
    small, run, tmp_path, environment, survivors
):
    scenario = small(rounds=1)
    printed = printed_by(OWN_CONNECTION, scenario, tmp_path, environment)
    assert printed[-1] == run(scenario).weights_sha256


def test_losing_the_head_prints_the_command_that_resumes(start, small, cluster, tmp_path):
    nodes = cluster(cpus=1)
    options = ("--ray", nodes["address"], "--workers", "1")
    waits = {"FEDPRIV_CHECKPOINT_SECONDS": "0", "FEDPRIV_RAY_WAIT_SECONDS": "3"}
    process = start(small(rounds=100_000), *options, **waits)
    while not (tmp_path / "out/checkpoint/state.safetensors").exists():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.1)
    for part in ("gcs_server", "raylet"):
        os.kill(nodes["head"][part], signal.SIGKILL)
    output = process.communicate(timeout=200)[0]
    assert process.returncode == 1 and "Traceback" not in output
    assert "lost the cluster's head" in output
    assert shlex.split(output.splitlines()[-1]) == [
        *("fedpriv", "simulate", str(tmp_path / "out.yaml"), "--ray", nodes["address"]),
        *("--out", str(tmp_path / "out"), "--resume"),
    ]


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
