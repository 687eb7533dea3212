"""Write a first scenario for a user's data: commented, with DP-SGD and attacks, and checked."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from fedpriv.data import Dataset, load_dataset
from fedpriv.data.named.tables import with_named_settings
from fedpriv.data.readers.dispatch import reading
from fedpriv.data.texts import CUT_NOTE
from fedpriv.errors import InputError
from fedpriv.experiments.starter.names import phrase
from fedpriv.experiments.starter.proposals import STANDINGS, Proposal, applied, config_of
from fedpriv.experiments.starter.settings import choose_settings
from fedpriv.experiments.starter.sources import (
    default_name,
    source_keys,
    source_kind,
    stated_keys,
    with_relative_paths,
)
from fedpriv.experiments.starter.subgroups import likely_subgroups
from fedpriv.experiments.starter.text_settings import (
    DEFAULT_MODEL,
    WordTokenizer,
    choose_text_settings,
    propose_sizes,
)
from fedpriv.experiments.starter.yaml_text import (
    as_comment,
    as_yaml,
    assignment,
    commented,
    described,
)
from fedpriv.results import Checked
from fedpriv.scenario import load_scenario
from fedpriv.scenario.reading import parse
from fedpriv.scenario.schema import DataConfig
from fedpriv.streams import Streams

__all__ = ["Starter", "default_name", "draft_starter"]

_LONGEST_SIDE = 64
_COLUMNS_SHOWN = 40
_CLASSES_SHOWN = 20
_MOST_SITES_ALONE = 50
_MOST_VICTIMS = 20
_UNKNOWN = "(still to find)"
_NEEDS_EXTRA = "Text needs a pretrained model. First run: pip install 'fedpriv[pretrained]'"
_SUBJECTS = {"patient": "patient", "pat": "patient", "pt": "patient", "mrn": "patient"}
_SUBJECTS |= {"customer": "customer", "user": "user", "member": "member"}
_NOTES = {
    **dict.fromkeys(("name", "path", "factory", "test"), ""),
    "clients": "One client for each source.",
    "header": "",
    "task": "",
    "text": "The model's input.",
    "label": "What to predict.",
    "event": "Whether the event was seen.",
    "owner": "Who holds each record. Never a feature.",
    "person": "Whom each record is about. Never a feature.",
    "local_persons": "",
    "drop": "Columns to leave out.",
    "categorical": "Numbers that are codes, not quantities.",
    "drop_unlabelled": "Leave out the rows that have no label.",
    "image_size": "Height and width. Larger images train more slowly.",
}
"""In the order in which the keys are written."""


@dataclass(frozen=True)
class Starter:
    text: str
    guesses: tuple[str, ...]
    """What was guessed about the data and applied, as `key: value`."""
    summary: str
    """The number of records, and the classes by name or else the task."""
    warnings: tuple[str, ...]
    proposals: tuple[str, ...] = ()
    """Every proposal in a line, with its evidence. What the user has to check comes last."""


def draft_starter(
    sources: Sequence[str],
    overrides: Sequence[str],
    folder: Path,
    *,
    sweep: bool = False,
    model: str | None = None,
) -> Starter:
    """The scenario for a file in `folder`. Several sources, or a folder of tables, are sites.

    `model` is the pretrained model for text. Only one that is named here is loaded and checked.
    """
    for override in overrides:
        if not override.startswith("data."):
            raise InputError(f"--set {override}: init sets only data keys. Edit the others later.")
    keys = _given_keys(sources, overrides)
    given = config_of(keys)
    kind, proposals = source_kind(given), []
    if kind == "table":
        from fedpriv.experiments.starter.tables import propose_for_tables

        with reading(given):
            proposals = propose_for_tables(keys)
    dataset = _load(keys, proposals)
    size = dataset.input_shape[1:]
    if kind == "images" and given.image_size is None and max(size) > _LONGEST_SIDE:
        smaller = [max(round(side * _LONGEST_SIDE / max(size)), 1) for side in size]
        evidence = f"The images are {size[0]} by {size[1]}."
        proposals.append(Proposal(("image_size",), smaller, evidence))
    if dataset.texts:
        proposals += propose_sizes(
            dataset, with_named_settings(DataConfig(**applied(keys, proposals)))
        )
    elif model is not None:
        raise InputError(
            "--model is for text, and no column of text was found. Name it with --text."
        )
    data = applied(keys, proposals)
    config = with_named_settings(DataConfig(**data))
    if model is not None and Path(model).is_dir():
        model = str(Path(model).resolve())
    if dataset.texts:
        settings = choose_text_settings(dataset, config, model or DEFAULT_MODEL)
    else:
        settings = choose_settings(dataset, config)

    environment = Environment(
        trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined
    )
    environment.filters.update(yaml=as_yaml, comment=as_comment)
    text = environment.from_string(
        Path(__file__).with_name("scenario.yaml.j2").read_text("utf-8")
    ).render(
        name=default_name(sources),
        summary=_summary(dataset, config),
        readings=dataset.column_readings[:_COLUMNS_SHOWN],
        data_lines=commented(with_relative_paths(keys, folder), proposals, _NOTES),
        has_sites=config.clients is not None or dataset.owners_are_sites,
        is_table=bool(dataset.columns),
        is_text=bool(dataset.texts),
        is_language_model=config.task == "language_model",
        settings=settings,
        unit="record" if dataset.person is None else "person",
        metric="auc" if dataset.columns and len(dataset.class_names) == 2 else None,
        groups=likely_subgroups(dataset.columns),
        alone=((settings.by_owner and not dataset.texts) or sweep)
        and settings.clients <= _MOST_SITES_ALONE,
        sweep=sweep,
        victim="all" if settings.clients <= _MOST_VICTIMS else 0,
        subject=_SUBJECTS.get(phrase(config.person or "").partition(" ")[0]),
    )
    guesses = tuple(assignment(each) for each in proposals if each.standing == "guess")
    if dataset.texts and model is None:
        # The stand-in for the tokenizer cannot say which texts will be cut.
        warnings = tuple(each for each in dataset.warnings if not each.startswith(CUT_NOTE))
        warnings += (_NEEDS_EXTRA,) * (find_spec("transformers") is None)
    else:
        warnings = tuple(_check(text, data).warnings)
    lines = tuple(
        described(each) for each in sorted(proposals, key=lambda p: STANDINGS.index(p.standing))
    )
    return Starter(text, guesses, _summary(dataset, config), warnings, lines)


def _given_keys(sources: Sequence[str], overrides: Sequence[str]) -> dict[str, Any]:
    """The user's keys. Some need `data.text`, which may be still to find."""
    scenario: dict[str, Any] = {"data": source_keys(sources), "model": {"name": "mlp"}}
    if not any(
        re.match(r"data\.(max_tokens|min_words|task=.*language_model)", o) for o in overrides
    ):
        return stated_keys(load_scenario(scenario, overrides).data)
    scenario["data"]["text"] = _UNKNOWN
    keys = stated_keys(load_scenario(scenario, overrides).data)
    return {key: value for key, value in keys.items() if (key, value) != ("text", _UNKNOWN)}


def _load(keys: dict[str, Any], proposals: Sequence[Proposal]) -> Dataset:
    """If the data is refused, nothing is written, so the error carries what might settle it."""
    try:
        data = applied(keys, proposals)
        config = load_scenario({"data": data, "model": {"name": "mlp"}}).data
        words = partial(WordTokenizer, config.max_tokens)
        return load_dataset(config, Streams.from_seed(0), tokenizer=words)
    except InputError as error:
        open_ones = [each for each in proposals if each.standing != "seen"]
        if not open_ones:
            raise
        lines = "".join(f"\n  {described(each)}" for each in open_ones[:20])
        raise InputError(f"{error}\nSet keys with --set. So far, init has:{lines}") from None


def _summary(dataset: Dataset, config: DataConfig) -> str:
    records, names = f"{len(dataset.records):,} records", dataset.class_names
    if not names:
        return f"{records}, for {config.task}."
    shown = ", ".join(repr(name[:40]) for name in names[:_CLASSES_SHOWN])
    more = f" and {len(names) - _CLASSES_SHOWN:,} more" if names[_CLASSES_SHOWN:] else ""
    return f"{records} in {len(names):,} classes: {shown}{more}."


def _check(text: str, data: dict[str, Any]) -> Checked:
    from fedpriv.experiments.from_scenario import check

    # The text's paths start from a folder that may not exist yet; these keys' are absolute.
    return check(load_scenario(parse(text).value | {"data": data}))
