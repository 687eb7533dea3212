"""The sentences that an audit's terminal output and HTML report share."""

from fedpriv.accounting import format_epsilon
from fedpriv.report import threats, wording
from fedpriv.report.audit.results import AuditResults

STATUSES = {"passed": "passed", "failed": "failed", "not_checked": "not checked"}
OBSERVED = (
    "This ε was observed in one run of the app and tested by replays. It is no proof of the code."
)


def headline(results: AuditResults) -> str:
    claimed, observed = results.claimed, results.observed_epsilon
    whom = f"for a {claimed.unit} against {wording.OBSERVERS[claimed.observer]}"
    if claimed.epsilon is None:
        first = "No ε is claimed, so none is upheld."
    else:
        owner = "The claim" if claimed.by == "user" else "The app's own figure"
        value = f"ε = {claimed.epsilon:.4g}, δ = {claimed.delta:.3g}"
        first = f"{owner} ({value}, {whom}) is {results.claim}."
    if observed is None:
        return f"{first} What ran gives no guarantee {whom}."
    held = results.privacy.guarantee(claimed.unit, claimed.observer)
    if held is None or held.epsilon is None:
        return (
            f"{first} The mechanism would give ε = {format_epsilon(observed)}, but a check "
            "failed, so no ε holds."
        )
    vacuous = ", which promises next to nothing" if held.vacuous else ""
    return f"{first} The observed ε {whom} is {format_epsilon(observed)}{vacuous}."


def coverage(results: AuditResults) -> str:
    nodes = wording.counted(len(results.privacy.clients), "node")
    text = f"{nodes}, {wording.counted(results.rounds, 'round')}"
    if not results.turns_replayed:
        return f"{text}."
    return f"{text}; {results.turns_replayed:,} of {results.turns:,} turns of training replayed."


def untested(results: AuditResults) -> list[str]:
    """The run's own list, but for its last item: here the app's real code was run."""
    return [
        *threats.untested(results.attacks, len(results.privacy.clients))[:-1],
        "Other data, configs and numbers of nodes than those of this run, and paths through the "
        "code that it did not take.",
        "What the app logs, prints or writes to disk, and how long it takes.",
    ]
