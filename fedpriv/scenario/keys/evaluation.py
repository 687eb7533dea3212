"""The keys that say how the model's usefulness is measured."""

from pydantic import field_validator

from fedpriv.scenario.keys.base import Section


class EvaluationConfig(Section):
    """How the final model is measured on the test records."""

    metric: str | None = None
    """The main metric. A classifier has `accuracy`, `balanced_accuracy` and `auc`. By default it
    is `auc` for a rare outcome, and otherwise the task's own."""
    groups: list[str] = []
    """Columns of a table, or conditions such as `age >= 65`. The metric is also given for the test
    records with each of their values."""
    alone: bool = False
    """Also train each site by itself, with no sharing and no defence, and compare."""

    @field_validator("groups")
    @classmethod
    def _distinct(cls, groups: list[str]) -> list[str]:
        if len(set(groups)) < len(groups):
            raise ValueError("a column is repeated. List each once")
        return groups
