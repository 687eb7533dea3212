"""Federations of real utterances that learn nothing, and attacks that read only the texts.

The tokenizer numbers words by their frequency, so a text's token numbers say how easy a
pretrained model would find it. Common texts are also the ones that have copies.
"""

from collections import Counter
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd

from fedpriv.threat import Attack
from fedpriv.threat.membership import MembershipGuess, MembershipQuestion
from fedpriv.threat.participation import ParticipationGuess, ParticipationQuestion

TASKS = ("language_model", "classification")
_SPEAKERS, _UTTERANCES, _WORDS = 32, 80, 300


def signal(name, records):
    """One number for each text."""
    lengths = (records.x >= 0).sum(axis=1)
    return lengths if name == "length" else -np.log1p(records.x.clip(0)).sum(axis=1) / lengths


class Tokens(Attack):
    methods: ClassVar = dict.fromkeys(("length", "ease"), ("server",))

    def question(self):
        return MembershipQuestion()

    def guess(self, view, challenge):
        return MembershipGuess(scores=signal(self.method, challenge.candidates))


class SpeakerTokens(Attack):
    methods: ClassVar = Tokens.methods

    def question(self):
        return ParticipationQuestion()

    def guess(self, view, challenge):
        scores = [signal(self.method, each).mean() for each in challenge.candidates]
        return ParticipationGuess(scores=np.array(scores))


def attacks_for(partition: str) -> list[dict]:
    kinds = {"membership": "Tokens"}
    if partition == "by_owner":
        kinds["participation"] = "SpeakerTokens"
    probes = [
        {"factory": f"{__file__}:{kind}", "id": f"{name}-{method}", "method": method}
        for name, kind in kinds.items()
        for method in Tokens.methods
    ]
    probes.append(probes[1] | {"id": "membership-all-victims", "victim": "all"})
    loss = {"name": "membership", "method": "loss", "observer": "public"}
    return [*(each | {"observer": "server"} for each in probes), loss]


@cache
def utterances() -> pd.DataFrame:
    from fedpriv.data.named import published
    from fedpriv.data.named.download import fetch

    content = BytesIO(b"".join(map(fetch, published.MRDA)))
    names = ["speaker", "text", "act"]
    return pd.read_csv(content, sep="|", names=names, usecols=range(3), keep_default_na=False)


def save_model(folder: Path) -> None:
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

    counts = Counter(" ".join(utterances().text).split())
    words = ["<end>", *(word for word, _ in counts.most_common(_WORDS)), "<rare>"]
    inner = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, "<rare>"))
    inner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    ends = {"bos_token": "<end>", "eos_token": "<end>"}
    PreTrainedTokenizerFast(tokenizer_object=inner, **ends).save_pretrained(folder)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "n_positions": 16}
    config = GPT2Config(vocab_size=len(words), bos_token_id=0, eos_token_id=0, **sizes)
    GPT2LMHeadModel(config).save_pretrained(folder)


def draw(folder: Path, model: Path, seed: int, task: str, partition: str, persons: bool) -> dict:
    """A scenario without attacks. A person is three utterances in a row of one speaker."""
    stream, every = np.random.default_rng(seed), utterances()
    sizes = every.speaker.value_counts()
    parts = []
    for speaker in stream.choice(sizes.index[sizes >= _UTTERANCES], _SPEAKERS, replace=False):
        start = stream.integers(sizes[speaker] - _UTTERANCES + 1)
        own = every[every.speaker == speaker][start : start + _UTTERANCES]
        parts.append(own.assign(person=[f"{speaker}x{at // 3}x" for at in range(_UTTERANCES)]))
    pd.concat(parts).to_csv(folder / "texts.csv", index=False)
    data = {"path": str(folder / "texts.csv"), "text": "text", "task": task, "owner": "speaker"}
    data |= {"label": "act"} if task == "classification" else {}
    data |= {"person": "person", "similar_persons": "distinct"} if persons else {}
    keys = {"kind": partition, "clients": _SPEAKERS // 2 if partition == "by_owner" else 3}
    return {
        "seed": seed,
        "rounds": 1,
        "data": data,
        "partition": keys | ({"alpha": 1.0} if partition == "dirichlet" else {}),
        "model": {"pretrained": str(model)},
        "training": {"learning_rate": 0.0, "steps": 1, "batch_size": 2},
    }
