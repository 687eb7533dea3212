"""What the protocol's public facts say about an update, and what a method gets out of one."""

from dataclasses import dataclass

import numpy as np

from fedpriv.threat import Setting, Update


@dataclass(frozen=True, eq=False)
class Found:
    records: np.ndarray
    """Flat."""
    doubts: np.ndarray
    """For each record; near 0 means sure."""
    whole: bool
    """These records, right or wrong, account for the whole update."""


def steps_of(setting: Setting) -> int:
    return setting.training.steps_per_round(setting.client_sizes[setting.victim or 0])


def records_per_upload(setting: Setting) -> int:
    """How many different records the victim uses in one round."""
    held = setting.client_sizes[setting.victim or 0]
    return min(held, steps_of(setting) * setting.training.batch_size)


def records_in(update: Update, setting: Setting) -> int | None:
    """Taking the other contributors to be like the victim; None if their number is unknown."""
    return update.contributors and update.contributors * records_per_upload(setting)


def gradient_part(update: Update, setting: Setting) -> np.ndarray:
    """The change, less what SGD's weight decay would have done with no data."""
    training = setting.training
    if not training.weight_decay or training.optimizer != "sgd":
        return update.change
    left, velocity = 1.0, 0.0
    for _ in range(steps_of(setting)):
        velocity = training.momentum * velocity + training.weight_decay * left
        left -= training.learning_rate * velocity
    part = update.change + (1 - left) * update.start.astype(np.float64)
    return np.where(update.change != 0, part, 0)


def off_grid(images: np.ndarray) -> np.ndarray:
    """How far pixels lie from 8-bit levels: 0 for a stored image, and about 0.25 for a mixture."""
    levels = 255 * images
    inked = (levels > 0.5).sum(axis=1)
    # A row with hardly a pixel in it is on the grid by luck.
    return (np.abs(levels - levels.round()).sum(axis=1) + 0.25) / (inked + 1)


def off_table(rows: np.ndarray, setting: Setting) -> np.ndarray:
    """How far the one-hot features lie from 0 and 1."""
    spans = [range(c.start, c.stop) for c in setting.columns if c.kind == "categorical"]
    flags = rows[:, [index for span in spans for index in span]]
    return np.minimum(np.abs(flags), np.abs(flags - 1)).max(axis=1, initial=0)
