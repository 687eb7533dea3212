"""From a scenario's `recording` section to the captures that keep so much."""

from collections.abc import Sequence

from fedpriv.errors import InputError, suggestion
from fedpriv.federation.experiment import Experiment
from fedpriv.recording.capture import Capture
from fedpriv.scenario.schema import RecordingConfig
from fedpriv.threat import Threat, Watch

_MOST_ATTACKERS = 10


def scope(config: RecordingConfig, experiment: Experiment) -> list[Capture]:
    """Nothing unless the recording is enabled. Raises InputError for a client that is not there."""
    if not config.enabled:
        return []
    names, revealed = experiment.split.names, experiment.aggregator.reveals
    every = range(len(names))
    victims = every if config.victims == "all" else _numbers(config.victims, names, "victims")
    attackers: Sequence[int] = every
    if isinstance(config.attackers, list):
        attackers = _numbers(config.attackers, names, "attackers")
    elif config.attackers is None and len(names) > _MOST_ATTACKERS:
        attackers = every[-1:]
    is_cut = config.rounds is not None and config.rounds < experiment.rounds
    rounds = frozenset(range(1, (config.rounds or 0) + 1)) if is_cut else None

    models = Watch(models=True, rounds=rounds)
    kept: list[tuple[Threat, int | None, Watch]] = []
    if "server" in config.observers:
        uploads = Watch(uploads="victim", rounds=rounds)
        followed: Sequence[int | None] = [None] if config.victims == "all" else victims
        kept.append((Threat(server=True), None, models))
        kept += [(Threat(server=True), victim, uploads) for victim in followed]
    if "participant" in config.observers:
        kept += [(Threat(clients=(attacker,)), None, models) for attacker in attackers]
    if not experiment.traits.shares_model:
        kept += [(Threat(), victim, Watch()) for victim in victims]
    return [Capture(threat=t, revealed=revealed, victim=v, watch=w) for t, v, w in kept]


def _numbers(given: Sequence[int | str], names: Sequence[str], key: str) -> list[int]:
    numbers = {name: number for number, name in enumerate(names)}
    for each in given:
        if isinstance(each, str) and each not in numbers:
            remedy = suggestion(each, names[:50])
            raise InputError(f"recording.{key}: no client is named {each!r}. {remedy}")
        if isinstance(each, int) and each >= len(names):
            raise InputError(
                f"recording.{key}: there is no client {each}. Use 0 to {len(names) - 1}."
            )
    return sorted({numbers[each] if isinstance(each, str) else each for each in given})
