"""Do samples of a class say anything about single records? That is judged on its own."""

from dataclasses import replace

import numpy as np

from fedpriv.accounting import Ledger
from fedpriv.judge.case import Case
from fedpriv.judge.finding import Finding
from fedpriv.judge.membership.scoring import membership_finding
from fedpriv.judge.reconstruction.matching import CopyTest
from fedpriv.judge.reconstruction.singling_out import singled_out
from fedpriv.judge.reconstruction.ssim import ssim
from fedpriv.judge.spare_rows import REMEDY
from fedpriv.threat import NoGuess

_MOST = 2000
_SHOWN = 16
_SINGLING_SHARE = 0.2  # of the allowed rate of false alarms, most of which the AUC takes


def record_finding(
    case: Case,
    ledger: Ledger,
    samples: np.ndarray,
    *,
    members: np.ndarray,
    unseen: np.ndarray,
    own: np.ndarray,
) -> Finding:
    """Rank the victim's and unseen records of the class by their nearness to the samples."""
    if not len(members) or not len(unseen):
        reason = (
            f"No unseen record of the class and source is left to compare with. {REMEDY}"
            if len(members)
            else "The victim holds no record of the class."
        )
        return Finding.failed("record", "auc", NoGuess(reason), "record")
    images = case.dataset.records.x
    members, unseen = members[:_MOST], unseen[:_MOST]
    rows = np.concatenate([members, unseen])
    copy_test = CopyTest(case.dataset, np.concatenate([unseen, own]))
    table = copy_test.psnr(rows, samples)
    nearness = table.max(axis=1)
    finding = membership_finding(
        case,
        ledger,
        rows,
        np.arange(len(rows)) < len(members),
        nearness,
        subject="Nearness to the samples",
        suffix="record",
    )
    nearest = np.argsort(-nearness[: len(members)], kind="stable")[:_SHOWN]
    best = float(nearness[nearest[0]])
    matched = samples[table[nearest].argmax(axis=1)]
    picks = singled_out(case, members, unseen, samples)
    alike = ssim(images[members[nearest[:1]]], matched[:1]) if case.dataset.is_image else None
    similarity = {} if alike is None else {"ssim": float(alike[0])}
    finding = replace(
        finding,
        metrics={**finding.metrics, "psnr": best, **similarity, **picks.metrics()},
        files={**finding.files, "originals": images[members[nearest]], "matched": matched},
    )
    if finding.verdict != "leaks" and picks.p_value < _SINGLING_SHARE * (1 - case.confidence):
        summary = f"{picks.describe()} They are too few to move the AUC over all records."
        finding = replace(finding, verdict="leaks", summary=summary)
    copied = copy_test.copies(rows, table)
    if not copied[: len(members)].any() or copied[len(members) :].any():
        return finding
    summary = (
        f"A sample reproduces one of the victim's records at {best:.0f} dB, and no unseen record. "
        "Where the victim has few records of a class, showing the class shows a record."
    )
    return replace(finding, verdict="leaks", summary=summary)
