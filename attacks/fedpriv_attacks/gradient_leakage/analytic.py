"""Read records straight out of the update of a dense first layer."""

from dataclasses import dataclass

import numpy as np

from fedpriv.threat import DEFAULT_BOUND, Network, Setting, Update
from fedpriv_attacks.dense_layers import Dense, DirectInput, dense_layers, direct_input
from fedpriv_attacks.gradient_leakage.mixture import (
    Found,
    gradient_part,
    off_grid,
    off_table,
    records_in,
)
from fedpriv_attacks.gradient_leakage.unmixing import (
    complete,
    exact_rank,
    unmix,
    unmix_single_output,
)

_ROUNDING = 1e-6
_SURE = 0.01


@dataclass(frozen=True)
class FirstLayer:
    dense: Dense
    direct: DirectInput
    output: Dense | None = None
    """The next layer, if it is the last and in effect gives one number, as two classes do."""

    def matrix(self, vector: np.ndarray) -> np.ndarray:
        """Units × (a record's values, then the bias)."""
        dense = self.dense
        biases = dense.biases_in(vector) if dense.bias else np.zeros(dense.units)
        weights = dense.weights_in(vector)[:, self.direct.columns]
        return np.column_stack([weights, biases]).astype(np.float64)

    def outgoing(self, vector: np.ndarray) -> np.ndarray:
        """Each unit's weight in the single output, or zeros where there is none."""
        if self.output is None:
            return np.zeros(self.dense.units)
        weights = self.output.weights_in(vector).astype(np.float64)
        return np.asarray(weights[0] - weights[1:].sum(axis=0))


def first_layer(network: Network, setting: Setting) -> FirstLayer | None:
    """None unless the records reach a dense layer as they are, and their scale can be known."""
    layers = dense_layers(network)
    direct = direct_input(network, layers[0]) if layers else None
    if direct is None or not (layers[0].bias or setting.is_image):
        return None
    is_single = layers[-1].units == 1 + network.task.has_classes
    follows = len(layers) == 2 and layers[1].inputs == layers[0].units
    return FirstLayer(layers[0], direct, layers[1] if is_single and follows else None)


def read_update(
    update: Update,
    layer: FirstLayer,
    setting: Setting,
    most_unmixed: int,
    stream: np.random.Generator,
    *,
    thinned: bool = False,
) -> list[Found]:
    """The records in one update. One `whole` result means that all of them were separated.

    `thinned` says that a transform has zeroed some values, as selective sharing would.
    """
    matrix, weights, outgoing = _changed_rows(update, layer, setting)
    if not matrix.any():
        return []
    mixed, selective = records_in(update, setting), setting.privacy.selective
    bound = None
    if selective:
        bound = selective.bound or (DEFAULT_BOUND if selective.epsilon_per_parameter else None)
        thinned |= selective.upload_fraction < 1 or selective.select != "largest" or bool(bound)
    if thinned:
        known = matrix != 0
        if bound and (inner := known & (np.abs(matrix) < 0.999 * bound)).any():
            known = inner
        record, unfitted = complete(matrix, known)
        # With no entry to spare, any matrix fits.
        overdetermined = known.sum() > 1.2 * (known.any(axis=0).sum() + known.any(axis=1).sum())
        if mixed == 1 or (unfitted < 1e-3 and overdetermined):
            return [_found(record[None], layer, setting, doubt=unfitted)]
    if mixed in (None, 1) or mixed < layer.dense.units:
        left, singular, right = np.linalg.svd(matrix, full_matrices=False)
        exact = exact_rank(singular)
        rank = min(exact or mixed or len(singular), len(singular))
        if rank <= most_unmixed:
            left, right = left[:, :rank], singular[:rank, None] * right[:rank]
            rows = unmix_single_output(left, right, outgoing) if rank > 1 else None
            if rows is None:
                rows = unmix(left, right, weights, stream)
            doubt = singular[rank:].max(initial=0) / singular[rank - 1].clip(min=1e-300)
            found = _found(rows, layer, setting, doubt=float(doubt))
            # With only as many rows as records, every basis is as sparse as any other.
            if rank == 1 or (found.doubts.max() < _SURE and len(matrix) > 2 * rank):
                return [found]
            return [found, _lone_rows(matrix, layer, setting)]
    return [_lone_rows(matrix, layer, setting)]


def _changed_rows(
    update: Update, layer: FirstLayer, setting: Setting
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For the units that changed by more than rounding: the change, and their incoming and
    outgoing weights before."""
    matrix = layer.matrix(gradient_part(update, setting))
    floor = _ROUNDING * np.abs(matrix).max()
    if setting.privacy.selective:
        matrix[np.abs(matrix) < floor] = 0
    changed = np.abs(matrix).max(axis=1) > 10 * floor
    return (
        matrix[changed],
        layer.matrix(update.start)[changed],
        layer.outgoing(update.start)[changed],
    )


def _lone_rows(matrix: np.ndarray, layer: FirstLayer, setting: Setting) -> Found:
    """However many records were mixed, a unit that only one of them switched on shows that one."""
    found = _found(matrix, layer, setting, doubt=0.0)
    if not setting.is_image:
        # A table's values have no known range, but two units that agree have seen the same row.
        directions = matrix / np.linalg.norm(matrix, axis=1, keepdims=True)
        likeness = np.abs(directions @ directions.T) - np.eye(len(matrix))
        doubts = found.doubts + np.sqrt(1 - likeness.max(axis=1).clip(max=1))
        return Found(found.records, doubts + _SURE, whole=False)
    kept = np.flatnonzero(found.doubts <= max(found.doubts.min(), _SURE * 10))
    return Found(found.records[kept], found.doubts[kept], whole=False)


def _found(rows: np.ndarray, layer: FirstLayer, setting: Setting, *, doubt: float) -> Found:
    values, biases = rows[:, :-1], rows[:, -1]
    # Without its bias, an image is scaled so that its brightest pixel is white.
    brightest = values[np.arange(len(rows)), np.abs(values).argmax(axis=1)]
    scales = np.where(biases != 0, biases, np.where(brightest != 0, brightest, 1))
    records = layer.direct.records(values / scales[:, None])
    if not setting.is_image:
        return Found(records, doubt + off_table(records, setting), whole=True)
    clipped = records.clip(0, 1)
    outside = np.abs(records - clipped).max(axis=1)
    return Found(clipped, doubt + outside + off_grid(clipped), whole=True)
