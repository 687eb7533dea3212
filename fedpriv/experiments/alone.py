"""Train each site by itself, to show what it gains by joining."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from fedpriv.federation.clients.states import ClientStates
from fedpriv.federation.evaluation import predictions
from fedpriv.federation.experiment import Experiment
from fedpriv.federation.transport.transports import Transport
from fedpriv.scenario.schema import PrivacyConfig, StrategyConfig
from fedpriv.utility.assessment import Assessment, Assessor


def compare_with_alone(
    experiment: Experiment,
    assessor: Assessor,
    joint: Assessment,
    *,
    scratch: Path,
    transport: Transport,
    on_round: Callable[[int], None],
) -> Assessment:
    """Each site trains on the same records, with the same settings, in every round.

    It uses no defence, since nothing leaves it. Raises NonFiniteError if a site's model diverges.
    """
    alone = replace(
        experiment,
        privacy=PrivacyConfig(),
        strategy=StrategyConfig(name="standalone"),
        label="alone",
    )
    server = alone.server()
    scratch.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder,
        transport(alone.worker(), ClientStates(Path(folder))) as grid,
    ):
        server.run(grid, lambda _: on_round(server.round))
        models = predictions(alone, server.weights, grid, server.round)
        return assessor.against_alone(joint, (outputs for outputs, _ in models))
