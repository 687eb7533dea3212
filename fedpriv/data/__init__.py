"""Sources of records, their readers, and how records are dealt to clients."""

from fedpriv.data.dataset import Dataset, Reserve, Split
from fedpriv.data.loading import load_dataset
from fedpriv.data.named.catalogue import NAMED
from fedpriv.data.partitions.kinds import partition

__all__ = ["NAMED", "Dataset", "Reserve", "Split", "load_dataset", "partition"]
