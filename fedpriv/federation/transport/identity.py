"""The one use of Flower's private interface: a `Message` needs the identity of its task."""

from flwr.supercore.task_identity import TaskIdentity

RUN_ID = 1


def ensure_identity() -> None:
    """Set an identity, unless Flower's own runtime has done so."""
    for name in ("run_id", "node_id", "task_id"):
        try:
            getattr(TaskIdentity, name)
        except RuntimeError:
            setattr(TaskIdentity, name, RUN_ID)
