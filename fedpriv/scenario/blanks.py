"""Keys that a file wrote with no value, where the default switches a safeguard off.

YAML reads a bare `dp_sgd:` as null. It is what is left when the lines below it are commented out
or lose their indentation, so it draws a warning. A written `null` is deliberate, and draws none.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from pydantic import BaseModel

from fedpriv.scenario.shape import Key, dotted

_CONSEQUENCES = {
    r"privacy": "no defence is used",
    r"privacy\.(dp_sgd|client_dp|selective|transform|defence|aggregator|secure_aggregation)": (
        "that defence is off"
    ),
    r"privacy\.client_dp\.(correlated|adaptive)": "it is off",
    r"attacks": "no attack runs",
    r"limits(\.(epsilon|max_score|no_leak|min_accuracy|min_utility))?": "it sets no limit",
    r"data\.person": "no guarantee is worked out for a person",
    r"data\.max_records_per_person": "a person's records are not capped",
}


@dataclass(frozen=True)
class Blank:
    written: str
    """The key as the file has it."""
    setting: str
    """The key that it sets in a run, which differs inside a sweep's variant."""
    consequence: str


@dataclass(frozen=True)
class Blanks:
    # Two scenarios that set the same values are equal, however they were written.
    keys: tuple[Blank, ...] = field(default=(), compare=False)

    @classmethod
    def among(cls, keys: Iterable[Key]) -> "Blanks":
        found = []
        for key in keys:
            in_variant = key[:2] == ("sweep", "variants")
            setting = dotted(key[3:] if in_variant else key)
            for pattern, consequence in _CONSEQUENCES.items():
                if re.fullmatch(pattern, setting):
                    found.append(Blank(dotted(key), setting, consequence))
        return cls(tuple(found))

    def without(self, overridden: Collection[str]) -> "Blanks":
        """Less the keys that an override has set on purpose, even to null."""
        return Blanks(
            tuple(
                blank
                for blank in self.keys
                if not any(f"{blank.written}.".startswith(f"{key}.") for key in overridden)
            )
        )

    def warnings(self, scenario: BaseModel) -> list[str]:
        return [
            f"{blank.written} has no value, so {blank.consequence}. Give it one, or write "
            f"`{blank.written.rpartition('.')[2]}: null` if that is meant."
            for blank in self.keys
            if _is_default(scenario, blank.setting)
        ]


def _is_default(section: BaseModel, key: str) -> bool:
    name, _, rest = key.partition(".")
    value = getattr(section, name)
    if rest:
        return _is_default(value, rest)
    return bool(value == type(section).model_fields[name].get_default(call_default_factory=True))
