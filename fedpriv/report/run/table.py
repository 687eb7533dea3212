"""A run's results as one table, for a notebook."""

from fedpriv.report import wording
from fedpriv.report.run import utility as utility_words
from fedpriv.report.run.findings import headline
from fedpriv.report.run.servers import noticed, secure_aggregation_notice
from fedpriv.report.tables import Table
from fedpriv.report.threats import Opponent
from fedpriv.results import AttackResult, Results

MAX_WARNINGS = 10
_HEADINGS = ("Attack", "Level", "Observer", "Verdict", "Score, 95% interval", "Undefended")


def run_table(results: Results) -> Table:
    proved = [
        f"Proved for a {unit}, against {claim.against}: {claim.value}."
        for unit in wording.levels(results)
        for claim in wording.claims(results, unit)
        if claim.guarantee.epsilon is not None
    ]
    limits = [
        ("Limit met: " if limit.passed else "LIMIT FAILED: ") + wording.limit_text(limit)
        for limit in results.limits
    ]
    warnings = [f"Warning: {each}" for each in results.warnings[:MAX_WARNINGS]]
    if more := len(results.warnings[MAX_WARNINGS:]):
        warnings.append(f"{more:,} more are in `warnings`.")
    notice = secure_aggregation_notice(results)
    findings = [headline(results), *([f"{notice.title} {notice.text}"] if notice else [])]
    findings += [
        f"A client could have noticed, of {name}: {' '.join(signs)}"
        for name, signs in noticed(results).items()
        if signs
    ]
    return Table(
        f"{results.name}: {utility_words.summary(results.utility)}.",
        _HEADINGS,
        [_row(attack, len(results.attacks)) for attack in results.attacks],
        [*wording.alarms(results.attacks), *findings, *proved, *limits, *warnings],
    )


def _row(attack: AttackResult, attacks: int) -> list[str]:
    verdict = wording.label(attack).text + ", which could be luck" * attack.could_be_luck(attacks)
    score = attack.summary if attack.score is None else wording.score_text(attack)
    observer = Opponent.of(attack).name() if attack.is_beyond_curious else attack.observer
    return [attack.id, attack.level, observer, verdict, score, wording.control_text(attack)]
