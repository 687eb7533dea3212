"""What the games on members and non-members need in order to pool several victims."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedpriv.judge.case import Case
from fedpriv.judge.finding import Finding
from fedpriv.judge.membership.candidates import Candidates, people_of


def pooling_of(case: Case) -> dict[str, Any]:
    """For `draw_candidates`: a pooled victim may have few members, and shares no non-member."""
    return {} if case.share is None else {"least": 2, "share": case.share}


def count_members(case: Case, drawn: Candidates) -> int:
    return len(np.unique(people_of(case.dataset, drawn.rows[drawn.member])))


def joined(findings: Sequence[Finding], table: str, column: str) -> np.ndarray:
    """One column of each finding's table, end to end. `victim` gives the finding's place."""
    parts = []
    for place, finding in enumerate(findings):
        saved = finding.files[table]
        assert not isinstance(saved, np.ndarray | list)
        parts.append(np.full(len(saved["record"]), place) if column == "victim" else saved[column])
    return np.concatenate(parts)
