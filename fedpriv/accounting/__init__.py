"""Events in, guarantees out. This package imports no other part of fedpriv, and no torch."""

from fedpriv.accounting.accountants import ACCOUNTANTS, noise_for_epsilon
from fedpriv.accounting.allocation import Spending, noise_for_persons, share_noise
from fedpriv.accounting.blt import Blt
from fedpriv.accounting.blt_fitting import fit_blt
from fedpriv.accounting.declarations import Declaration
from fedpriv.accounting.errors import AccountingError
from fedpriv.accounting.events import (
    CorrelatedEvent,
    Event,
    GaussianEvent,
    NoiseShareEvent,
    SparseVectorEvent,
    UnprotectedEvent,
    events_from_json,
    events_to_json,
    is_noisy,
)
from fedpriv.accounting.gaussian import gaussian_epsilon
from fedpriv.accounting.guarantee import ClientAccount, Guarantee, format_epsilon
from fedpriv.accounting.ledger import Ledger
from fedpriv.accounting.search import least_noise
from fedpriv.accounting.tradeoff import TradeOff

__all__ = [
    "ACCOUNTANTS",
    "AccountingError",
    "Blt",
    "ClientAccount",
    "CorrelatedEvent",
    "Declaration",
    "Event",
    "GaussianEvent",
    "Guarantee",
    "Ledger",
    "NoiseShareEvent",
    "SparseVectorEvent",
    "Spending",
    "TradeOff",
    "UnprotectedEvent",
    "events_from_json",
    "events_to_json",
    "fit_blt",
    "format_epsilon",
    "gaussian_epsilon",
    "is_noisy",
    "least_noise",
    "noise_for_epsilon",
    "noise_for_persons",
    "share_noise",
]
