"""Published models, downloaded by name. `make test-real-model` runs these."""

import re

import pytest
import torch

from fedpriv.errors import InputError

pytestmark = pytest.mark.real_model

GPT2 = "distilbert/distilgpt2"


def test_distilgpt2_scores_texts_as_transformers_does(build):
    from transformers import AutoModelForCausalLM

    network = build(GPT2, "language_model", train="lora")
    reference = AutoModelForCausalLM.from_pretrained(GPT2)
    assert network.size == 6 * 8 * (768 + 2304)
    assert network.module.packs
    assert re.fullmatch("[0-9a-f]{40}", network.pretrained.source.revision)
    texts = ["The cat sat on the mat.", "mat. the on sat cat The", "Yes."]
    rows = [[50256, *tokens] for tokens in network.module.tokenizer.encode(texts)]
    found = network.module(torch.tensor([[*row, *[-1] * 8][:8] for row in rows])).sum(1)
    for row, total in zip(map(torch.tensor, rows), found.tolist(), strict=True):
        loss = reference(row[None], labels=row[None]).loss.item()
        assert total == pytest.approx(-loss * (len(row) - 1), rel=1e-4)
    assert found[0] > found[1] + 10


def test_lora_lowers_distilgpt2s_perplexity(run, on_texts):
    scenario = on_texts(GPT2)
    scenario["training"]["learning_rate"] = 0.003
    results = run(scenario)
    assert results.utility.value < results.utility.before_training / 2
    assert (results.folder / "model.safetensors").stat().st_size < 4 * results.parameters + 10_000


def test_a_head_on_dinov2_learns(run, on_images):
    results = run(on_images("facebook/dinov2-small", image_size=28) | {"rounds": 5})
    assert results.parameters == 2 * 384 + 2
    assert results.accuracy > 0.85


def test_an_unknown_revision_is_refused(build):
    with pytest.raises(InputError, match="no-such-branch"):
        build(GPT2, "language_model", revision="no-such-branch")
