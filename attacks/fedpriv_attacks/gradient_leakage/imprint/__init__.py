"""Copy records with weights that a malicious server picks (Fowl et al. 2022).

`circuit` turns thresholds into weights, `search` picks each round's thresholds, `peeling` removes
the records already known, `readings` chooses the guesses, and `solving` undoes convolutions.
Where convolutions saturate, `codes` and `code_search` take the place of `search`.
"""

from fedpriv_attacks.gradient_leakage.imprint.server import ImprintServer

__all__ = ["ImprintServer"]
