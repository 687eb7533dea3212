"""An attack that is ready to run: one game for each of its victims."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fedpriv.errors import InputError, RunError
from fedpriv.federation.experiment import Experiment
from fedpriv.judge.attacks.loading import LoadedAttack, naming_key
from fedpriv.judge.attacks.parties import find_parties
from fedpriv.judge.attacks.worst import worse
from fedpriv.judge.case import Case
from fedpriv.judge.caveats import defence_doubt
from fedpriv.judge.finding import Finding
from fedpriv.judge.game import Game
from fedpriv.judge.runs import Runs
from fedpriv.judge.statistics import MARGIN
from fedpriv.results import PlannedAttack
from fedpriv.streams import Streams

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

    def planned(self) -> list[PlannedAttack]:
        first = self.games[0]
        victim = first.case.setting.victim if len(self.games) == 1 else None
        return [self._planned(suffix, victim) for suffix in first.levels()]

    def play(self, runs: Runs) -> list[tuple[PlannedAttack, Finding]]:
        """Play every game, and keep the worst finding of each kind."""
        worst: dict[str, tuple[int | None, Finding]] = {}
        for game in self.games:
            for finding in self._play(game, runs):
                latest = (
                    game.case.setting.victim,
                    _with_doubts(finding, self.idle).doubted(
                        defence_doubt(game.case, game.question.watch)
                    ),
                )
                worst[finding.suffix] = worse(worst.get(finding.suffix, latest), latest)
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

    def _play(self, game: Game, runs: Runs) -> list[Finding]:
        try:
            with game.case.attack_streams.as_global("play"):
                return game.play(runs)
        except (RunError, OSError):
            raise
        except Exception as error:
            raise RunError(
                f"{self.loaded.key} ({self.loaded.id}) failed: {type(error).__name__}: {error}"
            ) from error

    def _planned(self, suffix: str, victim: int | None) -> PlannedAttack:
        loaded, first = self.loaded, self.games[0]
        return PlannedAttack(
            id=f"{loaded.id}-{suffix}" if suffix else loaded.id,
            name=loaded.name,
            method=loaded.attack.method,
            level=first.levels()[suffix],
            observer=loaded.config.observer,
            attacker=first.case.setting.attacker,
            victim=victim,
        )


def prepare_attacks(
    loaded_attacks: Sequence[LoadedAttack], experiment: Experiment, streams: Streams
) -> list[PreparedAttack]:
    """Set up each attack's games. Raises InputError where the data or the model do not suffice."""
    if not loaded_attacks:
        return []
    attacks = []
    facts, rounds_taken = experiment.setting(), experiment.schedule.rounds_taken()
    numbers = {name: number for number, name in enumerate(experiment.split.names)}
    for loaded in loaded_attacks:
        if (loaded.attack.needs_classes or loaded.game.needs_classes) and not facts.class_names:
            raise InputError(
                f"{loaded.key}: {loaded.name} needs classes, and the task in data.task has none. "
                "Remove the attack."
            )
        attacker, victims = find_parties(loaded, numbers)
        active = [v for v in victims if v is None or rounds_taken[v] or not facts.rounds]
        idle = None if active else _IDLE
        victims, games = active or victims[:1], []
        for victim in victims:
            observer = loaded.config.observer
            setting = replace(facts, observer=observer, attacker=attacker, victim=victim)
            case = Case(
                id=loaded.id,
                attack=loaded.attack,
                setting=setting,
                experiment=experiment,
                streams=streams.child("judge", str(victim)),
                attack_streams=streams.child("attack", observer, str(attacker), str(victim)),
                confidence=1 - 0.05 / len(victims),
            )
            with naming_key(loaded.key):
                loaded.attack.check(setting, experiment.network.clone())
                games.append(loaded.game(case, loaded.question))
        attacks.append(PreparedAttack(loaded, tuple(games), idle))
    _check_ids(attacks)
    return attacks


def _check_ids(attacks: Sequence[PreparedAttack]) -> None:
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


def _with_doubts(finding: Finding, idle: str | None) -> Finding:
    """The doubts that apply to every game."""
    high = finding.interval[1] if finding.interval else None
    # The interval is near chance or below it, so only a doubt can have made it inconclusive.
    if finding.verdict == "inconclusive" and (high or 0) <= (finding.chance or 0) + MARGIN:
        finding = replace(finding, doubtful=True)
    return finding.doubted(idle)
