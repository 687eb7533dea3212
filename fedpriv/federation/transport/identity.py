"""Flower's private interface to a `Message`'s identity, which its own runtime would set."""

from flwr.app import Message
from flwr.supercore.task_identity import TaskIdentity

RUN_ID = 1


def ensure_identity() -> None:
    """Set an identity, unless Flower's own runtime has done so."""
    for name in ("run_id", "node_id", "task_id"):
        try:
            getattr(TaskIdentity, name)
        except RuntimeError:
            setattr(TaskIdentity, name, RUN_ID)


def name_message(message: Message, message_id: str) -> None:
    """Give a message the id that its reply will refer to."""
    vars(message.metadata)["_message_id"] = message_id
