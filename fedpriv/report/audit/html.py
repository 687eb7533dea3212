"""An audit's self-contained HTML report, built from its saved files alone."""

from pathlib import Path

from fedpriv.report import wording
from fedpriv.report.audit import wording as audit_wording
from fedpriv.report.audit.results import QUESTIONS, load_audit
from fedpriv.report.page import write_page
from fedpriv.report.run.attack_sections import gather
from fedpriv.report.run.html import MAX_CLIENTS


def write_audit_report(folder: Path, *, shareable: bool = False) -> Path:
    """The shareable one leaves out what was found, since that quotes values from the replies."""
    results = load_audit(folder)
    return write_page(
        folder,
        "audit.html",
        shareable=shareable,
        results=results,
        audit=audit_wording,
        questions=QUESTIONS,
        names=None if shareable else results.data,
        clients=wording.client_table(results, MAX_CLIENTS),
        evidence=[gather(attack, results, shareable=shareable) for attack in results.attacks],
    )
