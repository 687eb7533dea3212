"""Time a LoRA step on distilgpt2 with and without DP-SGD, and in both of Opacus's modes with peft.

The model has distilgpt2's shapes and random weights, so nothing is downloaded. Each contender gets
the same batch, the same loss, Adam, no dropout and one thread. They take turns, and each one's
median CPU time is printed as JSON.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import peft
import torch
from opacus import PrivacyEngine
from tokenizers import Tokenizer, models
from torch import Tensor, nn
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
from transformers.utils import logging

from fedpriv.mechanisms import plan_recipes
from fedpriv.models import build_network
from fedpriv.records import Records
from fedpriv.scenario.schema import ModelConfig, PrivacyConfig, TrainingConfig
from fedpriv.streams import Streams
from fedpriv.tasks import LanguageModel
from fedpriv.training import train_locally

WORDS, RANK, RATE = 50_257, 8, 1e-3
BATCHES = {
    "equal": [32] * 8,  # no padding, so fedpriv gains nothing by skipping it
    "unequal": [3, 3, 4, 4, 5, 6, 7, 8, 10, 11, 13, 15, 18, 21, 26, 32],
}
Step = Callable[[], object]


def save_model(folder: Path) -> None:
    torch.manual_seed(0)
    config = GPT2Config(n_layer=6, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0)
    GPT2LMHeadModel(config).save_pretrained(folder)
    words = Tokenizer(models.WordLevel({str(word): word for word in range(WORDS)}, "0"))
    end = str(WORDS - 1)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, bos_token=end, eos_token=end)
    tokenizer.save_pretrained(folder)


def texts(lengths: list[int]) -> Records:
    x = np.random.default_rng(0).integers(WORDS, size=(len(lengths), max(lengths)))
    x[np.arange(x.shape[1]) >= np.array(lengths)[:, None]] = -1
    return Records(x, np.array(lengths) - 1)


def own_step(folder: Path, records: Records, *, private: bool) -> Step:
    """A whole turn of one step. The batch is all the records, so DP-SGD samples each of them."""
    config = ModelConfig(pretrained=str(folder), train="lora", lora={"rank": RANK})
    task, streams = LanguageModel(records.x.shape[1] - 1, vocabulary=WORDS), Streams.from_seed(0)
    network = build_network(config, records.x.shape[1:], task.outputs, streams, "cpu", task)
    recipe = plan_recipes(
        TrainingConfig(optimizer="adam", learning_rate=RATE, batch_size=len(records), steps=1),
        PrivacyConfig(dp_sgd={"noise_multiplier": 1, "clip_norm": 1} if private else None),
        sizes=[len(records)],
        rounds_taken=[1],
        rounds=1,
        fraction=1.0,
        task=task,
    ).clients[0]
    start = network.weights.numpy().copy()
    return lambda: train_locally(network, start, records, recipe, streams)


class TextLoss(nn.Module):
    """Each text's mean loss. Ghost clipping sets `reduction` to get them one by one."""

    reduction = "mean"

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        losses = nn.functional.cross_entropy(
            logits.flatten(0, 1), targets.flatten(), ignore_index=-1, reduction="none"
        )
        means = losses.view_as(targets).sum(1) / (targets >= 0).sum(1)
        return means.mean() if self.reduction == "mean" else means


def peer_step(folder: Path, records: Records, mode: str) -> Step:
    lora = peft.LoraConfig(r=RANK, lora_alpha=RANK, target_modules=["c_attn"], fan_in_fan_out=True)
    model = peft.get_peft_model(GPT2LMHeadModel.from_pretrained(folder), lora).train()
    optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], RATE)
    x, criterion = torch.from_numpy(records.x), TextLoss()
    if mode != "plain":
        model, optimizer, *ghost_criterion, _ = PrivacyEngine().make_private(
            module=model,
            optimizer=optimizer,
            criterion=criterion,
            data_loader=torch.utils.data.DataLoader(x, batch_size=len(x)),
            noise_multiplier=1.0,
            max_grad_norm=1.0,
            grad_sample_mode=mode,
        )
        [criterion] = ghost_criterion or [criterion]

    def step() -> None:
        optimizer.zero_grad()
        # As in fedpriv, the last token is not run. Padding on the right needs no attention mask.
        logits = model(input_ids=x[:, :-1].clamp(min=0), use_cache=False).logits
        criterion(logits, x[:, 1:]).backward()
        optimizer.step()

    return step


def seconds(folder: Path, records: Records, repeats: int) -> dict[str, float]:
    steps = {
        "plain": own_step(folder, records, private=False),
        "dp": own_step(folder, records, private=True),
        **{
            f"peer_{mode}": peer_step(folder, records, mode) for mode in ("plain", "hooks", "ghost")
        },
    }
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(1 + repeats):
        for name, step in steps.items():
            started = time.process_time()
            step()
            times[name].append(time.process_time() - started)
    return {name: round(statistics.median(each[1:]), 3) for name, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7, help="steps timed, after a first one")
    repeats = parser.parse_args().repeats
    torch.set_num_threads(1)
    logging.disable_progress_bar()
    warnings.filterwarnings("ignore", "Secure RNG|Full backward hook")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FEDPRIV_CACHE"] = scratch
        save_model(folder := Path(scratch, "model"))
        found = {name: seconds(folder, texts(each), repeats) for name, each in BATCHES.items()}
    print(json.dumps(found))


if __name__ == "__main__":
    main()
