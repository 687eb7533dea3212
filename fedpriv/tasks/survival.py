"""Survival: the time to an event that was not always seen, as a discrete-time hazard.

Time is cut into intervals. The log-odds of an event in interval k, given none before it, are
`base_logits[k] + risk + trend × position[k]`, where `risk` and `trend` are the model's two outputs.
With no trend this is the discrete model of Cox (1972). Its likelihood, unlike his partial one, has
one term a record, which DP-SGD needs.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedpriv.errors import InputError
from fedpriv.tasks.base import Labels, Metric, Task
from fedpriv.tasks.concordance import concordance_index, weighted_concordance
from fedpriv.tasks.likelihood import log_odds_of

_MOST_INTERVALS = 10
_EVENTS_AN_INTERVAL = 5
_DIGITS = 2  # enough to train on, and they say little about any one test record


@dataclass(frozen=True)
class Survival(Task):
    """A target is a time in the data's own units, and 1 if the event was seen then or else 0."""

    ends: tuple[float, ...] = (1.0,)
    """The end of each interval. For training, follow-up stops at the last."""
    base_logits: tuple[float, ...] = (0.0,)
    """The log-odds of the test split's hazard in each interval."""

    metric = "c_index"

    @classmethod
    def fit(cls, test: Labels) -> Self:
        targets = _times_and_events(test)
        times, events = targets.T
        if math.isnan(concordance_index(times, events, np.zeros(len(times)))):
            raise InputError(
                "data.event: no test record has an event before another's time, so no model can "
                "be scored. Check that 1 marks an event, or raise data.test_fraction."
            )
        ends = _interval_ends(times[events == 1], float(times.max()))
        survived, failed = (
            each.sum(dim=0).double().numpy() for each in _follow_up(torch.from_numpy(targets), ends)
        )
        logits = np.log((failed + 0.5) / (survived + 0.5)).round(1)
        return cls(outputs=2, ends=ends, base_logits=tuple(logits.tolist()))

    def targets(self, labels: Labels) -> np.ndarray:
        return _times_and_events(labels)

    def hazard_logits(self, outputs: Tensor) -> Tensor:
        """Records × intervals. Positions run from nearly −½ to nearly ½, so `risk` is the mean."""
        count = len(self.ends)
        positions = [(index + 0.5) / count - 0.5 for index in range(count)]
        constants = _like(outputs, [self.base_logits, positions])
        return constants[0] + outputs[:, :1] + outputs[:, 1:] * constants[1]

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        logits, (survived, failed) = self.hazard_logits(outputs), _follow_up(targets, self.ends)
        terms = survived * functional.softplus(logits) + failed * functional.softplus(-logits)
        return terms.sum(dim=1)

    def score(self, outputs: np.ndarray, targets: np.ndarray) -> float:
        return concordance_index(targets[:, 0], targets[:, 1], outputs[:, 0])

    def metrics(self) -> dict[str, Metric]:
        if type(self).score is not Survival.score:
            return super().metrics()
        return {self.metric: Metric(self.score, 0, 1, _has_event, _c_index)}

    def baseline_output(self, targets: np.ndarray) -> np.ndarray:
        """Everybody has the test split's hazard."""
        return np.zeros(self.outputs, dtype=np.float32)

    def answers(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, 0]

    def predictions(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        """The risk, and the probability of no event by the end of each interval."""
        logits = self.hazard_logits(torch.tensor(outputs, dtype=torch.float64))
        curves = functional.logsigmoid(-logits).cumsum(dim=1).exp().numpy()
        names = [f"survival_at_{end:.12g}" for end in self.ends]
        return {"risk": outputs[:, 0].astype(np.float64), **dict(zip(names, curves.T, strict=True))}

    def membership_signal(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return log_odds_of(self.loss(outputs, targets))

    def targets_from_slopes(self, outputs: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """The best fit among an event in each interval and a censoring in its middle or end."""
        ends = np.array(self.ends)
        middles = (ends + np.append(0, ends[:-1])) / 2
        times, events = np.r_[middles, middles, ends], np.arange(3 * len(ends)) < len(ends)
        choices = np.column_stack([times, events]).astype(np.float32)
        with torch.enable_grad():
            given = torch.tensor(outputs).repeat(len(choices), 1).requires_grad_()
            total = self.loss(given, torch.tensor(choices.repeat(len(outputs), axis=0))).sum()
            found = torch.autograd.grad(total, given)[0].numpy().reshape(-1, *outputs.shape)
        return np.asarray(choices[np.square(found - slopes).sum(axis=2).argmin(axis=0)])

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Whether the event was seen, and whether the time lies in the later half of intervals."""
        is_late = targets[:, 0] > np.float32(self.ends[(len(self.ends) - 1) // 2])
        return 2 * targets[:, 1].astype(np.int64) + is_late

    def probe_targets(self, count: int) -> Tensor:
        """In turn, an event in the first interval and none in any."""
        extremes = torch.tensor([[self.ends[0], 1.0], [self.ends[-1], 0.0]])
        return extremes[torch.arange(count) % 2]


def _c_index(outputs: np.ndarray, targets: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return weighted_concordance(targets[:, 0], targets[:, 1], outputs[:, 0], counts)


def _has_event(targets: np.ndarray) -> np.ndarray:
    return np.asarray(targets[:, 1] == 1)


def _times_and_events(labels: Labels) -> np.ndarray:
    if labels.width != 2:
        raise InputError(
            "data.task: survival needs a table, with the time in data.label and in data.event "
            "whether the event was seen."
        )
    times = labels.column(0).numbers()
    if times.min(initial=0) < 0:
        raise InputError(
            f"data.label: a record has the time {times.min():g}, but follow-up starts at 0. "
            "Correct or remove the records with negative times."
        )
    return np.column_stack([times, labels.column(1).flags("data.event")])


def _interval_ends(event_times: np.ndarray, longest: float) -> tuple[float, ...]:
    """Intervals with about equally many of these events."""
    count = int(np.clip(len(event_times) // _EVENTS_AN_INTERVAL, 1, _MOST_INTERVALS))
    cuts = np.quantile(event_times, np.arange(1, count + 1) / count, method="inverted_cdf")
    span = float(np.ptp(event_times)) or math.inf
    ends = sorted({_rounded_up(float(cut), span) for cut in cuts if cut > 0})
    return tuple(ends) or (_rounded_up(longest or 1.0, span),)


def _rounded_up(time: float, span: float) -> float:
    """To two digits of itself or, for times far from 0 such as ages or years, of their span."""
    decimals = _DIGITS - 1 - math.floor(math.log10(min(time, span)))
    nearest = round(time, decimals)
    return nearest if np.float32(nearest) >= time else round(nearest + 10.0**-decimals, decimals)


def _follow_up(targets: Tensor, ends: tuple[float, ...]) -> tuple[Tensor, Tensor]:
    """Records × intervals, twice: how much of each was survived, and whether the event fell in it.

    A censored record counts for the share of its last interval in which it was followed.
    """
    starts, stops = _like(targets, [(0.0, *ends[:-1]), ends])
    times, events = targets[:, :1], targets[:, 1:]
    failed = events * ((times <= stops) & ((times > starts) | (starts == 0)))
    followed = ((times - starts) / (stops - starts)).clamp(0, 1)
    return followed * (1 - failed), failed


def _like(tensor: Tensor, values: list[tuple[float, ...] | list[float]]) -> Tensor:
    return torch.tensor(values, dtype=tensor.dtype, device=tensor.device)
