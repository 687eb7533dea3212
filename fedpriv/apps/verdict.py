"""From the checks to the verdict on the claim, and what that verdict rests on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fedpriv.accounting import Guarantee, format_epsilon
from fedpriv.apps.booking import NodeAccount
from fedpriv.apps.setup import Setup
from fedpriv.apps.transcript import Transcript
from fedpriv.apps.watching.observations import Mechanism
from fedpriv.report.audit.results import Check, Verdict

_VOIDING = ("sensitivity", "noise", "fresh_noise", "side_channels")
"""If one of these fails, the mechanism is not the one that was accounted."""
_KINDS = {
    "dp_sgd": "DP-SGD",
    "local_dp": "Noise on each node's update",
    "central_dp": "Noise at the server",
}


def voiding(checks: Sequence[Check]) -> list[str]:
    return list(
        dict.fromkeys(e.name for e in checks if e.status == "failed" and e.name in _VOIDING)
    )


def voided(guarantee: Guarantee, failed: Sequence[str]) -> Guarantee:
    if guarantee.epsilon is None or not failed:
        return guarantee
    reason = (
        f"The mechanism would give ε = {format_epsilon(guarantee.epsilon)}, but that does not "
        f"hold: it failed the check of {' and '.join(failed)}."
    )
    nothing = dict.fromkeys(("epsilon", "delta", "adjacency", "accountant", "max_advantage"))
    return replace(guarantee, reason=reason, vacuous=False, **nothing)  # type: ignore[arg-type]


def verdict_of(checks: Sequence[Check], *, has_claim: bool) -> Verdict:
    is_exceeded = any((each.name, each.status) == ("epsilon", "failed") for each in checks)
    if voiding(checks) or (has_claim and is_exceeded):
        return "refuted"
    return "upheld" if has_claim and all(e.status == "passed" for e in checks) else "unverified"


def mechanisms_of(transcript: Transcript) -> list[Mechanism]:
    return [each.mechanism for each in transcript.releases() if each.mechanism]


def describe_mechanisms(mechanisms: Sequence[Mechanism]) -> list[str]:
    def span(values: list[float]) -> str:
        low, high = f"{min(values):.4g}", f"{max(values):.4g}"
        return low if low == high else f"{low} to {high}"

    described = []
    for name, kind in dict.fromkeys((each.name, each.kind) for each in mechanisms):
        own = [each for each in mechanisms if each.name == name]
        described.append(
            f"{_KINDS[kind]}, by {name}: clip norm {span([e.clip_norm for e in own])}, noise "
            f"multiplier {span([e.noise_multiplier for e in own])}."
        )
    return described


def assumptions(setup: Setup, mechanisms: Sequence[Mechanism]) -> list[str]:
    kinds = {each.kind for each in mechanisms}
    found = [
        "The deployed app has this config, and as many nodes, rounds and records.",
        "Each node's record count is public, and no record or person is at two nodes.",
        "The generators behind the noise are not predicted from their output. PyTorch's and "
        "NumPy's are not cryptographic.",
    ]
    if "dp_sgd" in kinds:
        start = f"returned by {setup.data}" if setup.data else "in a finished Dataset"
        found.append(
            f"Nothing is learned from the records before they are {start}. A scale or a "
            "vocabulary that is fitted earlier, as in a Dataset's __init__, is not seen; --data "
            "moves that point."
        )
        found.append(
            "Each training sample comes from a record of its own, and not from a sliding window or "
            "a stored copy of another. --data has that tested."
        )
    if "central_dp" in kinds:
        found.append("The server is trusted: it sees each update and metric without noise.")
    return found


def cautions(
    setup: Setup, transcript: Transcript, accounts: Sequence[NodeAccount]
) -> Iterator[str]:
    """Warnings about what the ε does not cover."""
    if setup.project.nodes_are_assumed:
        yield f"The app does not say how many nodes it has, so {transcript.nodes} ran. See --nodes."
    if error := next((turn for turn in transcript.turns if turn.error), None):
        yield f"Node {error.node} answered a {error.kind} message with an error: {error.error}"
    if not mechanisms_of(transcript):
        return
    if any(turn.seen.read and not turn.is_training for turn in transcript.turns):
        yield (
            "The nodes evaluate on their own records, and reply without noise. The ε covers only "
            "the records that they train on."
        )
    held = [np.unique(each.tables[0].hashes) for each in accounts if each.tables]
    is_varied = [
        len(e.tables[0].hashes) < 2 * len(h)
        for e, h in zip((a for a in accounts if a.tables), held, strict=True)
    ]
    if len(held) > 1 and all(is_varied):
        counts = np.unique(np.concatenate(held), return_counts=True)[1]
        if (shared := np.mean(counts > 1)) > 0.2:
            yield (
                f"{shared:.0%} of the records are at several nodes, up to {counts.max()}. If those "
                "are the same records, each pays the ε of all its nodes together."
            )
