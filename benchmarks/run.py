"""Time fedpriv beside its peers on the same work, and check how it scales.

Run it on an idle machine with `make bench`. It exits with 1 if a target is missed.
"""

import argparse
import compileall
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import batched_clients
import numpy as np
from attack_times import ATTACKS, timed
from measure import FEDPRIV, HERE, Measurement, measure, simulate
from shared_base import MOST_COPIES, copies_of_the_base

import fedpriv
import fedpriv_attacks
import fedpriv_strategies
from fedpriv.data import load_dataset
from fedpriv.scenario.schema import DataConfig
from fedpriv.streams import Streams

ACCURACY_TOLERANCE = 0.03
# After two rounds the CNN is still on the steep part of its curve, where seeds differ more.
EARLY_ACCURACY_TOLERANCE = 0.08
EVERYONE = "strategy.fraction=1"
REPEATS = 3


@dataclass(frozen=True)
class Row:
    name: str
    figure: str
    target: str
    met: bool | None
    """None where there is no target."""


@dataclass(frozen=True)
class Peers:
    python: Path
    scratch: Path

    def run(self, script: str, *options: object, **environment: str) -> Measurement:
        data = self.scratch / "mnist.npz"
        if not data.exists():
            _export_mnist(data)
            # Keeps Flower's Ray from asking the clouds' metadata addresses where it is running.
            (self.scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
        private = {"HOME": str(self.scratch), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        return measure(
            self.python, HERE / "peers" / script, data, *options, **private, **environment
        )

    def flower(self, mode: str, *options: object) -> Measurement:
        return self.run("flower_opacus.py", "--mode", mode, *options)


def _export_mnist(path: Path) -> None:
    dataset, arrays = load_dataset(DataConfig(name="mnist"), Streams.from_seed(0)), {}
    for part, rows in (("train", dataset.train_rows), ("test", dataset.test_rows)):
        records = dataset.records.take(np.random.default_rng(0).permutation(rows))
        arrays |= {f"{part}_x": np.rint(records.x * 255).astype(np.uint8), f"{part}_y": records.y}
    np.savez(path, **arrays)


@cache
def ours(job: str, *overrides: str) -> Measurement:
    """The median of a few runs, since they are short enough for a hiccup to matter."""
    runs = sorted((simulate(job, *overrides) for _ in range(REPEATS)), key=lambda run: run.seconds)
    return runs[REPEATS // 2]


def compared(
    name: str,
    own: Measurement,
    peer: Measurement,
    target: float,
    tolerance: float = ACCURACY_TOLERANCE,
) -> Row:
    ratio, accuracies = (
        peer.seconds / own.seconds,
        (own.result["accuracy"], peer.result["accuracy"]),
    )
    figure = f"{ratio:.1f}× ({own.seconds:.1f} s against {peer.seconds:.1f} s; accuracy "
    figure += "{:.3f} and {:.3f})".format(*accuracies)
    agree = abs(accuracies[0] - accuracies[1]) <= tolerance
    return Row(name, figure, f"{target:g}×, accuracy within {tolerance}", ratio >= target and agree)


def silo(peers: Peers) -> Iterator[Row]:
    own = ours("cross_silo")
    yield compared("cross-silo MLP, Flower + Opacus ghost", own, peers.flower("ghost"), 2.5)


def hooks(peers: Peers) -> Iterator[Row]:
    own = ours("cross_silo")
    yield compared("cross-silo MLP, Flower + Opacus hooks", own, peers.flower("hooks"), 10)


def cnn(peers: Peers) -> Iterator[Row]:
    own = ours("cross_silo", "model.name=shokri_cnn", "rounds=2")
    modes = {m: peers.flower(m, "--model", "shokri_cnn", "--rounds", 2) for m in ("ghost", "hooks")}
    faster = min(modes, key=lambda mode: modes[mode].seconds)
    name = f"cross-silo CNN, Flower + Opacus {faster}"
    yield compared(name, own, modes[faster], 2, EARLY_ACCURACY_TOLERANCE)


def device(peers: Peers) -> Iterator[Row]:
    runs = [peers.run("pfl_devices.py"), peers.run("pfl_devices.py", OMP_NUM_THREADS="1")]
    yield compared("cross-device, pfl", ours("cross_device"), min(runs, key=lambda r: r.seconds), 5)


def ray(peers: Peers) -> Iterator[Row]:
    """A round once all is warm: the peer's second, and ours from what ten more rounds cost."""
    peer = peers.flower("plain", "--clients", 1000, "--batch-size", 20, "--rounds", 2)
    plain = (EVERYONE, "privacy.client_dp=null")
    short, long = (simulate("cross_device", *plain, f"rounds={n}", ray=True) for n in (2, 12))
    own, theirs = (long.seconds - short.seconds) / 10, peer.result["last_round_seconds"]
    figure = f"{theirs / own:.1f}× ({own:.2f} s against {theirs:.1f} s)"
    yield Row("a round of 1,000 clients on Ray, Flower's engine", figure, "8×", theirs / own >= 8)
    crowd = simulate(
        "cross_device", EVERYONE, "partition.clients=10000", "rounds=1", ray=True, memory=True
    )
    yield Row(
        "10,000 clients on Ray, driver", f"{crowd.driver_gb:.2f} GB", "2 GB", crowd.driver_gb < 2
    )


def scaling(peers: Peers) -> Iterator[Row]:
    """Ten times the clients, each with the same work, and ten times the rounds."""
    few = (EVERYONE, "partition.records_per_client=6", "rounds=3")
    for name, small, large in (
        ("clients", few, (*few, "partition.clients=10000")),
        ("rounds", (), ("rounds=1000",)),
    ):
        before, after = (
            ours("cross_device", *small).seconds,
            simulate("cross_device", *large).seconds,
        )
        figure = f"{after / before:.1f}× ({before:.1f} s to {after:.1f} s)"
        yield Row(f"time for ten times the {name}", figure, "at most 11×", after / before <= 11)
    crowd = simulate("cross_device", EVERYONE, "partition.clients=10000", "rounds=2", memory=True)
    peak = max(crowd.all_gb, crowd.driver_gb)
    yield Row("10,000 clients in a round, all processes", f"{peak:.2f} GB", "2 GB", peak < 2)


def lora(peers: Peers) -> Iterator[Row]:
    for batch, seconds in measure(
        sys.executable, HERE / "lora_step.py", "--repeats=5"
    ).result.items():
        name, own, plain = f"LoRA step with DP, {batch} lengths", seconds["dp"], seconds["plain"]
        figure = f"{own / plain:.2f}× ({own:.2f} s against {plain:.2f} s)"
        yield Row(f"{name}, over one without", figure, "at most 1.2×", own <= 1.2 * plain)
        mode = min(("hooks", "ghost"), key=lambda mode: seconds[f"peer_{mode}"])
        theirs = seconds[f"peer_{mode}"]
        figure = f"{theirs / own:.2f}× ({own:.2f} s against {theirs:.2f} s)"
        yield Row(f"{name}, Opacus {mode} + peft", figure, "above 1×", own < theirs)


def batched(peers: Peers) -> Iterator[Row]:
    for name, own, in_turn in batched_clients.compare():
        figure = f"{in_turn.later / own.later:.1f}× ({own.later:.2f} ms against "
        figure += f"{in_turn.later:.2f} ms; the first takes {own.first:.2f} ms)"
        is_faster = own.later < in_turn.later
        yield Row(f"a batched turn, a sequential one: {name}", figure, "above 1×", is_faster)


def attacks(peers: Peers) -> Iterator[Row]:
    for scenario, attack in ATTACKS:
        own, training, score = timed(scenario, attack)
        figure = f"{own / training:.1f}× ({own:.1f} s against {training:.1f} s; score {score:.3g})"
        yield Row(f"{attack} in {scenario}, over its training", figure, "none", None)


def base(peers: Peers) -> Iterator[Row]:
    for name, figure, copies in copies_of_the_base():
        yield Row(name, figure, f"at most {MOST_COPIES}", copies <= MOST_COPIES)


def startup(peers: Peers) -> Iterator[Row]:
    seconds = statistics.median(measure(FEDPRIV, "--help").seconds for _ in range(5))
    yield Row("fedpriv --help", f"{seconds:.2f} s", "0.5 s", seconds < 0.5)
    seconds = ours("cross_device", "rounds=1").seconds
    yield Row("one round of the cross-device job", f"{seconds:.1f} s", "none", None)


def main() -> None:
    listed = (startup, device, silo, cnn, batched, attacks, scaling, ray, lora, base, hooks)
    parts = {part.__name__: part for part in listed}
    usual = [name for name in parts if name != "hooks"]  # that peer alone takes over 3 minutes
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, required=True, help="the peers' Python")
    parser.add_argument("--only", nargs="+", choices=parts, default=usual)
    parser.add_argument("--skip", nargs="+", choices=parts, default=[])
    arguments = parser.parse_args()
    # An installed package has its bytecode, as the peers do. A checkout may have none.
    for package in (fedpriv, fedpriv_attacks, fedpriv_strategies):
        compileall.compile_dir(package.__path__[0], quiet=1)
    print("| job and peer | measured | target | met |\n|---|---|---|---|")
    met = True
    with tempfile.TemporaryDirectory() as scratch:
        for name in (each for each in arguments.only if each not in arguments.skip):
            started = time.monotonic()
            for row in parts[name](Peers(arguments.peers.absolute(), Path(scratch))):
                verdict = {True: "yes", False: "NO", None: ""}[row.met]
                print(f"| {row.name} | {row.figure} | {row.target} | {verdict} |", flush=True)
                met &= row.met is not False
            print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    raise SystemExit(0 if met else 1)


if __name__ == "__main__":
    main()
