"""Reasons, shared by several games, why a low score would be no evidence."""

from fedpriv.judge.case import Case
from fedpriv.judge.finding import Finding
from fedpriv.threat import Watch, updates_caveat


def with_updates_caveat(finding: Finding, case: Case, watch: Watch) -> Finding:
    """Keep an attack that may have misread the global models from passing as `not_detected`."""
    return finding.doubted(updates_caveat(case.setting) if watch.models else None)
