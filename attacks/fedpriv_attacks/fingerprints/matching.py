"""A whitened matched filter between observed updates and the gradients of known records.

Most of any update is what everybody's records of its classes ask for. That part is projected out
and compared apart, as class mix. The rest is the owner's own, and is compared in coordinates
weighted by how little they vary, through other owners or through noise.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from fedpriv.threat import NoGuess, NonFiniteError, Records, View
from fedpriv_attacks.fingerprints.basis import Basis
from fedpriv_attacks.fingerprints.gradients import GradientProbe
from fedpriv_attacks.fingerprints.language import styles_of_texts
from fedpriv_attacks.fingerprints.reuse import reused
from fedpriv_attacks.fingerprints.watching import Source, Window, summed, windows

_SAMPLE = 32  # groups that fix the basis, and the most dense vectors handled at a time
_CLASS_RECORDS = 2048  # the most records behind one class's mean gradient
_DAMPING = 0.2  # added to each coordinate's variance, in units of the mean variance
_ROUNDING = 1e-4  # what is left of a vector below this share of its length is rounding error
_SHARPNESS = 3.0  # the assumed z-score of the true owner, once class means are removed
_MOST_MIX_ODDS = 30.0
_TINY = 1e-30
_RIDGE = 0.3
_NOT_FINITE = NoGuess("The model's gradients are not finite. Lower training.learning_rate.")
_NO_UPDATE = NoGuess("It saw no update to compare with the records that it knows.")


@dataclass(frozen=True, kw_only=True, eq=False)
class Likeness:
    """How much each source's updates (rows) resemble each group of records (columns)."""

    sources: tuple[Source, ...]
    style: np.ndarray
    """Cosines, apart from class mix."""
    class_mix: np.ndarray
    """Log-odds, from the distance between the mix that the updates imply and the group's."""
    gram: np.ndarray | None
    """The style cosines among the groups, if asked for."""

    def log_odds(self) -> np.ndarray:
        """That a group's owner is behind a source, up to a constant in each row."""
        # A group that resembles every source is evidence of none.
        style = self.style - self.style.mean(axis=0) if len(self.sources) > 1 else self.style
        return _SHARPNESS * standardised(style) + self.class_mix


def standardised(scores: np.ndarray) -> np.ndarray:
    """Each row with mean 0 and deviation 1, or all 0 if it is constant."""
    centred = scores - scores.mean(axis=-1, keepdims=True)
    return centred / np.maximum(centred.std(axis=-1, keepdims=True), _TINY)


def likeness(
    view: View, groups: Sequence[Records], *, gram: bool = False, key: str | None = None
) -> Likeness | NoGuess:
    """Compare all that the observer saw with two or more groups of records.

    With a `key` that names the groups, their gradients at the initial weights are cached.
    """
    if view.network.task.starts_trained:
        return _likeness_of_texts(view, groups, gram)
    matcher = _Matcher(view, groups)
    style: dict[Source, Tensor] = {}
    mix: dict[Source, Tensor] = {}
    energy: dict[Source, float] = {}
    own_energy = torch.zeros(len(groups))
    products = torch.zeros(len(groups), len(groups)) if gram else None
    for window in windows(view):
        try:
            styles = reused(view, key and f"styles {key}", window.weights, matcher.styles)
            seen, known, implied = styles.compare(window)
        except (NonFiniteError, torch.linalg.LinAlgError):
            return _NOT_FINITE
        own_energy += known.square().sum(dim=1)
        if products is not None:
            products += known @ known.T
        rows = zip(window.updates, seen, seen @ known.T, implied, strict=True)
        for source, vector, row, shares in rows:
            style[source] = style.get(source, 0) + row
            mix[source] = mix.get(source, 0) + shares
            energy[source] = energy.get(source, 0) + float(vector @ vector)
    if not any(energy.values()) and not any(shares.any() for shares in mix.values()):
        return _NO_UPDATE

    lengths = own_energy.sqrt().clamp(min=_TINY**0.5)
    seen_lengths = torch.tensor(list(energy.values())).sqrt().clamp(min=_TINY**0.5)
    return Likeness(
        sources=tuple(style),
        style=_array(torch.stack(list(style.values())) / lengths / seen_lengths[:, None]),
        class_mix=_array(matcher.mix_log_odds(torch.stack(list(mix.values())))),
        gram=None if products is None else _array(products / lengths / lengths[:, None]),
    )


def _likeness_of_texts(view: View, groups: Sequence[Records], gram: bool) -> Likeness | NoGuess:
    """A language model has no classes. Without `gram`, look-alikes are allowed for here."""
    window = next(windows(view), None)
    if window is None:
        return _NO_UPDATE
    try:
        style, among = styles_of_texts(view, window, groups)
    except NonFiniteError:
        return _NOT_FINITE
    if not style.any():
        return _NO_UPDATE
    if not gram:
        style = np.linalg.solve(among + _RIDGE * np.eye(len(among)), style.T).T
    return Likeness(
        sources=tuple(window.updates),
        style=style,
        class_mix=np.zeros_like(style),
        gram=among if gram else None,
    )


@dataclass(frozen=True, eq=False)
class _Styles:
    """The groups' gradients at one model, in a basis fitted to them."""

    basis: Basis
    means: Tensor
    """Each class's mean gradient."""
    unmix: Tensor
    """Turns a gradient into the class mix that best explains it."""
    known: Tensor
    """Each group's gradient, centred and apart from class mix."""

    def compare(self, window: Window) -> tuple[Tensor, Tensor, Tensor]:
        """The updates' and the groups' whitened styles, and the class mix that updates imply."""
        seen = torch.cat(_projected(self.basis, map(summed, window.updates.values())))
        implied = seen @ self.unmix
        seen = _apart_from(seen, implied @ self.means)
        weights = _variances(seen, self.known).rsqrt()
        return _scaled(seen) * weights, _scaled(self.known) * weights, implied


class _Matcher:
    def __init__(self, view: View, groups: Sequence[Records]) -> None:
        self._probe, self._slots, self._groups = GradientProbe(view), view.network.slots, groups
        pool = Records.join(*groups)
        order = view.streams.numpy("class means").permutation(len(pool))
        strata = view.network.task.strata
        labels = strata(pool.y)
        classes = np.unique(labels)
        self._classes = [pool.take(order[labels[order] == c][:_CLASS_RECORDS]) for c in classes]
        counts = np.array([(strata(group.y)[:, None] == classes).sum(axis=0) for group in groups])
        self._sizes = torch.from_numpy(counts.sum(axis=1, keepdims=True)).float()
        self._mixes = torch.from_numpy(counts).float() / self._sizes
        self._order = view.streams.numpy("basis").permutation(len(groups))

    def mix_log_odds(self, implied: Tensor) -> Tensor:
        """Near 0 unless the groups' class mixes differ by more than sampling explains."""
        usual = self._mixes.mean(dim=0)
        sampling = (usual * (1 - usual)).sum() * (1 / self._sizes).mean()
        reliability = (1 - sampling / self._mixes.var(dim=0).sum().clamp(min=_TINY)).clamp(0, 1)
        distances = 2 - 2 * _unit(implied) @ _unit(self._mixes).T
        nearest = distances.amin(dim=1, keepdim=True)
        # The usual distance to the nearest group stands for the error in a true pair's mixes.
        error = nearest.median().clamp(min=_ROUNDING)
        return reliability * ((nearest - distances) / error).clamp(min=-_MOST_MIX_ODDS)

    def styles(self, weights: np.ndarray) -> _Styles:
        def descents(groups: Iterable[Records]) -> Iterator[Tensor]:
            return (self._probe.descent(weights, group) for group in groups)

        means = torch.stack(list(descents(self._classes)))
        gradients = descents(self._groups[index] for index in self._order)
        sample = torch.stack(list(islice(gradients, _SAMPLE)))
        own = sample - self._mixes[self._order[:_SAMPLE]] @ means
        # Add a little of the full gradient, so the basis covers classes that only one group has.
        basis = Basis(self._slots, own + 0.05 * sample)
        means = basis.project(means)
        known = torch.cat([basis.project(sample), *_projected(basis, gradients)])
        known = known[np.argsort(self._order)]

        unmix = torch.linalg.pinv(means.double(), rtol=_ROUNDING).float()
        known = _apart_from(known, known @ unmix @ means)
        return _Styles(basis, means, unmix, known - known.mean(dim=0))


def _variances(seen: Tensor, known: Tensor) -> Tensor:
    """Each coordinate's variance in the updates: part follows the groups', part is flat noise."""
    spread, energy = _scaled(known).square().mean(dim=0), _scaled(seen).square().mean(dim=0)
    strong = spread > spread.mean()
    slope = 0.0
    if strong.any() and not strong.all():
        rise = energy[strong].mean() - energy[~strong].mean()
        slope = float((rise / (spread[strong].mean() - spread[~strong].mean())).clamp(0, 1))
    return slope * (spread + _DAMPING) + (1 - slope)


def _apart_from(vectors: Tensor, explained: Tensor) -> Tensor:
    rest = vectors - explained
    return rest * (rest.norm(dim=1) > _ROUNDING * vectors.norm(dim=1))[:, None]


def _projected(basis: Basis, vectors: Iterator[Tensor]) -> list[Tensor]:
    chunks = iter(lambda: list(islice(vectors, _SAMPLE)), [])
    return [basis.project(torch.stack(chunk)) for chunk in chunks]


def _scaled(vectors: Tensor) -> Tensor:
    return vectors / vectors.square().mean().clamp(min=_TINY).sqrt()


def _unit(vectors: Tensor) -> Tensor:
    return torch.nn.functional.normalize(vectors, dim=1)


def _array(values: Tensor) -> np.ndarray:
    return values.double().numpy()
