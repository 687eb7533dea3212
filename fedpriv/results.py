"""A run's results as typed objects, and as `results.json`."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, computed_field

from fedpriv.accounting import ClientAccount, Guarantee
from fedpriv.errors import InputError
from fedpriv.scenario.schema import Level, Observer
from fedpriv.verdicts import AUDIT, REVERSIBLE, STATISTICAL, Size, allowing_for, size_of, verdict_of
from fedpriv.verdicts import Verdict as Verdict

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
ATTACK_COLUMNS = (
    *("id", "name", "method", "level", "observer", "attacker", "victim", "verdict", "size"),
    *("metric", "score", "score_low", "score_high", "chance", "undefended", "bound"),
    *("epsilon", "delta", "adjacency", "doubtful", "exceeds_bound", "refuted", "summary", "error"),
    *("attackers", "tampers", "isolate", "noticed"),
)
"""Those of `to_frame`, before each attack's own metrics."""
_NUMERIC_COLUMN = re.compile(
    r"(score|utility)(_low|_high|_cost)?|chance|undefended|bound|epsilon|delta|(metrics|epsilon)\..+"
)


class Part(BaseModel):
    """Frozen, and strict JSON: a NaN or an infinity is refused."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    def to_json(self) -> str:
        return json.dumps(self.model_dump(mode="json"), indent=2, allow_nan=False) + "\n"


class DataSummary(Part):
    records: int
    classes: int
    sha256: str
    test_records: int
    input_shape: list[int]
    is_image: bool
    is_text: bool = False
    class_names: list[str]
    class_is_person: bool = False
    client_names: list[str]
    columns: dict[str, str] = {}
    """Each column of a table, with how it was read."""


class PretrainedSummary(Part):
    """The base model of `model.pretrained`."""

    name: str
    revision: str
    """Its commit on the Hub or, for a folder, `sha256:` and a digest of its files."""
    train: str
    frozen_parameters: int
    libraries: dict[str, str]
    """The versions of transformers and peft."""


class RoundResult(Part):
    round: int
    accuracy: float | None
    """None for a task without classes."""
    utility: float = Field(default_factory=lambda given: given.get("accuracy"))
    """The run's main metric."""
    metric: str | None = None
    """Its name. None in stored rounds that had only the task's own."""
    loss: float | None
    """None where the test loss is not finite."""
    clients: int = 0
    bytes_sent: int = 0
    epsilon: dict[str, float] = {}
    """An upper bound on each unit's ε so far, against the public."""
    clip_norm: float | None = None
    """Under adaptive clipping: the clip norm that this round leaves for the next."""


class Difference(Part):
    """By how much one model is better than another, on the same test records.

    That is the first's metric less the second's, or the reverse where lower is better.
    """

    value: float
    interval: tuple[float, float] | None = None
    """95%, from resamples that the two models share. None where the records are too few."""

    @property
    def is_tied(self) -> bool:
        """The test records cannot say which model is better."""
        return self.interval is None or self.interval[0] <= 0 <= self.interval[1]


class SubsetUtility(Part):
    """The main metric on some of the test records."""

    name: str
    records: int
    value: float | None = None
    """None, like `interval` and `baseline`, where it is not measurable."""
    interval: tuple[float, float] | None = None
    baseline: float | None = None
    reason: str = ""
    """Why it is not measurable."""


class GroupUtility(SubsetUtility):
    """The test records whose `column` has the value `name`."""

    column: str


class SiteUtility(SubsetUtility):
    """A site's own test records. The fields from `alone` on need `evaluation.alone`."""

    own_records: bool = True
    """False where test records belong to no site, so that each is judged on all of them."""
    alone: float | None = None
    """On the same records: the model that the site trains by itself, with no defence."""
    alone_interval: tuple[float, float] | None = None
    gain: Difference | None = None
    """`value` less `alone`."""
    alone_on_all: float | None = None
    """The site's own model on all sites' test records."""
    gain_on_all: Difference | None = None
    """The joint model's value on all test records, less `alone_on_all`."""


class Utility(Part):
    """How good the final model is, on the test records."""

    metric: str
    """The main metric."""
    lower_is_better: bool = False
    """As for perplexity. A gain or a cost above 0 is a gain or a cost either way."""
    value: float
    interval: tuple[float, float] | None = None
    """95%, for the choice of test records. None where they are too few."""
    baseline: float | None = None
    """The value of a model that knows nothing, and gives every record the same output."""
    before_training: float | None = None
    """For a language model: the value of the pretrained model that training began with."""
    training_gain: Difference | None = None
    """By how much the final model is better than that one."""
    one_answer: bool = False
    """The model gives every test record the same answer."""
    metrics: dict[str, float] = {}
    """Every measure by name, the main one included."""
    sites: list[SiteUtility] = []
    groups: list[GroupUtility] = []
    gain: Difference | None = None
    """The mean of the sites' gains from joining, weighted by their test records."""
    resampled: Literal["records", "persons"] | None = None
    """What the intervals take to be independent."""
    test_sha256: str | None = None
    """Equal for runs with the same test records, whose difference has a paired interval."""

    @property
    def sign(self) -> int:
        """Multiplied by this, a higher value is a better one."""
        return -1 if self.lower_is_better else 1

    @property
    def beats_baseline(self) -> bool | None:
        """Whether the whole interval is better than the baseline. None where that is unknown."""
        if self.baseline is None:
            return None
        if self.sign * (self.value - self.baseline) <= 0:
            return False
        return not self.interval[0] <= self.baseline <= self.interval[1] if self.interval else None


def _utility_of_classifier(given: dict[str, Any]) -> Utility:
    """For results that were stored with the accuracy alone."""
    names = ("balanced_accuracy", "auc", "accuracy")
    metrics = {name: given[name] for name in names if given.get(name) is not None}
    return Utility(metric="accuracy", value=metrics.get("accuracy", 0.0), metrics=metrics)


class ThreatGuarantees(Part):
    """What is still proved against a coalition, or against a malicious server."""

    observer: Observer
    tampers: bool
    """The server picks the weights and the cohorts."""
    colluders: int
    """How many clients are corrupt."""
    guarantees: list[Guarantee]
    """One for each unit."""


class PrivacyResult(Part):
    guarantees: list[Guarantee]
    """Against each observer alone, and a server that follows the protocol."""
    clients: list[ClientAccount]
    threats: list[ThreatGuarantees] = []
    """Against a malicious server, all other clients together, and each attack's own threat."""
    secure_aggregation: bool = False
    same_model_check: bool = False

    def guarantee(self, unit: str, observer: str) -> Guarantee | None:
        found = (g for g in self.guarantees if (g.unit, g.observer) == (unit, observer))
        return next(found, None)

    def against(
        self, unit: str, observer: str, *, tampers: bool = False, colluders: int = 0
    ) -> Guarantee | None:
        """Against an observer with so many corrupt clients. None where that was not worked out."""
        if not _is_beyond_curious(observer, tampers, colluders):
            return self.guarantee(unit, observer)
        key = observer, tampers, colluders
        threats = (t for t in self.threats if (t.observer, t.tampers, t.colluders) == key)
        return next((g for threat in threats for g in threat.guarantees if g.unit == unit), None)

    def bounding(self, attack: "PlannedAttack", unit: str | None = None) -> Guarantee | None:
        """The guarantee against this attack's threat: for its level, unless a unit is given."""
        colluders, unit = len(attack.attackers), unit or attack.level
        return self.against(unit, attack.observer, tampers=attack.tampers, colluders=colluders)


def _is_beyond_curious(observer: str, tampers: bool, colluders: int) -> bool:
    return tampers or colluders > (observer == "participant")


def _attacker_alone(given: dict[str, Any]) -> list[int]:
    """For results that were stored with one attacker alone."""
    return [] if given.get("attacker") is None else [given["attacker"]]


class PlannedAttack(Part):
    id: str
    name: str
    method: str | None
    level: Level
    observer: Observer
    attacker: int | None
    """The malicious client, where the observer is a participant."""
    victim: int | None
    """None where the attack is on all clients at once."""
    attackers: list[int] = Field(default_factory=_attacker_alone)
    """Every corrupt client. With `observer: server`, they work for the server."""
    tampers: bool = False
    """The server is malicious: it picks the weights and the cohorts."""
    isolate: bool = False

    @property
    def is_beyond_curious(self) -> bool:
        """Whether several parties collude in it, or the server is malicious."""
        return _is_beyond_curious(self.observer, self.tampers, len(self.attackers))


class LowFprRate(Part):
    """How many members an attack finds while it accuses few of the others."""

    fpr: float
    tpr: float
    interval: tuple[float, float]
    """For the true TPR at this FPR. It allows for the threshold having been estimated too."""
    found: int
    members: int
    false_positives: int
    non_members: int


def _victims_in_notes(given: dict[str, Any]) -> int:
    """For results that were stored with the count in a note alone."""
    found = (re.match(r"The worst of (\d+) victims", note) for note in given.get("notes", ()))
    return next((int(match[1]) for match in found if match), 1)


class AttackResult(PlannedAttack):
    verdict: Verdict
    metric: str
    score: float | None
    """None, like `interval` and `chance`, where the attack could not run."""
    interval: tuple[float, float] | None
    chance: float | None
    summary: str
    """The finding in plain words."""
    notes: list[str] = []
    metrics: dict[str, float | None] = {}
    """None stands for "not measurable"."""
    bound: float | None = None
    """The highest score that the proved guarantee allows any attacker."""
    exceeds_bound: bool = False
    doubtful: bool = False
    """A low score would be no evidence here, so the result passes no limit. See its notes."""
    refuted: bool = False
    """An audit showed that the proved or claimed ε is wrong."""
    files: dict[str, str] = {}
    rates: list[LowFprRate] = []
    worst_of: int = Field(default_factory=_victims_in_notes)
    """The score is the worst of so many victims', and so overstates the usual one."""
    undefended: float | None = None
    """The positive control: the same attack's score on the same federation without its defences.
    None where there is no defence, or where the verdict is settled without it."""
    undefended_interval: tuple[float, float] | None = None
    undefended_verdict: Verdict | None = None
    noticed: list[str] = []
    """What an honest client could have noticed of a malicious server, a sentence for each sign."""
    error: str | None = None
    """What the attack raised, if it did."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def size(self) -> Size | None:
        """How large the leak is. None without a leak, and for an audit, whose score is an ε."""
        if self.verdict != "leaks" or self.metric == AUDIT or self.score is None:
            return None
        if not self._rests_on_score:
            return "large"
        # Of pooled victims, the one that leaks most on its own sets the size.
        chance, alone = self.chance or 0, self.metrics.get("worst_victim_score")
        scores = [self.score] if alone is None else [self.score, alone]
        return size_of(self.metric, max(scores, key=lambda score: abs(score - chance)), chance)

    def could_be_luck(self, tests: int) -> bool:
        """Whether this leak vanishes once its interval allows for so many tests."""
        if self.verdict != "leaks":
            return False
        if not self._rests_on_score:
            # A copy of a record is never luck, but guesses that single out members can be.
            p_value = self.metrics.get("singling_out_p_value")
            by_count = self.metrics.get("records_recovered") == 0 and p_value is not None
            return by_count and (p_value or 0) * tests > 0.025
        assert self.score is not None and self.interval and self.chance is not None
        wider = allowing_for(tests, self.score, self.interval)
        reversible = self.metric in REVERSIBLE
        return verdict_of(self.score, wider, self.chance, reversible=reversible) != "leaks"

    @property
    def _rests_on_score(self) -> bool:
        """The interval excludes chance. Otherwise a leak rests on other evidence, like a copy."""
        if self.metric not in STATISTICAL or self.score is None or self.chance is None:
            return False
        return self.interval is not None and not self.interval[0] <= self.chance <= self.interval[1]


class LimitResult(Part):
    name: str
    limit: float | str
    value: float | str | None
    passed: bool
    reason: str = ""
    attacks: list[str] | None = None
    """For `no_leak`: the ids of the attacks that have to find nothing."""
    gap: str = ""
    """For `no_leak`: why an attack that it rests on could not be set up."""


class Overview(Part):
    """What is known both before and after training."""

    format: int = FORMAT
    name: str
    parameters: int
    pretrained: PretrainedSummary | None = None
    data: DataSummary
    privacy: PrivacyResult
    limits: list[LimitResult] = []
    warnings: list[str] = []


class Checked(Overview):
    """What `fedpriv check` finds, without training."""

    planned_rounds: int
    strategy: str
    metric: str | None = None
    """The main metric that the model will be measured by."""
    attacks: list[PlannedAttack]
    strategy_memory_bytes: int
    """What the strategy holds of one round's uploads."""
    disk_bytes: int = 0
    """About the most that the run's folder will hold at once."""


class Attacked(Overview):
    """What is known once the attacks have run."""

    attacks: list[AttackResult]
    timing: dict[str, float]
    environment: dict[str, str] = {}
    """Library versions, the device and the number of workers."""
    folder: Path = Field(default=Path(), exclude=True)

    @property
    def attack_errors(self) -> list[str]:
        """What each attack that failed raised, as a sentence."""
        errors = (attack.error for attack in self.attacks if attack.error)
        return [error.rstrip(".") + "." for error in dict.fromkeys(errors)]

    def to_frame(self) -> "pd.DataFrame":
        """A row for each attack, with the guarantee for its level and threat.

        The attack's own metrics follow as `metrics.NAME`.
        """
        return frame_of(attack_rows(self))


def frame_of(rows: list[dict[str, Any]], first: Iterable[str] = ()) -> "pd.DataFrame":
    """The columns `first`, then the attacks'. One of numbers stays so where all are missing."""
    import pandas as pd

    names = list(dict.fromkeys(name for each in (first, ATTACK_COLUMNS, *rows) for name in each))
    numeric = [name for name in names if _NUMERIC_COLUMN.fullmatch(name)]
    return pd.DataFrame(rows, columns=names).astype(dict.fromkeys(numeric, float))


def attack_rows(results: Attacked) -> list[dict[str, Any]]:
    rows = []
    for attack in results.attacks:
        low, high = attack.interval or (None, None)
        known = attack.model_dump() | {"score_low": low, "score_high": high}
        guarantee = results.privacy.bounding(attack)
        if guarantee and guarantee.epsilon is not None:
            known |= {name: getattr(guarantee, name) for name in ("epsilon", "delta", "adjacency")}
        metrics = {f"metrics.{name}": value for name, value in attack.metrics.items()}
        rows.append({name: known.get(name) for name in ATTACK_COLUMNS} | metrics)
    return rows


class Results(Attacked):
    """What `fedpriv simulate` finds."""

    seed: int
    accuracy: float | None
    """None, like the next two, for a task without classes."""
    balanced_accuracy: float | None = None
    auc: float | None = None
    utility: Utility = Field(default_factory=_utility_of_classifier)
    weights_sha256: str
    bytes_sent: int
    rounds: list[RoundResult]

    @property
    def passed(self) -> bool:
        """No limit was exceeded, no claim was refuted and no attack raised an error."""
        failed = any(attack.refuted or attack.error for attack in self.attacks)
        return not failed and all(limit.passed for limit in self.limits)

    def _repr_html_(self) -> str:
        """How a notebook shows it."""
        from fedpriv.report.run.table import run_table

        return run_table(self).to_html()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """The same for a console. The whole repr would be stored in the notebook too."""
        from fedpriv.report.run.table import run_table

        printer.text(run_table(self).to_text())


def load_results(folder: str | Path) -> Results:
    """Read the results that a finished run left in its folder."""
    path = Path(folder) / "results.json"
    try:
        stored = json.loads(path.read_bytes())
        version = stored["format"]
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. Name the folder of a finished run, or finish this one "
            "with --resume."
        ) from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path} is not a results file. Run the scenario again.") from None
    if version != FORMAT:
        raise InputError(
            f"{path} has format {version!r}, and this release reads {FORMAT}. Upgrade fedpriv."
        )
    try:
        return Results.model_validate({**stored, "folder": path.parent})
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise InputError(f"{path}: {key}: {first['msg']}. Run the scenario again.") from None
