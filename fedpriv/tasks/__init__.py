"""What a model is trained to predict: its targets, loss, metrics and membership signal."""

from fedpriv.tasks.base import Labels, Loss, Metric, Task
from fedpriv.tasks.classification import Classification
from fedpriv.tasks.language_model import LanguageModel
from fedpriv.tasks.multilabel import Multilabel
from fedpriv.tasks.regression import Regression
from fedpriv.tasks.saving import load_task
from fedpriv.tasks.survival import Survival
from fedpriv.usercode import load_subclass

TASKS: dict[str, type[Task]] = {
    "classification": Classification,
    "regression": Regression,
    "multilabel": Multilabel,
    "survival": Survival,
    "language_model": LanguageModel,
}
"""The names that `data.task` takes."""


def task_class(name: str) -> type[Task]:
    """The class that `data.task` names, which may be `file.py:Class`."""
    return load_subclass(Task, name, "data.task", TASKS)  # type: ignore[type-abstract]


__all__ = [
    "TASKS",
    "Classification",
    "Labels",
    "LanguageModel",
    "Loss",
    "Metric",
    "Multilabel",
    "Regression",
    "Survival",
    "Task",
    "load_task",
    "task_class",
]
