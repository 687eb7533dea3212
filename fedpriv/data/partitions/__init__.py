"""The ways of dealing a data set's training records to clients."""

from fedpriv.data.partitions.kinds import partition

__all__ = ["partition"]
