"""Reasons, shared by several games, why a low score would be no evidence."""

from fedpriv.judge.case import Case
from fedpriv.judge.defence_doubt import own_defence_doubt
from fedpriv.judge.finding import Finding
from fedpriv.judge.transform_doubt import transform_doubt
from fedpriv.threat import Watch, updates_caveat


def with_updates_caveat(finding: Finding, case: Case, watch: Watch) -> Finding:
    """Keep an attack that may have misread the global models from passing as `not_detected`."""
    return finding.doubted(updates_caveat(case.setting) if watch.models else None)


def defence_doubt(case: Case, watch: Watch) -> str | None:
    """Why a low score may owe more to the attack's ignorance of the defence than to the defence."""
    privacy = case.setting.privacy
    if privacy.own_defence is None:
        return None
    if not case.attack.adapts:
        key = "privacy.defence" if privacy.defence else "privacy.transform"
        return f"The attack does not adapt to {key}. One that does may learn more."
    return own_defence_doubt(case) if privacy.defence else transform_doubt(case)
