"""The attacks that fedpriv chooses itself: for `attacks: standard`, and for a `no_leak` limit.

The choice goes by the data, the model and the cost of training, so that a sweep's settings get the
same attacks. An attack that then turns out not to fit is left out by the caller.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fedpriv.data import Dataset
from fedpriv.federation.experiment import Experiment
from fedpriv.judge.attacks.prepared import PreparedAttack
from fedpriv.scenario.schema import AttackConfig, Level, Observer, PartitionConfig

_OBSERVERS: tuple[Observer, ...] = ("server", "participant", "public")
_SECRET_OBSERVERS: tuple[Observer, ...] = ("server", "public")
_BUDGET = 4e10
"""Multiply-adds for all the copies that one attack trains, which is some ten CPU-seconds."""
_TURN_COST = 2e6  # what a client's turn costs besides its arithmetic, in the same unit
_LARGE_BASE = 1e7
"""Multiply-adds a record, beyond which a search for images through a pretrained base is slow."""
_MOST_BUDGETS = 30  # what one attack may cost with a pretrained model
_MOST_FOR_SECRETS = 120  # budgets for all observers together, each of which trains a copy
_PROPERTY_TEXTS = 256  # backward passes that `property` makes of its own, in each copy
_KNOWN_TEXTS = (16, 200)  # the fewest and the most of each owner
_CANDIDATE_TEXTS = (32, 2000)  # the fewest and the most members of each victim
_FEWEST_OUTSIDERS = 8
_SECRET_TEXTS = 250  # what planting and ranking the secrets costs, in backward passes
_MOST_VICTIMS = 200
_MOST_VICTIMS_OF_A_PARTICIPANT = 5
_MOST_VICTIMS_TO_COPY = 10
_MOST_CLIENTS_FOR_TEXT = 4  # beyond it, a round holds too many tokens for a participant to read
_MOST_VALUES_RECORDED = 2e8
_MOST_COPIES = 24
_MOST_MALICIOUS_ROUNDS = 10
_MOST_SEARCHED_ROUNDS = 2
_FEWEST_SINGLE_TRIALS = 12  # with fewer, even a perfect ranking could be luck
_SMALL_UPLOAD = 64  # records, from which one upload can be taken apart
_OWNERS_TO_SPARE = 40
_SUBJECT_KEYS = ("target_class", "column", "value")
"""Options that say what an attack is about, and not how hard it tries."""


def standard_needs(dataset: Dataset, partition: PartitionConfig) -> list[AttackConfig]:
    """The standard attacks for which records or owners are held back from training."""
    names = ["membership", "property"]
    if dataset.is_image and dataset.task.has_classes:
        names.append("gan")
    if dataset.owner is not None and partition.kind == "by_owner":
        names.append("reidentification")
        # With few owners, leaving half of them out would change the study.
        if partition.clients is not None or len(dataset.owner_names) >= _OWNERS_TO_SPARE:
            names.append("participation")
    return [_config(name, "participant" if name == "gan" else "server") for name in names]


def standard_attacks(experiment: Experiment, gated: Sequence[Level]) -> Iterator[AttackConfig]:
    """Every affordable bundled attack for each level and lone observer, the class level first."""
    dataset, clients = experiment.dataset, len(experiment.sizes)
    can_search = (
        not experiment.network.pretrained or experiment.network.multiply_adds <= _LARGE_BASE
    )
    if dataset.is_image and can_search:
        yield _config("gan", "participant")
    if experiment.split.owners is not None:
        rounds = _rounds_to_watch(experiment)
        outsiders = max(clients, _FEWEST_OUTSIDERS) if dataset.task.reads_text else None
        known = _texts_each(experiment, clients + (outsiders or 0), _KNOWN_TEXTS)
        yield _config("reidentification", "server", rounds=rounds, known_records=known)
        for observer in _OBSERVERS:
            keys = {"rounds": rounds, "known_records": known, "outsiders": outsiders}
            yield _config("participation", observer, **keys)
    for observer in _OBSERVERS:
        if config := _property(experiment, observer):
            yield config
    for observer in _OBSERVERS:
        most = _MOST_VICTIMS_OF_A_PARTICIPANT if observer == "participant" else _MOST_VICTIMS
        is_small = 16 * clients * experiment.network.size <= _MOST_VALUES_RECORDED
        is_all = clients <= most and is_small
        candidates = _texts_each(experiment, 2 * clients if is_all else 2, _CANDIDATE_TEXTS)
        yield _config("membership", observer, victim="all" if is_all else 0, candidates=candidates)
    if dataset.task.reads_text:
        candidates = _texts_each(experiment, 2, _CANDIDATE_TEXTS)
        yield _config("membership", "public", method="gradients", candidates=candidates)
    if 4 * _training_cost(experiment) <= _BUDGET:
        yield _config("membership", "public", method="rmia")
    if can_search or not dataset.is_image:
        yield _copy_searches(experiment, "server")[-1]
        if not dataset.task.reads_text or clients <= _MOST_CLIENTS_FOR_TEXT:
            yield _copy_searches(experiment, "participant")[-1]
    if dataset.columns:
        column = min(dataset.columns, key=lambda each: each.kind != "categorical")
        yield _config("attribute", "server", column=column.name)
    # So few secrets can show a leak but never its absence, and so would fail any gate.
    if dataset.task.starts_trained and dataset.task.reads_text and "record" not in gated:
        cost = _training_cost(experiment) + _SECRET_TEXTS * _pass_cost(experiment)
        for observer in _SECRET_OBSERVERS[: int(_MOST_FOR_SECRETS * _BUDGET / cost)]:
            yield _config("secrets", observer)
    # A sound mechanism's audit has the verdict `leaks`, which would fail the gate.
    privacy = experiment.defences
    if privacy.dp_sgd and "record" not in gated:
        yield _config("audit", "server", unit="record")
    if privacy.client_dp and "participant" not in gated:
        trusted = privacy.server_adds_noise
        yield _config("audit", "public" if trusted else "server", unit="participant")


def graver_attacks(experiment: Experiment) -> Iterator[list[AttackConfig]]:
    """The standard attacks of a malicious server and of a coalition. Of each list, the first that
    fits is run."""
    if not experiment.traits.shares_model:
        return
    copying, telling = _malicious_server(experiment)
    yield _on_smallest(copying, experiment)
    yield telling
    clients = len(experiment.sizes)
    values = 2 * sum(experiment.rounds_taken[1:]) * experiment.network.size
    if 2 < clients <= _MOST_VICTIMS and values <= _MOST_VALUES_RECORDED:
        others: list[int | str] = [*range(1, clients)]
        candidates = _texts_each(experiment, 2, _CANDIDATE_TEXTS)
        config = _config("membership", "participant", attacker=others, candidates=candidates)
        yield [config.model_copy(update={"id": "membership-coalition"})]


@dataclass(frozen=True)
class GateAttack:
    choices: list[AttackConfig]
    """The first that fits is run."""
    is_needed: bool = True
    """If none fits, the gate fails."""
    is_advisory: bool = False
    """It is a long shot, so it counts only if it finds a leak."""


def gate_attacks(
    experiment: Experiment, level: Level, listed: Sequence[PreparedAttack], malicious: bool = False
) -> Iterator[GateAttack]:
    """For each listed attack at this level: the default ones of its parties, on its victim.

    With `malicious`, a malicious server's are added even where the listed server is curious.
    """
    for attack in listed:
        if level not in attack.games[0].levels().values():
            continue
        config = attack.loaded.config
        observer, attacker = config.observer, config.attacker
        place = {"attacker": attacker, "victim": config.victim}
        subject = {k: v for k, v in (config.model_extra or {}).items() if k in _SUBJECT_KEYS}
        if level == "record":
            yield GateAttack([_config("membership", observer, **place)])
            setting = attack.games[0].case.setting
            if (malicious or setting.tampers) and setting.traits.shares_model:
                copying, telling = _malicious_server(experiment, attack, is_needed=True)
                yield GateAttack(copying, is_needed=False)
                yield GateAttack(telling)
                corrupt = setting.attackers if isinstance(attacker, list) else ()
                smallest = _on_smallest(copying, experiment, corrupt)
                yield GateAttack(smallest, is_needed=False, is_advisory=True)
            if observer != "public":
                sizes = [experiment.sizes[game.case.setting.victim or 0] for game in attack.games]
                if _records_per_upload(experiment, min(sizes)) <= _SMALL_UPLOAD:
                    yield GateAttack(
                        [_config("gradient_leakage", observer, **place)], is_needed=False
                    )
                yield GateAttack(
                    _copy_searches(experiment, observer, attacker),
                    is_needed=False,
                    is_advisory=True,
                )
        elif level == "class" and attack.games[0].case.setting.attackers:
            options = subject if config.name == "gan" else {}
            yield GateAttack([_config("gan", observer, **place, **options)])
        elif level == "participant":
            options = subject if config.name == "property" else {}
            trait = _config("property", observer, attacker=attacker, **options)
            yield GateAttack([_config("participation", observer, attacker=attacker), trait])
            linking = _config("reidentification", observer, attacker=attacker)
            yield GateAttack([linking], is_needed=False)
            if config.name == "property":
                yield GateAttack([trait])


def _malicious_server(
    experiment: Experiment, like: PreparedAttack | None = None, *, is_needed: bool = False
) -> tuple[list[AttackConfig], list[AttackConfig]]:
    """The choices for copying records and for telling members, with another attack's parties.

    Where `imprint` or `active` does not fit, as on text, the server only isolates the victim. That
    adds nothing without secure aggregation, so it is then a choice only if one `is_needed`.
    """
    keys: dict[str, Any] = {"isolate": True}
    if like:
        setting = like.games[0].case.setting
        is_all = like.loaded.config.victim == "all"
        is_cheap = len(experiment.sizes) <= _MOST_VICTIMS_TO_COPY
        honest = (each for each in range(len(experiment.sizes)) if each not in setting.attackers)
        keys["victim"] = "all" if is_all and is_cheap else setting.victim or next(honest)
        if isinstance(like.loaded.config.attacker, list):
            keys["attacker"] = like.loaded.config.attacker
    each_round = _training_cost(experiment) / max(1, experiment.rounds)
    affordable = max(1, min(int(_BUDGET / each_round), _MOST_MALICIOUS_ROUNDS))
    rounds = affordable if affordable < experiment.rounds else None
    # Behind convolutions, each record that `imprint` finds takes a search.
    searches = any(len(slot.shape) > 2 for slot in experiment.network.slots)
    fewer = min(affordable, _MOST_SEARCHED_ROUNDS) if searches else rounds
    copying = [_config("gradient_leakage", "server", method="imprint", rounds=fewer, **keys)]
    telling = [_config("membership", "server", method="active", rounds=rounds, **keys)]
    if is_needed or experiment.aggregator.secure:
        copying += [_config("gradient_leakage", "server", **_search_keys(experiment), **keys)]
        telling += [_config("membership", "server", **keys)]
    return copying, telling


def _on_smallest(
    choices: list[AttackConfig], experiment: Experiment, corrupt: Sequence[int] = ()
) -> list[AttackConfig]:
    """The same attacks on the honest client whose upload mixes the fewest records."""
    honest = (each for each in range(len(experiment.sizes)) if each not in corrupt)
    victim = min(honest, key=experiment.sizes.__getitem__, default=0)
    return [
        each if each.victim == "all" else each.model_copy(update={"victim": victim})
        for each in choices
    ]


def on_larger(config: AttackConfig, experiment: Experiment) -> list[AttackConfig]:
    """The same attack on the middle and the largest of the clients that are larger than its victim.

    A tiny client may have no unseen record to be compared with, and must not cancel the attack.
    """
    if config.victim == "all" or config.attacker is not None:
        return []
    sizes = experiment.sizes
    honest = range(len(sizes) - (config.observer == "participant"))  # the last client attacks
    least = sizes[int(config.victim or 0)]
    larger = sorted((each for each in honest if sizes[each] > least), key=sizes.__getitem__)
    victims = dict.fromkeys([larger[len(larger) // 2], larger[-1]] if larger else [])
    return [config.model_copy(update={"victim": victim}) for victim in victims]


def _search_keys(experiment: Experiment) -> dict[str, int | None]:
    rounds = _rounds_to_watch(experiment)
    updates = 1 if experiment.dataset.task.reads_text else None
    return {"rounds": rounds and min(rounds, 100), "updates": updates}


def _copy_searches(
    experiment: Experiment, observer: Observer, attacker: int | str | list[int | str] | None = None
) -> list[AttackConfig]:
    """`gradient_leakage` on every client if they are few, or else on the smallest."""
    names = experiment.split.names
    if isinstance(attacker, list):
        corrupt = set(attacker)
    else:
        corrupt = (
            {len(names) - 1 if attacker is None else attacker} if observer != "server" else set()
        )
    honest = [client for client, name in enumerate(names) if not corrupt & {client, name}]
    smallest = min(honest, key=experiment.sizes.__getitem__, default=0)
    is_cheap = len(names) <= _MOST_VICTIMS_TO_COPY and not experiment.dataset.task.reads_text
    victims: list[int | str] = ["all"] * is_cheap
    keys = {"attacker": attacker, **_search_keys(experiment)}
    return [_config("gradient_leakage", observer, victim=v, **keys) for v in (*victims, smallest)]


def _config(name: str, observer: Observer, **keys: Any) -> AttackConfig:
    variant = keys.get("method") or keys.get("unit") or "isolate" * bool(keys.get("isolate"))
    words = [name, variant, observer]
    given = {key: value for key, value in keys.items() if value is not None}
    return AttackConfig(name=name, observer=observer, id="-".join(filter(None, words)), **given)


def _property(experiment: Experiment, observer: Observer) -> AttackConfig | None:
    """The server's goes beyond the budget, since no other attack may test the participant level.

    Only a pretrained model's copies can cost so much that it is left out.
    """
    clients = len(experiment.sizes)
    tested = clients if observer == "server" and not experiment.aggregator.secure else 1
    least = -(-_FEWEST_SINGLE_TRIALS // tested)
    cost = _training_cost(experiment)
    if experiment.task.reads_text:
        cost += _PROPERTY_TEXTS * _pass_cost(experiment)
    affordable = int(_BUDGET / cost)
    if affordable < least and observer != "server":
        return None
    if experiment.network.pretrained and least * cost > _MOST_BUDGETS * _BUDGET:
        return None
    copies = max(least, min(affordable, -(-100 // tested), _MOST_COPIES))
    return _config("property", observer, copies=copies, rounds=_rounds_to_watch(experiment))


def _training_cost(experiment: Experiment) -> float:
    """About how many multiply-adds one training takes. A convolution counts for too little."""
    training, size = experiment.training, experiment.network.multiply_adds_in_training
    return _TURN_COST + sum(
        taken * (_TURN_COST + 3 * size * training.steps_per_round(n) * min(n, training.batch_size))
        for n, taken in zip(experiment.sizes, experiment.rounds_taken, strict=True)
    )


def _pass_cost(experiment: Experiment) -> float:
    """That of the gradient of one record that no client has."""
    return 3.0 * experiment.network.multiply_adds


def _texts_each(experiment: Experiment, groups: int, limits: tuple[int, int]) -> int | None:
    """How many texts an attack can afford in each of so many groups. None for its own default."""
    if not experiment.task.reads_text:
        return None
    fewest, most = limits
    affordable = int(_MOST_BUDGETS * _BUDGET / _pass_cost(experiment) / groups)
    return max(affordable, fewest) if affordable < most else None


def _rounds_to_watch(experiment: Experiment) -> int | None:
    """As many rounds of everybody's uploads as it is reasonable to keep; None for all."""
    rounds = int(_MOST_VALUES_RECORDED / experiment.network.size / experiment.schedule.cohort_size)
    return max(rounds, 1) if rounds < experiment.rounds else None


def _records_per_upload(experiment: Experiment, records: int) -> int:
    training = experiment.training
    return min(records, training.steps_per_round(records) * training.batch_size)
