"""The named data sets that are tables. Each is its published files and a `data` section."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedpriv.data.named import published
from fedpriv.data.named.download import fetch
from fedpriv.data.readers.source import Coded, Source
from fedpriv.scenario.schema import DataConfig

_SETTINGS: dict[str, dict[str, Any]] = {
    "adult": {
        "header": [
            *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status"),
            *("occupation", "relationship", "race", "sex", "capital-gain", "capital-loss"),
            *("hours-per-week", "native-country", "income"),
        ],
        "label": "income",
    },
    "heart-disease": {
        "header": [
            *("age", "sex", "cp", "trestbps", "chol", "fbs", "restecg", "thalach", "exang"),
            *("oldpeak", "slope", "ca", "thal", "num"),
        ],
        "label": "num > 0",
        # The codes are those of the data's own notes. No patient has a cholesterol or a blood
        # pressure of 0: two sites write that for a value that was not measured.
        "values": {
            "sex": {"0": "female", "1": "male"},
            "cp": {
                "1": "typical angina",
                "2": "atypical angina",
                "3": "non-anginal pain",
                "4": "asymptomatic",
            },
            "restecg": {"0": "normal", "1": "ST-T abnormality", "2": "hypertrophy"},
            "slope": {"1": "upsloping", "2": "flat", "3": "downsloping"},
            "thal": {"3": "normal", "6": "fixed defect", "7": "reversible defect"},
            "chol": {"0": None},
            "trestbps": {"0": None},
        },
    },
    "parkinsons": {
        "label": "total_UPDRS",
        "person": "subject#",
        "values": {"sex": {"0": "male", "1": "female"}},
    },
    "mrda": {
        "header": ["speaker", "text", "act", "general_act", "specific_act"],
        "text": "text",
        "label": "act",
        "owner": "speaker",
        # A fifth of the utterances would take longer to test than the clients take to train.
        "max_test_records": 500,
        "values": {
            "act": {
                "S": "statement",
                "B": "backchannel",
                "D": "disruption",
                "F": "floor grabber",
                "Q": "question",
            },
            # The finer acts keep the corpus's own tags, but for one that would be read as a gap.
            "specific_act": {"na": "na (affirmative)"},
        },
    },
}
_DEFAULTS = ("label", "person", "text", "owner", "max_test_records")
NAMED_TABLES = tuple(_SETTINGS)
NAMED_SITES = ("heart-disease",)
"""The named data sets that come as one file for each site, as `data.clients` do."""
_SCORES = ("total_UPDRS", "motor_UPDRS")


def with_named_settings(config: DataConfig) -> DataConfig:
    """Fill in a named table's label, task and other roles, where the scenario leaves them open."""
    settings = _SETTINGS.get(config.name or "", {})
    own: dict[str, Any] = {key: settings[key] for key in _DEFAULTS if key in settings}
    if config.task == "language_model":
        own.pop("label", None)
    own = {key: value for key, value in own.items() if getattr(config, key) is None}
    is_score = str(own.get("label", config.label)).lower() in map(str.lower, _SCORES)
    if config.name == "parkinsons" and is_score and config.task == "classification":
        own["task"] = "regression"
    return config.model_copy(update=own)


def read_named_table(name: str, config: DataConfig, groups: Sequence[str] = ()) -> Source:
    from fedpriv.data.tables.conditions import possible_columns
    from fedpriv.data.tables.delimited import parse_delimited
    from fedpriv.data.tables.mapping import with_values
    from fedpriv.data.tables.reading import read_table
    from fedpriv.data.tables.sheet import column_key
    from fedpriv.data.tables.sites import in_common_form

    settings = _SETTINGS[name]
    config = with_named_settings(config).model_copy(update={"header": settings.get("header")})
    if name == "adult":
        # The test file ends each label with a full stop.
        files = {file.name: fetch(file).replace(b".\n", b"\n") for file in published.ADULT}
    elif name == "heart-disease":
        files = {file.name: fetch(file) for file in published.HEART_DISEASE.values()}
    elif name == "mrda":
        # The published split is by meeting, so its test records could not be non-members.
        files = {"mrda": b"".join(map(fetch, published.MRDA))}
    else:
        files = {published.PARKINSONS.name: fetch(published.PARKINSONS)}
        # The motor score is part of the total, so either gives the other away.
        labels = set(map(column_key, possible_columns(config.label_terms)))
        others = [score for score in _SCORES if column_key(score) not in labels]
        config = config.model_copy(update={"drop": config.drop + others})
    sheets = [parse_delimited(content, title, config) for title, content in files.items()]
    for column, values in settings.get("values", {}).items():
        sheets = with_values(sheets, column, values, config, "data.name")
    sheets = in_common_form(sheets, config)
    source = read_table(sheets, config, groups)
    lengths = [len(sheet.row_numbers) for sheet in sheets]
    if name == "adult":
        return replace(source, is_test=np.repeat([False, True], lengths))
    if name in NAMED_SITES and config.owner is None:
        return replace(source, owners=Coded.runs(list(published.HEART_DISEASE), lengths))
    return source
