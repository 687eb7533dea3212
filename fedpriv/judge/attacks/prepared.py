"""From a scenario's `attacks` to games that are ready to play, and from findings to the worst."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from pydantic import ValidationError

from fedpriv.data.dataset import Dataset, Reserve, Split
from fedpriv.errors import InputError, RunError, suggestion
from fedpriv.judge.game import Case, Finding, Game, Laboratory
from fedpriv.judge.games import game_for
from fedpriv.judge.statistics import MARGIN
from fedpriv.models import Network
from fedpriv.results import PlannedAttack
from fedpriv.scenario.errors import describe
from fedpriv.scenario.schema import AttackConfig, PartitionConfig
from fedpriv.streams import Streams
from fedpriv.threat import Attack, Question, Setting
from fedpriv.usercode import load_factory, load_plugin

GROUP = "fedpriv.attacks"
_IDLE = (
    "The victim is never chosen for a round, so there is nothing of it to find. "
    "Name another victim, or `all`."
)
_SEVERITY = {"not_detected": 0, "inconclusive": 1, "leaks": 2}


@dataclass(frozen=True, kw_only=True, eq=False)
class Entry:
    """One item of `attacks`, loaded and checked as far as is possible without the data."""

    key: str
    id: str
    name: str
    config: AttackConfig
    attack: Attack
    question: Question
    game: type[Game]

    def reserve(self, dataset: Dataset, partition: PartitionConfig) -> Reserve:
        with _blaming(self.key):
            return self.game.reserve(self.question, dataset, partition)


@dataclass(frozen=True, eq=False)
class Trial:
    """An attack's games: one for each victim."""

    entry: Entry
    games: tuple[Game, ...]
    idle: str | None
    """Says so if the victim sits out every round, so that the attack has nothing to find."""

    def planned(self) -> list[PlannedAttack]:
        first = self.games[0]
        victim = first.case.setting.victim if len(self.games) == 1 else None
        return [self._planned(suffix, victim) for suffix in first.levels()]

    def hold(self, laboratory: Laboratory) -> list[tuple[PlannedAttack, Finding]]:
        """Play every game, and keep the worst finding of each kind."""
        worst: dict[str, tuple[int | None, Finding]] = {}
        for game in self.games:
            for finding in self._play(game, laboratory):
                latest = (game.case.setting.victim, _with_doubts(finding, self.idle))
                worst[finding.suffix] = _worse(worst.get(finding.suffix, latest), latest)
        results = []
        for suffix, (victim, finding) in worst.items():
            if len(self.games) > 1:
                note = (
                    f"The worst of {len(self.games)} victims. The interval allows for that choice, "
                    "and ends where the highest of theirs does."
                )
                finding = replace(finding, notes=[*finding.notes, note])
            results.append((self._planned(suffix, victim), finding))
        return results

    def _play(self, game: Game, laboratory: Laboratory) -> list[Finding]:
        try:
            with game.case.attack_streams.as_global("play"):
                return game.play(laboratory)
        except (RunError, OSError):
            raise
        except Exception as error:
            raise RunError(
                f"{self.entry.key} ({self.entry.id}) failed: {type(error).__name__}: {error}"
            ) from error

    def _planned(self, suffix: str, victim: int | None) -> PlannedAttack:
        entry, first = self.entry, self.games[0]
        return PlannedAttack(
            id=f"{entry.id}-{suffix}" if suffix else entry.id,
            name=entry.name,
            method=entry.attack.method,
            level=first.levels()[suffix],
            observer=entry.config.observer,
            attacker=first.case.setting.attacker,
            victim=victim,
        )


def _with_doubts(finding: Finding, idle: str | None) -> Finding:
    """The doubts that apply to every game."""
    high = finding.interval[1] if finding.interval else None
    # So low an interval earns not_detected, unless the game distrusts it or it lies below chance.
    if finding.verdict == "inconclusive" and (high or 0) <= (finding.chance or 0) + MARGIN:
        finding = replace(finding, doubtful=True)
    return finding.doubted(idle)


def _worse(*results: tuple[int | None, Finding]) -> tuple[int | None, Finding]:
    """The graver finding, widened so that a limit that it passes is one that both would pass."""
    victim, worst = max(results, key=lambda result: _severity(result[1]))
    findings = [finding for _, finding in results]
    if worst.interval:
        high = max(each.interval[1] for each in findings if each.interval)
        worst = replace(worst, interval=(worst.interval[0], high))
    return victim, replace(worst, doubtful=any(each.doubtful for each in findings))


def _severity(finding: Finding) -> tuple[bool, bool, int, float]:
    excess = (finding.score or 0) - (finding.chance or 0)
    return finding.refuted, finding.exceeds_bound, _SEVERITY[finding.verdict], excess


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    """Name the scenario's key in whatever a plugin or game raises before training."""
    try:
        yield
    except InputError as error:
        text = str(error)
        names_an_option = text.partition(": ")[0].isidentifier() and ": " in text
        joint = "." if names_an_option else ": "
        raise InputError(text if text.startswith(key) else f"{key}{joint}{text}") from error
    except Exception as error:
        raise InputError(f"{key}: the attack raised {type(error).__name__}: {error}") from error


def load_entries(configs: Sequence[AttackConfig]) -> list[Entry]:
    entries = [_load(config, f"attacks.{index}") for index, config in enumerate(configs)]
    uses = Counter(entry.id for entry in entries)
    return [
        replace(entry, id=f"{entry.id}-{entry.config.observer}")
        if uses[entry.id] > 1 and entry.config.id is None
        else entry
        for entry in entries
    ]


def _load(config: AttackConfig, key: str) -> Entry:
    if config.factory:
        name, kind = (
            config.factory.rpartition(":")[2],
            load_factory(config.factory, f"{key}.factory"),
        )
    else:
        name, kind = str(config.name), load_plugin(GROUP, str(config.name), f"{key}.name")
    if not (isinstance(kind, type) and issubclass(kind, Attack)):
        raise InputError(f"{key}: {name} is not a subclass of fedpriv.threat.Attack. Make it one.")
    if config.method is not None and config.method not in kind.methods:
        remedy = suggestion(config.method, kind.methods) if kind.methods else "Remove the key."
        raise InputError(f"{key}.method: {name} has no method {config.method!r}. {remedy}")
    observers = kind.methods[config.method] if config.method else kind.observers
    if config.observer not in observers:
        raise InputError(
            f"{key}.observer: {config.method or name} needs more than the {config.observer} sees. "
            f"Set it to {' or '.join(observers)}."
        )
    _check_option_names(config, kind, key)
    try:
        options = kind.Options.model_validate(config.model_extra or {})
    except ValidationError as error:
        raise InputError(describe(error, kind.Options, key)) from None
    with _blaming(key):
        attack = kind(observer=config.observer, method=config.method, options=options)
        question = attack.question()
        game = game_for(question)
    default_id = f"{name}-{attack.method}" if attack.method else name
    return Entry(
        key=key,
        id=config.id or default_id,
        name=name,
        config=config,
        attack=attack,
        question=question,
        game=game,
    )


def _check_option_names(config: AttackConfig, kind: type[Attack], key: str) -> None:
    known = [*AttackConfig.model_fields, *kind.Options.model_fields]
    for option in config.model_extra or {}:
        if option not in known:
            raise InputError(f"{key}.{option}: unknown key. {suggestion(option, known)}")


def prepare_trials(
    entries: Sequence[Entry],
    facts: Setting,
    dataset: Dataset,
    split: Split,
    network: Network,
    streams: Streams,
    rounds_taken: Sequence[int],
) -> list[Trial]:
    """`facts` is the setting that all attacks share, before each is given its place in it."""
    trials = []
    numbers = {name: number for number, name in enumerate(split.names)}
    for entry in entries:
        attacker, victims = _parties(entry, numbers)
        active = [v for v in victims if v is None or rounds_taken[v] or not facts.rounds]
        idle = None if active else _IDLE
        victims, games = active or victims[:1], []
        for victim in victims:
            observer = entry.config.observer
            setting = replace(facts, observer=observer, attacker=attacker, victim=victim)
            case = Case(
                id=entry.id,
                attack=entry.attack,
                setting=setting,
                dataset=dataset,
                split=split,
                network=network,
                streams=streams.child("judge", str(victim)),
                attack_streams=streams.child("attack", observer, str(attacker), str(victim)),
                confidence=1 - 0.05 / len(victims),
            )
            with _blaming(entry.key):
                entry.attack.check(setting, network.clone())
                games.append(entry.game(case, entry.question))
        trials.append(Trial(entry, tuple(games), idle))
    _check_ids(trials)
    return trials


def _parties(entry: Entry, numbers: Mapping[str, int]) -> tuple[int | None, list[int | None]]:
    config, attacker = entry.config, None
    if config.observer == "participant":
        if len(numbers) < 2:
            raise InputError(
                f"{entry.key}.observer: the only client has nobody to attack. "
                "Set it to public or server, or add clients."
            )
        given = len(numbers) - 1 if config.attacker is None else config.attacker
        attacker = _client(given, numbers, f"{entry.key}.attacker")
    if not entry.game.per_victim:
        return attacker, [None]
    if config.victim == "all":
        return attacker, [client for client in numbers.values() if client != attacker]
    victim = _client(config.victim, numbers, f"{entry.key}.victim")
    if victim == attacker:
        raise InputError(
            f"{entry.key}.victim: client {victim} is also the attacker. Change one of the two."
        )
    return attacker, [victim]


def _client(given: int | str, numbers: Mapping[str, int], key: str) -> int:
    if isinstance(given, str):
        if given not in numbers:
            remedy = suggestion(given, list(numbers)[:50])
            raise InputError(f"{key}: no client is named {given!r}. {remedy}")
        return numbers[given]
    if given >= len(numbers):
        raise InputError(f"{key}: there is no client {given}. Use 0 to {len(numbers) - 1}.")
    return given


def _check_ids(trials: Sequence[Trial]) -> None:
    """Ids name folders, and some file systems ignore letter case."""
    seen: set[str] = set()
    for trial in trials:
        for planned in trial.planned():
            if planned.id.casefold() in seen:
                raise InputError(
                    f"{trial.entry.key}.id: two attacks are called {planned.id!r}. "
                    "Give each an `id` of its own."
                )
            seen.add(planned.id.casefold())
