"""Keep a task's scale or intervals in the model's file, without which its outputs mean little."""

import json
from dataclasses import asdict
from pathlib import Path

from fedpriv.errors import InputError
from fedpriv.tasks.base import Task
from fedpriv.tasks.multilabel import Multilabel
from fedpriv.tasks.regression import Regression
from fedpriv.tasks.survival import Survival

_KEY = "fedpriv.task"
_SAVED: dict[str, type[Task]] = {each.__name__: each for each in (Regression, Multilabel, Survival)}


def task_metadata(task: Task) -> dict[str, str] | None:
    """For a safetensors header. None for classification, and for a task of the user's own."""
    if type(task) not in _SAVED.values():
        return None
    stored = {"kind": type(task).__name__, **asdict(task)}
    if not task.reads_text:
        del stored["vocabulary"]
    return {_KEY: json.dumps(stored)}


def load_task(path: str | Path) -> Task:
    """The task that the model in this safetensors file was trained for."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, framework="np") as file:
            stored = json.loads((file.metadata() or {})[_KEY])
        kind = _SAVED[stored.pop("kind")]
        fields = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
        return kind(**fields)  # type: ignore[arg-type]
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot read {path} as safetensors ({error}). Check the path.") from None
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError(
            f"{path} describes no task. Name the model.safetensors of a regression, multilabel or "
            "survival run."
        ) from None
