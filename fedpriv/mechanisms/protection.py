"""From a client's update to the upload that others see."""

import numpy as np
import torch

from fedpriv.accounting import Event
from fedpriv.errors import RunError
from fedpriv.mechanisms import gaussian
from fedpriv.mechanisms.recipes import Recipe
from fedpriv.mechanisms.selective import select, selection_event
from fedpriv.mechanisms.transform import TRANSFORM_EVENT
from fedpriv.mechanisms.upload import Upload, finite_norm
from fedpriv.streams import Streams


def protect(
    update: np.ndarray, recipe: Recipe, streams: Streams
) -> tuple[Upload, tuple[Event, ...]]:
    """Apply the recipe's defences. `update` may be overwritten.

    Noise at the client comes first, so that all later stages are post-processing. For noise at
    the server the clip comes last, so that no stage can lengthen the upload again.
    """
    update = np.require(update, np.float32, ["C", "W"])
    events = []
    if (client_dp := recipe.client_dp) and client_dp.noise_at == "client":
        update *= _clip_factor(finite_norm(update, "the update"), client_dp.clip_norm)
        deviation = client_dp.noise_multiplier * client_dp.clip_norm
        gaussian.add_noise(torch.from_numpy(update), deviation, streams.numpy("client noise"))
        events.append(client_dp.event())
    elif recipe.selective or recipe.transform:
        finite_norm(update, "the update")  # either stage could hide a NaN
    upload = Upload.whole(update)
    if recipe.selective:
        upload = select(update, recipe.selective, streams)
        events.append(selection_event(recipe.selective, upload.size))
    if recipe.transform:
        upload = recipe.transform.apply(upload, streams)
        events.append(TRANSFORM_EVENT)
    if (factor := _admitted_share(upload, recipe)) < 1:
        np.multiply(upload.values, factor, out=upload.values)
    return upload, tuple(events)


def admit(upload: Upload, recipe: Recipe) -> Upload:
    """What the server enforces on any upload: finite values, clipped if the server adds noise."""
    indices = upload.indices
    well_formed = upload.values.shape == (upload.size if indices is None else len(indices),)
    if well_formed and indices is not None and len(indices):
        # A repeated coordinate would add up to more than the norm that is clipped.
        rising = (indices[1:] > indices[:-1]).all()
        well_formed = bool(rising and indices[0] >= 0 and indices[-1] < upload.size)
    if not well_formed:
        raise RunError("the upload needs one value for each coordinate, in rising order.")
    factor = _admitted_share(upload, recipe)
    return upload if factor == 1 else Upload(upload.values * factor, indices, upload.size)


def _admitted_share(upload: Upload, recipe: Recipe) -> float:
    norm = finite_norm(upload.values, "the upload")
    if recipe.client_dp is None or recipe.client_dp.noise_at == "client":
        return 1.0
    return _clip_factor(norm, recipe.client_dp.clip_norm)


def _clip_factor(norm: float, clip_norm: float) -> float:
    if norm <= clip_norm:
        return 1.0
    factor = float(gaussian.clip_factors(torch.tensor(norm, dtype=torch.float64), clip_norm))
    # Rounding to float32 may lengthen a vector; the margin keeps it within the bound.
    return factor * (1 - 1e-6) if factor < 1 else 1.0
