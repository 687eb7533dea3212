"""One run of a sweep, or the run without privacy that its accuracy is compared with."""

import hashlib
import json
import time
from dataclasses import dataclass, replace
from pathlib import Path

from fedpriv.cores import one_thread
from fedpriv.errors import InputError, RunError
from fedpriv.experiments.fingerprint import fingerprint
from fedpriv.experiments.plan import Plan, make_plan
from fedpriv.experiments.simulation import carry_out, opened
from fedpriv.federation.transport import Transport, in_process
from fedpriv.scenario.schema import LimitsConfig, PrivacyConfig, Scenario

_TRAINING = ("seed", "rounds", "device", "data", "partition", "model", "training", "strategy")


@dataclass(frozen=True)
class Job:
    scenario: Scenario
    folder: Path
    as_baseline: bool = False

    @property
    def is_finished(self) -> bool:
        """The report is the last file that a run writes."""
        return all((self.folder / name).exists() for name in ("results.json", "report.html"))

    def validate(self) -> str:
        """Raise InputError for bad or changed input; else return a name for the baseline.

        Runs get equal names if they train alike, on the same records, once privacy is off.
        """
        with one_thread():
            plan = make_plan(self.scenario)
        if self.folder.exists():
            with opened(plan, self.folder, resume=True):
                pass
        inputs = fingerprint(plan)
        training = self.scenario.model_dump(mode="json", include=set(_TRAINING))
        used = json.dumps(training, ensure_ascii=False)
        files = [
            digest
            for file, digest in inputs["files"].items()
            if json.dumps(file, ensure_ascii=False)[1:-1] in used
        ]
        text = json.dumps([training, inputs["data"], files], sort_keys=True)
        return f"{hashlib.sha256(text.encode()).hexdigest()[:12]}-seed{self.scenario.seed}"

    def run(self, transport: Transport = in_process) -> str | None:
        """The reason if it failed, so that the sweep's other runs go on."""
        started = time.monotonic()
        try:
            with one_thread():
                plan = make_plan(self.scenario)
                plan = _without_privacy(plan) if self.as_baseline else plan
                with opened(plan, self.folder, resume=True):
                    carry_out(plan, self.folder, transport, None, report=True, started=started)
        except (InputError, RunError) as error:
            return str(error)
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        return None


def has_defence(scenario: Scenario) -> bool:
    privacy = scenario.privacy
    mechanisms = (privacy.dp_sgd, privacy.selective, privacy.client_dp, privacy.transform)
    return privacy.secure_aggregation or any(mechanisms)


def _without_privacy(plan: Plan) -> Plan:
    """The attacks are not run, but they stay in the scenario: the records that they hold back
    are part of the split, which has to be the same."""
    scenario = plan.scenario.model_copy(
        update={"privacy": PrivacyConfig(), "limits": LimitsConfig()}
    )
    blueprint = replace(plan.blueprint, scenario=scenario)
    return replace(plan, scenario=scenario, blueprint=blueprint, trials=())
