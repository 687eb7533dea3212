"""What the attacks on whole participants share: match updates to the gradients of known records."""

from fedpriv_attacks.fingerprints.matching import Likeness, likeness, standardised
from fedpriv_attacks.fingerprints.watching import WatchOptions

__all__ = ["Likeness", "WatchOptions", "likeness", "standardised"]
