"""Find the clients that an attack's `attacker` and `victim` keys name."""

from collections.abc import Mapping

from fedpriv.errors import InputError, suggestion
from fedpriv.judge.attacks.loading import LoadedAttack


def find_parties(
    loaded: LoadedAttack, numbers: Mapping[str, int]
) -> tuple[int | None, list[int | None]]:
    """The attacker and the victims. `numbers` gives each client's number by its name."""
    config, attacker = loaded.config, None
    if loaded.attack.threat.clients:
        if len(numbers) < 2:
            raise InputError(
                f"{loaded.key}.observer: the only client has nobody to attack. "
                "Set it to public or server, or add clients."
            )
        given = len(numbers) - 1 if config.attacker is None else config.attacker
        attacker = _client(given, numbers, f"{loaded.key}.attacker")
    if not loaded.game.per_victim:
        return attacker, [None]
    if config.victim == "all":
        return attacker, [client for client in numbers.values() if client != attacker]
    victim = _client(config.victim, numbers, f"{loaded.key}.victim")
    if victim == attacker:
        raise InputError(
            f"{loaded.key}.victim: client {victim} is also the attacker. Change one of the two."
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
