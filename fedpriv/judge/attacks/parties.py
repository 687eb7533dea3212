"""Find the clients that an attack's `attacker` and `victim` keys name."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

from fedpriv.errors import InputError, suggestion
from fedpriv.judge.attacks.loading import LoadedAttack


@dataclass(frozen=True)
class Parties:
    attacker: int | None
    """The first corrupt client, where the observer is a participant."""
    colluders: tuple[int, ...]
    """The other corrupt clients."""
    victims: list[int | None]


def find_parties(loaded: LoadedAttack, numbers: Mapping[str, int]) -> Parties:
    """`numbers` gives each client's number by its name."""
    corrupt = _corrupt(loaded, numbers)
    victims = _victims(loaded, numbers, corrupt)
    if loaded.attack.threat.server or not corrupt:
        return Parties(None, corrupt, victims)
    return Parties(corrupt[0], corrupt[1:], victims)


def _corrupt(loaded: LoadedAttack, numbers: Mapping[str, int]) -> tuple[int, ...]:
    given, key = loaded.config.attacker, f"{loaded.key}.attacker"
    if not isinstance(given, list):
        if not loaded.attack.threat.clients:
            return ()
        if len(numbers) < 2:
            raise InputError(
                f"{loaded.key}.observer: the only client has nobody to attack. "
                "Set it to public or server, or add clients."
            )
        given = [len(numbers) - 1 if given is None else given]
    corrupt = sorted(_client(each, numbers, key) for each in given)
    if twice := [one for one, other in pairwise(corrupt) if one == other]:
        raise InputError(f"{key}: client {twice[0]} is listed twice. Name each once.")
    if len(corrupt) == len(numbers):
        raise InputError(f"{key}: every client colludes, so nobody is attacked. Leave one out.")
    return tuple(corrupt)


def _victims(
    loaded: LoadedAttack, numbers: Mapping[str, int], corrupt: tuple[int, ...]
) -> list[int | None]:
    config = loaded.config
    if not loaded.game.per_victim:
        return [None]
    if config.victim == "all":
        if loaded.game.joins_victims(loaded.attack) and not config.isolate:
            return [None]
        return [client for client in numbers.values() if client not in corrupt]
    victim = _client(config.victim, numbers, f"{loaded.key}.victim")
    if victim in corrupt:
        raise InputError(
            f"{loaded.key}.victim: client {victim} is also the attacker. Change one of the two."
        )
    return [victim]


def _client(given: int | str, numbers: Mapping[str, int], key: str) -> int:
    if isinstance(given, str):
        if given not in numbers:
            remedy = suggestion(given, list(numbers)[:50])
            raise InputError(f"{key}: no client is named {given!r}. {remedy}")
        return numbers[given]
    if given >= len(numbers):
        raise InputError(f"{key}: there is no client {given}. Use 0 to {len(numbers) - 1}.")
    return given
