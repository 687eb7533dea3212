"""Settings for text, chosen without loading the model: LoRA, at a size that a laptop finishes."""

import math
import zlib
from collections.abc import Sequence

import numpy as np

from fedpriv.data import Dataset
from fedpriv.experiments.starter.proposals import Proposal
from fedpriv.experiments.starter.settings import Settings
from fedpriv.scenario.schema import DataConfig

DEFAULT_MODEL = "distilgpt2"
_MOST_TOKENS = 64
_MOST_WORDS = 32
"""A text of so many words nearly always fits in `_MOST_TOKENS`."""
_MOST_TEST_RECORDS = 200
_MOST_CLIENTS = 8
_MOST_RECORDS = 200
_SHARE_TRAINED = 0.6
"""Of an owner's records. The attacks compare them with the rest."""
_BATCH_SIZE, _MOST_STEPS = 16, 4
_UNITS_TO_LEARN = 5000


class WordTokenizer:
    """Stands in for the model's tokenizer, so that `init` needs no download."""

    vocabulary = 2**31 - 1
    longest = 4 * _MOST_TOKENS

    def __init__(self, longest: int | None = None) -> None:
        self.longest = longest or self.longest
        self._words: dict[int, str] = {}

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [[self._number(word) for word in text.split()] for text in texts]

    def decode(self, tokens: Sequence[int]) -> str:
        return " ".join(self._words[token] for token in tokens)

    def ends(self, language_model: bool) -> tuple[list[int], list[int]]:
        return [0], [0]

    def _number(self, word: str) -> int:
        self._words[number := zlib.crc32(word.encode()) % self.vocabulary] = word
        return number


def propose_sizes(dataset: Dataset, config: DataConfig) -> list[Proposal]:
    proposals = []
    words = np.array([len(dataset.texts[row].split()) for row in dataset.train_rows])
    if config.max_tokens is None and words.max() > _MOST_WORDS:
        evidence = (
            f"{(words > _MOST_WORDS).mean():.0%} of the texts have over {_MOST_WORDS} words, and "
            "may be cut. A higher limit is slower."
        )
        proposals.append(Proposal(("max_tokens",), _MOST_TOKENS, evidence))
    if config.max_test_records is None and len(dataset.test_rows) > _MOST_TEST_RECORDS:
        evidence = f"Testing on all {len(dataset.test_rows):,} in every round would be slow."
        proposals.append(Proposal(("max_test_records",), _MOST_TEST_RECORDS, evidence, "seen"))
    return proposals


def choose_text_settings(dataset: Dataset, config: DataConfig, model: str) -> Settings:
    records, each = len(dataset.train_rows), None
    clients = min(max(records // _MOST_RECORDS, 2), _MOST_CLIENTS // 2)
    size, chosen = records // clients, None
    if dataset.owner is not None:
        sizes = np.unique(dataset.owner[dataset.train_rows], return_counts=True)[1]
        clients, size = len(sizes), int(sizes.mean())
        if config.clients is None and clients > _MOST_CLIENTS:
            clients = chosen = _MOST_CLIENTS
            # Twice as many owners as are chosen have so many, which leaves outsiders of that size.
            size = int(np.sort(sizes)[-min(2 * clients, len(sizes))] * _SHARE_TRAINED)
            size = each = min(max(size, 1), _MOST_RECORDS)
    elif size * _SHARE_TRAINED > _MOST_RECORDS:
        size = each = _MOST_RECORDS
    batch_size = min(_BATCH_SIZE, max(size // 2, 1))
    units = len(np.unique(dataset.unit[dataset.train_rows]))
    return Settings(
        by_owner=dataset.owner is not None,
        clients=clients,
        chosen_owners=chosen,
        records_per_client=each,
        model=model,
        batch_size=batch_size,
        steps=min(max(size // batch_size, 1), _MOST_STEPS),
        learning_rate=0.003,
        clip_norm=float(f"{records / units:.2g}"),
        is_small=units * min(clients * size / records, 1) < _UNITS_TO_LEARN,
        delta=min(1e-5, 10.0 ** -math.ceil(math.log10(records))),
    )
