"""Undo `privacy.transform` at the canaries' coordinates, which are all that an audit keeps."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from fedpriv.threat import Upload, View, upload_decoder
from fedpriv.threat.audit import Spikes

_LEAST_CORRELATION = 0.9


def with_decoded_uploads(view: View, spikes: Spikes) -> View:
    """The server's view, decoded if the transform leaves each value at its own coordinate."""
    setting, size, places = view.setting, view.network.size, spikes.coordinates
    transform = setting.victim_recipe.transform
    if transform is None or not setting.threat.server:
        return view
    decoder = upload_decoder(replace(view, initial=view.network.weights.cpu().numpy().copy()))
    assert decoder is not None

    def spread(values: np.ndarray) -> np.ndarray:
        whole = np.zeros(size, dtype=np.float32)
        whole[places] = values
        return whole

    def decode(values: np.ndarray) -> np.ndarray:
        return decoder.decode(spread(values))[places]

    probe = view.streams.numpy("decoding").normal(0, 0.01, len(places))
    sent = transform.apply(Upload.whole(spread(probe)), view.streams.child("decoding")).dense()
    found = decode(sent[places]).astype(np.float64)
    if not found @ probe > _LEAST_CORRELATION * np.linalg.norm(found) * np.linalg.norm(probe):
        return view

    # Each canary client's upload holds one value, so a round's are decoded as one vector.
    first = len(setting.client_sizes) - len(places)
    merged: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(len(places), dtype=np.float32))
    is_canary = [
        setting.victim is None and each.kind == "upload" and each.clients[0] >= first
        for each in view.sightings
    ]
    for each, canary in zip(view.sightings, is_canary, strict=True):
        if canary:
            each.vector.add_to(merged[each.round])
    rounds = {number: decode(values) for number, values in merged.items()}
    sightings = []
    for each, canary in zip(view.sightings, is_canary, strict=True):
        vector = each.vector
        if canary:
            vector = replace(vector, values=rounds[each.round][vector.indices])
        elif each.kind in ("upload", "sum"):
            vector = Upload.whole(decode(vector.dense()))
        sightings.append(replace(each, vector=vector))
    return replace(view, sightings=tuple(sightings))
