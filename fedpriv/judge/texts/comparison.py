"""The file from which a report shows guessed text beside the real text."""

from collections.abc import Iterable


def comparison(
    real: Iterable[str], guessed: Iterable[str], results: Iterable[str]
) -> dict[str, list[dict[str, str]]]:
    """An entry of `Finding.files`, with the row to show first at the top.

    `results` says in a few words how good each guess is. A shareable report shows none of it.
    """
    rows = zip(real, guessed, results, strict=True)
    return {"comparison": [{"real": a, "guess": b, "result": result} for a, b, result in rows]}
