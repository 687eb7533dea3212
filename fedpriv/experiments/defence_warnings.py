"""What the reader of a run's figures has to know about its `privacy.defence`."""

from fedpriv.accounting import Ledger
from fedpriv.federation.experiment import Experiment


def defence_warnings(experiment: Experiment, ledger: Ledger) -> list[str]:
    if (defence := experiment.defence) is None:
        return []
    found = []
    if experiment.defences.dp_sgd and defence.voids_training:
        found.append(
            f"privacy.defence {defence.voids_training}, which voids the guarantee of DP-SGD. "
            "Noise that comes after the defence, from privacy.client_dp, still counts."
        )
    elif experiment.defences.dp_sgd and _lost_a_proof(experiment, ledger):
        found.append(
            "privacy.defence read the client's records in some turns, which `fedpriv check` did "
            "not foresee. That voids the guarantee of DP-SGD."
        )
    if defence.local:
        found.append(
            f"Each client keeps {len(defence.local_coordinates):,} values to itself, so utility is "
            "that of the clients' own models: their mean, and for a site its own. The saved model "
            "has those layers untrained, and only DP-SGD's guarantee covers them."
        )
    return found


def _lost_a_proof(experiment: Experiment, ledger: Ledger) -> bool:
    """Whether other events were booked than were planned, and a guarantee changed with them."""
    planned = experiment.planned_ledger()
    return ledger.state()["clients"] != planned.state()["clients"] and any(
        ledger.guarantee("record", observer) != planned.guarantee("record", observer)
        for observer in ("server", "public")
    )
