"""A tokenizer and texts for the tests that need no model."""

import csv
import re
import zlib

import numpy as np
import pytest

from fedpriv.data import load_dataset
from fedpriv.scenario.schema import DataConfig
from fedpriv.streams import Streams

START, END = 0, 1


class Words:
    """One token for each word or mark. Its number depends on nothing but its letters."""

    vocabulary = 2**20

    def __init__(self, longest=128):
        self.longest, self._words = longest, {}

    def encode(self, texts):
        return [[self._number(word) for word in re.findall(r"\w+|\S", text)] for text in texts]

    def decode(self, tokens):
        return " ".join(self._words[token] for token in tokens if token > END)

    def ends(self, language_model):
        return [START], [END]

    def _number(self, word):
        number = 2 + zlib.crc32(word.encode()) % (self.vocabulary - 2)
        self._words[number] = word
        return number


def _load(seed=0, groups=(), **keys):
    keys = {key: str(value) if key in ("path", "test") else value for key, value in keys.items()}
    return load_dataset(DataConfig(**keys), Streams.from_seed(seed), groups, Words)


def _sentences(count, seed=0, least=4, most=12):
    stream = np.random.default_rng(seed)
    words = [a + b for a in ("ba", "de", "ki", "lo", "mu", "ra") for b in ("n", "st", "ry", "mp")]
    return [
        " ".join(stream.choice(words, stream.integers(least, most + 1))) + "." for _ in range(count)
    ]


@pytest.fixture(scope="session")
def read():
    """Call it with `data` keys. The texts are read with the tokenizer `Words`."""
    return _load


@pytest.fixture(scope="session")
def sentences():
    """Call it with a count, for so many made-up sentences."""
    return _sentences


@pytest.fixture
def table(tmp_path):
    """Call it with columns, for the path of a CSV file that has them."""

    def write(name="texts.csv", **columns):
        with (tmp_path / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
        return tmp_path / name

    return write
