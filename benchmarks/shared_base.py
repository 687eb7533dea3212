"""Count the copies of a frozen base that a run holds in memory, over all its processes.

The same LoRA job runs on two random GPT-2s that differ in their number of layers. The difference
in peak memory, over that in the size of their weights, is the number of copies. Memory is the sum
of the proportional set sizes, in which a shared page counts once.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measure import FEDPRIV, measure

MOST_COPIES = 1.3  # the deeper model also has more activations
CLIENTS, WORKERS = 16, 2
_LAYERS, _WIDTH = (1, 9), 1024
_WORDS = tuple(f"w{number}" for number in range(64))


def copies_of_the_base() -> Iterator[tuple[str, str, float]]:
    """For forked workers and for Ray's: a name, the figure in words, and the number of copies."""
    with tempfile.TemporaryDirectory() as scratch:
        folders = [_write_job(Path(scratch) / str(layers), layers) for layers in _LAYERS]
        small, large = ((each / "model.safetensors").stat().st_size / 1e9 for each in folders)
        for name, option in (("forked", f"--workers={WORKERS}"), ("Ray", "--ray")):
            before, after = (
                measure(
                    *(FEDPRIV, "simulate", each / "job.json", "--out", each / name, option),
                    memory=True,
                    FEDPRIV_CACHE=str(Path(scratch) / "cache"),
                ).all_gb
                for each in folders
            )
            copies = (after - before) / (large - small)
            figure = f"{copies:.2f} ({after - before:.2f} GB more for {large - small:.2f} GB)"
            yield f"copies of the base, {CLIENTS} clients on {name} workers", figure, copies


def _write_job(folder: Path, layers: int) -> Path:
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

    vocabulary = {word: number for number, word in enumerate(("end", *_WORDS))}
    words = Tokenizer(models.WordLevel(vocabulary, unk_token="end"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end").save_pretrained(folder)
    sizes = {"n_layer": layers, "n_embd": _WIDTH, "n_head": 16, "n_positions": 16}
    config = GPT2Config(vocab_size=len(vocabulary), bos_token_id=0, eos_token_id=0, **sizes)
    GPT2LMHeadModel(config).save_pretrained(folder)
    (folder / "texts.csv").write_text("\n".join(["text", *(f"{word} w0" for word in _WORDS)]))
    job = {
        "rounds": 1,
        "data": {"path": "texts.csv", "text": "text", "task": "language_model"},
        "partition": {"clients": CLIENTS, "records_per_client": 2},
        "model": {"pretrained": ".", "train": "lora", "lora": {"rank": 1}},
        "training": {"batch_size": 2},
    }
    (folder / "job.json").write_text(json.dumps(job))
    return folder


if __name__ == "__main__":
    worst = 0.0
    for name, figure, copies in copies_of_the_base():
        print(f"{name}: {figure}", flush=True)
        worst = max(worst, copies)
    sys.exit(worst > MOST_COPIES)
