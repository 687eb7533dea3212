"""The clients' side of a round."""

from fedpriv.federation.clients.base import KEEP_MODEL, Clients, Download, Reply
from fedpriv.federation.clients.batched import BatchedClients
from fedpriv.federation.clients.sequential import SequentialClients
from fedpriv.usercode import load_subclass

CLIENTS: dict[str, type[Clients]] = {"batched": BatchedClients, "sequential": SequentialClients}
"""The names that `training.clients` takes."""


def clients_class(name: str) -> type[Clients]:
    """The class that `training.clients` names, which may be `file.py:Class`."""
    return load_subclass(Clients, name, "training.clients", CLIENTS)  # type: ignore[type-abstract]


__all__ = [
    "CLIENTS",
    "KEEP_MODEL",
    "BatchedClients",
    "Clients",
    "Download",
    "Reply",
    "SequentialClients",
    "clients_class",
]
