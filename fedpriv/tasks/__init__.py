"""What a model is trained to predict: its targets, loss, metrics and membership signal."""

from fedpriv.tasks.base import Labels, Loss, Task
from fedpriv.tasks.classification import Classification
from fedpriv.usercode import load_subclass

TASKS: dict[str, type[Task]] = {"classification": Classification}
"""The names that `data.task` takes."""


def task_class(name: str) -> type[Task]:
    """The class that `data.task` names, which may be `file.py:Class`."""
    return load_subclass(Task, name, "data.task", TASKS)  # type: ignore[type-abstract]


__all__ = ["TASKS", "Classification", "Labels", "Loss", "Task", "task_class"]
