"""Random streams keyed by a one-way hash of (seed, client, round, purpose)."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Generator

_TWISTER_WORDS = 624
_TWISTER_OFFSET = 24  # bytes before the Mersenne Twister's words in a torch generator's state


@dataclass(frozen=True)
class Streams:
    """A node in a tree of streams. A child's key reveals neither its parent nor its siblings."""

    key: bytes = field(repr=False)

    @classmethod
    def from_seed(cls, seed: int) -> "Streams":
        return cls(hashlib.sha256(f"fedpriv seed {seed}".encode()).digest())

    def child(self, *labels: str | int) -> "Streams":
        key = self.key
        for label in labels:
            text = f"s{label}" if isinstance(label, str) else f"i{int(label)}"
            key = hashlib.sha256(key + text.encode()).digest()
        return Streams(key)

    def numpy(self, *labels: str | int) -> np.random.Generator:
        entropy = np.frombuffer(self.child(*labels, "numpy").key, dtype="<u4")
        return np.random.Generator(np.random.SFC64(entropy))

    def torch(self, *labels: str | int) -> "Generator":
        """A CPU generator. Its whole state is set, since `manual_seed` keeps only 32 bits."""
        import torch

        generator = torch.Generator().manual_seed(0)
        state = generator.get_state()
        words = hashlib.shake_128(self.child(*labels, "torch").key).digest(4 * _TWISTER_WORDS)
        twister = state.numpy()[_TWISTER_OFFSET:][: 8 * _TWISTER_WORDS].view(np.uint64)
        twister[:] = np.frombuffer(words, dtype="<u4")
        return generator.set_state(state)

    @contextmanager
    def as_global(self, *labels: str | int) -> Iterator[None]:
        """Stand in for the global generators, which dropout and other people's code draw from."""
        import torch

        node = self.child(*labels, "global")
        python_state, numpy_state = random.getstate(), np.random.get_state()
        gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        with torch.random.fork_rng(devices=gpus):
            random.seed(node.child("python").key)
            np.random.seed(np.frombuffer(node.child("numpy").key, dtype="<u4"))
            torch.set_rng_state(node.torch().get_state())
            if gpus:
                torch.cuda.manual_seed_all(int.from_bytes(node.child("cuda").key[:8]))
            try:
                yield
            finally:
                random.setstate(python_state)
                np.random.set_state(numpy_state)
