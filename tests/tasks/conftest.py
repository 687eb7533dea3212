import itertools

import numpy as np
import pandas as pd
import pytest

KEYS = {
    "regression": {"label": "score"},
    "multilabel": {"label": ["heart", "kidney", "liver"]},
    "survival": {"label": "days", "event": "died"},
}


def outcomes(task, x, noise, generator):
    """Columns that follow the first four features, blurred by this much noise."""
    blur = noise * generator.normal(size=(len(x), 3))
    if task == "regression":
        return {"score": 300 + 40 * (x[:, :4].sum(axis=1) + blur[:, 0])}
    if task == "multilabel":
        has = x[:, :3] + x[:, 3:4] + blur > [0, 0.5, 1]
        return dict(zip(KEYS[task]["label"], has.astype(int).T, strict=True))
    time = 200 * np.exp(-(x[:, :4].sum(axis=1) + blur[:, 0]) / np.hypot(2, noise))
    followed = generator.uniform(0, 900, len(x))
    return {"days": np.ceil(np.minimum(time, followed)), "died": (time <= followed).astype(int)}


@pytest.fixture(params=list(KEYS))
def task(request):
    return request.param


@pytest.fixture
def table(tmp_path):
    """Write a made-up table, and return the `data` section. Each owner's features are shifted."""
    numbers = itertools.count()

    def write(task, records=600, features=6, noise=1.0, owners=0, shift=0.0, seed=0, **columns):
        generator = np.random.default_rng(seed)
        x, keys = generator.normal(size=(records, features)), {}
        if owners:
            columns["site"], keys = np.arange(records) % owners, {"owner": "site"}
            x += shift * generator.normal(size=(owners, features))[columns["site"]]
        frame = (
            pd.DataFrame(x).add_prefix("x").assign(**outcomes(task, x, noise, generator) | columns)
        )
        path = tmp_path / f"table-{next(numbers)}.csv"
        frame.round(3).to_csv(path, index=False)
        return {"path": str(path), "task": task, **KEYS[task], **keys}

    return write
