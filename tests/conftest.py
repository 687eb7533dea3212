import itertools
import json
import os
import string
import textwrap

import numpy as np
import pytest

import fedpriv

os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def _no_real_downloads(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDPRIV_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("FEDPRIV_MIRROR", "file:///nonexistent")
        yield


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("large_data") and not os.environ.get("FEDPRIV_DATA"):
            item.add_marker(pytest.mark.skip(reason="FEDPRIV_DATA is not set"))
        if item.get_closest_marker("real_model") and "real_model" not in config.option.markexpr:
            item.add_marker(pytest.mark.skip(reason="it downloads: run `make test-real-model`"))


@pytest.fixture
def run(tmp_path):
    """Simulate a scenario in a new folder, on one worker and without the HTML report."""
    numbers = itertools.count()

    def simulate(scenario, **arguments):
        defaults = {"out": tmp_path / f"run-{next(numbers)}", "workers": 1, "report": False}
        return fedpriv.simulate(scenario, **defaults | arguments)

    return simulate


@pytest.fixture
def blobs(tmp_path):
    """Write made-up records, one Gaussian cloud a class, and return the file's path."""
    numbers = itertools.count()

    def write(records=400, features=8, classes=3, owners=None, seed=0):
        generator = np.random.default_rng(seed)
        y = generator.permutation(records) % classes
        x = generator.normal(size=(classes, features))[y]
        x += generator.normal(size=(records, features))
        extra = {"owner": generator.permutation(records) % owners} if owners else {}
        path = tmp_path / f"blobs-{next(numbers)}.npz"
        np.savez(path, x=x.astype(np.float32), y=y, **extra)
        return str(path)

    return write


@pytest.fixture
def small(blobs):
    """A quick scenario on made-up records; keyword arguments replace its sections."""
    path = blobs(records=1000)

    def scenario(**sections):
        return {
            "rounds": 3,
            "data": {"path": path},
            "partition": {"clients": 4, "records_per_client": [60, 100, 140, 100]},
            "model": {"name": "mlp", "hidden": [8]},
            "training": {"learning_rate": 0.1, "batch_size": 20},
        } | sections

    return scenario


@pytest.fixture
def code(tmp_path):
    """Write a user's Python file, and return the `file.py:name` that refers to it."""

    def write(name, source):
        path = tmp_path / f"{name.lower()}.py"
        path.write_text(textwrap.dedent(source))
        return f"{path}:{name}"

    return write


# The tiny tokenizers keep these words whole, and spell out any other.
_WORDS = (
    "the a and of to in is it that we you I so but not have was do think know right yeah okay well "
    "this for on with be are what can just one my secret number code good bad time data meeting "
    "people cat dog sat ran red blue green big small house tree river"
)


def _saved_model(folder, kind, config):
    """Save a model with random weights, the same each time, and return the folder's path."""
    import torch

    with torch.random.fork_rng():
        torch.manual_seed(0)
        kind(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def tiny_gpt2(tmp_path_factory):
    """The folder of a random GPT-2: 2 layers of width 64, 64 positions, about 400 tokens."""
    from tokenizers import ByteLevelBPETokenizer, Tokenizer
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

    folder, end = tmp_path_factory.mktemp("tiny-gpt2"), "<|endoftext|>"
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator([f" {_WORDS}"], 512, 1, show_progress=False, special_tokens=[end])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(pieces.to_str()), bos_token=end, eos_token=end
    )
    tokenizer.save_pretrained(folder)
    sizes = {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 64}
    config = GPT2Config(vocab_size=len(tokenizer), bos_token_id=0, eos_token_id=0, **sizes)
    return _saved_model(folder, GPT2LMHeadModel, config)


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """The folder of a random, uncased BERT: 2 layers of width 32, 64 positions."""
    from transformers import BertConfig, BertModel, BertTokenizer

    folder = tmp_path_factory.mktemp("tiny-bert")
    signs = [*string.ascii_lowercase, *string.digits, *string.punctuation]
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    pieces = dict.fromkeys([*specials, *signs, *(f"##{s}" for s in signs), *_WORDS.lower().split()])
    BertTokenizer(vocab={piece: i for i, piece in enumerate(pieces)}).save_pretrained(folder)
    config = BertConfig(
        vocab_size=len(pieces),
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=64,
        max_position_embeddings=64,
    )
    return _saved_model(folder, BertModel, config)


def _with_preprocessing(folder):
    steps = {"size": 16, "image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.25, 0.3]}
    (folder / "preprocessor_config.json").write_text(json.dumps(steps))
    return folder


@pytest.fixture(scope="session")
def tiny_resnet(tmp_path_factory):
    """The folder of a random ResNet with BatchNorm, for 16 × 16 images, with 24 features."""
    from transformers import ResNetConfig, ResNetModel

    config = ResNetConfig(embedding_size=8, hidden_sizes=[8, 24], depths=[1, 1], layer_type="basic")
    folder = _with_preprocessing(tmp_path_factory.mktemp("tiny-resnet"))
    return _saved_model(folder, ResNetModel, config)


@pytest.fixture(scope="session")
def tiny_vit(tmp_path_factory):
    """The folder of a random vision transformer, for 16 × 16 images, with 32 features."""
    from transformers import ViTConfig, ViTModel

    config = ViTConfig(
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=64,
        image_size=16,
        patch_size=4,
    )
    return _saved_model(_with_preprocessing(tmp_path_factory.mktemp("tiny-vit")), ViTModel, config)
