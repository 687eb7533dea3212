"""Whether a low score is to the credit of `privacy.transform`, tried on the victim's real updates.

It is only if the transform destroys something, and the attacks' decoder gets out what is left.
The `protect` of a `privacy.defence` is tried in the same way.
"""

from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from fedpriv.errors import InputError, RunError
from fedpriv.judge.case import Case
from fedpriv.mechanisms import Upload
from fedpriv.threat.decoding import Decoder, decoder_for
from fedpriv.threat.decoding.blackbox import (
    BlackBox,
    direction_error,
    relative_error,
    root_mean_square,
    same_upload,
)
from fedpriv.threat.decoding.simulation import as_transform, transform_input
from fedpriv.threat.reference import server_change

_DRAWS = 16
_ROUNDING = 1e-5
_REAL_LOSS = 0.3  # in direction, which is a cosine of 0.955
_AGREEMENT = 0.8
_SPAN = 16

_HIDES_LITTLE = (
    "The attack can undo privacy.transform almost exactly, so the transform hides next to nothing, "
    "and a low score may owe more to how it disturbs training. Judge the run without it."
)
_NOT_DECODED = (
    "The uploads may hold more than the attack could decode of privacy.transform. One that is "
    "written for this transform may learn more."
)
_MIXED = (
    "This observer sees only sums of uploads, which the decoder for privacy.transform reads only "
    "roughly. An attack that is written for this transform may learn more."
)
_FAINT_NOISE = (
    "The randomness in privacy.transform does not cover the whole update, so an attack that "
    "filters it out may learn more."
)

_STRUCTURED_NOISE = (
    "The noise in privacy.transform takes few values, or repeats them, so an attack that is "
    "written for it may remove it."
)

_verdicts: WeakKeyDictionary[Decoder, dict[tuple[int | None, bool], str | None]] = (
    WeakKeyDictionary()
)


def transform_doubt(case: Case) -> str | None:
    """Why the transform has not earned a low score from an attack that adapts to it."""
    setting = case.setting
    decoder = decoder_for(setting, case.network, case.experiment.initial)
    if decoder is None or not setting.traits.shares_model:
        return None
    known, key = _verdicts.setdefault(decoder, {}), (setting.victim, setting.sees_each_upload)
    if key not in known:
        try:
            with np.errstate(all="ignore"):
                known[key] = _Trial(case, decoder).doubt()
        except RunError:
            known[key] = _NOT_DECODED
    doubt = known[key]
    if doubt and setting.privacy.defence:
        return doubt.replace("transform", "defence")
    return doubt


class _Trial:
    def __init__(self, case: Case, decoder: Decoder) -> None:
        self._case, self._discards = case, decoder.discards
        setting, experiment, streams = (
            case.setting,
            case.experiment,
            case.streams.child("transform"),
        )
        victim, network = setting.victim or 0, case.network.clone()
        self._victim, self._decode = victim, partial(decoder.decode, client=victim)
        self._update, self._other = (
            transform_input(
                network,
                experiment.initial,
                experiment.records_of(client),
                setting.recipes[client],
                streams.child(number),
            )
            for number, client in enumerate((victim, (victim + 1) % len(setting.client_sizes)))
        )
        records, recipe = experiment.records_of(victim), setting.victim_recipe
        own = as_transform(
            case.network, experiment.initial, records, recipe, streams, client=victim
        )
        self._box = BlackBox(own, self._update, streams)
        self._uploads = [self._box.draw(self._update, number) for number in range(_DRAWS)]
        if all(np.array_equal(each, self._uploads[0]) for each in self._uploads):
            del self._uploads[1:]

    def doubt(self) -> str | None:
        if not self._update.any():
            return _NOT_DECODED
        if self._ignores_the_update():
            return None
        decoded = np.stack([self._decode(each) for each in self._uploads])
        if min(direction_error(each, self._update) for each in decoded) < _REAL_LOSS:
            return None if len(decoded) == 1 and self._changes_nothing() else _HIDES_LITTLE
        if self._discards:
            return _NOT_DECODED
        if not self._keeps_only(decoded):
            if len(decoded) == 1:
                return _NOT_DECODED
            if doubt := self._noise_doubt(decoded):
                return doubt
        return None if self._case.setting.sees_each_upload or self._reads_sums() else _MIXED

    def _ignores_the_update(self) -> bool:
        return all(
            np.array_equal(self._box.draw(other, number), upload)
            for number, upload in enumerate(self._uploads)
            for other in (self._other, -5 * self._update)
        )

    def _changes_nothing(self) -> bool:
        """Whether the federation trains, and the observer sees, as without the transform."""
        setting, updates = self._case.setting, [self._update, self._other]
        uploads = [self._box.draw(each, 0) for each in updates]
        received, defence = uploads, setting.victim_recipe.defence
        if defence:
            sent = (Upload.whole(each.astype(np.float32)) for each in uploads)
            received = [defence.decode(each, 1, self._victim).dense() for each in sent]
        if all(map(np.array_equal, [*uploads, *received], 2 * updates)):
            return True
        # An aggregator that clips would clip the upload, which need not be as long as the update.
        if setting.aggregator.clips_uploads or setting.privacy.distributes_noise:
            return False
        try:
            change = server_change(
                setting.strategy, setting.aggregator, self._case.network.clone(), received
            )
        except InputError:
            return False
        wanted = np.sum(updates, axis=0) / (1 if setting.traits.takes_turns else 2)
        errors = (
            relative_error(change, wanted),
            relative_error(self._decode(uploads[0]), updates[0]),
        )
        return max(errors) < _ROUNDING and (setting.sees_each_upload or self._reads_sums())

    def _keeps_only(self, decoded: np.ndarray) -> bool:
        """Whether the decoded update, though far from the real one, gives the very same upload."""
        box = self._box
        return all(
            _agrees(each, self._update) and same_upload(box.draw(each, number), upload, box.offset)
            for number, (each, upload) in enumerate(zip(decoded, self._uploads, strict=True))
        )

    def _noise_doubt(self, decoded: np.ndarray) -> str | None:
        """None if the decoder gives the update under fresh noise that is larger everywhere."""
        # Under one draw, the update and its negative differ by the signal alone.
        opposite = [self._decode(self._box.draw(-self._update, n)) for n in range(len(decoded))]
        signals = (decoded - np.stack(opposite)) / 2
        if not _agrees(signals, self._update):
            return _NOT_DECODED
        power, noise = np.square(signals).mean(axis=0), decoded.std(axis=0, ddof=1)
        covered = noise >= root_mean_square(signals)
        if power[covered].sum() < 0.99 * power.sum():
            return _FAINT_NOISE
        if _is_structured((decoded[::2] - decoded[1::2])[:, covered], decoded[:, covered]):
            return _STRUCTURED_NOISE
        # Noise that lies in r directions gives independent draws a mean squared cosine of 1 / r.
        draws = (decoded[::2] - decoded[1::2])[:, covered] / noise[covered]
        draws /= np.linalg.norm(draws, axis=1, keepdims=True)
        cosines = (draws @ draws.T)[np.triu_indices(len(draws), 1)]
        return None if np.square(cosines).mean() < 4 / covered.sum() else _FAINT_NOISE

    def _reads_sums(self) -> bool:
        uploads = [self._uploads[0], self._box.draw(self._other, 1)]
        apart = np.mean([self._decode(each) for each in uploads], axis=0)
        return relative_error(self._decode(np.mean(uploads, axis=0)), apart) < 10 * _ROUNDING


def _is_structured(differences: np.ndarray, draws: np.ndarray) -> bool:
    """Whether noise could be removed by rounding, or by adding coordinates that share it.

    `differences` holds pure noise: one draw's upload less another's. Independent, continuous noise
    hardly ever repeats a size, whether across coordinates or across draws.
    """
    sizes = np.sort(np.abs(differences[0].astype(np.float64)))
    gaps = np.diff(sizes)
    # Among independent values, few gaps are a fiftieth of the usual one, short of float32's limit.
    usual = np.median(np.diff(sizes[::_SPAN])) / _SPAN if len(sizes) > 4 * _SPAN else gaps.mean()
    repeats = np.mean(gaps <= 0.02 * usual) > 0.3 + len(sizes) / 2**22
    spread = np.diff(np.sort(draws, axis=0), axis=0)
    few_values = np.mean(spread <= 1e-3 * draws.std(axis=0)) > 0.2
    return bool(repeats or few_values)


def _agrees(decoded: np.ndarray, update: np.ndarray) -> bool:
    """Whether what is left of the update is in its place, and has its sign."""
    products = decoded.astype(np.float64) * update
    return bool(products.sum() > _AGREEMENT * np.abs(products).sum())
