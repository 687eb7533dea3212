import itertools

import numpy as np
import pytest

from fedpriv.models import build_network
from fedpriv.scenario.schema import ModelConfig
from fedpriv.streams import Streams
from fedpriv.tasks import Classification, LanguageModel

WORDS = ("the", "cat", "dog", "sat", "ran", "red", "blue", "green", "big", "small", "house", "tree")


@pytest.fixture(scope="session")
def build():
    """A network on a pretrained folder. `use` is `language_model`, `text` or `images`."""

    def network(folder, use, seed=0, **keys):
        task, shape = {
            "language_model": (LanguageModel(outputs=7, vocabulary=100), (8,)),
            "text": (Classification(outputs=3, vocabulary=100), (8,)),
            "images": (Classification(outputs=3), (3, 16, 16)),
        }[use]
        config = ModelConfig(pretrained=str(folder), **keys)
        return build_network(config, shape, task.outputs, Streams.from_seed(seed), "cpu", task)

    return network


@pytest.fixture
def on_texts(tmp_path):
    """A scenario on 60 made-up sentences. Keyword arguments are keys of `model`."""
    generator = np.random.default_rng(0)
    texts = [" ".join(generator.choice(WORDS, generator.integers(3, 8))) for _ in range(60)]
    path = tmp_path / "texts.csv"
    path.write_text("\n".join(["text", *texts]))

    def scenario(folder, **model):
        return {
            "rounds": 2,
            "data": {"path": str(path), "text": "text", "task": "language_model"},
            "partition": {"clients": 2, "records_per_client": 12},
            "model": {"pretrained": str(folder), "train": "lora"} | model,
            "training": {"optimizer": "adam", "learning_rate": 0.02, "batch_size": 6},
        }

    return scenario


@pytest.fixture
def on_images(tmp_path):
    """A scenario on 80 grey images, dark or light. Each call has images of its own."""
    seeds = itertools.count()

    def scenario(folder, **model):
        seed = next(seeds)
        y = np.arange(80) % 2
        noise = np.random.default_rng([seed, *map(ord, str(tmp_path))]).random((80, 1, 8, 8))
        path = tmp_path / f"images-{seed}.npz"
        np.savez(path, x=((noise + y[:, None, None, None]) / 2).astype(np.float32), y=y)
        return {
            "rounds": 2,
            "data": {"path": str(path)},
            "partition": {"clients": 2, "records_per_client": 16},
            "model": {"pretrained": str(folder), "train": "head"} | model,
            "training": {"optimizer": "adam", "learning_rate": 0.05, "batch_size": 8},
        }

    return scenario
