"""The keys of an attack."""

from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from fedpriv.scenario.keys.base import (
    Factory,
    Index,
    Observer,
    Section,
)

STANDARD = "standard"


class AttackConfig(Section):
    """One attack. Any other key is an option of that attack, which checks it."""

    model_config = ConfigDict(extra="allow")

    name: str | None = None
    """A bundled attack or a plugin; `fedpriv list` shows them."""
    factory: Factory | None = None
    """`file.py:Class` of your own attack."""
    id: Annotated[str, Field(pattern=r"^\w[\w.-]{0,79}$")] | None = None
    """A unique name for the result. By default from the name and method."""
    observer: Observer = "participant"
    """Whose view the attack gets."""
    attacker: Index | str | list[Index | str] | None = None
    """The malicious participant, by number from 0 or by name. By default the last client. A list
    names clients who collude; with `observer: server`, they work for the server."""
    victim: Index | str = 0
    """The client attacked, by number or name, or `all` for the worst case."""
    method: str | None = None
    """The attack's method. By default the strongest cheap one for the observer."""
    isolate: bool = False
    """The server sends the victim another model than the rest, so that a secure sum is the
    victim's upload."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._one_of("name", "factory")
        if self.isolate and self.observer != "server":
            raise ValueError("isolate is something that a server does. Set observer: server")
        if isinstance(self.attacker, list) and self.observer == "public":
            raise ValueError(
                "attacker lists clients who collude, and they see more than the public. "
                "Set observer to participant or server"
            )
        if self.attacker == [] and self.observer == "participant":
            raise ValueError("attacker is an empty list. Name a client, or remove the key")
        return self
