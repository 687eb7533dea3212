"""The ServerApp and ClientApp for Flower's own runtime: name them in an app's pyproject.toml.

The run config gives `scenario`, and optionally `out` and `set` (overrides, as on the command
line, separated by semicolons). Each node loads the data itself, and plays the client whose
number is its `partition-id`.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedpriv.cores import limited_to, one_thread
from fedpriv.errors import InputError, RunError
from fedpriv.experiments import run_folder
from fedpriv.experiments.from_scenario import PreparedRun, prepare
from fedpriv.experiments.opening import opened
from fedpriv.experiments.simulation import carry_out
from fedpriv.federation.clients.app import Node, build_client_app
from fedpriv.federation.clients.states import ClientStates
from fedpriv.federation.transport.flower_engine import choose_ray, ending_on_failure
from fedpriv.federation.transport.grids import RuntimeGrid
from fedpriv.federation.transport.transports import in_process
from fedpriv.federation.transport.worker import Worker
from fedpriv.scenario import load_scenario


def _source(context: Context) -> tuple[str, tuple[str, ...]]:
    config = context.run_config
    if "scenario" not in config:
        raise InputError("scenario: the app's run config names none. Add it to pyproject.toml.")
    overrides = (text.strip() for text in str(config.get("set", "")).split(";"))
    return str(config["scenario"]), tuple(filter(None, overrides))


def _prepare(source: str, overrides: tuple[str, ...]) -> PreparedRun:
    with one_thread():
        return prepare(load_scenario(source, overrides))


@cache
def _node(source: str, overrides: tuple[str, ...]) -> Node:
    return _prepare(source, overrides).experiment.worker().node


# Flower imports the apps just before it starts Ray, and offers no other hook.
choose_ray()

client_app = build_client_app(lambda context: _node(*_source(context)))
server_app = ServerApp()


@client_app.lifespan()
def _on_one_thread(context: Context) -> Iterator[None]:
    with one_thread():
        yield


@server_app.main()
@ending_on_failure()
def _main(grid: Grid, context: Context) -> None:
    started = time.monotonic()
    prepared = _prepare(*_source(context))
    folder = Path(
        str(context.run_config.get("out") or run_folder.default_folder(prepared.scenario.name))
    )

    @contextmanager
    def transport(worker: Worker, states: ClientStates) -> Iterator[Grid]:
        yield RuntimeGrid(grid, worker)

    # The runtime's nodes can play only the scenario's own clients, so a judge's copies run here.
    with limited_to(1), one_thread(), opened(prepared, folder, resume=False):
        results = carry_out(
            prepared, folder, transport, None, report=True, started=started, copies_on=in_process
        )
    print(f"The report is {folder.resolve() / 'report.html'}")
    if not results.passed:
        raise RunError("A limit was exceeded or a claim refuted. See the report.")
