"""`privacy.defence`: the user's own defence, with named layers, records and state."""

from fedpriv.mechanisms.defence.interface import Defence, DefenceTurn, Layers
from fedpriv.mechanisms.defence.loaded import LoadedDefence

__all__ = ["Defence", "DefenceTurn", "Layers", "LoadedDefence"]
