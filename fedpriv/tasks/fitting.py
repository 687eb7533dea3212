"""Fit a task to the data, and refuse one whose targets would let a record affect the others."""

import copy

import numpy as np

from fedpriv.errors import InputError, describe_error
from fedpriv.tasks.base import Labels, Task
from fedpriv.tasks.language_model import LanguageModel


def fit_task(kind: type[Task], labels: Labels, is_test: np.ndarray) -> tuple[Task, np.ndarray]:
    """The task, and every record's target."""

    def only(rows: np.ndarray) -> Labels:
        """The list of classes is public. Other labels are known only with their records."""
        if kind.has_classes:
            return Labels(labels.codes[rows], labels.names, labels.columns)
        seen, codes = np.unique(labels.codes[rows], return_inverse=True)
        return Labels(codes, tuple(labels.names[code] for code in seen), labels.columns)

    order = np.argsort(labels.codes, kind="stable")
    samples = [order[:2], order[-2:], order[:: max(len(order) // 7, 1)]]
    try:
        task = kind.fit(only(np.flatnonzero(is_test)))
        targets = np.asarray(task.targets(labels))
        usable = len(targets) == len(is_test) and np.isfinite(targets).all() and task.metric
        with np.errstate(all="ignore"):
            alone = usable and all(
                np.allclose(task.targets(only(rows)), targets[rows], atol=0) for rows in samples
            )
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"data.task: {kind.__name__} raised {describe_error(error)}") from error
    if not usable:
        raise InputError(f"data.task: {kind.__name__} must give each record one finite target.")
    if not alone:
        raise InputError(
            f"data.task: in {kind.__name__}.targets, a record's target depends on the other "
            "records, which no ε would cover. Learn any scale in `fit`."
        )
    return task, targets


def for_tokens(task: Task, vocabulary: int, width: int) -> Task:
    """The same task for rows of `width` tokens. The user's class may have its own constructor."""
    task = copy.copy(task)
    object.__setattr__(task, "vocabulary", vocabulary)
    if isinstance(task, LanguageModel):
        object.__setattr__(task, "outputs", width - 1)
    return task
