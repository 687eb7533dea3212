"""What a report shows of each attack: pictures, figures and tables from its saved files."""

from dataclasses import dataclass, field

import numpy as np

from fedpriv.report import wording
from fedpriv.report.page import Figure
from fedpriv.report.run.files import AttackFiles
from fedpriv.report.run.pictures import SHOWN, exposed_label, png, strips
from fedpriv.report.run.roc import epsilon_from_auc, epsilon_from_roc, read_roc
from fedpriv.report.run.texts import MOST_TOKENS, Comparison, read_comparison, read_tokens
from fedpriv.report.sharing import shareable_metrics
from fedpriv.results import Attacked, AttackResult

_MOST_COLUMNS = 10
_TELLS_PRESENCE = ("membership", "participation", "gan")
"""The attacks whose AUC is about one unit's presence, which is what ε bounds."""


@dataclass(frozen=True)
class Listing:
    caption: str
    headings: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class AttackSection:
    attack: AttackResult
    figures: list[Figure]
    metrics: dict[str, float | None]
    pictures: dict[str, list[bytes]] = field(default_factory=dict)
    """Rows of PNG images, by label."""
    listings: list[Listing] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    texts: Comparison | None = None


def gather(attack: AttackResult, results: Attacked, *, shareable: bool) -> AttackSection:
    """For a shareable report, only the curves, which are aggregates."""
    files = AttackFiles(attack, results.folder)
    figures = [each for each in (_scale(attack, results), _roc(files)) if each]
    if shareable:
        return AttackSection(attack, figures, shareable_metrics(attack.metrics))
    texts, matches = read_comparison(files), "The best guesses, each matched to one real record."
    listings = (
        _saved_table(files, "most_exposed", f"{exposed_label(attack)}."),
        None if texts else _saved_table(files, "matches", matches),
        _rows_beside_guesses(files),
        _tokens(files),
    )
    return AttackSection(
        attack,
        figures,
        attack.metrics,
        {strip.label: [png(image) for image in strip.images] for strip in strips(files)},
        [each for each in listings if each],
        [name for key, name in attack.files.items() if files.path(key) is None],
        texts,
    )


def _roc(files: AttackFiles) -> Figure | None:
    if (roc := read_roc(files)) is None:
        return None
    from fedpriv.report.run.attack_charts import roc_chart

    bound = files.numbers("bound", "fpr", "tpr")
    unbounded = " No proof bounds it." if files.attack.bound is None else ""
    proof = unbounded if bound is None else " The proof rules out the shaded area."
    caption = (
        f"The attack on {roc.true[-1]:,.0f} members and {roc.false[-1]:,.0f} non-members. The "
        f"left edge shows those that it is sure of.{proof}"
    )
    return Figure(f"{files.attack.id}-roc", caption, roc_chart(roc, bound))


def _scale(audit: AttackResult, results: Attacked) -> Figure | None:
    if audit.metric != "epsilon_lower" or audit.score is None:
        return None
    from fedpriv.report.run.attack_charts import scale_chart

    guarantee = results.privacy.guarantee(audit.level, audit.observer)
    proved = guarantee.epsilon if guarantee else None
    ordinary = best_ordinary_epsilon(audit, results, (guarantee and guarantee.delta) or 0.0)
    measured = {
        "Best ordinary attack": ordinary,
        "Audit's lower bound": audit.score,
        "Bound, if Gaussian": audit.metrics.get("epsilon_lower_gaussian"),
        "Audit's estimate": audit.metrics.get("epsilon_estimate"),
    }
    marks = [(name, value) for name, value in measured.items() if value is not None]
    caption = (
        f"What {wording.OBSERVERS[audit.observer]} can learn, on one scale. The true ε is at "
        "least the audit's lower bound, with 95% confidence, and at most the proved one."
    )
    if ordinary is None:
        caption += " No ordinary attack with this view was run to compare."
    proof = ("Proved", proved if audit.bound is None else audit.bound)
    return Figure(f"{audit.id}-scale", caption, scale_chart([*marks, proof], audit.level))


def best_ordinary_epsilon(audit: AttackResult, results: Attacked, delta: float) -> float | None:
    """The largest ε that an attack with no more than the audit's view rules out."""
    views = list(wording.OBSERVERS)
    # Saved scores are independent trials only where each is of a different unit.
    by_person = "person" in wording.levels(results)
    bounds = []
    for attack in results.attacks:
        comparable = attack.level == audit.level and attack.metric == "auc" and attack.interval
        is_weaker = views.index(attack.observer) >= views.index(audit.observer)
        if comparable and is_weaker and attack.name in _TELLS_PRESENCE and not by_person:
            bounds.append(epsilon_from_auc(attack, delta))
            if attack.level == "record" and (roc := read_roc(AttackFiles(attack, results.folder))):
                bounds.append(epsilon_from_roc(roc, delta))
    return max(bounds, default=None)


def _saved_table(files: AttackFiles, key: str, caption: str) -> Listing | None:
    if (table := files.table(key, SHOWN)) is None:
        return None
    columns = {
        wording.metric_name(name): cells if name in ("record", "class") else map(_cell, cells)
        for name, cells in list(table.items())[:_MOST_COLUMNS]
    }
    return Listing(
        caption, list(columns), [list(row) for row in zip(*columns.values(), strict=True)]
    )


def _tokens(files: AttackFiles) -> Listing | None:
    if not (tokens := read_tokens(files)):
        return None
    shown = " · ".join(tokens[:MOST_TOKENS]) + " …" * (len(tokens) > MOST_TOKENS)
    caption = "The tokens that the attack takes the texts to hold."
    return Listing(caption, [wording.counted(len(tokens), "token")], [[shown]])


def _cell(text: str) -> str:
    try:
        return wording.number(float(text)) if "." in text else text
    except (ValueError, OverflowError):
        return text


def _rows_beside_guesses(files: AttackFiles) -> Listing | None:
    """For a table's records, the numbers take the place of pictures."""
    guesses, originals = files.array("matched"), files.array("originals")
    if (
        guesses is None
        or originals is None
        or guesses.ndim != 2
        or originals.shape != guesses.shape
    ):
        return None
    shown = min(guesses.shape[1], _MOST_COLUMNS)
    rows = [
        [f"{label} {index + 1}", *(f"{value:.3g}" for value in np.asarray(source[index, :shown]))]
        for index in range(min(len(guesses), 3))
        for label, source in (("Guess", guesses), ("Real record", originals))
    ]
    caption = f"The best guesses beside real records: {shown} of {guesses.shape[1]} model inputs."
    return Listing(caption, ["Input", *map(str, range(1, shown + 1))], rows)
