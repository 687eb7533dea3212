import json

import numpy as np
import pytest

# Each is one token of the tiny tokenizers.
TEXT = (
    "the and of to in is it that we you so but not have was do think know right yeah okay well "
    "this for on with be are what can just one my secret number code good bad time data meeting "
    "people cat dog sat ran red blue green big small house tree river"
)
WORDS = TEXT.split()


@pytest.fixture
def sentences():
    def make(count, least=5, most=8, seed=0):
        stream = np.random.default_rng(seed)
        sizes = stream.integers(least, most + 1, count)
        return [" " + " ".join(stream.choice(WORDS, size)) for size in sizes]

    return make


@pytest.fixture
def scenario(tmp_path, tiny_gpt2, sentences):
    """One step on all of a client's texts. Keyword arguments are merged into the sections."""

    def make(texts=None, held=3, attack=None, **sections):
        path = tmp_path / "texts.jsonl"
        rows = enumerate(sentences(200) if texts is None else texts)
        path.write_text("\n".join(json.dumps({"text": t, "label": at % 2}) for at, t in rows))
        base = {
            "rounds": 1,
            "data": {"path": str(path), "text": "text", "task": "language_model"},
            "partition": {"clients": 2, "records_per_client": held},
            "model": {"pretrained": tiny_gpt2, "train": "all"},
            "training": {"learning_rate": 0.01, "batch_size": held, "steps": 1},
            "attacks": [
                ({} if "factory" in (attack or {}) else {"name": "gradient_leakage"})
                | {"observer": "server", "victim": 0, **(attack or {})}
            ],
        }
        return base | {
            name: base.get(name, {}) | keys if isinstance(keys, dict) else keys
            for name, keys in sections.items()
        }

    return make


@pytest.fixture
def attacked(run, scenario):
    """The attack's result, and a reader of its JSON files."""

    def simulate(*arguments, **sections):
        results = run(scenario(*arguments, **sections))
        (result,) = results.attacks
        assert result.error is None
        return result, lambda key: json.loads((results.folder / result.files[key]).read_text())

    return simulate
