"""The decoder of a run's uploads, fitted once and shared by all attacks."""

import hashlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from fedpriv.errors import InputError
from fedpriv.mechanisms.defence import LoadedDefence
from fedpriv.mechanisms.upload import Upload
from fedpriv.models import Network
from fedpriv.streams import Streams
from fedpriv.threat.decoding.blackbox import BlackBox, Map, direction_error, root_mean_square
from fedpriv.threat.decoding.simulation import as_transform, made_up_records, simulated_update
from fedpriv.threat.view import Setting

# Fixed, so that the decoder is the same whichever attack asks for it first.
_STREAMS = Streams.from_seed(0).child("decoder")
_LARGER = 5
_DUST = 1e-5
_NEARLY_AS_GOOD = 0.8
_SLIGHT = 0.05

_fitted: WeakKeyDictionary[object, dict[tuple[object, ...], "Decoder"]] = WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True, eq=False)
class Decoder:
    """The best way found from an upload back to what its client gave `privacy.transform`, or the
    `protect` of `privacy.defence`. "The transform" below is either."""

    error: float
    """Of a round trip on held-out simulated updates, leaving aside scale and fresh noise: 0 is
    exact, and 1.4 is no better than a guess."""
    is_random: bool
    """The transform draws random numbers afresh for each upload."""
    server_decodes: bool
    """The server's own code undoes the transform, so changes in the model need no decoding."""
    keeps_direction: bool
    """An upload points roughly as its update does, so even their plain mean trains the model."""
    drops_values: bool
    """The transform zeroes some of an update's values, so a decoded 0 may be an unknown value."""
    inverse: Map
    sparse: bool
    """Its input is mostly zeros, which `decode` restores exactly."""

    defence: LoadedDefence | None = None
    """Set where uploads differ by round or client, and the defence's `decode` follows that."""
    discards: bool = False
    """It removes randomness, but with it some of the update that the uploads hold."""

    @property
    def is_as_sent(self) -> bool:
        """Whether uploads are best read as they are."""
        from fedpriv.threat.decoding.search import as_sent

        return self.inverse is as_sent and self.defence is None

    def decode(
        self,
        upload: np.ndarray,
        terms: int = 1,
        *,
        round_number: int = 1,
        client: int | None = None,
    ) -> np.ndarray:
        """From an upload or a mean of uploads, or from the sum of so many `terms`.

        Means and sums come out exactly only where the transform is affine. `client` is the sender
        of a single upload.
        """
        from fedpriv.threat.decoding.search import FAILURES

        if self.is_as_sent:
            return upload
        inverse = _own_decode(self.defence, round_number, client) if self.defence else self.inverse
        with _quietly():
            try:
                update = terms * inverse(upload.astype(np.float64) / terms)
            except FAILURES:
                return upload
            update = np.nan_to_num(update.astype(np.float32), nan=0, posinf=0, neginf=0)
        if self.sparse:
            # Attacks tell the values that selective sharing withheld by their being exactly 0.
            update[np.abs(update) < _DUST * root_mean_square(update)] = 0
        return update


def decoder_for(setting: Setting, network: Network, initial: np.ndarray) -> Decoder | None:
    """None without a `privacy.transform` or `privacy.defence`.

    It owes nothing to any client's records or streams.
    """
    recipe = setting.recipes[0]
    if (own := recipe.transform or recipe.defence) is None:
        return None
    facts = (setting.training, setting.strategy, setting.privacy, recipe.dp_sgd, recipe.client_dp)
    key = (repr(facts), setting.client_sizes[0], hashlib.sha256(initial.tobytes()).digest())
    known = _fitted.setdefault(own, {})
    if key not in known:
        with _quietly():
            known[key] = _fit(setting, network.clone(), initial.copy())
    return known[key]


def _fit(setting: Setting, network: Network, initial: np.ndarray) -> Decoder:
    from fedpriv.threat.decoding.draws import on_draws
    from fedpriv.threat.decoding.search import FAILURES, best_decoder, misfit  # SciPy loads slowly

    recipe, records = setting.recipes[0], setting.client_sizes[0]
    made_up = made_up_records(network, records, _STREAMS)
    untrained = network.clone()
    untrained.load(initial)
    transform = as_transform(untrained, initial, made_up, recipe, _STREAMS)
    sample, update, other = (
        simulated_update(network, initial, records, recipe, _STREAMS.child(number))
        for number in range(3)
    )
    box = BlackBox(transform, sample, _STREAMS)
    # A copy, since a decoder that referred to its own key would never leave the cache.
    defence = replace(recipe.defence) if recipe.defence and recipe.defence.decodes else None
    server = _own_decode(defence, 1, 0) if defence else _server_step(setting, network)
    # Real updates differ in size from simulated ones, so a decoder has to cope with several.
    inverse = best_decoder(box, [update, _LARGER * other], server)
    upload = box.signal(update)
    decoded, server_decodes, best = upload, defence is not None, None
    is_keyed = defence is not None and bool(defence.uses & {"round", "client"})
    discards = False
    with suppress(*FAILURES):
        decoded = inverse(upload)
        if server and defence:
            change = server(upload)
            if (
                is_keyed
                and _NEARLY_AS_GOOD * misfit(change, update) <= misfit(decoded, update) + 1e-5
            ):
                decoded, best = change, defence
        elif server:
            change = server(upload)
            server_decodes = misfit(change, update) <= misfit(inverse(change), update) + 1e-5
    if server and box.is_random:
        own, fitted = (on_draws(box, each, update) for each in (server, inverse))
        if own.beats(fitted):
            discards = misfit(own.signal, update) > misfit(fitted.signal, update) + _SLIGHT
            inverse, upload, decoded = server, box.draw(update, 0), own.signal
            server_decodes, best = True, defence if is_keyed else None
    error = direction_error(decoded, update)
    return Decoder(
        error=error,
        is_random=box.is_random,
        server_decodes=server_decodes,
        keeps_direction=direction_error(upload, update) < 1,
        drops_values=bool(np.count_nonzero(decoded) < 0.95 * np.count_nonzero(update)),
        inverse=inverse,
        sparse=recipe.selective is not None and error < _DUST,
        defence=best,
        discards=discards,
    )


def _own_decode(defence: LoadedDefence, round_number: int, client: int | None) -> Map:
    def decode(upload: np.ndarray) -> np.ndarray:
        sent = Upload.whole(upload.astype(np.float32))
        return defence.decode(sent, round_number, client).dense().astype(np.float64)

    return decode


def _server_step(setting: Setting, network: Network) -> Map | None:
    """What the server's code makes of one upload, unless it is known just to add it."""
    from fedpriv.threat.reference import server_change  # it imports the federation, and that this

    traits, strategy, aggregator = setting.traits, setting.strategy, setting.aggregator
    is_plain = traits.adds_uploads and setting.privacy.aggregator is None
    if is_plain or not traits.shares_model:
        return None

    def step(upload: np.ndarray) -> np.ndarray:
        try:
            return server_change(strategy, aggregator, network, [upload]).astype(np.float64)
        except InputError as error:
            raise ValueError(str(error)) from error

    return step


@contextmanager
def _quietly() -> Iterator[None]:
    """Probes take a transform far outside its usual range, where overflow is to be expected."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield
