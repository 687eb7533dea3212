"""Load each item of a scenario's `attacks`, and check what can be checked without the data."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from pydantic import ValidationError

from fedpriv.data.dataset import Dataset, Reserve
from fedpriv.errors import InputError, suggestion
from fedpriv.judge.game import Game
from fedpriv.judge.games import game_for
from fedpriv.scenario.errors import describe
from fedpriv.scenario.schema import STANDARD, AttackConfig, PartitionConfig
from fedpriv.threat import Attack, Question
from fedpriv.usercode import load_factory, load_plugin

GROUP = "fedpriv.attacks"


@dataclass(frozen=True, kw_only=True, eq=False)
class LoadedAttack:
    """One item of `attacks`, loaded and checked as far as is possible without the data."""

    key: str
    id: str
    name: str
    config: AttackConfig
    attack: Attack
    question: Question
    game: type[Game]

    def afresh(self) -> "LoadedAttack":
        """With a new instance of the attack, which has seen nothing."""
        return replace(load_attack(self.config, self.key), id=self.id)

    def reserve(self, dataset: Dataset, partition: PartitionConfig) -> Reserve:
        with naming_key(self.key):
            return self.game.reserve(self.question, dataset, partition)


@contextmanager
def naming_key(key: str) -> Iterator[None]:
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


def load_attacks(configs: Sequence[AttackConfig]) -> list[LoadedAttack]:
    """The listed attacks. The entry that stands for the standard ones is left out."""
    loaded_attacks = [
        load_attack(config, f"attacks.{index}")
        for index, config in enumerate(configs)
        if config.name != STANDARD
    ]
    uses = Counter(loaded.id for loaded in loaded_attacks)
    return [
        replace(loaded, id=f"{loaded.id}-{loaded.config.observer}")
        if uses[loaded.id] > 1 and loaded.config.id is None
        else loaded
        for loaded in loaded_attacks
    ]


def load_attack(config: AttackConfig, key: str) -> LoadedAttack:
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
    with naming_key(key):
        attack = kind(observer=config.observer, method=config.method, options=options)
        question = attack.question()
        game = game_for(question)
    default_id = f"{name}-{attack.method}" if attack.method else name
    return LoadedAttack(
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
