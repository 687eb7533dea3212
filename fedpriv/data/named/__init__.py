"""The named data sets: where they are published, and how they are fetched and read."""

from fedpriv.data.named.catalogue import NAMED

__all__ = ["NAMED"]
