"""An attack that is ready to run: one game for each of its victims."""

import errno
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fedpriv.cores import parallel_map
from fedpriv.errors import InputError, describe_error, exit_as_error
from fedpriv.federation.experiment import Experiment
from fedpriv.judge.attacks.loading import LoadedAttack, naming_key
from fedpriv.judge.attacks.parties import find_parties
from fedpriv.judge.attacks.pooling import pooled, set_up_games
from fedpriv.judge.attacks.worst import worst
from fedpriv.judge.case import Case
from fedpriv.judge.finding import Finding
from fedpriv.judge.game import Game
from fedpriv.judge.games import game_for
from fedpriv.judge.runs import Runs
from fedpriv.judge.standards import held_to_standard
from fedpriv.recording import Capture
from fedpriv.results import PlannedAttack
from fedpriv.streams import Streams
from fedpriv.threat import Attack, NoGuess, Setting
from fedpriv.threat.isolation import check_isolation

Outcome = tuple[PlannedAttack, Finding]

_IDLE = (
    "The victim is never chosen for a round, so there is nothing of it to find. "
    "Name another victim, or `all`."
)


@dataclass(frozen=True, eq=False)
class PreparedAttack:
    loaded: LoadedAttack
    games: tuple[Game, ...]
    idle: str | None
    """Says so if the victim sits out every round, so that the attack has nothing to find."""
    streams: Streams
    """The run's own, from which the games' were derived."""

    def on(self, experiment: Experiment) -> "PreparedAttack":
        """The same attack, on the same candidates, in another experiment."""
        return prepare_attack(self.loaded.afresh(), experiment, self.streams)

    def planned(self) -> list[PlannedAttack]:
        first = self.games[0]
        victim = first.case.setting.victim if len(self.games) == 1 else None
        return [self._planned(suffix, victim) for suffix in first.levels()]

    def captures(self) -> list[Capture]:
        """What its games need of the run that they are played on."""
        honest = (game for game in self.games if not game.case.setting.tampers)
        return [
            each
            for game in honest
            for each in Capture.for_each_party(game.case.setting, game.watch())
        ]

    def play(self, runs: Runs) -> list[Outcome]:
        """Play every game, and give one finding of each kind.

        An attack that raises gives findings that hold the error, so that it costs no other result.
        """
        runs = runs.against(self.games[0].case.setting)
        try:
            played = parallel_map(lambda game: _play(game, runs), self.games)
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            return self.failed(
                f"{self.loaded.key} ({self.loaded.id}) failed: {describe_error(error)}"
            )
        outcomes = []
        for findings in zip(*played, strict=True):
            if self.games[0].case.share:
                victim, finding = pooled(self.games, findings, runs)
            else:
                victims = (game.case.setting.victim for game in self.games)
                victim, finding = worst(list(zip(victims, findings, strict=True)))
            finding = finding.doubted(self.idle)
            outcomes.append((self._planned(finding.suffix, victim), finding))
        return outcomes

    def failed(self, error: str) -> list[Outcome]:
        suffixes = self.games[0].levels()
        return [
            (
                each,
                replace(Finding.failed(each.level, "score", NoGuess(error), suffix), error=error),
            )
            for each, suffix in zip(self.planned(), suffixes, strict=True)
        ]

    def _planned(self, suffix: str, victim: int | None) -> PlannedAttack:
        loaded, first = self.loaded, self.games[0]
        setting = first.case.setting
        return PlannedAttack(
            id=f"{loaded.id}-{suffix}" if suffix else loaded.id,
            name=loaded.name,
            method=loaded.attack.method,
            level=first.levels()[suffix],
            observer=loaded.config.observer,
            attacker=setting.attacker,
            victim=victim,
            attackers=list(setting.attackers),
            tampers=setting.tampers,
            isolate=setting.isolate,
        )


def _play(game: Game, runs: Runs) -> list[Finding]:
    with game.case.attack_streams.as_global("play"), exit_as_error():
        return [held_to_standard(finding, game) for finding in game.play(runs)]


def prepare_attack(
    loaded: LoadedAttack, experiment: Experiment, streams: Streams
) -> PreparedAttack:
    """Set up the attack's games. Raises InputError where the data or the model do not suffice."""
    facts, rounds_taken = experiment.setting(), experiment.rounds_taken
    if (loaded.attack.needs_classes or loaded.game.needs_classes) and not facts.class_names:
        raise InputError(
            f"{loaded.key}: {loaded.name} needs classes, and the task in data.task has none. "
            "Remove the attack."
        )
    loaded = replace(loaded, game=game_for(loaded.question, experiment.dataset))
    numbers = {name: number for number, name in enumerate(experiment.split.names)}
    parties, observer = find_parties(loaded, numbers), loaded.config.observer
    facts = replace(
        facts,
        observer=observer,
        attacker=parties.attacker,
        colluders=parties.colluders,
        tampers=loaded.attack.tampers or loaded.config.isolate,
        isolate=loaded.config.isolate,
    )
    if facts.tampers:
        _check_tampering(loaded, facts)
    _check_server_is_used(loaded)
    # A malicious server calls whom it likes, so no victim sits out.
    always = facts.tampers or not facts.rounds
    active = [v for v in parties.victims if v is None or rounds_taken[v] or always]
    victims, attacker = active or parties.victims[:1], parties.attacker
    cases = [
        Case(
            id=loaded.id,
            attack=loaded.attack,
            setting=replace(facts, victim=victim),
            experiment=experiment,
            streams=streams.child("judge", str(victim)),
            attack_streams=streams.child("attack", observer, str(attacker), str(victim)),
            confidence=1 - 0.05 / len(victims),
        )
        for victim in victims
    ]
    with naming_key(loaded.key):
        for case in cases:
            check_isolation(case.setting, experiment.network)
            loaded.attack.check(case.setting, experiment.network.clone())
        games = tuple(set_up_games(loaded, cases))
    return PreparedAttack(loaded, games, None if active else _IDLE, streams)


def _check_tampering(loaded: LoadedAttack, setting: Setting) -> None:
    key = f"{loaded.key}.isolate" if setting.isolate else loaded.key
    if not setting.threat.server:
        raise InputError(
            f"{loaded.key}.observer: only a server picks the weights. Set it to server."
        )
    if not loaded.game.allows_tampering:
        raise InputError(
            f"{key}: a malicious server cannot play {loaded.name}. "
            "Use gradient_leakage or membership."
        )
    if not setting.traits.shares_model:
        raise InputError(
            f"{key}: under {setting.strategy.title} no server sends a model. Remove the attack."
        )
    if not setting.rounds:
        raise InputError(f"{key}: a malicious server needs a round to play. Raise rounds.")


def _check_server_is_used(loaded: LoadedAttack) -> None:
    """Otherwise the attack would meet an honest server, and its failure would read as privacy."""
    kind = type(loaded.attack)
    has_server = kind.server_adversary is not Attack.server_adversary
    declares = kind.tampering_methods or kind.tampers is not Attack.tampers
    if has_server and not declares:
        raise InputError(
            f"{loaded.key}: {loaded.name} has a server_adversary that would never be called. "
            "Set tampers = True on its class, or list its tampering_methods."
        )


def check_ids(attacks: Sequence[PreparedAttack]) -> None:
    """Ids name folders, and some file systems ignore letter case."""
    seen: set[str] = set()
    for attack in attacks:
        for planned in attack.planned():
            if planned.id.casefold() in seen:
                raise InputError(
                    f"{attack.loaded.key}.id: two attacks are called {planned.id!r}. "
                    "Give each an `id` of its own."
                )
            seen.add(planned.id.casefold())
