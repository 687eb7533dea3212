"""An audit's results as typed objects, and as `audit.json`."""

import json
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from fedpriv.errors import InputError
from fedpriv.results import FORMAT, Attacked, Part
from fedpriv.scenario.schema import Observer

FILE = "audit.json"

Status = Literal["passed", "failed", "not_checked"]
Verdict = Literal["upheld", "refuted", "unverified"]
CheckName = Literal[
    "epsilon",
    "sampling",
    "sensitivity",
    "noise",
    "fresh_noise",
    "side_channels",
    "adaptive_clipping",
    "attacks",
]

QUESTIONS: dict[CheckName, str] = {
    "epsilon": "Is the ε of what ran within the claim?",
    "sampling": "Does the claim take credit only for true Poisson samples?",
    "sensitivity": "Is each contribution bounded as the noise assumes?",
    "noise": "Is the noise really there, at its stated size?",
    "fresh_noise": "Is the noise new and secret each time?",
    "side_channels": "Does anything get past the noise?",
    "adaptive_clipping": "Does the clip norm follow the updates?",
    "attacks": "Do the attacks stay within what the ε allows?",
}
"""In the order in which checks are listed."""


class Check(Part):
    name: CheckName
    status: Status
    cause: str
    """What was found."""
    place: str = ""
    """The app's file and line, the node and the round, as far as they are known."""
    remedy: str = ""


class Claimed(Part):
    """The claim that was tested."""

    epsilon: float | None
    """None if neither the user nor the app states one."""
    delta: float
    unit: Literal["record", "participant"]
    observer: Observer
    by: Literal["user", "app"] | None


class AuditResults(Attacked):
    """What `fedpriv audit` finds. `privacy` was observed in one run, and is no proof."""

    claim: Verdict
    claimed: Claimed
    basis: Literal["observed"] = "observed"
    observed_epsilon: float | None
    """What the mechanisms spent for the claim's unit, if they work as they should. Unlike
    `privacy.guarantees`, it is also given when a check has shown that they do not."""
    checks: list[Check]
    assumptions: list[str]
    mechanisms: list[str]
    """Each that was seen, in words."""
    rounds: int
    turns: int
    """How often a node trained."""
    turns_replayed: int
    command: str
    """Repeats the audit."""

    @property
    def passed(self) -> bool:
        return self.claim == "upheld"


def load_audit(folder: str | Path) -> AuditResults:
    """Read the results that an audit left in its folder."""
    path = Path(folder) / FILE
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] != FORMAT:
            raise InputError(f"{path} has format {stored['format']!r}. Upgrade fedpriv.")
        return AuditResults.model_validate({**stored, "folder": path.parent})
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. Name the folder of a finished audit."
        ) from None
    except (
        json.JSONDecodeError,
        UnicodeError,
        ValidationError,
        KeyError,
        TypeError,
        RecursionError,
    ):
        raise InputError(f"{path} is not an audit's results. Run the audit again.") from None
