"""From a client's update to the upload that others see."""

import numpy as np

from fedpriv.accounting import Event
from fedpriv.mechanisms.client_dp import clipped
from fedpriv.mechanisms.recipes import Recipe
from fedpriv.mechanisms.upload import Upload, check_upload, finite_norm
from fedpriv.streams import Streams


def apply_defences(
    update: np.ndarray, recipe: Recipe, streams: Streams
) -> tuple[Upload, tuple[Event, ...]]:
    """Take the upload steps, which follow `privacy.defence`. `update` may be overwritten."""
    values = np.require(update, np.float32, ["C", "W"])
    upload = Upload.compact(values) if recipe.defence else Upload.whole(values)
    steps = recipe.upload_steps(upload.size)
    if steps:
        finite_norm(upload.values, "the update")  # a step could hide a NaN
    for step, _ in steps:
        upload = step(upload, streams)
    return upload, tuple(event for _, event in steps)


def protect(
    update: np.ndarray, recipe: Recipe, streams: Streams
) -> tuple[Upload, tuple[Event, ...]]:
    """What the server would sum of an honest client's update, from the recipe alone.

    This is `apply_defences` and then `admit`, for attacks that play a client.
    `update` may be overwritten.
    """
    upload, events = apply_defences(update, recipe, streams)
    return admit(upload, recipe), events


def admit(upload: Upload, recipe: Recipe) -> Upload:
    """What the server would sum of any upload: it is checked, and clipped if the sum is noised.

    The noise on the sum is left out, whoever adds it.
    """
    check_upload(upload)
    if recipe.client_dp and recipe.client_dp.noise_at != "client":
        return clipped(upload, recipe.client_dp.clip_norm)
    return upload
